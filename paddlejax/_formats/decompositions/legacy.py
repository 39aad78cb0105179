"""The private ops that legacy programs are read into."""

from __future__ import annotations

from typing import Any

from paddlejax._core.graph import Value
from paddlejax._formats.decompositions.table import decomposition, rank_of, sizes_of, typed
from paddlejax._formats.emitter import Emitter
from paddlejax.ops.axes import resolve_axis, spatial_axes


@decomposition("_align_at_axis")
def _align_at_axis(op: Emitter, x: Any, y: Any, axis: int) -> Any:
    rank = max(rank_of(x), rank_of(y))

    def align(operand: Any) -> Any:
        missing = rank - axis - rank_of(operand)
        if rank_of(operand) in (0, rank) or not missing:
            return operand
        if missing < 0:  # Paddle 1.x trimmed trailing 1s.
            return op("squeeze", x=operand, axis=tuple(range(rank - axis, rank_of(operand))))
        return op("unsqueeze", x=operand, axis=(-1,) * missing)

    return align(x), align(y)


@decomposition("_flatten_to_matrix")
def _flatten_to_matrix(op: Emitter, x: Any, axis: int) -> Any:
    axis += rank_of(x) if axis < 0 else 0
    if axis in (0, rank_of(x)):
        return op("reshape", x=x, shape=(-1, 1) if axis else (1, -1))
    return op("flatten", x=op("flatten", x=x, start_axis=axis, stop_axis=-1), start_axis=0, stop_axis=axis - 1)


@decomposition("_scaled_sizes")
def _scaled_sizes(op: Emitter, x: Any, scale: Any, data_format: str) -> Any:
    axes = spatial_axes(rank_of(x), data_format)
    factor = op.cast(scale, "float32") if isinstance(scale, Value) else op.constant(scale[0], "float32")
    return op.cast(op("multiply", x=op.cast(sizes_of(op, x, axes.start, axes.stop), "float32"), y=factor), "int32")


@decomposition("_row_per_sequence")
def _row_per_sequence(op: Emitter, x: Any, lod: None) -> Any:
    return x  # The op that follows looks at the LoD itself.


@decomposition("_pad2d")
def _pad2d(op: Emitter, x: Any, paddings: Any, mode: str, pad_value: float, data_format: str) -> Any:
    if isinstance(paddings, Value):
        rows, columns = (
            op("slice", input=paddings, axes=(0,), starts=(n,), ends=(n + 2,), infer_flags=(1,)) for n in (0, 2)
        )
        paddings = op("concat", x=(columns, rows, op.constant(0, rows.type.dtype, (2,))), axis=0)
    else:
        paddings = (*paddings[2:], *paddings[:2], 0, 0)
    depth, data_format = (2, "NCDHW") if data_format == "NCHW" else (1, "NDHWC")
    mode = "replicate" if mode == "edge" else mode
    deep = op("unsqueeze", x=x, axis=(depth,))
    padded = op("pad3d", x=deep, paddings=paddings, mode=mode, pad_value=pad_value, data_format=data_format)
    sizes = [1 if axis == depth else size for axis, size in enumerate(padded.type.shape)]
    return op("squeeze", x=typed(padded, x.type.dtype, sizes), axis=(depth,))


@decomposition("_mark_no_detections")
def _mark_no_detections(op: Emitter, x: Any, lod: None) -> Any:
    found = op("greater_than", x=sizes_of(op, x, 0, 1), y=op.constant(0, "int32", (1,)))
    return op.choose(found, x, op.constant(-1, x.type.dtype, (1, 1))), None


@decomposition("_strided_slice_and_drop")
def _strided_slice_and_drop(op: Emitter, x: Any, decrease_axes: Any, **args: Any) -> Any:
    dropped = [resolve_axis(axis, rank_of(x)) for axis in decrease_axes]
    part = op("strided_slice", x=x, **args)
    sizes = [1 if axis in dropped else size for axis, size in enumerate(part.type.shape)]
    return op("squeeze", x=typed(part, x.type.dtype, sizes), axis=tuple(dropped))


@decomposition("_round_half_away")
def _round_half_away(op: Emitter, x: Any) -> Any:
    whole = op("trunc", x=x)
    is_far = op("greater_equal", x=op("abs", x=op("subtract", x=x, y=whole)), y=op.constant(0.5, x.type.dtype))
    return op("where", condition=is_far, x=op("add", x=whole, y=op("sign", x=x)), y=whole)
