"""Functions that follow PyTorch's conventions where Paddle's own differ."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from paddlejax import tensor as native
from paddlejax._core.errors import InvalidArgument, InvalidType, Unavailable
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import in_dynamic_mode, is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.compat import nn
from paddlejax.ops.axes import resolve_axis
from paddlejax.tensor import _exports

__all__ = ["equal", "max", "median", "min", "nanmedian", "seed", "slogdet", "sort", "split", "unique"]


class ValuesAndIndices(NamedTuple):
    """What a search along an axis finds, and where."""

    values: Tensor
    indices: Tensor


class SlogdetResult(NamedTuple):
    """A determinant's sign, and the log of its size."""

    sign: Tensor
    logabsdet: Tensor


def _write_out(result: Any, out: Any) -> Any:
    if out is not None and not in_dynamic_mode():
        raise Unavailable("out= works only in dynamic mode")
    return _exports.write_out(result, out)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False, out: Any = None) -> Any:
    """The sorted values and their indices. Every sort is stable."""
    return _write_out(ValuesAndIndices(*call("argsort", input, axis=dim, descending=descending, stable=stable)), out)


def _extreme(name: str, input: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = dict(zip(("other",) if args and isinstance(args[0], Tensor) else ("dim", "keepdim"), args)) | kwargs
    if isinstance(input, Tensor) and len(given) == len(args) + len(kwargs):
        if not given:
            return call(name, input)
        if given.keys() == {"other"} and isinstance(given["other"], Tensor):
            return getattr(native, f"{name}imum")(input, given["other"])
        if given.keys() <= {"dim", "keepdim"} and type(dim := given.get("dim")) is int:
            indices = call(f"arg{name}", input, axis=dim, keepdims=True)
            found = (input.take_along_axis(indices, dim) if input.ndim else input), indices
            return ValuesAndIndices(*(each if given.get("keepdim") else each.squeeze(dim) for each in found))
    got = [type(each).__name__ for each in (input, *args)] + [f"{k}={type(v).__name__}" for k, v in kwargs.items()]
    raise InvalidType(
        f"compat.{name} takes (Tensor), (Tensor, other) or (Tensor, dim, keepdim), got ({', '.join(got)})"
    )


def min(input: Tensor, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """The smallest element; with `other`, the smaller of each pair; with `dim` and `keepdim`, values and indices."""
    return _write_out(_extreme("min", input, args, kwargs), out)


def max(input: Tensor, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """The largest element; with `other`, the larger of each pair; with `dim` and `keepdim`, values and indices."""
    return _write_out(_extreme("max", input, args, kwargs), out)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """The lower of the middle elements, with its index if there is a `dim`."""
    result = input.median(dim, keepdim, "min")
    return _write_out(result if dim is None else ValuesAndIndices(*result), out)


def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """`median` of the elements that are not NaN."""
    result = input.nanmedian(dim, keepdim, "min")
    return _write_out(result if dim is None else ValuesAndIndices(*result), out)


def slogdet(x: Tensor, out: Any = None) -> Any:
    """The determinant's sign, and the log of its size."""
    return _write_out(SlogdetResult(*call("_slogdet", x)), out)


def equal(input: Tensor, other: Tensor) -> bool | Tensor:
    """Whether the shapes and all elements are equal. In a graph that is a tensor."""
    return same if is_symbolic(same := input.equal_all(other)) else bool(same)


def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of the given sizes, or all of one size but for the last."""
    sizes = split_size_or_sections
    if isinstance(sizes, int):
        if sizes <= 0:
            raise AssertionError(f"the size of the pieces must be positive, got {sizes}")
        whole, rest = divmod(tensor._shape[resolve_axis(int(dim), tensor.ndim)], sizes)
        sizes = [sizes] * whole + [rest] * (rest > 0 or not whole)
    if any(size < 0 for size in sizes):
        raise InvalidArgument(f"sizes must not be negative, got {sizes}")
    return tuple(tensor.split(sizes, dim))


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """`paddle.unique`, with PyTorch's parameters."""
    return input.unique(False, return_inverse, return_counts, dim, sorted=sorted)


def seed() -> int:
    """Seed the generator from the system's entropy, and return the seed."""
    number = int(np.random.default_rng().integers(2**63))
    native.seed(number)
    return number
