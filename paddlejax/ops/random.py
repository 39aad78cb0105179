"""Random numbers as a function of a key and the element's position, so NumPy and XLA draw the same bits.

The key is two uint32 operands, from `eager.random.next_key`.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.axes import number_like
from paddlejax.ops.declaration import Array, DType, Long, Namespace, Scalar, Shape
from paddlejax.ops.registry import kernel

_BLOCK = 1 << 15  # Words that NumPy mixes at a time, so that they stay in the cache.


def _mix(x: Array) -> Array:
    """Chris Wellons' `lowbias32`, a bijection. On NumPy it overwrites `x`."""
    x ^= x >> 16
    x *= np.uint32(0x7FEB352D)
    x ^= x >> 15
    x *= np.uint32(0x846CA68B)
    x ^= x >> 16
    return x


def _words(key0: Array, key1: Array, count: int, xp: Namespace) -> Array:
    """`count` different uint32s."""
    if isinstance(count, int) and not 0 <= count <= 1 << 32:
        raise ValueError(f"one draw gives between 0 and 2**32 words, not {count}")
    places = xp.arange(count, dtype=np.uint32)
    if xp is not np:
        return _mix(_mix(places ^ key0) + key1)
    for start in range(0, count, _BLOCK):
        places[start : start + _BLOCK] = _mix(_mix(places[start : start + _BLOCK] ^ key0) + key1)
    return places


def _long_words(key0: Array, key1: Array, count: int, xp: Namespace) -> Array:
    high, low = _words(key0, key1, 2 * count, xp).astype(np.uint64).reshape(2, count)
    return high << 32 | low


def _unit(key0: Array, key1: Array, shape: Shape, dtype: DType, xp: Namespace) -> Array:
    """Uniform in [0, 1): float64 for that `dtype`, and otherwise float32."""
    if any(size < 0 for size in shape):
        raise ValueError(f"a size cannot be negative, got shape {list(shape)}")
    if dtype == np.float64:
        return ((_long_words(key0, key1, math.prod(shape), xp) >> 11).astype(dtype) * 2.0**-53).reshape(shape)
    if isinstance(count := math.prod(shape), int):
        words = _words(key0, key1, count, xp).reshape(shape)
    else:  # Numbered axis by axis, the positions hold in a padded array too.
        places = jnp.zeros((), np.uint32)
        for size in shape:
            places = places[..., None] * jnp.asarray(size).astype(np.uint32) + jnp.arange(size, dtype=np.uint32)
        words = _mix(_mix(places ^ key0) + key1)
    return (words >> 8).astype(np.float32) * 2.0**-24


def _check_float(*_: object, dtype: DType, **__: object) -> None:
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"dtype must be a float, got {dtype}")


@kernel(check=_check_float)
def _uniform(
    key0: Array,
    key1: Array,
    *,
    shape: Shape,
    dtype: DType,
    min: Scalar = 0.0,
    max: Scalar = 1.0,
    seed: int = 0,
    xp: Namespace = jnp,
) -> Array:
    """The key was made from `seed`, which is kept for a saved program."""
    unit = _unit(key0, key1, shape, dtype, xp)
    if dtype.itemsize < 4:  # Rounding must not reach 1.
        steps = 2.0 ** (jnp.finfo(dtype).nmant + 1)
        unit = xp.floor(unit * steps) / steps
    return (unit * number_like(max - min, unit) + number_like(min, unit)).astype(dtype)


