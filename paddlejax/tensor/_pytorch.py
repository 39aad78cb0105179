"""PyTorch's names that Paddle has taken on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.symbols import sizes_differ
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._arguments import axis_of, creates, number
from paddlejax.tensor._exports import method, named
from paddlejax.tensor._operands import cast, new_tensor
from paddlejax.tensor.creation import arange, empty

__all__ = ["range", "softmax", "view_as_complex", "view_as_real"]


def view_as_real(input: Tensor) -> Tensor:
    """Another name for `as_real`."""
    return input.as_real()


def view_as_complex(input: Tensor) -> Tensor:
    """Another name for `as_complex`."""
    return input.as_complex()


def softmax(input: Tensor, dim: int | None = None, dtype: Any = None, *, axis: int | None = None) -> Tensor:
    """`nn.functional.softmax`, by default along axis 0 of a tensor of rank 0, 1 or 3, and otherwise axis 1."""
    axis = next(each for each in (dim, axis, int(input.ndim not in (0, 1, 3))) if each is not None)
    return call("softmax", input if dtype is None else input.astype(dtype), axis=axis)


@creates
def range(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, *, name: str | None = None) -> Tensor:
    """`arange` with `end` included, in the default float."""
    start, end, step = map(number, (0, start, step) if end is None else (start, end, step))
    if step == 0 or (end - start) / step < 0:
        raise InvalidArgument(f"steps of {step} do not lead from {start} to {end}")
    return cast(arange(math.floor((end - start) / step) + 1, dtype="float64") * step + start, float_dtype(dtype))


@method
def split_with_sizes(self: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """Views of parts with these sizes."""
    if any(size < 0 for size in split_sizes) or sizes_differ([sum(split_sizes)], [self._shape[axis_of(self, dim)]]):
        raise InvalidArgument(f"sizes {list(split_sizes)} do not divide axis {dim} of shape {list(self._shape)}")
    return self.tensor_split(list(itertools.accumulate(split_sizes[:-1])), dim)


def _typed(name: str, dtype: str) -> Callable[..., Tensor]:
    def make(*args: Any) -> Tensor:
        if all(isinstance(each, int) for each in args):
            return empty(args or [0], dtype)
        return args[0].detach().astype(dtype) if isinstance(args[0], Tensor) else new_tensor(args[0], dtype)

    return named(make, name, f"A {dtype} tensor of these elements or, given integers, of that shape.")


_KINDS = {"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64", "Bool": "bool"}
_KINDS |= {"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}
TYPED = {f"{kind}Tensor": _typed(f"{kind}Tensor", dtype) for kind, dtype in _KINDS.items()}
globals().update(TYPED)
__all__ += TYPED
