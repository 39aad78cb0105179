"""Our kernels take more ranks, axes and broadcasts than Paddle's. These give each op a form that it takes."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from paddlejax._core.graph import Value, values_in
from paddlejax._formats.decompositions.formulas import Formula, formula
from paddlejax._formats.decompositions.table import rank_of, sizes_of, typed
from paddlejax.ops.axes import channels_last, resolve_axis
from paddlejax.ops.linalg import einsum_terms
from paddlejax.ops.registry import OPS

_IN_3D = {"pool2d": "pool3d", "conv2d_transpose": "conv3d_transpose", "max_pool2d_with_index": "max_pool3d_with_index"}
_FOR_ONE_ROW = {"kernel_size": 1, "strides": 1, "dilations": 1, "output_size": 1, "paddings": 0, "output_padding": 0}
_INT32 = np.dtype("int32")


def _without(f: Formula, result: Any, axes: tuple[int, ...], rank: int) -> Any:
    """Drop axes of size 1 from `result`. It may still have the type of the op being decomposed, of that `rank`."""
    shape = list(result.type.shape)
    for axis in axes:
        shape[axis : axis + (len(shape) == rank + len(axes))] = [1]
    return f.squeeze(typed(result, result.type.dtype, shape), axis=axes)


def _windowed(name: str) -> None:
    @formula(name)
    def decompose(f: Formula, **args: Any) -> Any:
        operands = [each.name for each in OPS[name].operands]
        rank, last = rank_of(args[operands[0]]), channels_last(args.get("data_format", ""))
        if rank not in (3, 5):
            return getattr(f, name)(**args)
        if args.get("adaptive"):
            args |= {"strides": (1,) * (rank - 2), "paddings": (0,) * (rank - 2)}
        if rank == 5:
            return f.op(_IN_3D.get(name, name), **args)
        axis = 1 if last else 2
        args |= {key: f.unsqueeze(args[key], axis=(2 if key == "filter" else axis,)) for key in operands}
        for key, neutral in _FOR_ONE_ROW.items():
            if key in args:
                args[key] = (neutral,) * len(args[key]) + tuple(args[key])
        if "data_format" in args:
            args["data_format"] = "NHWC" if last else "NCHW"
        results = tuple(_without(f, each, (axis,), rank) for each in values_in([getattr(f, name)(**args)]))
        return results if results[1:] else results[0]


for _name in "conv2d", "conv2d_transpose", "pool2d", "max_pool2d_with_index":
    _windowed(_name)


@formula("pad3d", "pdmodel")
def _pad3d_by_one_tensor(f: Formula, x: Any, paddings: Any, **args: Any) -> Any:
    if isinstance(paddings, tuple) and values_in([paddings]):
        paddings = f.stack(tuple(f.number(each, _INT32) for each in paddings), axis=0)
    return f.pad3d(x, paddings=paddings, **args)


@formula("pad3d")
def _pad3d(f: Formula, x: Any, paddings: Any, data_format: str, **args: Any) -> Any:
    if rank_of(x) == 5:
        return f.pad3d(x, paddings=paddings, data_format=data_format, **args)
    first, layout = (1, "NDHWC") if channels_last(data_format) else (2, "NCDHW")
    axes = tuple(range(first, first + 5 - rank_of(x)))
    padded = f.pad3d(f.unsqueeze(x, axis=axes), paddings=(*paddings, 0, 0, 0, 0)[:6], data_format=layout, **args)
    return _without(f, padded, axes, rank_of(x))


@formula("pad")
def _pad(f: Formula, x: Any, paddings: Any, pad_value: Any) -> Any:
    """The op's amounts cannot be tensors, but those of `pad3d` can."""
    if not values_in([paddings]):
        return f.pad(x, paddings=paddings, pad_value=pad_value)
    if isinstance(pad_value, Value):
        raise NotImplementedError("both its amounts and its value are tensors")
    for axis, pair in enumerate(zip(paddings[::2], paddings[1::2])):
        if pair != (0, 0):
            dtype, sizes = x.type.dtype, [-1 if n == axis else size for n, size in enumerate(x.type.shape)]
            block = f.flatten(x, start_axis=axis + 1, stop_axis=-1) if sizes[axis + 1 :] else f.unsqueeze(x, axis=(-1,))
            block = f.flatten(block, start_axis=0, stop_axis=axis - 1) if axis else f.unsqueeze(block, axis=(0,))
            block = f.unsqueeze(block, axis=(0, 1))  # Last, since Paddle 2 allows only 6 axes.
            block = f.pad3d(block, paddings=(0, 0, *pair, 0, 0), mode="constant", pad_value=pad_value)
            block = typed(block, dtype, (1, 1, -1, -1, -1))
            parts = sizes_of(f.op, x, 0, axis), sizes_of(f.op, block, 3, 4), sizes_of(f.op, x, axis + 1, rank_of(x))
            shape = f.concat(parts[not axis : 2 if axis == rank_of(x) - 1 else 3], axis=0)
            x = typed(f.reshape(block, shape=shape), dtype, sizes)
    return x