@kernel(check=_check_float)
def _normal(
    key0: Array, key1: Array, *, shape: Shape, dtype: DType, mean: Scalar = 0.0, std: Scalar = 1.0, xp: Namespace = jnp
) -> Array:
    if any(size < 0 for size in shape):
        raise ValueError(f"a size cannot be negative, got shape {list(shape)}")
    count = math.prod(shape)
    first, second = _unit(key0, key1, (2, (count + 1) // 2), dtype, xp)  # Box and Muller's pairs.
    radius, angle = xp.sqrt(-2 * xp.log(1 - first)) * number_like(std, first), second * (2 * math.pi)
    values = xp.concatenate([radius * xp.cos(angle), radius * xp.sin(angle)])[:count]
    return (values + number_like(mean, values)).reshape(shape).astype(dtype)


@kernel
def _randint(
    key0: Array, key1: Array, *, shape: Shape, dtype: DType, low: Scalar, high: Scalar, xp: Namespace = jnp
) -> Array:
    offsets = _long_words(key0, key1, math.prod(shape), xp) % xp.asarray(high - low).astype(np.uint64)
    return (offsets.astype(np.int64) + low).reshape(shape).astype(dtype)


@kernel
def _randperm(key0: Array, key1: Array, *, n: Long, dtype: DType, xp: Namespace = jnp) -> Array:
    return xp.argsort(_words(key0, key1, n, xp)).astype(dtype)


@kernel(no_grad=True)
def _bernoulli(x: Array, key0: Array, key1: Array, *, xp: Namespace = jnp) -> Array:
    return (_unit(key0, key1, x.shape, x.dtype, xp) < x).astype(x.dtype)


@kernel
def _dropout(
    x: Array,
    key0: Array,
    key1: Array,
    *,
    p: Scalar,
    mode: str = "upscale_in_train",
    mask_shape: Shape | None = None,
    xp: Namespace = jnp,
) -> Array:
    """Dropout while training. The mask has `x`'s shape, or `mask_shape`, which broadcasts to it."""
    keep = _unit(key0, key1, x.shape if mask_shape is None else mask_shape, np.float32, xp) >= xp.asarray(p, np.float32)
    if mode == "upscale_in_train":
        x = x * number_like(1 / xp.where(p < 1, 1 - p, 1), x)
    return xp.where(keep, x, xp.zeros((), x.dtype))


def _host_generator(key0: Array, key1: Array) -> np.random.Generator:
    """For distributions whose samplers loop until they accept."""
    return np.random.default_rng([int(key0), int(key1)])


@kernel(host=True)
def _poisson(x: Array, key0: Array, key1: Array) -> Array:
    return np.asarray(_host_generator(key0, key1).poisson(x.astype(np.float64))).astype(x.dtype)


@kernel(host=True, no_grad=True)
def _standard_gamma(x: Array, key0: Array, key1: Array) -> Array:
    return np.asarray(_host_generator(key0, key1).standard_gamma(x.astype(np.float64))).astype(x.dtype)


@kernel(host=True, no_grad=True)
def _binomial(count: Array, prob: Array, key0: Array, key1: Array) -> Array:
    return np.asarray(_host_generator(key0, key1).binomial(count.astype(np.int64), prob.astype(np.float64)), np.int64)


@kernel(host=True, bounded="_checked_multinomial")
def _multinomial(x: Array, key0: Array, key1: Array, *, num_samples: int, replacement: bool) -> Array:
    picks, length = _checked_multinomial(x, key0, key1, num_samples=num_samples, replacement=replacement, xp=np)
    if length < 0:
        needed = 1 if replacement else num_samples
        raise ValueError(f"weights cannot be negative, and each row needs at least {needed} above zero")
    return picks


@kernel
def _checked_multinomial(
    x: Array, key0: Array, key1: Array, *, num_samples: int, replacement: bool, xp: Namespace = jnp
) -> tuple[Array, Array]:
    if x.ndim not in (1, 2) or num_samples < 1:
        raise ValueError(f"expected 1-D or 2-D weights and 1 sample or more, got {list(x.shape)} and {num_samples}")
    rows, shape = xp.atleast_2d(x).astype(np.float64), (*x.shape[:-1], num_samples)
    if not x.shape[-1] or (num_samples > x.shape[-1] and not replacement):
        return xp.zeros(shape, np.int64), xp.asarray(-1)
    if replacement:
        totals = rows.cumsum(1)
        marks = _unit(key0, key1, (rows.shape[0], num_samples), np.float64, xp) * totals[:, -1:]
        search = xp.vectorize(lambda row, own: xp.searchsorted(row, own, "right"), signature="(n),(k)->(k)")
        picks = search(totals, marks) if x.size else marks
    else:  # Each class arrives after an exponential time, at the rate of its weight.
        times = -xp.log1p(-_unit(key0, key1, rows.shape, np.float64, xp)) / rows
        picks = xp.argsort(times, 1)[:, :num_samples]
    is_valid = (rows >= 0).all() & ((rows > 0).sum(1) >= (1 if replacement else num_samples)).all()
    return picks.astype(np.int64).reshape(shape), xp.where(is_valid, shape[0], -1)
