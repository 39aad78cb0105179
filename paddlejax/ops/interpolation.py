"""Resizing of signals, images and volumes, one spatial axis at a time."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import is_inexact, spatial_axes
from paddlejax.ops.declaration import Array, Floats, Known, KnownList, Namespace
from paddlejax.ops.registry import kernel

_RANKS = {"linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,), "nearest": (4, 5)}
_SHARPNESS = -0.75  # Of Keys's cubic filter.


def _check_interpolate(x: Array, *, interp_method: str, **_: object) -> None:
    if interp_method not in _RANKS:
        raise ValueError(f"interp_method must be one of {', '.join(_RANKS)}; got {interp_method!r}")
    if x.ndim not in _RANKS[interp_method]:
        raise ValueError(f"{interp_method} interpolation does not take a tensor of shape {list(x.shape)}")


@kernel(names="nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp", check=_check_interpolate)
def interpolate(
    x: Array,
    out_size: Known | None = None,
    size_tensor: KnownList | None = None,
    scale_tensor: Known | None = None,
    *,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Floats = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
    xp: Namespace = jnp,
) -> Array:
    axes = spatial_axes(x.ndim, data_format)
    sizes = [x.shape[axis] for axis in axes]
    factors = [] if size_tensor else list(scale) if scale_tensor is None else scale_tensor.ravel().tolist()
    factors = factors * len(axes) if len(factors) == 1 else factors
    if size_tensor:
        wanted = [each.item() for each in size_tensor]
    elif out_size is not None:
        wanted = out_size.ravel().tolist()
    else:
        wanted = list(map(scaled_size, sizes, factors)) or [out_d, out_h, out_w][-len(axes) :]
    if len(wanted) != len(axes) or any(isinstance(size, int) and size < 1 for size in wanted):
        raise ValueError(f"the output needs {len(axes)} positive sizes, got {wanted}")
    if wanted == sizes:
        return x

    y = x if interp_method == "nearest" or is_inexact(x) else x.astype("float32")
    half_pixel = not align_corners and interp_method != "nearest" and (align_mode == 0 or interp_method == "bicubic")
    # The last axis goes first: a gather of single elements is the slow kind, and enlarging makes more of them.
    for axis, size, factor in reversed(list(zip(axes, wanted, factors or [0] * len(axes), strict=True))):
        times = size // y.shape[axis]
        whole = isinstance(times, int) and size == y.shape[axis] * times and factor in (0, times)
        if whole and (times == 1 or (interp_method == "nearest" and not align_corners)):
            y = _repeat(y, axis, times, xp)
        else:
            positions = _positions(y.shape[axis], size, factor, interp_method, align_corners, half_pixel)
            y = _resample(y, axis, positions, interp_method, align_corners, xp)
    return y.astype(x.dtype)


def scaled_size(size: Any, factor: float) -> Any:
    """`size * factor`, rounded down. A symbolic size needs a factor that is exact in few bits."""
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator <= 256:
        return size * numerator // denominator
    is_single = float(np.float32(factor)) == factor  # As most files hold it. Then Paddle multiplies in float32.
    return int(np.float32(int(size)) * np.float32(factor) if is_single else int(size) * factor)


def _repeat(x: Array, axis: int, times: int, xp: Namespace) -> Array:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = xp.broadcast_to(xp.expand_dims(x, axis + 1), (*before, size, times, *after))
    return spread.reshape(*before, size * times, *after)


def _positions(old: Any, new: Any, factor: float, method: str, align_corners: bool, half_pixel: bool) -> Array:
    """Where each output element lies in the input. In float32, whose rounding decides which pixel is nearest."""
    xp = np if isinstance(old, int) and isinstance(new, int) else jnp
    steps, old, new = xp.arange(new, dtype="float32"), xp.asarray(old, "float32"), xp.asarray(new, "float32")
    ratio = (old - 1) / xp.maximum(new - 1, 1) if align_corners else np.float32(1 / factor) if factor > 0 else old / new
    if method not in ("linear", "trilinear"):
        ratio = ratio * (new > 1)  # A single output reads the start of the axis.
    return ratio * (steps + 0.5) - 0.5 if half_pixel else ratio * steps


def _resample(x: Array, axis: int, positions: Array, method: str, align_corners: bool, xp: Namespace) -> Array:
    def at(places: Array) -> Array:
        return xp.take(x, places.astype("int32"), axis, mode="clip")

    if method == "nearest":
        return at(positions + 0.5 if align_corners else positions)
    below = positions.__array_namespace__().floor(positions)
    t = (positions - below).astype(x.dtype).reshape(positions.shape + (1,) * (x.ndim - axis - 1))
    if method != "bicubic":
        return at(below) * (1 - t) + at(below + 1) * t
    weights = _outer_weight(1 + t), _inner_weight(t), _inner_weight(1 - t), _outer_weight(2 - t)
    return sum(at(below + offset) * weight for offset, weight in enumerate(weights, -1))


def _inner_weight(distance: Array) -> Array:
    return (distance - 1) * ((_SHARPNESS + 2) * distance**2 - distance - 1)


def _outer_weight(distance: Array) -> Array:
    return _SHARPNESS * (distance - 1) * (distance - 2) ** 2
