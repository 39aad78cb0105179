"""Paddle's private module paths, and where this package keeps what code imports from them.

A row lists its sources, first match first: `module` offers all of that module's names, and `name=module:attribute` one.
A row for a module that exists adds to it. Paths and sources are below `paddlejax`, which `.` stands for.
"""

from __future__ import annotations

_HELPERS = "_compat.internals"
_CORE = f"{_HELPERS} fluid.core DenseTensor=tensor._dense:DenseTensor DataType=.:dtype Place=device._place:Place ."
_LAYER_HELPER = "LayerHelper=fluid.layer_helper:LayerHelper"
_BLOCK = "Block=static._program:ProgramBlock"
_FRAMEWORK = f"{_HELPERS} {_BLOCK} core=base:core {_LAYER_HELPER} static fluid.framework ."
_DYGRAPH = f"guard=fluid.dygraph:guard to_variable=.:to_tensor {_FRAMEWORK}"
_DISTRIBUTIONS = """bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli dirichlet distribution
    exponential exponential_family gamma geometric gumbel independent laplace lkj_cholesky lognormal multinomial
    multivariate_normal normal poisson student_t transformed_distribution uniform"""
_UPDATES = " ".join(f"{name}=_compat.optimizer_ops:{name}" for name in ("sgd_", "momentum_", "adam_", "adamw_"))
_FLEET = "distributed.fleet"
_MP_OPS = f"{_FLEET}._mp_ops"
_PARALLEL = " ".join(f"{_FLEET}._{each}" for each in ("model_parallel", "sequence_parallel", "mp_ops", "random"))
_META_PARALLEL = f"{_PARALLEL} {_FLEET}._stages {_FLEET}._pipeline {_FLEET}._wrappers"
_OPTIMIZERS = f"{_FLEET}.meta_optimizers.dygraph_optimizer"


def _each(package: str, modules: str, sources: str) -> dict[str, str]:
    return {f"{package}.{module}": sources for module in modules.split()}


