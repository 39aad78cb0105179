"""The true differences between legacy ops and PHI's. Each function takes the op, the PHI name and a row's arguments."""

from __future__ import annotations

from typing import Any

from paddlejax._core.graph import Value, values_in
from paddlejax._formats.legacy_rows import LegacyOp


def broadcast_at_axis(op: LegacyOp, name: str, x: Value, y: Value, axis: int) -> Any:
    """The operand of lower rank starts at `axis` of the other, where NumPy aligns their ends."""
    if axis != -1:
        x_rank, y_rank = (len(each.type.shape) if each.type else 0 for each in (x, y))
        missing = abs(x_rank - y_rank) - axis
        if not x_rank or not y_rank or missing < 0 or axis < 0:  # A declared rank of 0 may mean "never inferred".
            x, y = (x, y) if x_rank == y_rank != 0 else op.emit("_align_at_axis", x=x, y=y, axis=axis)
        elif missing and x_rank > y_rank:
            y = op.emit("unsqueeze", x=y, axis=(-1,) * missing)
        elif missing:
            x = op.emit("unsqueeze", x=x, axis=(-1,) * missing)
    return op.emit(name, x=x, y=y)


def reduce(op: LegacyOp, name: str, reduce_all: bool, axis: Any, **args: Any) -> Any:
    return op.emit(name, axis=() if reduce_all else axis, **args)


def fill(op: LegacyOp, name: str, value: Any, **args: Any) -> Any:
    """The value may be a tensor or text."""
    value = _number(value)
    if not values_in([value, args["shape"]]):
        return op.emit(name, value=value, **args)
    if not isinstance(value, Value):
        value = op.emit("full", shape=(1,), value=value, dtype=args["dtype"])
    return op.emit("full_with_tensor", value=value, **args)


def _number(value: Any) -> Any:
    """Paddle reads text as a double, even for an int64. The largest int64, an open end, must not overflow by that."""
    if not isinstance(value, str):
        return value
    return int(value) if value == str(2**63 - 1) else float(value)


def set_value(op: LegacyOp, name: str, source: Value | None, values: Any, shape: Any, **args: Any) -> Any:
    args["ends"] = _open_ends(args["ends"], args["steps"])
    if source is None:
        return op.emit(name, values=values, shape=shape, **args)
    return op.emit("set_value_with_tensor", values=source, **args)


def split(op: LegacyOp, name: str, num: int, sections: Any, **args: Any) -> Any:
    return op.emit(name, sections=sections, **args) if sections else op.emit("split_with_num", num=num, **args)


def scaled_matmul(op: LegacyOp, name: str, alpha: float, heads: int, **args: Any) -> Any:
    if heads != 1:
        raise NotImplementedError(f"head_number = {heads}")
    product = op.emit(name, **args)
    return product if alpha == 1 else op.emit("scale", x=product, scale=alpha)


def lookup_column(op: LegacyOp, name: str, x: Value, **args: Any) -> Any:
    """The first `lookup_table` takes ids with a trailing axis of size 1."""
    return op.emit(name, x=op.emit("squeeze", x=x, axis=(-1,)), **args)


def with_bias(op: LegacyOp, name: str, bias: Value | None, **args: Any) -> Any:
    """Paddle's own optimiser may move a convolution's bias into the op."""
    out = op.emit(name, **args)
    if bias and args["data_format"] != "NHWC":
        bias = op.emit("unsqueeze", x=bias, axis=(-1, -1))
    return op.emit("add", x=out, y=bias) if bias else out


def resize_to_scaled_size(op: LegacyOp, name: str, scale: float, scale_tensor: Value | None, **args: Any) -> Any:
    """In the first interpolation ops a scale only sets the size; later ones also place their samples by it."""
    if args["out_size"] or args["size_tensor"] or not (scale_tensor or scale > 0):
        return op.emit(name, **args)
    if not scale_tensor and float(scale).is_integer():
        return op.emit(name, scale=[scale] * {"linear_interp": 1, "trilinear_interp": 3}.get(name, 2), **args)
    sizes = op.emit("_scaled_sizes", x=args["x"], scale=scale_tensor or scale, data_format=args["data_format"])
    return op.emit(name, **args | {"out_size": sizes})


