"""PHI ops, or forms of them, that a format lacks or that a Paddle which reads it gets wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core.graph import Value, values_in
from paddlejax._formats.decompositions.table import decomposition, elements, rank_of, sizes_of, typed
from paddlejax._formats.emitter import Emitter

_INT32 = 2**31 - 1


@decomposition("assign_out")
def _assign_out(op: Emitter, x: Any, output: Any) -> Any:
    return op("assign", x=x)


@decomposition("assign_value_")
def _assign_value_in_place(op: Emitter, output: Any, **args: Any) -> Any:
    return op("assign_value", **args)


@decomposition("full")
def _full(op: Emitter, shape: Any, value: Any, dtype: Any) -> Any:
    if not values_in([shape, value]):
        return op("full", shape=shape, value=value, dtype=dtype)
    return op(
        "full_with_tensor",
        value=value if isinstance(value, Value) else op.constant(value, dtype),
        shape=shape,
        dtype=dtype,
    )


@decomposition("scale", "pdmodel")
def _scale(op: Emitter, x: Any, scale: Any, bias: float, **args: Any) -> Any:
    """The writer adds the `scale` by 1 that Paddle 2 puts before an output, so it must not pile up."""
    return x if (scale, bias) == (1, 0) else op("scale", x=x, scale=scale, bias=bias, **args)


@decomposition("pow")
def _pow(op: Emitter, x: Any, y: Any) -> Any:
    if not isinstance(y, Value):
        return op("pow", x=x, y=y)
    return op("elementwise_pow", x=x, y=op("reshape", x=op.cast(y, x.type.dtype), shape=()))


@decomposition("multiclass_nms3")
def _multiclass_nms(op: Emitter, **args: Any) -> Any:
    """The older forms of this op declare only some of its outputs."""
    rows, places, counts, _ = op("multiclass_nms3", **args)
    return (
        typed(rows, args["bboxes"].type.dtype, (-1, 6)),
        typed(places, "int32", (-1, 1)),
        typed(counts, "int32", (-1,)),
        None,
    )


@decomposition("split", "pdmodel")
def _split(op: Emitter, x: Any, sections: Any, axis: Any) -> Any:
    count = len(op.decomposing["split"].results)
    return op("split", x=x, sections=elements(op, sections, count), axis=axis)


@decomposition("unstack")
def _unstack(op: Emitter, x: Any, axis: int, num: int) -> Any:
    """Paddle insists on the count."""
    return op("unstack", x=x, axis=axis, num=len(op.decomposing["unstack"].results))


@decomposition("repeat_interleave_with_tensor_index", "json")
def _repeat_interleave(op: Emitter, x: Any, repeats: Any, axis: int, **args: Any) -> Any:
    """Paddle does not spread one count over the axis."""
    if repeats.type.shape == (1,):
        first = axis % rank_of(x)
        repeats = typed(op("expand", x=repeats, shape=sizes_of(op, x, first, first + 1)), repeats.type.dtype, (-1,))
    return op("repeat_interleave_with_tensor_index", x=x, repeats=repeats, axis=axis, **args)


def _one_vector(name: str, key: str, dtype: str) -> None:
    """The legacy op takes these numbers as one tensor, but not as a list of tensors."""

    def decompose(op: Emitter, **args: Any) -> Any:
        if isinstance(args[key], tuple) and values_in([args[key]]):
            parts = (op.cast(n, dtype) if isinstance(n, Value) else op.constant(n, dtype) for n in args[key])
            args[key] = op("concat", x=tuple(op("reshape", x=each, shape=(1,)) for each in parts), axis=0)
        elif isinstance(args[key], Value):
            args[key] = op.cast(args[key], dtype)
        return op(name, **args)

    decomposition(name, "pdmodel")(decompose)


_one_vector("roll", "shifts", "int64")
_one_vector("affine_grid", "output_shape", "int32")


def _resize(name: str) -> None:
    """The legacy ops read sizes as int32."""

    def decompose(op: Emitter, out_size: Any, size_tensor: Any, **args: Any) -> Any:
        size_tensor = size_tensor and tuple(op.cast(each, "int32") for each in size_tensor)
        return op(name, out_size=out_size and op.cast(out_size, "int32"), size_tensor=size_tensor, **args)

    decomposition(name, "pdmodel")(decompose)


for _method in ("nearest", "linear", "bilinear", "bicubic", "trilinear"):
    _resize(f"{_method}_interp")


@decomposition("rnn", "json")
def _rnn(op: Emitter, **args: Any) -> Any:
    """PIR's needs a random state, though it never reads it in inference."""
    return op("rnn", **args | {"dropout_state_in": op.constant(0, "uint8")})