@formula("lrn")
def _lrn(f: Formula, x: Any, data_format: str, **args: Any) -> Any:
    if rank_of(x) == 4:
        return f.lrn(x, data_format=data_format, **args)
    first = 1 if channels_last(data_format) else 2
    image = f.unsqueeze(f.flatten(x, start_axis=first, stop_axis=first + rank_of(x) - 3), axis=(2,))
    result = typed(f.lrn(image, data_format=data_format, **args)[0], x.type.dtype, image.type.shape)
    return typed(f.reshape(result, shape=f.shape(x)), x.type.dtype, x.type.shape), None


def _with_axis_from_the_front(name: str) -> None:
    @formula(name)
    def decompose(f: Formula, x: Any, axis: Any, **args: Any) -> Any:
        is_known = x.type and not isinstance(axis, Value) and rank_of(x)
        return getattr(f, name)(x=x, axis=resolve_axis(axis, rank_of(x)) if is_known else axis, **args)


for _name in "split", "split_with_num":
    _with_axis_from_the_front(_name)


def _broadcasting(name: str) -> None:
    @formula(name)
    def decompose(f: Formula, **operands: Any) -> Any:
        shapes = [each.type.shape for each in operands.values() if each.type]
        if len(set(shapes)) > 1:
            columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
            target = shape = tuple(max({*sizes} - {1}, default=1) for sizes in columns)[::-1]
            if -1 in shape:
                zeros = [f.full_like(each, value=0, dtype=_INT32) for each in operands.values()]
                target = f.shape(functools.reduce(f.add, zeros))
            for key, each in operands.items():
                if -1 in shape or each.type.shape != shape:
                    operands[key] = typed(f.expand(each, shape=target), each.type.dtype, shape)
        return getattr(f, name)(**operands)


for _name in "where", "atan2", "nextafter", "gammaincc":
    _broadcasting(_name)


@formula("einsum")
def _einsum(f: Formula, x: Any, equation: str) -> Any:
    """Paddle 3 has no `...` in the op, and Paddle 2 broadcasts nothing else."""
    terms, output = einsum_terms(equation, list(map(rank_of, x)))
    long = {label for term, each in zip(terms, x) for label, size in zip(term, each.type.shape) if size != 1}
    operands = list(x)
    for number, (term, each) in enumerate(zip(terms, x)):
        if axes := tuple(axis for axis, label in enumerate(term) if each.type.shape[axis] == 1 and label in long):
            operands[number] = f.squeeze(each, axis=axes)
            terms[number] = "".join(label for axis, label in enumerate(term) if axis not in axes)
    return f.einsum(tuple(operands), equation=f"{','.join(terms)}->{output}")


def _from_the_start(f: Formula, index: Any, sizes: Any) -> Any:
    """Paddle 2 takes no negative index."""
    dtype = index.type.dtype
    return f.add(index, f.multiply(f.cast(f.less_than(index, 0), dtype), f.cast(sizes, dtype)))


@formula("gather", "pdmodel")
def _gather(f: Formula, x: Any, index: Any, axis: Any) -> Any:
    if x.type and index.type and rank_of(x) and not isinstance(axis, Value):
        axis = resolve_axis(axis, rank_of(x))
        index = _from_the_start(f, index, f.reshape(sizes_of(f.op, x, axis, axis + 1), shape=()))
    return f.gather(x, index, axis=axis)


@formula("gather_nd", "pdmodel")
def _gather_nd(f: Formula, x: Any, index: Any) -> Any:
    if x.type and index.type and rank_of(index) and (depth := index.type.shape[-1]) > 0:
        index = _from_the_start(f, index, sizes_of(f.op, x, 0, depth))
    return f.gather_nd(x, index)