def mark_no_detections(op: LegacyOp, name: str, **args: Any) -> Any:
    rows, _, _, lod = op.emit(name, **args)
    rows, lod = op.emit("_mark_no_detections", x=rows, lod=lod)
    return rows, None, None, lod


def levels_from_bits(op: LegacyOp, name: str, **args: Any) -> Any:
    """Before Paddle 3 there was no `qmin` or `qmax`."""
    if "qmax" not in op.attributes:
        if not 1 <= args["bit_length"] <= 16:
            raise ValueError(f"bit_length must lie between 1 and 16, got {args['bit_length']}")
        half = 2 ** (args["bit_length"] - 1)
        args |= {"qmin": -half, "qmax": half - 1}
    return op.emit(name, **args)


def fully_connected(op: LegacyOp, name: str, bias: Value | None, activation: str, **args: Any) -> Any:
    if activation not in ("", "relu"):
        raise NotImplementedError(f"activation_type = {activation}")
    out = op.emit(name, **args)
    out = op.emit("add", x=out, y=bias) if bias else out
    return op.emit("relu", x=out) if activation else out


def fill_like_batch(op: LegacyOp, name: str, input: Value, lod: Value | None, value: Any, **args: Any) -> Any:
    """Where the input has a LoD, its batch is its sequences and not its rows."""
    if lod and args["input_dim_idx"] == 0:
        input = op.emit("_row_per_sequence", x=input, lod=lod)
    return op.emit(name, input=input, value=_number(value), **args)


def strided_slice(op: LegacyOp, name: str, decrease_axes: Any, **args: Any) -> Any:
    args["ends"] = _open_ends(args["ends"], args["strides"])
    return (
        op.emit("_strided_slice_and_drop", decrease_axes=decrease_axes, **args)
        if decrease_axes
        else op.emit(name, **args)
    )


def _open_ends(ends: Any, steps: Any) -> Any:
    """Going backwards, an end of -1 lay before the first element until Paddle 3."""
    if not isinstance(ends, tuple) or not isinstance(steps, tuple) or len(ends) != len(steps):
        return ends
    return tuple(
        -(2**31) if end == -1 and isinstance(step, int) and step < 0 else end for end, step in zip(ends, steps)
    )


def without_lod(op: LegacyOp, name: str, **args: Any) -> Any:
    return (*op.emit(name, **args)[:-1], None)


def tolerances(op: LegacyOp, name: str, rtol: Any, atol: Any, **args: Any) -> Any:
    return op.emit(name, rtol=_number(rtol), atol=_number(atol), **args)


def triangle(op: LegacyOp, name: str, lower: bool, **args: Any) -> Any:
    return op.emit("tril" if lower else name, **args)


def weigh_log_term(op: LegacyOp, name: str, x: Value, label: Value, pos_weight: Value | None, **args: Any) -> Any:
    """Until Paddle 3, `pos_weight` multiplied `softplus(-|x|)`, and not `softplus(-x)`."""
    if pos_weight:  # The loss is the same at `-x` and `1 - label`, apart from that term.
        ignored = op.emit("equal", x=label, y=op.emit("full_like", x=label, value=args["ignore_index"]))
        negative = op.emit("less_than", x=x, y=op.emit("full_like", x=x, value=0))
        swapped = op.emit("logical_and", x=negative, y=op.emit("logical_not", x=ignored))
        label = op.emit("where", condition=swapped, x=op.emit("scale", x=label, scale=-1.0, bias=1.0), y=label)
        x = op.emit("abs", x=x)
    return op.emit(name, x=x, label=label, pos_weight=pos_weight, **args)


def without_diagonal(op: LegacyOp, name: str, diag_num: int, diag_step: int, diag_val: float, **args: Any) -> Any:
    if diag_num:
        raise NotImplementedError(f"diag_num = {diag_num}")
    return op.emit(name, **args)


def repeat(op: LegacyOp, name: str, repeats: Any, **args: Any) -> Any:
    return op.emit(f"{name}_with_tensor_index" if isinstance(repeats, Value) else name, repeats=repeats, **args)