PATHS = {
    # Where the pickles of release 0.1.0 look for these classes.
    "eager.tensor": "Tensor=.:Tensor Size=.:Size",
    "eager.parameter": "Parameter=_eager.parameter:Parameter",
    "eager.dtypes": "paddle_dtype=_eager.dtypes:paddle_dtype",
    "eager.random": "GeneratorState=_eager.random:GeneratorState",
    "_C_ops": f"{_UPDATES} __getattr__=_compat.c_ops:phi_op",
    "_legacy_C_ops": "__getattr__=_compat.c_ops:legacy_op",
    "base": f"DataFeeder=fluid:DataFeeder require_version=utils:require_version {_FRAMEWORK}",
    **_each("base", "core libpaddle", _CORE),
    **_each("base", "backward compiler data_feeder executor framework layer_helper param_attr", _FRAMEWORK),
    "base.dygraph": _DYGRAPH,
    "base.dygraph.base": f"_to_static_mode_guard_=_compat.legacy_view:_to_static_mode_guard_ {_DYGRAPH}",
    "base.unique_name": "utils.unique_name",
    "common_ops_import": _FRAMEWORK,
    "framework": _FRAMEWORK,
    **_each("framework", "dtype framework io random", _FRAMEWORK),
    "dataset.common": _HELPERS,
    "device": f"_convert_to_place={_HELPERS}:_convert_to_place",
    "pir_utils": f"OldIrGuard={_HELPERS}:OldIrGuard IrGuard={_HELPERS}:IrGuard",
    "utils.unique_name": "generate_with_ignorable_key=utils.unique_name:generate",
    "distributed.auto_parallel.api": "distributed.auto_parallel distributed.auto_parallel._locals",
    "hapi.model": f"hapi _all_gather={_HELPERS}:_all_gather",
    "incubate.jit": f"is_inference_mode={_HELPERS}:is_inference_mode",
    "pir": f"Value=static:Variable Program=static:Program {_BLOCK}",
    **_each("tensor", "creation logic manipulation math random search stat", "tensor"),
    **_each("tensor", "array attribute einsum ops to_string", "tensor"),
    "tensor.linalg": "linalg tensor",
    **_each("nn.layer", "activation common container conv distance loss norm pooling vision", "nn.layer"),
    "nn.layer.layers": _HELPERS,
    **_each("nn.functional", "activation common distance extension input loss norm vision", "nn.functional"),
    **_each("nn.initializer", "assign constant initializer kaiming normal uniform xavier", "nn.initializer"),
    "nn.initializer.lazy_init": f"nn.initializer lazy_init_helper={_HELPERS}:lazy_init_helper",
    **_each("optimizer", "adadelta adagrad adam adamax adamw lamb momentum optimizer rmsprop sgd", "optimizer"),
    **_each("io", "reader dataloader dataloader.batch_sampler dataloader.dataset dataloader.sampler", "io"),
    "io.dataloader.collate": "io io._batches",
    "io.dataloader.worker": "io",
    "io.dataloader.dataloader_iter": "_DataLoaderIterBase=io._loader:_Pass",
    **_each("static", "input io", "static"),
    "static.amp": f"fp16_guard={_HELPERS}:fp16_guard",
    "jit.translated_layer": "jit",
    **_each("nn.quant.qat", "conv linear", "nn.quant.qat"),
    **_each("quantization", "base_observer base_quanter ptq qat", "quantization"),
    **_each("quantization.imperative", "ptq ptq_config ptq_quantizer qat", "quantization quantization._quantizers"),
    "quantization.imperative.fuse_utils": "quantization._fusing",
    **_each("quantization.observers", "abs_max groupwise", "quantization.observers"),
    "quantization.quanters.abs_max": "quantization.quanters",
    "quantization.wrapper": "quantization._rewriting",
    "static.quantization.post_training_quantization": "static.quantization",
    "static.quantization.utils": "",
    **_each("utils", "layers_utils lazy_import", "utils"),
    **_each(
        "utils",
        "cpp_extension cpp_extension.cpp_extension cpp_extension.extension_utils",
        f"CUDA_HOME={_HELPERS}:CUDA_HOME",
    ),
    "amp.auto_cast": f"amp amp_state={_HELPERS}:amp_state",
    "amp.grad_scaler": "amp",
    **_each("distribution", _DISTRIBUTIONS, "distribution"),
    **_each("incubate.nn", "layer layer.fused_dropout_add layer.fused_linear layer.fused_transformer", "incubate.nn"),
    "distributed.collective": f"distributed {_MP_OPS}",
    **_each("distributed", "communication communication.group communication.reduce", f"{_HELPERS} distributed"),
    "distributed.communication.stream": "distributed.stream",
    f"{_FLEET}.fleet": _FLEET,
    f"{_FLEET}.base.topology": f"{_FLEET}._topology",
    **_each(_FLEET, "base.role_maker base.util_factory", f"{_FLEET}._roles"),
    **_each(_FLEET, "data_generator data_generator.data_generator", f"{_FLEET}._generators"),
    **_each(_FLEET, "dataset dataset.dataset", "distributed._datasets"),
    f"{_FLEET}.base.distributed_strategy": _FLEET,
    **_each(_FLEET, "recompute recompute.recompute", f"{_FLEET}.utils"),
    **_each(_FLEET, "meta_parallel meta_parallel.parallel_layers model", _META_PARALLEL),
    **_each(f"{_FLEET}.meta_parallel", "parallel_layers.pp_layers parallel_layers.random", _META_PARALLEL),
    **_each(f"{_FLEET}.meta_parallel", "pipeline_parallel tensor_parallel", _META_PARALLEL),
    f"{_FLEET}.meta_parallel.sharding.group_sharded_utils": f"GroupShardedScaler={_FLEET}._optimizers:share_overflows",
    **_each(
        f"{_FLEET}.meta_parallel.sharding",
        "group_sharded_optimizer_stage2 group_sharded_stage2",
        "distributed.sharding",
    ),
    _OPTIMIZERS: f"{_FLEET}._optimizers",
    **_each(_OPTIMIZERS, "dygraph_sharding_optimizer hybrid_parallel_optimizer", f"{_FLEET}._optimizers"),
    f"{_FLEET}.utils.sequence_parallel_utils": _PARALLEL,
    **_each(_FLEET, "layers.mpu layers.mpu.mp_layers layers.mpu.mp_ops layers.mpu.random", _PARALLEL),
    f"{_FLEET}.utils.log_util": f"logger={_HELPERS}:logger",
    f"{_FLEET}.utils.hybrid_parallel_util": _HELPERS,
}

_NO_CPP = "C++ and CUDA code cannot run on JAX; write the op with jax.numpy and add it with paddlejax.register_op"
_NO_IR_GRAPH = "a Program cannot be edited; train with paddle.quantization, or use PostTrainingQuantization"

# Names that can be imported and subclassed, and raise when they are called: the paths, the names, and the advice.
REFUSED = [
    (
        "utils.cpp_extension utils.cpp_extension.cpp_extension utils.cpp_extension.extension_utils",
        """BuildExtension CppExtension CUDAExtension get_build_directory load load_op_meta_info_and_register_op setup
        _import_module_from_library _jit_compile""",
        _NO_CPP,
    ),
    ("sysconfig", "get_include get_lib", _NO_CPP),
    (
        "incubate.nn.functional",
        "cal_aux_loss masked_multihead_attention",
        "turn off the library's option for fused ops",
    ),
    ("incubate.tensor.manipulation", "create_async_load", "turn off offloading, or call Tensor.cpu"),
    ("nn.quant", "weight_dequantize weight_only_linear weight_quantize", "keep the weights in float16 or bfloat16"),
    (
        "framework base.framework static.quantization static.quantization.quantization_pass",
        """IrGraph AddQuantDequantForInferencePass AddQuantDequantPass AddQuantDequantPassV2 ConvertToInt8Pass
        OutScaleForInferencePass OutScaleForTrainingPass PostTrainingQuantizationProgram QuantWeightPass
        QuantizationFreezePass QuantizationTransformPass QuantizationTransformPassV2 WeightQuantization""",
        _NO_IR_GRAPH,
    ),
    ("static.quantization.utils", "load_variable_data set_variable_data", _NO_IR_GRAPH),
    ("distributed.communication.reduce", "_get_reduce_op", "pass a ReduceOp to paddle.distributed.all_reduce"),
]
