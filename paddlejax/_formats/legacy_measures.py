"""The part of the table of legacy ops that holds signals, graphs, grids, solvers and the rarer norms and losses."""

from __future__ import annotations

import math
from typing import Any

from paddlejax._core.graph import Value
from paddlejax._formats import legacy_adapters as adapters
from paddlejax._formats.attributes import AttrType
from paddlejax._formats.legacy_rows import Attr, First, LegacyOp, Row, Slot, SlotList

_UNCHANGED = """as_complex as_real frame overlap_add stft multi_dot cholesky_solve spectral_norm fill_diagonal
    fill_diagonal_tensor partial_concat partial_sum reverse shuffle_channel clip_by_norm lerp stanh squared_l2_norm"""
_X, _AXES = Slot("X"), Attr("axes", type=AttrType.LONGS)
_EDGES: dict[str, Any] = {
    "src_index": Slot("Src_index"),
    "dst_index": Slot("Dst_index"),
    "out_size": First(Slot("Out_size"), Attr("out_size", type=AttrType.LONGS)),
}


def _count(op: LegacyOp, x: Value) -> Any:
    """The size of the last axis, as a column."""
    return op.emit("sum", x=op.emit("full_like", x=x, value=1), axis=(-1,), keepdim=True)


def _anywhere(op: LegacyOp, name: str, x: Value) -> Any:
    """The first `isinf`, `isnan` and `isfinite` give one answer for the whole tensor."""
    flags = op.emit("reshape", x=op.emit(name, x=x), shape=(-1,))
    return op.emit("all" if name == "isfinite" else "any", x=flags, axis=(0,), keepdim=True)


def _soft_relu(op: LegacyOp, name: str, x: Value, limit: float) -> Any:
    return op.emit(name, x=op.emit("exp", x=op.emit("clip", x=x, min=-limit, max=limit)))


def _crop_like(op: LegacyOp, name: str, like: Value | None, shape: Any, **args: Any) -> Any:
    return op.emit(name, shape=op.emit("shape", input=like) if like else shape, **args)


def _rank_loss(op: LegacyOp, name: str, x: Value, right: Value, label: Value, **_: Any) -> Any:
    return op.emit(name, x=op.emit("subtract", x=x, y=right), label=label)


def _bpr_loss(op: LegacyOp, name: str, arr: Value, indices: Value) -> Any:
    """The mean of `softplus(score - the label's score)` over the other classes. The label's own term is log 2."""
    gaps = op.emit("subtract", x=arr, y=op.emit(name, arr=arr, indices=indices, axis=-1))
    total = op.emit("sum", x=op.emit("softplus", x=gaps), axis=(-1,), keepdim=True)
    return op.emit(
        "divide", x=op.emit("scale", x=total, bias=-math.log(2)), y=op.emit("scale", x=_count(op, arr), bias=-1)
    )


def _fsp(op: LegacyOp, name: str, x: Value, y: Value, **_: Any) -> Any:
    """For each pair of channels, the mean product of their pixels."""
    x, y = (op.emit("flatten", x=each, start_axis=2, stop_axis=3) for each in (x, y))
    return op.emit("divide", x=op.emit(name, x=x, y=y, transpose_y=True), y=_count(op, x))


def _data_norm(
    op: LegacyOp, name: str, x: Value, size: Value, total: Value, squares: Value, slot: int, affine: bool, **args: Any
) -> Any:
    means, scales = op.emit("divide", x=total, y=size), op.emit("sqrt", x=op.emit("divide", x=size, y=squares))
    y = op.emit("multiply", x=op.emit("subtract", x=x, y=means), y=scales)
    if affine:
        y = op.emit("add", x=op.emit("multiply", x=y, y=args["scale"]), y=args["bias"])
    if slot > 0:  # A run of that many columns is 0 where its first, the count of shows, is.
        shows = op.emit("strided_slice", x=x, axes=(1,), starts=(0,), ends=(2**31 - 1,), strides=(slot,))
        shows, zeros = op.emit("repeat_interleave", x=shows, repeats=slot, axis=1), op.emit("full_like", x=x)
        unseen = op.emit("less_than", x=op.emit("abs", x=shows), y=op.emit("full_like", x=x, value=1e-7))
        y = op.emit("where", condition=unseen, x=zeros, y=y)
    return y, means, scales


