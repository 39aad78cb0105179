"""`fluid.layers`, as a table from each old name to the function that does its work and its old signature."""

from __future__ import annotations

from typing import Any

from paddlejax import static
from paddlejax.fluid import _decay
from paddlejax.fluid import _functions as old
from paddlejax.fluid._adapting import F, advice, paddle, renamed
from paddlejax.fluid.framework import _static

__getattr__ = advice(__name__)

_UNCHANGED = {
    paddle: "abs acos asin atan cast ceil cos erf exp floor gather_nd linspace log logical_and logical_not logical_or "
    "logical_xor reciprocal round rsqrt scale scatter_nd_add sign sin sqrt square stack stanh tanh transpose unstack",
    paddle.tensor: "array_length array_read array_write create_array",
    F: "dice_loss elu gelu label_smooth log_loss log_softmax maxout mish pixel_shuffle relu relu6 selu sequence_mask "
    "sigmoid softmax_with_cross_entropy softplus softsign square_error_cost thresholded_relu unfold",
    static: "Print auc",
    static.nn: "case cond py_func switch_case while_loop",
}
_WITH_STATE = {
    static: "create_global_var create_parameter",
    static.nn: "batch_norm bilinear_tensor_product conv2d conv2d_transpose conv3d conv3d_transpose group_norm "
    "instance_norm layer_norm prelu spectral_norm",
}

_NAME = "name>_=None"  # Results get generated names.
_EMBEDDING = "input size is_sparse=False is_distributed=False padding_idx=None param_attr=None dtype='float32'"
_POOL = (
    "pool_size>size=-1 pool_type>kind='max' pool_stride>stride=1 pool_padding>padding=0 "
    "global_pooling>is_global=False use_cudnn>_=True ceil_mode=False"
)
_RESIZE = f"input>x out_shape>size=None scale=None {_NAME}"
_ALIGN, _LAYOUT = "actual_shape>!=None align_corners=True", "data_format='NCHW'"
_BATCH = "input_dim_idx=0 output_dim_idx=0"
_ELEMENTWISE = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum"}
_ELEMENTWISE |= {"min": "minimum", "pow": "pow", "mod": "remainder", "floordiv": "floor_divide"}

