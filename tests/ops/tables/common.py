"""The ops that most programs hold."""

from functools import partial

import numpy as np
from op_notation import Legacy, Pir, Sequences, Variable, boxes, f32, flags, i32, i64, positive, real, restart, whole

HUGE = 2**31 - 1
ANY_REAL = """abs asinh atan ceil cos cosh erf exp expm1 floor sign sin sinh square tan tanh trunc relu elu gelu sigmoid
    silu swish softplus softmax log_softmax assign share_data cumsum relu6 hard_swish hard_sigmoid brelu leaky_relu mish
    mean fill_zeros_like p_norm"""
ANY_FRACTION = "acos asin atanh log log10 log1p log2 reciprocal rsqrt sqrt"
MORE_FUNCTIONS = """erfinv digamma lgamma logit celu selu tanh_shrink softsign logsigmoid hard_shrink softshrink
    thresholded_relu"""
MORE_PAIRS = "elementwise_fmax elementwise_fmin elementwise_heaviside equal_all dot kron cross"
DEFINITE = f32([3, 1], [1, 2])
WINDOW = {"kernel_sizes": [2, 2], "strides": [1, 1], "paddings": [0] * 4, "dilations": [1, 1]}
ARITHMETIC = [f"elementwise_{name}" for name in ("add", "sub", "mul", "div", "max", "min", "mod", "pow")]
COMPARISONS = ["equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"]


def conv(op, shape, filter_shape, **attributes):
    return Legacy(op, "Output", Input=real(*shape), Filter=real(*filter_shape), **attributes)


def pool(shape, ksize, **attributes):
    return [Legacy("pool2d", X=real(*shape), ksize=ksize, pooling_type=kind, **attributes) for kind in ("max", "avg")]


def resize(op, shape, **arguments):
    return Legacy(op, X=real(*shape), interp_method=op.split("_")[0], **{"align_corners": False} | arguments)


def norm(op, outputs, shape, channels, **arguments):
    return Legacy(op, outputs, X=real(*shape), Scale=real(channels), Bias=real(channels), **arguments)


def write(shape, axes, starts, ends, steps, **arguments):
    return Legacy("set_value", Input=real(*shape), axes=axes, starts=starts, ends=ends, steps=steps, **arguments)


def array_of(x):
    return Legacy("write_to_array", "Out[]", X=x, I=i64(0))


def rnn(mode, gates, layers=1, directions=1, **arguments):
    widths = [3] * directions + [2 * directions] * (directions * (layers - 1))
    weights = [real(2 * gates, columns) / 2 for width in widths for columns in (width, 2)]
    weights += [real(2 * gates) / 2 for _ in weights]
    states = [real(len(widths), 2, 2) for _ in range(1 + (mode == "LSTM"))]
    sizes = {"is_bidirec": directions == 2, "input_size": 3, "hidden_size": 2, "num_layers": layers}
    tensors = {"Input": real(4, 2, 3), "PreState": states, "WeightList": weights}
    return Legacy("rnn", f"Out State*{len(states)}", **tensors, **sizes, mode=mode, is_test=True, **arguments)


def rows(width, offsets=(0, 3, 4, 7)):
    return Sequences(real(offsets[-1], width), [list(offsets)])


def nms(op, outputs, scale=1, **attributes):
    attributes = {"score_threshold": 0.25, "nms_top_k": 7, "keep_top_k": 6} | attributes
    return Legacy(op, outputs, BBoxes=boxes(2, 9, scale=scale), Scores=positive(2, 3, 9), **attributes)


def quantise(op, x, scale, **attributes):
    return Legacy(op, "Y", X=x, Scale=scale, ZeroPoint=scale * 0, **attributes)


def pir_resize(method, shape, size=(-1, -1, -1), scale=(), corners=False, mode=0, tensors=(None,) * 3, layout="NCHW"):
    return Pir(f"{method}_interp", real(*shape), *tensors, layout, *size, list(scale), method, corners, mode)