@decomposition("rnn", "pdmodel")
def _legacy_rnn(op: Emitter, **args: Any) -> Any:
    args.update(dropout_state_in=None, is_test=args["is_test"] or not args["dropout_prob"])
    return op("rnn", **args)


@decomposition("viterbi_decode")
def _viterbi_decode(op: Emitter, **args: Any) -> Any:
    """Paddle 2 declares the path with the dtype of the scores."""
    scores, path = op("viterbi_decode", **args)
    batch = args["potentials"].type.shape[0]
    return typed(scores, args["potentials"].type.dtype, (batch,)), typed(path, "int64", (batch, -1))


def _per_channel(op: Emitter, scale: Any, x: Any, axis: int) -> Any:
    return op("reshape", x=scale, shape=(1,) if axis < 0 else (-1,) + (1,) * (rank_of(x) - axis - 1))


@decomposition("quantize_linear", "json")
def _quantize(op: Emitter, x: Any, scale: Any, qmax: int, **args: Any) -> Any:
    """Paddle 3 drops this op from a PIR program, or fails on it."""
    if args["only_observer"]:
        return x, None, None, None
    scale, dtype = _per_channel(op, op.cast(scale, x.type.dtype), x, args["quant_axis"]), x.type.dtype
    is_zero = op("less_equal", x=scale, y=op.constant(1e-30, dtype))
    divisor = op("where", condition=is_zero, x=op("scale", x=scale, bias=1e-6), y=scale)
    per_unit = op("scale", x=op("reciprocal", x=divisor), scale=float(qmax))
    if args["round_type"] == 0:
        levels = op("round", x=op("multiply", x=x, y=per_unit))
        return op("clip", x=levels, min=-qmax - 1.0, max=float(qmax)), None, None, None
    clipped = op("maximum", x=op("minimum", x=x, y=scale), y=op("scale", x=scale, scale=-1.0))
    return op("_round_half_away", x=op("multiply", x=clipped, y=per_unit)), None, None, None


@decomposition("dequantize_linear", "json")
def _dequantize(op: Emitter, x: Any, scale: Any, qmax: int, **args: Any) -> Any:
    x = op.cast(x, scale.type.dtype)
    if not args["only_observer"]:
        x = op("multiply", x=x, y=_per_channel(op, scale, x, args["quant_axis"]))
        x = op("divide", x=x, y=op.constant(qmax, scale.type.dtype))
    return x, None, None, None


@decomposition("round", "pdmodel")
def _round(op: Emitter, x: Any, decimals: int = 0) -> Any:
    """Halves go to the even side, which the legacy op does only in Paddle 3."""
    if x.type.dtype.kind in "iu" and decimals >= 0:
        return x
    if decimals:
        unit = op.constant(10.0 ** abs(decimals), x.type.dtype)
        x = op("multiply" if decimals > 0 else "divide", x=x, y=unit)
    away = op("_round_half_away", x=x)
    is_half = op("equal", x=op("abs", x=op("subtract", x=x, y=away)), y=op.constant(0.5, x.type.dtype))
    even = op("scale", x=op("_round_half_away", x=op("scale", x=x, scale=0.5)), scale=2.0)
    x = op("where", condition=is_half, x=even, y=away)
    return op("divide" if decimals > 0 else "multiply", x=x, y=unit) if decimals else x


