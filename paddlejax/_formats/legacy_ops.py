"""The table of legacy ops, by their type in a ProgramDesc. `legacy_rows.py` explains a row."""

from __future__ import annotations

from typing import Any

from paddlejax._formats import legacy_adapters as adapters
from paddlejax._formats.attributes import AttrType
from paddlejax._formats.legacy_detection import DETECTION_OPS
from paddlejax._formats.legacy_fused import FUSED_ROWS
from paddlejax._formats.legacy_math import MATH_OPS
from paddlejax._formats.legacy_measures import MEASURE_OPS
from paddlejax._formats.legacy_rows import Attr, First, LodOf, Row, Slot, SlotList
from paddlejax._formats.legacy_sequences import SEQUENCE_ROWS

_UNCHANGED = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 reciprocal
    rsqrt sign sin sinh sqrt square tan tanh trunc logical_and logical_not logical_or logical_xor bitwise_and
    bitwise_not bitwise_or bitwise_xor relu elu gelu sigmoid silu softplus softmax log_softmax prelu where assign
    share_data cumsum pixel_shuffle pad bmm p_norm gather_nd affine_channel celu selu tanh_shrink softsign logsigmoid
    maxout pixel_unshuffle channel_shuffle temporal_shift scatter_nd_add index_sample index_add"""
_BROADCASTING = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
    "elementwise_pow": "elementwise_pow",
    **{name: name for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")},
}
_SPARSE_TRAINING = """is_sparse is_distributed remote_prefetch entry entry_config table_class table_names trainer_id
    slot grad_inplace epmap height_sections"""
_VALUE_LISTS = First(
    *map(Attr, ("values", *(f"{t}_values" for t in ("bool", "fp16", "fp32", "fp64", "int32", "int64"))))
)
_ALONG_AXIS: dict[str, Any] = {"arr": Slot("Input"), "indices": Slot("Index"), "axis": Attr("Axis")}
_IN_3D: dict[str, Any] = {"strides": Attr("strides", (1,) * 3), "paddings": Attr("paddings", (0,) * 3)}
_DATA_LAYOUT = Attr("data_layout")
_INTERPOLATIONS = [f"{method}_interp" for method in ("nearest", "linear", "bilinear", "bicubic", "trilinear")]


def _reduction(op: str, **sources: Any) -> Row:
    sources |= {"axis": Attr("dim", (0,)), "keepdim": Attr("keep_dim"), "reduce_all": Attr("reduce_all", False)}
    return Row(op, adapt=adapters.reduce, was_1d=True, ignore="in_dtype out_dtype", **sources)


def _bounds(name: str) -> First:
    return First(Slot(f"{name.title()}Tensor"), SlotList(f"{name.title()}TensorList"), Attr(name))


def _convolution(op: str, **sources: Any) -> Row:
    return Row(op, "Output", adapt=adapters.with_bias, bias=Slot("Bias"), **sources)


def _interpolation(op: str, **sources: Any) -> Row:
    return Row(op, scale_tensor=Slot("Scale"), data_format=_DATA_LAYOUT, **sources)


def _suppression(outputs: str, **sources: Any) -> Row:
    return Row("multiclass_nms3", outputs, bboxes=Slot("BBoxes"), lod=LodOf("BBoxes", optional=True), **sources)


LEGACY_OPS: dict[str, Row] = {
    **MATH_OPS,
    **DETECTION_OPS,
    **{name: Row(name) for name in _UNCHANGED.split()},
    **{f"{name}_v2": Row(name) for name in ("isfinite", "isinf", "isnan")},
    **{name: Row(op, adapt=adapters.broadcast_at_axis, axis=Attr("axis", -1)) for name, op in _BROADCASTING.items()},
    # Arithmetic
    "scale": Row("scale", scale=First(Slot("ScaleTensor"), Attr("scale"))),
    "pow": Row("pow", y=First(Slot("FactorTensor"), Attr("factor"))),
    "clip": Row("clip", min=First(Slot("Min"), Attr("min")), max=First(Slot("Max"), Attr("max"))),
    "increment": Row("increment", value=Attr("step")),
    "cast": Row("cast", dtype=Attr("out_dtype"), ignore="in_dtype"),
    "sum": Row("add_n", inputs=Slot("X")),
    "matmul_v2": Row("matmul", transpose_x=Attr("trans_x"), transpose_y=Attr("trans_y")),
    "matmul": Row(
        "matmul",
        adapt=adapters.scaled_matmul,
        transpose_x=Attr("transpose_X"),
        transpose_y=Attr("transpose_Y"),
        alpha=Attr("alpha", 1.0),
        heads=Attr("head_number", 1),
        was_1d=True,
    ),
    "mul": Row("matmul_with_flatten"),
    "fc": Row(
        "matmul_with_flatten",
        adapt=adapters.fully_connected,
        x=Slot("Input"),
        y=Slot("W"),
        x_num_col_dims=Attr("in_num_col_dims"),
        bias=Slot("Bias"),
        activation=Attr("activation_type", ""),
    ),
    # Activations. Paddle itself ignores the attributes named here.
    "relu6": Row("relu6", ignore="threshold"),
    "swish": Row("swish", ignore="beta"),
    "hard_swish": Row("hardswish", ignore="threshold scale offset"),
    "hard_sigmoid": Row("hardsigmoid"),
    "mish": Row("mish", lambda_=Attr("threshold")),
    "brelu": Row("hardtanh"),
    "leaky_relu": Row("leaky_relu", negative_slope=Attr("alpha")),
    "hard_shrink": Row("hardshrink"),
    "softshrink": Row("softshrink", threshold=Attr("lambda")),
    "thresholded_relu": Row("thresholded_relu", value=None),
    "dropout": Row("dropout", seed_tensor=Slot("Seed"), p=Attr("dropout_prob"), mode=Attr("dropout_implementation")),
    # Reductions
    **{f"reduce_{name}": _reduction(name) for name in ("mean", "prod", "max", "min", "all", "any")},
    "reduce_sum": _reduction("sum", dtype=Attr("out_dtype")),
    "mean": Row("mean", axis=None, keepdim=None, was_1d=True),
    "arg_max": Row("argmax", axis=Attr("axis", type=AttrType.LONG), was_1d=True),
    "arg_min": Row("argmin", axis=Attr("axis", type=AttrType.LONG), was_1d=True),
    "top_k_v2": Row("topk", "Out Indices", k=First(Slot("K"), Attr("k"))),
    "top_k": Row("topk", "Out Indices", k=First(Slot("K"), Attr("k"))),
    "argsort": Row("argsort", "Out Indices"),
    # Creation
    "fill_constant": Row(
        "full",
        adapt=adapters.fill,
        shape=First(Slot("ShapeTensor"), SlotList("ShapeTensorList"), Attr("shape", ())),
        value=First(Slot("ValueTensor"), Attr("str_value", type=AttrType.STRING), Attr("value", 0.0)),
        dtype=Attr("dtype", 5),
    ),
    "fill_constant_batch_size_like": Row(
        "full_batch_size_like",
        adapt=adapters.fill_like_batch,
        value=First(Attr("str_value", type=AttrType.STRING), Attr("value", 0.0)),
        dtype=Attr("dtype", 5),
        lod=LodOf("Input", optional=True),
    ),
    "fill_any_like": Row("full_like"),
    "fill_zeros_like": Row("full_like", value=None),
    "assign_value": Row("assign_value", values=_VALUE_LISTS),
    "eye": Row(
        "eye", num_rows=Attr("num_rows", type=AttrType.LONG), num_columns=Attr("num_columns", type=AttrType.LONG)
    ),
    "range": Row("arange", dtype=None),
    "shape": Row("shape"),
    "size": Row("numel", x=Slot("Input"), was_1d=True),
    "one_hot_v2": Row("one_hot", num_classes=First(Slot("depth_tensor"), Attr("depth")), ignore="dtype"),
    # Shapes
    **dict.fromkeys(
        ["reshape2", "reshape"], Row("reshape", shape=First(SlotList("ShapeTensor"), Slot("Shape"), Attr("shape")))
    ),
    **dict.fromkeys(["transpose2", "transpose"], Row("transpose", perm=Attr("axis"))),
    **dict.fromkeys(["squeeze2", "squeeze"], Row("squeeze", axis=Attr("axes"), was_1d=True)),
    **dict.fromkeys(
        ["unsqueeze2", "unsqueeze"],
        Row("unsqueeze", axis=First(Slot("AxesTensor"), SlotList("AxesTensorList"), Attr("axes"))),
    ),
    **dict.fromkeys(["flatten2", "flatten"], Row("_flatten_to_matrix")),
    "flatten_contiguous_range": Row("flatten"),
    "concat": Row("concat", axis=First(Slot("AxisTensor"), Attr("axis"))),
    "stack": Row("stack", "Y"),
    "split": Row(
        "split",
        adapt=adapters.split,
        sections=First(SlotList("SectionsTensorList"), Attr("sections")),
        axis=First(Slot("AxisTensor"), Attr("axis")),
        num=Attr("num"),
    ),
    "expand_v2": Row("expand", shape=First(Slot("Shape"), SlotList("expand_shapes_tensor"), Attr("shape"))),
    "tile": Row("tile", repeat_times=First(Slot("RepeatTimes"), SlotList("repeat_times_tensor"), Attr("repeat_times"))),
    "expand": Row(
        "tile", repeat_times=First(Slot("ExpandTimes"), SlotList("expand_times_tensor"), Attr("expand_times"))
    ),
    "expand_as_v2": Row("expand_as"),
    "broadcast_tensors": Row("broadcast_tensors", input=Slot("X")),
    "unstack": Row("unstack", "Y"),
    "flip": Row("flip", axis=First(Attr("axis"), Attr("dims"))),
    "roll": Row("roll", shifts=First(Slot("ShiftsTensor"), Attr("shifts")), axis=First(Attr("axis"), Attr("dims"))),
    # Indexing
    "slice": Row("slice", starts=_bounds("starts"), ends=_bounds("ends"), was_1d=True),
    "strided_slice": Row(
        "strided_slice",
        adapt=adapters.strided_slice,
        x=Slot("Input"),
        starts=_bounds("starts"),
        ends=_bounds("ends"),
        strides=_bounds("strides"),
        decrease_axes=Attr("decrease_axis", ()),
        ignore="infer_flags",
        was_1d=True,
    ),
    "set_value": Row(
        "set_value",
        adapt=adapters.set_value,
        x=Slot("Input"),
        source=Slot("ValueTensor"),
        values=_VALUE_LISTS,
        **{name: _bounds(name) for name in ("starts", "ends", "steps")},  # type: ignore[arg-type]
        ignore="dtype",
    ),
    "gather": Row("gather", axis=First(Slot("Axis"), Attr("axis")), ignore="overwrite"),
    "index_select": Row("index_select", axis=Attr("dim")),
    "lookup_table_v2": Row("embedding", x=Slot("Ids"), weight=Slot("W"), sparse=None, ignore=_SPARSE_TRAINING),
    "lookup_table": Row(
        "embedding", adapt=adapters.lookup_column, x=Slot("Ids"), weight=Slot("W"), sparse=None, ignore=_SPARSE_TRAINING
    ),
    "masked_select": Row("masked_select", "Y"),
    "where_index": Row("nonzero"),
    "scatter": Row("scatter", index=Slot("Ids")),
    "index_put": Row("index_put", "out", x=Slot("x"), indices=Slot("indices"), value=Slot("value")),
    "take_along_axis": Row("take_along_axis", "Result", **_ALONG_AXIS),
    "put_along_axis": Row(
        "put_along_axis",
        "Result",
        values=Slot("Value"),
        reduce=Attr("Reduce"),
        include_self=Attr("Include_self"),
        **_ALONG_AXIS,
    ),
    "repeat_interleave": Row(
        "repeat_interleave",
        adapt=adapters.repeat,
        repeats=First(Slot("RepeatsTensor"), Attr("Repeats")),
        output_size=None,
        axis=Attr("dim"),
    ),
    # Layers
    **{name: _convolution(name) for name in ("conv2d", "depthwise_conv2d")},
    **{name: _convolution(name, x=Slot("Input")) for name in ("conv2d_transpose", "depthwise_conv2d_transpose")},
    "conv3d": Row("conv3d", "Output"),
    "conv3d_transpose": Row(
        "conv3d_transpose", "Output", x=Slot("Input"), dilations=Attr("dilations", (1,) * 3), **_IN_3D
    ),
    "pool3d": Row("pool3d", kernel_size=Attr("ksize"), **_IN_3D),
    "max_pool3d_with_index": Row(
        "max_pool3d_with_index", "Out Mask", kernel_size=Attr("ksize"), ceil_mode=None, **_IN_3D
    ),
    "bilinear_tensor_product": Row("bilinear"),
    "pool2d": Row("pool2d", kernel_size=Attr("ksize")),
    "max_pool2d_with_index": Row("max_pool2d_with_index", "Out Mask", kernel_size=Attr("ksize"), ceil_mode=None),
    "unpool": Row("unpool", padding=Attr("paddings"), ignore="unpooling_type"),
    "unpool3d": Row("unpool3d", ignore="unpooling_type"),
    **{name: Row(name, "Y") for name in ("unfold", "fold")},
    **dict.fromkeys(
        ["batch_norm", "sync_batch_norm"],
        Row(
            "batch_norm",
            "Y MeanOut VarianceOut SavedMean SavedVariance",
            data_format=_DATA_LAYOUT,
            ignore="MomentumTensor",
        ),
    ),
    "layer_norm": Row("layer_norm", "Y Mean Variance"),
    "group_norm": Row("group_norm", "Y Mean Variance", data_format=_DATA_LAYOUT),
    "instance_norm": Row("instance_norm", "Y"),
    "lrn": Row("lrn", "Out MidOut"),
    # Images
    **{f"{name}_v2": _interpolation(name) for name in _INTERPOLATIONS},
    **{
        name: _interpolation(name, adapt=adapters.resize_to_scaled_size, scale=Attr("scale", 0.0))
        for name in _INTERPOLATIONS
    },
    "affine_grid": Row(
        "affine_grid", "Output", input=Slot("Theta"), output_shape=First(Slot("OutputShape"), Attr("output_shape"))
    ),
    "grid_sampler": Row("grid_sample", "Output"),
    "pad2d": Row("_pad2d", paddings=First(Slot("Paddings"), Attr("paddings"))),
    "pad3d": Row("pad3d", paddings=First(Slot("Paddings"), Attr("paddings")), pad_value=Attr("value")),
    # Detection
    "prior_box": Row("prior_box", "Boxes Variances"),
    "box_coder": Row("box_coder", "OutputBox"),
    "yolo_box": Row("yolo_box", "Boxes Scores"),
    "multiclass_nms": _suppression("Out", adapt=adapters.mark_no_detections, rois_num=None),
    "multiclass_nms2": _suppression("Out Index", rois_num=None),
    "multiclass_nms3": _suppression("Out Index NmsRoisNum", adapt=adapters.without_lod),
    "matrix_nms": Row("matrix_nms", "Out Index RoisNum", bboxes=Slot("BBoxes")),
    # Sequences
    "rnn": Row("rnn", "Out DropoutState State", x=Slot("Input"), dropout_state_in=None),
    "lstm": Row("lstm", "Hidden Cell", lod=LodOf("Input")),
    "gru": Row("gru", "- - - Hidden", lod=LodOf("Input")),
    "sequence_pool": Row("sequence_pool", lod=LodOf("X")),
    "crf_decoding": Row("crf_decoding", "ViterbiPath", lod=LodOf("Emission", optional=True)),
    "viterbi_decode": Row(
        "viterbi_decode",
        "Scores Path",
        potentials=Slot("Input"),
        transition_params=Slot("Transition"),
        lengths=Slot("Length"),
    ),
    # Quantisation
    **{
        name: Row(name, "Y", adapt=adapters.levels_from_bits, ignore="moving_rate")
        for name in ("quantize_linear", "dequantize_linear")
    },
    # Tensor arrays
    "write_to_array": Row("array_write", array=Slot("Out")),
    "read_from_array": Row("array_read", array=Slot("X"), i=Slot("I"), ignore="X_W"),
    "lod_array_length": Row("array_length"),
    "tensor_array_to_tensor": Row("array_to_tensor", "Out OutIndex"),
    **SEQUENCE_ROWS,
    **FUSED_ROWS,
    **MEASURE_OPS,
}
_UNUSED_BY_LISTS = "axes infer_flags decrease_axis"
# What `slice` is on a tensor array, by whether it gives one too.
LIST_SLICES = {
    True: Row("slice_array", ignore=_UNUSED_BY_LISTS, starts=_bounds("starts"), ends=_bounds("ends")),
    False: Row(
        "slice_array_dense", ignore=f"{_UNUSED_BY_LISTS} ends EndsTensor EndsTensorList", starts=_bounds("starts")
    ),
}