_RENAMED: dict[str, tuple[Any, str]] = {
    **{
        f"elementwise_{name}": (old.at_axis(getattr(paddle, new)), f"x y axis=-1 act>act_=None {_NAME}")
        for name, new in _ELEMENTWISE.items()
    },
    **{
        f"reduce_{name}": (
            old.at_least_1d(getattr(paddle, name)),
            f"input>x dim>axis=None keep_dim>keepdim=False {_NAME}",
        )
        for name in ("sum", "mean", "max", "min", "prod", "all", "any")
    },
    **{
        name: (old.into(getattr(paddle, name)), "x y cond>out=None")
        for name in ("equal", "not_equal", "less_equal", "greater_than", "greater_equal")
    },
    "less_than": (old.into(paddle.less_than), "x y force_cpu>_=None cond>out=None"),
    # Inputs and layers
    "data": (
        _static(old.data),
        "name shape append_batch_size=True dtype='float32' lod_level=0 type>!=None stop_gradient=True",
    ),
    "fc": (
        _static(static.nn.fc),
        "input>x size num_flatten_dims=1 param_attr>weight_attr=None bias_attr=None act>act_=None name=None",
    ),
    "embedding": (_static(old.embedding), _EMBEDDING),
    "pool2d": (old.pool2d, f"input>x {_POOL} {_NAME} exclusive=True {_LAYOUT}"),
    "adaptive_pool2d": (
        old.adaptive_pool2d,
        f"input>x pool_size>size pool_type>kind='max' require_index>!=False {_NAME}",
    ),
    "dropout": (
        old.dropout,
        f"x dropout_prob>p is_test=False seed>seed_=None {_NAME} dropout_implementation>mode='downgrade_in_infer'",
    ),
    "lrn": (old.lrn, f"input>x n>size=5 k=1.0 alpha=1e-4 beta=0.75 {_NAME} {_LAYOUT}"),
    "l2_normalize": (old.l2_normalize, f"x axis epsilon=1e-12 {_NAME}"),
    "image_resize": (old.resize, f"{_RESIZE} resample>mode='BILINEAR' {_ALIGN} align_mode=1 {_LAYOUT}"),
    "resize_bilinear": (old.bilinear, f"{_RESIZE} {_ALIGN} align_mode=1 {_LAYOUT}"),
    "resize_nearest": (old.resize, f"{_RESIZE} {_ALIGN} {_LAYOUT}"),
    # Activations
    "softmax": (F.softmax, f"input>x use_cudnn>_=False {_NAME} axis=-1"),
    "leaky_relu": (F.leaky_relu, f"x alpha>negative_slope=0.02 {_NAME}"),
    "hard_sigmoid": (F.hardsigmoid, f"x slope=0.2 offset=0.5 {_NAME}"),
    "hard_swish": (F.hardswish, f"x threshold>!=6.0 scale>!=6.0 offset>!=3.0 {_NAME}"),
    "swish": (F.swish, f"x beta>!=1.0 {_NAME}"),
    "brelu": (F.hardtanh, f"x t_min>min=0.0 t_max>max=24.0 {_NAME}"),
    "logsigmoid": (F.log_sigmoid, f"x {_NAME}"),
    "tanh_shrink": (F.tanhshrink, f"x {_NAME}"),
    # Losses
    "cross_entropy": (old.cross_entropy, "input label soft_label=False ignore_index=-100"),
    "sigmoid_cross_entropy_with_logits": (
        old.sigmoid_cross_entropy,
        f"x label ignore_index=-100 {_NAME} normalize=False",
    ),
    "smooth_l1": (old.smooth_l1, "x y inside_weight=None outside_weight=None sigma=None"),
    "huber_loss": (old.huber_loss, "input label delta"),
    "mse_loss": (old.at_least_1d(F.mse_loss), "input label"),
    "kldiv_loss": (old.at_least_1d(F.kl_div), f"x>input target>label reduction='mean' {_NAME}"),
    "cos_sim": (old.cos_sim, "X Y"),
    "accuracy": (old.at_least_1d(static.accuracy), "input label k=1 correct=None total=None"),
    # Arithmetic
    "mean": (old.at_least_1d(paddle.mean), f"x {_NAME}"),
    "sum": (paddle.add_n, "x>inputs"),
    "sums": (old.into(paddle.add_n), "input>inputs out=None"),
    "matmul": (old.at_least_1d(old.matmul), f"x y transpose_x=False transpose_y=False alpha=1.0 {_NAME}"),
    "mul": (old.mul, f"x y x_num_col_dims=1 y_num_col_dims=1 {_NAME}"),
    "pow": (paddle.pow, f"x factor>y=1.0 {_NAME}"),
    "clip": (paddle.clip, f"x min max {_NAME}"),
    "clip_by_norm": (old.clip_by_norm, f"x max_norm {_NAME}"),
    "cumsum": (paddle.cumsum, "x axis=-1 exclusive>!=False reverse>!=False"),
    "increment": (old.increment, "x value=1.0 in_place=True"),
    "argmax": (old.at_least_1d(paddle.argmax), "x axis=0"),
    "argmin": (old.at_least_1d(paddle.argmin), "x axis=0"),
    "argsort": (old.argsort, f"input>x axis=-1 descending=False {_NAME}"),
    "topk": (paddle.topk, f"input>x k {_NAME}"),
    "where": (paddle.nonzero, "condition>x"),
    # Shapes
    "shape": (lambda input: paddle.shape(input).astype("int32"), "input"),
    "reshape": (paddle.reshape, f"x shape actual_shape>!=None act>act_=None inplace>_=False {_NAME}"),
    "flatten": (old.flatten, f"x axis=1 {_NAME}"),
    "squeeze": (old.at_least_1d(paddle.squeeze), f"input>x axes>axis {_NAME}"),
    "unsqueeze": (paddle.unsqueeze, f"input>x axes>axis {_NAME}"),
    "concat": (paddle.concat, f"input>x axis=0 {_NAME}"),
    "split": (paddle.split, f"input>x num_or_sections dim>axis=-1 {_NAME}"),
    "slice": (paddle.slice, "input axes starts ends"),
    "strided_slice": (paddle.strided_slice, "input>x axes starts ends strides"),
    "expand": (paddle.tile, f"x expand_times>repeat_times {_NAME}"),
    "expand_as": (paddle.expand_as, f"x target_tensor>y {_NAME}"),
    "reverse": (paddle.flip, "x axis"),
    "gather": (paddle.gather, "input>x index overwrite>_=True"),
    "scatter": (paddle.scatter, f"input>x index updates {_NAME} overwrite=True"),
    "pad": (F.pad, f"x paddings>pad pad_value>value=0.0 {_NAME}"),
    "pad2d": (old.pad2d, f"input>x paddings=(0,0,0,0) mode='constant' pad_value>value=0.0 {_LAYOUT} {_NAME}"),
    "one_hot": (old.one_hot, "input depth allow_out_of_range>!=False"),
    # New tensors
    "assign": (paddle.assign, "input>x output=None"),
    "fill_constant": (old.into(paddle.full), f"shape dtype value>fill_value force_cpu>_=False out=None {_NAME}"),
    "fill_constant_batch_size_like": (
        old.like_batch(paddle.full),
        f"input shape dtype value>fill_value {_BATCH} force_cpu>_=False",
    ),
    "zeros": (paddle.zeros, "shape dtype force_cpu>_=False"),
    "ones": (paddle.ones, "shape dtype force_cpu>_=False"),
    "zeros_like": (old.into(paddle.zeros_like), "x out=None"),
    "ones_like": (old.into(paddle.ones_like), "x out=None"),
    "range": (paddle.arange, "start end step dtype"),
    "eye": (paddle.eye, "num_rows num_columns=None batch_shape>!=None dtype='float32'"),
    "uniform_random": (paddle.uniform, "shape dtype='float32' min=-1.0 max=1.0 seed=0"),
    "gaussian_random": (old.gaussian, "shape mean=0.0 std=1.0 seed>seed_=0 dtype='float32'"),
}

_LAYERS = {
    **{name: getattr(home, name) for home, names in _UNCHANGED.items() for name in names.split()},
    **{name: _static(getattr(home, name)) for home, names in _WITH_STATE.items() for name in names.split()},
    **{name: renamed(name, *row) for name, row in _RENAMED.items()},
    **_decay.FUNCTIONS,
}
__all__ = sorted(_LAYERS)
globals().update(_LAYERS)
