"""Discrete Fourier transforms. Each comes for one axis (`fft`), for two (`fft2`) and for any (`fftn`)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._arguments import axis_of, creates, integers
from paddlejax.tensor._exports import named, with_aliases
from paddlejax.tensor._operands import as_float, new_tensor

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def _transform(op: str, forward: bool, x: Tensor, sizes: Any, axes: Any, norm: str) -> Tensor:
    if op == "fft_r2c" and x.is_complex():
        raise InvalidType(f"this transform takes real numbers, got {x.dtype}")
    sizes = None if sizes is None else integers(sizes)
    axes = range(-len(x._shape if sizes is None else sizes), 0) if axes is None else integers(axes)
    if sizes is not None and (len(sizes) != len(axes) or min(sizes) < 1):
        raise InvalidArgument(f"expected a positive size for each of the axes {list(axes)}, got {sizes}")
    if not all(-x.ndim <= axis < x.ndim for axis in axes):
        raise InvalidArgument(f"the axes {list(axes)} do not suit a tensor of shape {list(x.shape)}")
    x, axes, options = as_float(x), [axis_of(x, axis) for axis in axes], dict[str, Any]()
    if op == "fft_c2r" and sizes:
        options["last_dim_size"], sizes[-1] = sizes[-1], sizes[-1] // 2 + 1
    for axis, size in zip(axes, sizes or ()):
        if x._shape[axis] != size:  # Zeros are added first, so that a size that is not known yet needs no branch.
            padded = call("pad", x, paddings=[size * (n == 2 * axis + 1) for n in range(2 * x.ndim)], pad_value=0)
            x = call("slice", padded, axes=[axis], starts=[0], ends=[size])
    if not x.is_complex() and op != "fft_c2r":
        op, options["onesided"] = "fft_r2c", op == "fft_r2c"
    elif not x.is_complex():
        x = T.complex(x, T.zeros_like(x))
    return call(op, x, axes=axes, normalization=norm, forward=forward, **options)


def _family(op: str, forward: bool) -> dict[str, Callable[..., Tensor]]:
    def one(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Any = None) -> Tensor:
        return _transform(op, forward, x, n, axis, norm)

    def two(x: Tensor, s: Any = None, axes: Any = (-2, -1), norm: str = "backward", name: Any = None) -> Tensor:
        if len(axes := (-2, -1) if axes is None else axes) != 2:
            raise InvalidArgument(f"expected two axes, got {axes}")
        return _transform(op, forward, x, s, axes, norm)

    def many(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward", name: Any = None) -> Tensor:
        return _transform(op, forward, x, s, axes, norm)

    return {"": one, "2": two, "n": many}


for _stem, _op, _forward, _doc in [
    ("fft", "fft_c2c", True, "The spectrum"),
    ("ifft", "fft_c2c", False, "The signal that has this spectrum"),
    ("rfft", "fft_r2c", True, "The first half of the spectrum of a real signal"),
    ("irfft", "fft_c2r", False, "The real signal that has this half of a spectrum"),
    ("hfft", "fft_c2r", True, "The real spectrum of a Hermitian signal, given by its first half"),
    ("ihfft", "fft_r2c", False, "The first half of the Hermitian signal that has this real spectrum"),
]:
    for _suffix, _function in _family(_op, _forward).items():
        __all__.append(_name := _stem + _suffix)
        globals()[_name] = with_aliases(named(_function, _name, f"{_doc}. The signal is cut or padded to the sizes."))


@with_aliases
@creates
def fftfreq(n: int, d: float = 1.0, dtype: Any = None, name: str | None = None) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return new_tensor(np.fft.fftfreq(n, d), float_dtype(dtype))


@with_aliases
@creates
def rfftfreq(n: int, d: float = 1.0, dtype: Any = None, name: str | None = None) -> Tensor:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return new_tensor(np.fft.rfftfreq(n, d), float_dtype(dtype))


def _rolled(x: Tensor, axes: Any, sign: int) -> Tensor:
    axes = range(x.ndim) if axes is None else integers(axes)
    return T.roll(x, [sign * (x._shape[axis] // 2) for axis in axes], list(axes))


@with_aliases
def fftshift(x: Tensor, axes: Sequence[int] | int | None = None, name: str | None = None) -> Tensor:
    """A spectrum with the zero frequency in its middle."""
    return _rolled(x, axes, 1)


@with_aliases
def ifftshift(x: Tensor, axes: Sequence[int] | int | None = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled(x, axes, -1)


if TYPE_CHECKING:  # Many of the functions come from tables.

    def __getattr__(name: str) -> Any: ...