@decomposition("array_read", "pdmodel")
def _array_read(op: Emitter, array: Any, i: Any) -> Any:
    """The index must be a tensor. The copy keeps a constant one from being folded back into a number."""
    index = op.cast(i, "int64") if isinstance(i, Value) else op("assign", x=op.constant(i, "int64", (1,)))
    return op("array_read", array=array, i=index)


@decomposition("shape64", "pdmodel")
def _shape64(op: Emitter, input: Any) -> Any:
    return op.cast(op("shape", input=input), "int64")


@decomposition("full_int_array", "pdmodel")
def _full_int_array(op: Emitter, value: Any, dtype: Any) -> Any:
    vector = op("assign_value", shape=(len(value),), dtype=np.dtype(dtype), values=value)
    op.literals[vector] = lambda: np.array(value, dtype)
    return vector


@decomposition("full_with_tensor", "pdmodel")
def _full_with_tensor(op: Emitter, value: Any, shape: Any, dtype: Any) -> Any:
    return op("full_with_tensor", value=op.cast(value, dtype), shape=shape, dtype=dtype)


@decomposition("arange", "pdmodel")
def _arange(op: Emitter, dtype: Any, **bounds: Any) -> Any:
    """`range` has the dtype of its bounds."""
    dtype = bounds["start"].type.dtype if dtype is None else dtype
    types = [each.type.dtype for each in bounds.values()]
    wide = types[0] if len(set(types)) == 1 else np.result_type(*types)
    steps = op("arange", **{name: op.cast(each, wide) for name, each in bounds.items()}, dtype=None)
    return op.cast(typed(steps, wide, (-1,)), dtype)


@decomposition("linear_v2", "pdmodel")
def _linear(op: Emitter, input: Any, weight: Any, bias: Any, transpose_weight: bool = False) -> Any:
    product = op("matmul", x=input, y=weight, transpose_y=transpose_weight)
    return op("add", x=product, y=bias) if bias else product


@decomposition("slice", "pdmodel")
def _slice(op: Emitter, starts: Any, ends: Any, **args: Any) -> Any:
    args["infer_flags"] = (-1 if values_in([starts, ends]) else 1,) * len(args["axes"])
    return op("slice", starts=_narrow(starts), ends=_narrow(ends), **args)


def _narrow(bounds: Any) -> Any:
    """A ProgramDesc holds bounds in 32 bits."""
    if isinstance(bounds, Value):
        return bounds
    return tuple(each if isinstance(each, Value) else max(-_INT32, min(each, _INT32)) for each in bounds)


def _forwards(name: str, step: str) -> None:
    """Paddle 2 and 3 disagree about where a backward slice ends, so it is written as a forward one of a flipped `x`."""

    def decompose(op: Emitter, x: Any, **args: Any) -> Any:
        args |= {key: elements(op, args[key], len(args["axes"])) for key in ("starts", "ends", step)}
        steps = args[step]
        backward = [isinstance(each, int) and each < 0 for each in steps]
        flipped = tuple(axis for axis, is_backward in zip(args["axes"], backward) if is_backward)
        if flipped:
            x = op("flip", x=x, axis=flipped)
            args[step] = tuple(-each if is_backward else each for each, is_backward in zip(steps, backward))
            for key in ("starts", "ends"):
                args[key] = tuple(
                    _mirrored(op, each) if is_backward else each for each, is_backward in zip(args[key], backward)
                )
        out = op(name, x=x, **args | {key: _narrow(args[key]) for key in ("starts", "ends")})
        return op("flip", x=out, axis=flipped) if flipped and name != "strided_slice" else out

    decomposition(name, "pdmodel")(decompose)


def _mirrored(op: Emitter, index: Any) -> Any:
    return op("subtract", x=op.constant(-1, index.type.dtype), y=index) if isinstance(index, Value) else -1 - index  # type: ignore[union-attr]


_forwards("strided_slice", "strides")
_forwards("set_value", "steps")
_forwards("set_value_with_tensor", "steps")