MEASURE_OPS: dict[str, Row] = {
    **{name: Row(name) for name in _UNCHANGED.split()},
    # Signals and graphs
    **{name: Row(name, axes=_AXES) for name in ("fft_c2c", "fft_r2c", "fft_c2r")},
    "segment_pool": Row("segment_pool", "Out SummedIds"),
    "graph_send_recv": Row(
        "send_u_recv", "Out Dst_count", reduce_op=First(Attr("reduce_op"), Attr("pool_type")), **_EDGES
    ),
    "graph_send_ue_recv": Row("send_ue_recv", "Out Dst_count", **_EDGES),
    "graph_send_uv": Row(
        "send_uv", "out", x=Slot("x"), y=Slot("y"), src_index=Slot("src_index"), dst_index=Slot("dst_index")
    ),
    # Positions
    "linspace": Row("linspace", number=Slot("Num"), dtype=Attr("dtype", 5)),
    "logspace": Row("logspace", dtype=Attr("dtype", 5)),
    "meshgrid": Row("meshgrid", inputs=_X),
    **{name: Row(name, "out", dtype=Attr("dtype", 3)) for name in ("tril_indices", "triu_indices")},
    "empty": Row(
        "empty",
        shape=First(Slot("ShapeTensor"), SlotList("ShapeTensorList"), Attr("shape", (), AttrType.LONGS)),
        dtype=Attr("dtype", 5),
    ),
    "is_empty": Row("is_empty", was_1d=True),
    "fill_any": Row("fill"),
    "fill": Row("assign_value", values=Attr("value"), dtype=Attr("dtype", 5)),
    "crop_tensor": Row(
        "crop",
        shape=First(SlotList("ShapeTensor"), Slot("Shape"), Attr("shape")),
        offsets=First(SlotList("OffsetsTensor"), Slot("Offsets"), Attr("offsets")),
    ),
    "crop": Row("crop", adapt=_crop_like, like=Slot("Y"), offsets=First(Slot("Offsets"), Attr("offsets"))),
    "multiplex": Row("multiplex", inputs=_X, index=Slot("Ids")),
    "shard_index": Row("shard_index", input=_X),
    "unbind": Row("unbind", input=_X),
    # Statistics and norms
    **{
        f"reduce_{name}": Row(
            name,
            adapt=adapters.reduce,
            axis=First(Slot("AxisTensor"), SlotList("AxisTensorList"), Attr("dim", (0,))),
            keepdim=Attr("keep_dim"),
            reduce_all=Attr("reduce_all", False),
            ignore="in_dtype out_dtype",
            was_1d=True,
        )
        for name in ("amax", "amin")
    },
    "kthvalue": Row("kthvalue", "Out Indices", was_1d=True),
    "nanmedian": Row("nanmedian", "Out MedianIndex", axis=Attr("axis", type=AttrType.INTS), mode=None, was_1d=True),
    **{name: Row(name, was_1d=True) for name in ("dist", "l1_norm")},
    **{name: Row(name, adapt=_anywhere) for name in ("isinf", "isnan", "isfinite")},
    "norm": Row("norm", "Out Norm"),
    "data_norm": Row(
        "layer_norm",
        "Y Means Scales",
        adapt=_data_norm,
        size=Slot("BatchSize"),
        total=Slot("BatchSum"),
        squares=Slot("BatchSquareSum"),
        scale=Slot("scale_w"),
        bias=Slot("bias"),
        slot=Attr("slot_dim", -1),
        affine=Attr("enable_scale_and_shift", False),
        ignore="summary_decay_rate sync_stats data_layout",
    ),
    # Matrices
    "matrix_rank": Row("_rank_as_int32", was_1d=True),
    "lstsq": Row("lstsq", "Solution Residuals Rank SingularValues"),
    "fsp": Row("matmul", adapt=_fsp),
    # Single elements
    "memcpy": Row("memcpy"),
    "minus": Row("subtract"),
    "soft_relu": Row("log1p", adapt=_soft_relu, limit=Attr("threshold", 40.0)),
    "rrelu": Row("rrelu", "Out Noise"),
    # Labels and scores
    **dict.fromkeys(
        ["cross_entropy", "cross_entropy2"],
        Row("cross_entropy_with_softmax", "- Y", input=_X, use_softmax=Attr("use_softmax", False)),
    ),
    "label_smooth": Row("label_smooth", label=_X),
    "log_loss": Row("log_loss", "Loss", input=Slot("Predicted"), label=Slot("Labels")),
    "hinge_loss": Row("hinge_loss", "Loss"),
    "rank_loss": Row("sigmoid_cross_entropy_with_logits", adapt=_rank_loss, x=Slot("Left"), right=Slot("Right")),
    "bpr_loss": Row("take_along_axis", "Y", adapt=_bpr_loss, arr=_X, indices=Slot("Label"), axis=None),
    "accuracy": Row("accuracy", "Accuracy Correct Total", x=Slot("Out"), was_1d=True),
    "cvm": Row("cvm", "Y", cvm=Slot("CVM")),
}