restart()
# fmt: off
CASES = [
    # One element at a time
    *[Legacy(op, X=real(2, 3) * 4) for op in ANY_REAL.split()],
    *[Legacy(op, X=positive(4)) for op in ANY_FRACTION.split()],
    *[Legacy(f"{op}_v2", X=f32(1, np.inf, -np.inf, np.nan)) for op in ("isfinite", "isinf", "isnan")],
    *[Legacy(op, X=real()) for op in ("softmax", "log_softmax", "cumsum", "sigmoid", "relu", "mean")],
    Legacy("acosh", X=positive(3) + 1),
    *[Legacy(op, X=positive(2, 3, 2), Y=positive(3), axis=1) for op in ARITHMETIC],
    *[Legacy(f"elementwise_{op}", X=i64(7, -7, 7, -7), Y=i64(2, 2, -2, -2)) for op in ("div", "mod", "floordiv")],
    Legacy("elementwise_sub", X=real(2), Y=real(2, 3), axis=0),
    Legacy("elementwise_add", X=real(2, 3), Y=real(2, 3), axis=1),
    Legacy("elementwise_mul", X=Legacy("relu", X=real(2, 3, 2)), Y=real(3), axis=1),
    Legacy("elementwise_mul", X=real(), Y=real(2, 1)),
    *[Legacy(op, X=whole(3, 4, low=0, high=3), Y=whole(4, low=0, high=3)) for op in COMPARISONS],
    *[Legacy(f"logical_{op}", X=flags(2, 4), Y=flags(4)) for op in ("and", "or", "xor")],
    *[Legacy(f"bitwise_{op}", X=whole(4), Y=whole(4)) for op in ("and", "or", "xor")],
    Legacy("logical_not", X=flags(4)),
    Legacy("bitwise_not", X=whole(4, dtype="int32")),
    Legacy("where", Condition=flags(4), X=real(4), Y=real(4)),
    Legacy("scale", X=real(3), scale=1.5, bias=2.0, bias_after_scale=False),
    Legacy("scale", X=real(3), ScaleTensor=f32(3), bias=1.0),
    Legacy("scale", X=whole(4), scale=2.5, bias=-1.5),
    Legacy("scale", X=whole(4, dtype="int32"), scale=0.5),
    Legacy("pow", X=positive(3), factor=-1.5),
    Legacy("pow", X=whole(3), FactorTensor=f32(3)),
    Legacy("clip", X=real(6), Min=f32(-0.5), min=0.0, max=1.0),
    Legacy("clip", X=whole(8), min=-2.5, max=3.5),
    Legacy("increment", X=i64(4), step=2.0),
    *[Legacy("cast", X=f32(-1.7, 0, 2.5), in_dtype=5, out_dtype=code) for code in (0, 2, 6)],
    Legacy("cast", X=real(4), in_dtype=5, out_dtype=4).equals(np.float16),  # Paddle's CPU kernel truncates.
    Legacy("sum", X=[real(2, 2), real(2, 2), real(2, 2)]),
    Legacy("gelu", X=real(4), approximate=True),
    Legacy("softplus", X=real(6), beta=3.0, threshold=2.0),
    Legacy("leaky_relu", X=real(6), alpha=1.5),
    Legacy("softmax", X=real(2, 3, 2), axis=1),
    *[Legacy("prelu", X=real(2, 3, 2), Alpha=real(*shape), mode=mode)
      for mode, shape in [("all", [1]), ("channel", [3]), ("element", [1, 3, 2])]],
    *[Legacy("dropout", X=real(2, 2), dropout_prob=0.25, is_test=True, dropout_implementation=mode)
      for mode in ("downgrade_in_infer", "upscale_in_train")],
    # Products
    Legacy("matmul_v2", X=real(2, 1, 3, 2), Y=real(2, 4, 3), trans_x=True, trans_y=True),
    Legacy("matmul_v2", X=real(3), Y=real(3)),
    Legacy("matmul", X=real(2, 2, 3), Y=real(4, 3), transpose_Y=True, alpha=0.5),
    Legacy("mul", X=real(2, 2, 3, 2), Y=real(6, 2), x_num_col_dims=2),
    Legacy("bmm", X=real(2, 2, 3), Y=real(2, 3, 1)),
    Legacy("fc", Input=real(2, 2, 3), W=real(3, 4), Bias=real(4), in_num_col_dims=2, activation_type="relu"),
    # Reductions
    *[Legacy(f"reduce_{op}", X=real(2, 3, 2), dim=[0, -1]) for op in ("sum", "mean", "prod", "max", "min")],
    *[Legacy(f"reduce_{op}", X=flags(4, 2), dim=[1], keep_dim=True) for op in ("all", "any")],
    Legacy("reduce_sum", X=real(2, 3), reduce_all=True),
    Legacy("reduce_sum", X=whole(2, 3, dtype="int32"), in_dtype=2, out_dtype=3),
    Legacy("reduce_max", X=real(), dim=[-1]),
    Legacy("reduce_mean", X=real(2, 3), dim=Variable(i64(1))),
    Legacy("arg_max", X=whole(3, 4, low=0, high=2), axis=-1, keepdims=True, dtype=2),
    Legacy("arg_min", X=real(3, 4), axis=0, flatten=True),
    Legacy("arg_max", X=real(), axis=0),
    Legacy("cumsum", X=real(2, 3), axis=0, exclusive=True, reverse=True),
    Legacy("cumsum", X=whole(2, 3), flatten=True),
    Legacy("top_k", "Out Indices", X=real(2, 5), k=2),
    Legacy("top_k_v2", "Out Indices", X=real(4, 2), K=i32(3), axis=0, largest=False),
    Legacy("argsort", "Out Indices", X=real(4, 2), axis=0, descending=True),
    *[Legacy("p_norm", X=real(2, 3), porder=order, axis=0, keepdim=True) for order in (0.0, 1.5, np.inf, -np.inf)],
    Legacy("p_norm", X=real(2, 3), asvector=True),
    # Creation
    Legacy("fill_constant", shape=[2], dtype=3, value=0.0, str_value="9007199254740993"),
    Legacy("fill_constant", shape=[1], dtype=3, str_value=str(2**63 - 1)).equals(lambda: i64(2**63 - 1)),
    Legacy("fill_constant", shape=[1], dtype=5, value=0.0, str_value="-inf"),
    Legacy("fill_constant", ShapeTensorList=[i32(2), i32(3)], shape=[-1, -1], dtype=2, value=2.7),
    Legacy("fill_constant", ShapeTensor=i32(1, 2), ValueTensor=f32(1.5), dtype=5),
    Legacy("fill_constant_batch_size_like", Input=real(2, 3), shape=[1, -1], input_dim_idx=1, output_dim_idx=1,
           value=2.0),
    Legacy("fill_constant_batch_size_like", Input=rows(2), shape=[-1, 2], dtype=3, str_value="5"),
    Legacy("fill_any_like", X=real(2), value=3.0, dtype=3),
    Legacy("assign_value", shape=[2, 1], dtype=2, int32_values=[3, -4]),
    Legacy("eye", num_rows=2, num_columns=3, dtype=3),
    Legacy("range", Start=f32(1), End=f32(-0.6), Step=f32(-0.5)),
    Legacy("range", Start=i32(1), End=i32(8), Step=i32(3)),
    *[Legacy(op, Input=real(2, 3)) for op in ("shape", "size")],
    Legacy("one_hot_v2", X=i64([0, 2]), depth_tensor=i32(3)),
    # Shapes
    *[Legacy(op, X=real(2, 3, 2), shape=[0, -1]) for op in ("reshape", "reshape2")],
    Legacy("reshape2", X=real(6), ShapeTensor=[i32(3), i32(-1)], Shape=i32(1, 6), shape=[-1, -1]),
    *[Legacy(op, X=real(2, 3, 2), axis=[2, 0, 1]) for op in ("transpose", "transpose2")],
    Legacy("squeeze2", X=real(1, 2, 1), axes=[-1, 1]),
    Legacy("unsqueeze2", X=real(2, 3), axes=[0, -1, 2]),
    Legacy("flatten2", X=real(2, 3, 2), axis=2),
    Legacy("flatten_contiguous_range", X=real(2, 1, 3, 2), start_axis=1, stop_axis=-2),
    Legacy("flatten_contiguous_range", X=real(), start_axis=0, stop_axis=-1),
    Legacy("concat", X=[real(2, 1), real(2, 3)], AxisTensor=i32(-1)),
    Legacy("stack", "Y", X=[real(3), real(3)], axis=-1),
    Legacy("unstack", "Y*2", X=real(3, 2), axis=-1, num=2),
    Legacy("split", "Out*3", X=real(2, 6), sections=[1, -1, 2], axis=1),
    Legacy("split", "Out*2", X=real(4, 2), num=2),
    Legacy("expand_v2", X=real(3, 1), shape=[2, -1, 2]),
    Legacy("expand_as_v2", X=real(3, 1), target_shape=[2, 3, 2]),
    Legacy("expand", X=real(1, 2), expand_times=[2, 2]),
    Legacy("tile", X=real(2), RepeatTimes=i32(2, 2)),
    Legacy("flip", X=real(2, 3), axis=[-1]),
    Legacy("roll", X=real(2, 3), shifts=[1, -4], axis=[0, 1]),
    Legacy("roll", X=real(2, 3), ShiftsTensor=i64(2)),
    # Indexing
    *[Legacy("slice", Input=real(5, 2), axes=[0], starts=[start], ends=[end])
      for start, end in [(-3, HUGE), (-99, -1), (1, 99), (3, 3)]],
    Legacy("slice", Input=real(3, 4), axes=[0, 1], starts=[-1, 1], ends=[HUGE, 3], decrease_axis=[0]),
    Legacy("slice", Input=real(4), axes=[0], StartsTensorList=[i32(-2)], EndsTensor=i32(-1), decrease_axis=[0],
           starts=[-1], ends=[-1], infer_flags=[-1]),
    *[Legacy("strided_slice", Input=real(5, 2), axes=[0], starts=[start], ends=[end], strides=[step], infer_flags=[1])
      for start, end, step in [(1, HUGE, 2), (HUGE, -1, -2), (3, 0, -1), (-1, -3, -1), (-4, -1, 1)]],
    Legacy("strided_slice", Input=real(4), axes=[0], starts=[3], ends=[-5], strides=[-1]).equals(np.flip),  # As in 3.3.
    Legacy("strided_slice", Input=real(3, 4), axes=[0, 1], starts=[-1, 0], ends=[0, 4], strides=[1, 3],
           infer_flags=[-1, 1], decrease_axis=[0]),
    write((5, 2), [0], [-1], [-99], [-2], ValueTensor=real(3, 1)),
    write((5, 2), [0], [HUGE], [-1], [-2], ValueTensor=real(3, 1)),
    write((5, 2), [0], [3], [0], [-1], ValueTensor=real(2)),
    write((5, 2), [0], [-3], [HUGE], [1], ValueTensor=real(1, 3, 2)),
    write((2, 3, 2), [1], [-1], [HUGE], [1], decrease_axes=[1], ValueTensor=real(2, 2)),
    write((2, 3, 2), [1], [1], [2], [1], decrease_axes=[1], none_axes=[2], ValueTensor=real(2, 1, 2)),
    write((2, 3, 2), [0], [1], [2], [1], decrease_axes=[0], none_axes=[0, 2], ValueTensor=real(1, 3, 1, 1)),
    write((2, 3), [1], [0], [2], [1], none_axes=[1], ValueTensor=real(2, 1, 1)),
    Legacy("gather", X=real(2, 4), Index=i64(3, 0, 3), Axis=i32(1)),
    Legacy("gather", X=real(3, 2), Index=np.array(1, "int32")),
    Legacy("gather_nd", X=real(3, 2, 2), Index=i64([[2, 1], [0, 0]])),
    Legacy("index_select", X=real(2, 4), Index=i32(2, 2, 0), dim=-1),
    Legacy("lookup_table_v2", Ids=i64([1, 3], [0, 1]), W=real(4, 2), padding_idx=1),
    Legacy("lookup_table", Ids=Sequences(i64([1], [3], [0]), [[0, 1, 3]]), W=real(4, 2)),
    Legacy("masked_select", "Y", X=real(2, 4), Mask=flags(2, 4)),
    Legacy("where_index", Condition=flags(2, 4)),
    Legacy("read_from_array", X=array_of(real(2)), I=i64(0)),
    Legacy("lod_array_length", X=array_of(real(2))),
    Legacy("tensor_array_to_tensor", X=array_of(real(2, 3)), axis=1, use_stack=True),
    # Convolution and pooling
    conv("conv2d", (1, 4, 5, 6), (2, 2, 2, 3), groups=2, paddings=[0, 1, 2, 1], dilations=[2, 1], strides=[1, 2]),
    conv("conv2d", (1, 5, 6, 2), (2, 2, 3, 3), padding_algorithm="SAME", strides=[2, 2], dilations=[2, 2],
         data_format="NHWC"),
    conv("depthwise_conv2d", (1, 2, 4, 4), (4, 1, 3, 3), groups=2, paddings=[1, 1], padding_algorithm="VALID"),
    conv("conv2d_transpose", (1, 2, 2, 3), (2, 1, 3, 3), strides=[2, 2], paddings=[1, 1], output_size=[4, 5]),
    conv("conv2d_transpose", (1, 2, 2, 2), (2, 2, 2, 3), strides=[3, 2], dilations=[2, 1], output_padding=[2, 1]),
    conv("conv2d_transpose", (1, 3, 2, 2), (2, 1, 3, 3), strides=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
    conv("depthwise_conv2d_transpose", (1, 2, 2, 2), (2, 1, 2, 2), groups=2, strides=[2, 2]),
    *pool((1, 1, 5, 6), [3, 3], strides=[2, 2], paddings=[1, 1], ceil_mode=True),
    *pool((1, 1, 5, 6), [3, 3], strides=[2, 2], paddings=[1, 1], ceil_mode=True, exclusive=False),
    *pool((1, 1, 3, 5), [2, 2], strides=[2, 2], paddings=[1, 1], ceil_mode=True, exclusive=False),
    *pool((1, 1, 4, 4), [1, 2], strides=[2, 3], ceil_mode=True),
    *pool((1, 1, 2, 4), [3, 2], strides=[3, 2]),
    *pool((1, 1, 2, 4), [3, 2], strides=[3, 2], exclusive=False),
    *pool((1, 1, 2, 2), [3, 3], strides=[2, 2], ceil_mode=True),
    *pool((1, 5, 4, 2), [2, 3], strides=[2, 2], padding_algorithm="SAME", data_format="NHWC"),
    *pool((1, 1, 4, 4), [3, 3], paddings=[0, 2, 2, 1], exclusive=False),
    Legacy("pool2d", X=real(1, 1, 5, 4), ksize=[3, 2], pooling_type="avg", adaptive=True),
    Legacy("pool2d", X=real(1, 1, 3, 2), ksize=[2, 2], pooling_type="max", adaptive=True)  # Paddle drops `adaptive`.
    .equals(lambda x: np.maximum(x[:, :, :2], x[:, :, 1:])),
    *pool((1, 2, 3, 3), [2, 2], global_pooling=True),
    # Normalisation
    norm("batch_norm", "Y", (2, 2, 2, 3), 3, Mean=real(3), Variance=positive(3), is_test=True, data_layout="NHWC"),
    norm("layer_norm", "Y Mean Variance", (2, 2, 3), 6, epsilon=1e-3),
    norm("group_norm", "Y Mean Variance", (2, 4, 2, 1), 4, groups=2),
    norm("group_norm", "Y", (1, 2, 2, 4), 4, groups=2, data_layout="NHWC"),
    norm("instance_norm", "Y", (2, 2, 3, 1), 2),
    *[norm("affine_channel", "Out", (1, 2, 2, 2), 2, **layout) for layout in ({}, {"data_layout": "NCHW"})],
    Legacy("lrn", X=real(1, 5, 2, 1), n=3, alpha=0.5),
    # Images
    *[resize(f"{method}_interp{version}", shape, **arguments)
      for method, shape in [("nearest", (1, 1, 3, 5)), ("bilinear", (1, 1, 3, 5)), ("bicubic", (1, 1, 3, 5))]
      for version, arguments in [
          ("", {"scale": 1.5, "align_mode": 0}),
          ("", {"out_h": 4, "out_w": 2, "align_corners": True}),
          ("_v2", {"scale": [1.5, 0.7], "align_mode": 0}),
          ("_v2", {"out_h": 1, "out_w": 7, "align_mode": 0}),
      ]],
    resize("nearest_interp", (1, 1, 2, 2), scale=3.0),
    resize("nearest_interp_v2", (1, 2, 2, 2), scale=[2.0, 3.0], data_layout="NHWC"),
    resize("nearest_interp_v2", (1, 1, 2, 2, 2), out_d=3, out_h=2, out_w=4),
    resize("bilinear_interp", (1, 1, 3, 3), Scale=f32(1.5)),
    resize("bilinear_interp_v2", (1, 3, 2, 2), OutSize=i32(4, 3), data_layout="NHWC"),
    resize("bilinear_interp_v2", (1, 1, 3, 2), SizeTensor=[i32(2), i32(5)], out_h=9, out_w=9),
    resize("bilinear_interp_v2", (1, 1, 3, 2), Scale=f32(1.7)),
    *[resize(f"linear_interp{version}", (1, 2, 3), out_w=5, align_mode=0) for version in ("", "_v2")],
    *[resize(f"trilinear_interp{version}", (1, 1, 2, 3, 2), out_d=3, out_h=2, out_w=3) for version in ("", "_v2")],
    Legacy("affine_grid", "Output", Theta=real(2, 2, 3), OutputShape=i32(2, 1, 2, 3)),
    Legacy("affine_grid", "Output", Theta=real(1, 3, 4), output_shape=[1, 1, 2, 3, 2], align_corners=False),
    *[Legacy("grid_sampler", "Output", X=real(2, 2, 3, 4), Grid=real(2, 2, 3, 2), mode=mode, padding_mode=padding,
             align_corners=corners)
      for mode, padding, corners in [
          ("bilinear", "zeros", True), ("bilinear", "border", False), ("bilinear", "reflection", True),
          ("bilinear", "reflection", False), ("nearest", "zeros", False),
      ]],
    Legacy("grid_sampler", "Output", X=real(1, 1, 2, 3, 4), Grid=real(1, 2, 2, 2, 3) / 2, align_corners=False),
    Legacy("pixel_shuffle", X=real(1, 8, 1, 2), upscale_factor=2),
    Legacy("pixel_shuffle", X=real(1, 2, 1, 8), upscale_factor=2, data_format="NHWC"),
    Legacy("pad", X=whole(2, 2), paddings=[1, 0, 0, 2], pad_value=7.0),
    *[Legacy("pad2d", X=real(1, 1, 2, 3), paddings=[1, 0, 2, 1], mode=mode)
      .equals(partial(np.pad, pad_width=[(0, 0), (0, 0), (1, 0), (2, 1)], mode=mode)) for mode in ("constant", "edge")],
    *[Legacy("pad3d", X=real(1, 1, 2, 2, 3), paddings=[2, 1, 0, 1, 1, 0], mode=mode, value=1.5)
      for mode in ("constant", "reflect", "replicate", "circular")],
    Legacy("pad3d", X=real(1, 1, 2, 3, 2), Paddings=i32(-1, 1, 1, 0, 0, 0), paddings=[0] * 6, data_format="NDHWC"),
    # Detection
    *[Legacy("prior_box", "Boxes Variances", Input=real(1, 1, 1, 2), Image=real(1, 1, 6, 8), min_sizes=[2.0, 3.0],
             aspect_ratios=[2.0, 0.5], variances=[0.1, 0.1, 0.2, 0.2], **attributes)
      for attributes in [
          {"max_sizes": [4.0, 7.0]},
          {"max_sizes": [4.0, 7.0], "min_max_aspect_ratios_order": True, "flip": False},
          {"step_w": 3.0, "step_h": 2.0, "offset": 0.25, "clip": False},
      ]],
    *[Legacy("yolo_box", "Boxes Scores", X=real(2, channels, 2, 3), ImgSize=i32([20, 30], [16, 9]),
             anchors=[3, 4, 8, 5], class_num=2, conf_thresh=0.4, downsample_ratio=4, **attributes)
      for channels, attributes in [(14, {}), (16, {"iou_aware": True, "scale_x_y": 1.2, "clip_bbox": False})]],
    Legacy("box_coder", "OutputBox", PriorBox=boxes(3), PriorBoxVar=positive(3, 4), TargetBox=boxes(2, scale=5),
           box_normalized=False),
    *[Legacy("box_coder", "OutputBox", PriorBox=boxes(2), TargetBox=real(2, 2, 4), code_type="decode_center_size",
             variance=[0.1, 0.2, 0.3, 0.4], axis=axis, box_normalized=not axis) for axis in (0, 1)],
    nms("multiclass_nms", "Out"),
    nms("multiclass_nms", "Out", score_threshold=0.95),
    nms("multiclass_nms2", "Out Index", 8, normalized=False, nms_threshold=0.8, nms_eta=0.8, keep_top_k=-1),
    nms("multiclass_nms3", "Out Index NmsRoisNum", background_label=-1, nms_top_k=-1),
    nms("multiclass_nms3", "Out Index NmsRoisNum", score_threshold=0.95),
    *[Legacy(op, "Out Index", Scores=positive(6, 3), score_threshold=0.3, nms_top_k=3, keep_top_k=3, **inputs)
      for op, inputs in [
          ("multiclass_nms2", {"BBoxes": Sequences(boxes(6, 3), [[0, 4, 6]])}),
          ("multiclass_nms3", {"BBoxes": boxes(6, 3), "RoisNum": i32(2, 0, 4)}),
      ]],
    nms("matrix_nms", "Out Index RoisNum", post_threshold=0.4),
    nms("matrix_nms", "Out Index RoisNum", 8, use_gaussian=True, normalized=False, keep_top_k=-1),
    nms("matrix_nms", "Out Index RoisNum", score_threshold=0.95),
    # Sequences
    rnn("LSTM", 4, layers=2, directions=2, SequenceLength=i32(2, 4)),
    rnn("GRU", 3, directions=2),
    rnn("RNN_TANH", 1, layers=2, dropout_prob=0.5),
    rnn("RNN_RELU", 1, SequenceLength=i32(4, 1)),
    Legacy("lstm", "Hidden Cell", Input=rows(8), Weight=real(2, 8), Bias=real(1, 14), H0=real(3, 2), C0=real(3, 2)),
    Legacy("lstm", "Hidden Cell", Input=rows(8), Weight=real(2, 8), Bias=real(1, 8), use_peepholes=False,
           is_reverse=True, cell_activation="identity", candidate_activation="sigmoid"),
    Legacy("gru", "Hidden", Input=rows(6), Weight=real(2, 6), Bias=real(1, 6), H0=real(3, 2), is_reverse=True),
    Legacy("gru", "Hidden", Input=rows(6), Weight=real(2, 6), origin_mode=True, gate_activation="tanh"),
    *[Legacy("sequence_pool", X=rows(2, (0, 0, 3, 3, 5, 5)), pooltype=kind, pad_value=7.0)
      for kind in ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")],
    Legacy("sequence_pool", X=Sequences(real(5, 2), [[0, 2, 3], [0, 1, 3, 5]]), pooltype="SUM"),
    Legacy("crf_decoding", "ViterbiPath", Emission=rows(3), Transition=real(5, 3)),
    Legacy("crf_decoding", "ViterbiPath", Emission=real(3, 4, 3), Transition=real(5, 3), Length=i64(4, 1, 3)),
    Legacy("crf_decoding", "ViterbiPath", Emission=real(2, 4, 2), Transition=real(4, 2), Length=i64(4, 2),
           Label=whole(2, 4, low=0, high=2)),
    *[Legacy("viterbi_decode", "Scores Path", Input=real(3, 5, 4), Transition=real(4, 4), Length=i64(4, 1, 2),
             include_bos_eos_tag=tags) for tags in (True, False)],
    # Quantisation
    quantise("quantize_linear", f32(-9, -2.5, 0.5, 1.5, 9), f32(7), quant_axis=-1, bit_length=4),
    quantise("quantize_linear", f32(-9, -2.5, 0.5, 1.5, 9), f32(7), quant_axis=-1, bit_length=4, round_type=1),
    quantise("quantize_linear", real(2, 3), positive(2) + 1),
    quantise("quantize_linear", real(3), f32(1), quant_axis=-1, only_observer=True),
    quantise("dequantize_linear", whole(2, 3, 2, dtype="float32"), positive(3), quant_axis=1),
    quantise("dequantize_linear", whole(4, dtype="int8"), f32(2), quant_axis=-1),
    # Mathematics
    *[Legacy(op, X=positive(2, 3)) for op in MORE_FUNCTIONS.split()],
    *[Legacy(op, "out", x=real(4)) for op in ("i0", "i0e", "i1", "i1e")],
    *[Legacy(op, X=real(2, 3), Y=real(2, 3)) for op in MORE_PAIRS.split()],
    *[Legacy(op, X=Legacy("complex", X=real(3), Y=real(3))) for op in ("real", "imag", "angle")],
    Legacy("imag", X=Legacy("conj", X=Legacy("complex", X=real(3), Y=real(3)))),
    Legacy("polygamma", "out", x=positive(3) + 1, n=2),
    Legacy("nextafter", "out", x=real(3), y=real(3)),
    Legacy("round", X=f32(-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.4)),
    Legacy("atan2", X1=real(4), X2=real(4)),
    *[Legacy(op, Input=f32(1, 2), Other=f32(1.05, 3), rtol="0.1", atol="0") for op in ("isclose", "allclose")],
    Legacy("logsumexp", X=real(2, 3), axis=[1], keepdim=True),
    Legacy("frobenius_norm", X=real(2, 3, 2), dim=[1, 2]),
    Legacy("cumprod", X=real(2, 3), dim=1),
    Legacy("logcumsumexp", X=real(2, 3), axis=1, reverse=True),
    *[Legacy(op, "out indices", x=real(2, 4), axis=1) for op in ("cummax", "cummin")],
    Legacy("trace", Input=real(3, 3), offset=1),
    Legacy("renorm", X=real(3, 2), p=2.0, axis=0, max_norm=1.0),
    Legacy("mode", "Out Indices", X=whole(2, 7, low=0, high=3)),
    Legacy("bincount", X=i64(0, 3, 3), Weights=real(3), minlength=5),
    Legacy("histogram", X=real(9), min=-1, max=2),
    Legacy("unique", "Out Indices Index Counts", X=i64(3, 1, 3, 2), is_sorted=True, return_index=True,
           return_inverse=True, return_counts=True),
    Legacy("unique", "Out Index", X=i64(3, 1, 3, 2)),
    Legacy("unique_with_counts", "Out Index Count", X=i64(3, 1, 3, 2), dtype=2),
    Legacy("unique_consecutive", "Out Index Counts", X=i64(3, 3, 1, 3), return_inverse=True, return_counts=True,
           dtype=3),
    Legacy("searchsorted", SortedSequence=f32(1, 2, 2, 3), Values=f32(2, 5), right=True),
    # Matrices. Of eigenvectors and singular vectors, only the sizes are fixed.
    Legacy("mv", X=real(2, 3), Vec=real(3)),
    Legacy("addmm", Input=real(1, 2), X=real(2, 3), Y=real(3, 2), Alpha=2.0, Beta=0.5),
    Legacy("einsum", Operands=[real(2, 3), real(4, 3)], equation="ij,kj->ki"),
    Legacy("inverse", "Output", Input=DEFINITE),
    *[Legacy(op, Input=real(2, 2, 2)) for op in ("determinant", "slogdeterminant")],
    Legacy("cholesky", X=DEFINITE, upper=True),
    Legacy("matrix_power", X=DEFINITE, n=-2),
    *[Legacy(op, X=DEFINITE, Y=real(2, 1)) for op in ("solve", "triangular_solve")],
    *[Legacy(op, "Eigenvalues", X=DEFINITE) for op in ("eigh", "eigvalsh")],
    *[Legacy("real", X=each) for each in (Legacy("eig", "Eigenvalues", X=DEFINITE), Legacy("eigvals", X=DEFINITE))],
    Legacy("svd", "S", X=real(3, 2)),
    Legacy("qr", "Q R", X=real(3, 2)),
    Legacy("lu", "Out Pivots Infos", X=real(2, 3, 3)),
    Legacy("lu_unpack", "Pmat L U", X=real(3, 3), Pivots=i32(2, 3, 3)),
    *[Legacy("tril_triu", X=real(3, 4), diagonal=1, lower=lower) for lower in (False, True)],
    Legacy("diagonal", Input=real(2, 3), offset=1),
    Legacy("diag_v2", X=real(2), offset=1, padding_value=9.0),
    Legacy("diag_embed", Input=real(2, 2), offset=-1),
    # Positions
    Legacy("broadcast_tensors", "Out*2", X=[real(2, 1), real(3)]),
    Legacy("scatter", X=real(3, 2), Ids=i64(2, 2), Updates=real(2, 2), overwrite=False),
    Legacy("scatter_nd_add", X=real(3, 2), Index=i64([2, 1]), Updates=real(1)),
    Legacy("index_put", "out", x=real(3, 2), indices=[i64(2, 0), i64(1, 1)], value=real(2), accumulate=True),
    Legacy("index_add", X=real(2, 3), Index=i64(1, 1), AddValue=real(2, 2), axis=1),
    Legacy("index_sample", X=real(2, 3), Index=i64([2], [0])),
    Legacy("take_along_axis", "Result", Input=real(2, 3), Index=i64([2], [0]), Axis=1),
    Legacy("put_along_axis", "Result", Input=real(2, 3), Index=i64([2], [0]), Value=real(2, 1), Axis=1, Reduce="add"),
    Legacy("repeat_interleave", X=real(2, 2), Repeats=2, dim=1),
    Legacy("repeat_interleave", X=real(2, 2), RepeatsTensor=i64(1, 3), dim=0),
    # The rarer layers
    Legacy("maxout", X=real(1, 4, 1, 2), groups=2),
    Legacy("pixel_unshuffle", X=real(1, 1, 2, 4), downscale_factor=2),
    Legacy("channel_shuffle", X=real(1, 4, 1, 1), groups=2),
    Legacy("temporal_shift", X=real(2, 4, 1, 1), seg_num=2),
    conv("conv3d", (1, 2, 2, 3, 3), (1, 2, 2, 2, 2)),
    conv("conv3d_transpose", (1, 2, 2, 1, 2), (2, 1, 2, 2, 2)),
    Legacy("pool3d", X=real(1, 1, 2, 3, 3), ksize=[2, 2, 2], pooling_type="avg"),
    Legacy("max_pool3d_with_index", "Out Mask", X=real(1, 1, 2, 3, 3), ksize=[2, 2, 2]),
    Legacy("bilinear_tensor_product", X=real(2, 2), Y=real(2, 3), Weight=real(2, 2, 3), Bias=real(1, 2)),
    Legacy("max_pool2d_with_index", "Out Mask", X=real(1, 1, 3, 3), ksize=[2, 2]),
    Legacy("unpool", X=real(1, 1, 1, 2), Indices=i32([[[4, 3]]]), ksize=[2, 2], strides=[2, 2], output_size=[2, 4],
           unpooling_type="max"),
    Legacy("unpool3d", X=real(1, 1, 1, 1, 1), Indices=i32([[[[5]]]]), ksize=[2, 2, 2], output_size=[2, 2, 2]),
    Legacy("unfold", "Y", X=real(1, 1, 2, 3), **WINDOW),
    Legacy("fold", "Y", X=real(1, 4, 2), output_sizes=[2, 3], **WINDOW),
    # Losses
    Legacy("softmax_with_cross_entropy", "Softmax Loss", Logits=real(3, 3), Label=i64([2], [0], [1]), ignore_index=1),
    Legacy("softmax_with_cross_entropy", "Loss", Logits=real(2, 3), Label=positive(2, 3), soft_label=True),
    Legacy("nll_loss", X=real(2, 3), Label=i64(2, 0), Weight=positive(3)),
    Legacy("bce_loss", X=positive(2, 2), Label=f32([0, 1], [0.5, 1])),
    Legacy("sigmoid_cross_entropy_with_logits", X=real(3), Label=f32(0, 1, -100), normalize=True),
    Legacy("sigmoid_cross_entropy_with_logits", X=f32(1, -1, -2, -3), Label=f32(0, 1, 0.2, -100),
           pos_weight=f32(2, 3, 4, 5)),
    Legacy("huber_loss", X=real(4, 1), Y=f32([0], [1], [2], [3]), delta=1.5),
    Legacy("kldiv_loss", "Loss", X=real(2, 3), Target=positive(2, 3), reduction="batchmean"),
    Legacy("warpctc", "Loss", Logits=real(4, 2, 3), Label=i32([1, 2], [2, 0]), LogitsLength=i64(4, 3),
           LabelLength=i64(2, 1)),
    # Random numbers, where only one answer is possible
    Legacy("uniform_random", shape=[2], min=1.0, max=1.0).equals(lambda: f32(1, 1)),
    Legacy("gaussian_random", shape=[2], mean=3.0, std=0.0).equals(lambda: f32(3, 3)),
    Legacy("randint", shape=[2], low=4, high=5).equals(lambda: i64(4, 4)),
    Legacy("randperm", n=1),
    Legacy("bernoulli", X=f32(0, 1)),
    Legacy("poisson", X=f32(0, 0)),
    Legacy("multinomial", X=f32([0, 2], [1, 0])),
    Pir("binomial", f32(3, 4), f32(1, 0)),
    # PIR: ops that came with Paddle 3
    Pir("round", f32(-2.5, 0.5, 1.5), 0),
    Pir("gammaln", positive(3)),
    Pir("gammaincc", positive(3), positive(3) + 1),
    Pir("copysign", real(3), f32(-0.0, 1, -1)),
    *[Pir(f"bitwise_{side}_shift", i32(-8, 8), i32(1, 2), arithmetic)
      for side, arithmetic in [("left", True), ("right", True), ("right", False)]],
    Pir("svdvals", real(2, 3)),
    Pir("baddbmm", real(2, 1, 2), real(2, 1, 3), real(2, 3, 2), 0.5, 2.0),
    Pir("cumprod", real(2, 3), 1, True, True),
    Pir("einsum", [real(2, 3), real(3)], "ij,j->i", keep=[0]),
    Pir("index_put", real(3, 2), [np.array([True, False, True])], real(2, 2), False),
    Pir("sigmoid_cross_entropy_with_logits", f32(1, -1, -2), f32(0, 1, 0.5), f32(2, 3, 4), False, -100),
    Pir("kldiv_loss", real(3), real(3) / 2, "sum", True),
    # PIR: ops that no row reaches, attributes that are operands, and meanings that may have changed in Paddle 3
    Pir("shape64", real(2, 3)),
    Pir("assign_out_", real(2), real(2)),
    Pir("assign_value_", real(2), [2], "dtype:float32", [1.5, 2.5], "place"),
    Pir("full_like", whole(2), 2.5, "dtype:float32", "place"),
    Pir("full_with_tensor", f32(2), [2, 1], "dtype:int32"),
    Pir("arange", i64(1), i64(6), i64(2), "dtype:int64", "place"),
    Pir("scale", whole(4), 2.5, 1.5, False),
    Pir("clip", whole(6, dtype="int32"), -2.5, 3.5),
    Pir("pow", whole(3), 2.0),
    Pir("mish", real(4) * 3, 2.0),
    Pir("sum", flags(2, 3), [1], None, True),
    Pir("mean", whole(2, 3), [1], False),
    Pir("cumsum", whole(4, dtype="int32"), 0, False, False, False),
    Pir("floor_divide", i64(7, -7, 7, -7), i64(2, 2, -2, -2)),
    Pir("argsort", whole(6, low=0, high=3), 0, True, True),
    Pir("reshape", real(2, 3), [i64(3), i64(-1)]),
    Pir("split_with_num", real(2, 4), 2, 1),
    Pir("expand_as", real(3, 1), real(3, 2), [3, 2]),
    Pir("slice", real(4, 3), [0, 1], [-1, -99], [2**62, 2], [1, 1], [0]),
    Pir("strided_slice", real(5), [0], [-1], [-HUGE], [-2]),
    Pir("strided_slice", real(5), [0], [3], [-1], [-1]),
    Pir("set_value_", real(3), [2], [-1], [-1], [0], [], [], [1], [4.0]),
    Pir("gather", real(3), i64(-1, 0), 0),
    Pir("gather_nd", real(3, 2), i64([-1, 1])),
    Pir("set_value_", whole(3, 2), [2], [-9], [-2], [0], [], [], [1], [4.0]),
    Pir("set_value_", real(3, 2), [1], [2], [1], [0], [0], [], [2], [4.0, 5.0]),
    Pir("set_value_with_tensor_", real(2, 3, 2), real(2, 1), [1], [2], [1], [1], [1], []),
    *[Pir("pool2d", real(1, 1, 3, 5), [2, 2], [2, 2], [1, 1], True, exclusive, "NCHW", kind, False, False, "EXPLICIT")
      for kind, exclusive in [("max", True), ("avg", True), ("avg", False)]],
    Pir("conv2d_transpose", real(1, 1, 2, 2), real(1, 1, 3, 3), [2, 2], [0, 0], [], [6, 5], "EXPLICIT", 1, [1, 1],
        "NCHW"),
    Pir("batch_norm", real(4, 2), real(2), positive(2), None, None, False, 0.8, 1e-5, "NCHW", False, True, keep=[0]),
    pir_resize("nearest", (1, 1, 2, 3), tensors=(None, [i64(3), i64(4)], None)),
    pir_resize("nearest", (1, 2, 3, 1), scale=(2.0, 1.5), layout="NHWC"),
    *[pir_resize(method, (1, 1, 3, 4), (-1, 1, 5)) for method in ("bilinear", "bicubic")],
    pir_resize("bilinear", (1, 1, 3, 2), scale=(1.2, 2.0)),
    pir_resize("bilinear", (1, 1, 3, 2), tensors=(i32(2, 3), None, None), corners=True),
    Pir("affine_grid", real(1, 2, 3), [1, 1, 1, 3], False),
    Pir("grid_sample", real(1, 1, 1, 5), f32([[[-0.75, 0], [-0.25, 0], [0.25, 0]]]), "nearest", "zeros", True),
    Pir("pad", real(2, 1), [0, 1, 1, 0], 2.0),
    Pir("pad3d", real(1, 1, 1, 2, 2), [1, 0, 0, 1, 0, 0], "constant", 0.5, "NCDHW"),
    Pir("roll", real(4), [1], [0]),
    Pir("multiclass_nms3", boxes(1, 6), positive(1, 2, 6), None, 0.2, 5, 4, 0.3, True, 1.0, -1),
    Pir("matrix_nms", boxes(1, 6), positive(1, 2, 6), 0.2, 5, 4, 0.1, False, 2.0, -1, True),
    Pir("viterbi_decode", real(2, 3, 4), real(4, 4), i64(3, 2), True),
    Pir("yolo_box", real(1, 6, 2, 2), i32([8, 8]), [2, 3], 1, 0.1, 4, True, 1.0, False, 0.5),
]
# fmt: on
