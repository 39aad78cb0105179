"""Paddle's own random ops, as saved programs hold them. They take no key, so they draw one on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax.ops.declaration import Array, DType, IntArray, IntScalar, Scalar
from paddlejax.ops.random import (
    _bernoulli,
    _binomial,
    _multinomial,
    _normal,
    _poisson,
    _randint,
    _randperm,
    _standard_gamma,
    _uniform,
)
from paddlejax.ops.registry import OPS, kernel

_keys = np.random.default_rng()


def restart(seed: int) -> None:
    """Make the draws from now on follow from `seed`."""
    _keys.bit_generator.state = np.random.PCG64(seed).state


def _key(seed: int = 0) -> Array:
    """A seed other than 0 gives the same key each time."""
    return (np.random.default_rng(seed % 2**32) if seed % 2**32 else _keys).integers(2**32, size=2, dtype=np.uint32)


def _draw(keyed: Any, seed: int = 0, **args: Any) -> Array:
    key0, key1 = _key(seed)
    return keyed(key0=key0, key1=key1, **args)


@kernel(host=True)
def uniform(*, shape: IntArray, dtype: DType, min: Scalar = -1.0, max: Scalar = 1.0, seed: int = 0) -> Array:
    return _draw(_uniform, seed, shape=shape, dtype=dtype, min=min, max=max, xp=np)


@kernel(host=True)
def gaussian(*, shape: IntArray, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType) -> Array:
    return _draw(_normal, seed, shape=shape, dtype=dtype, mean=mean, std=std, xp=np)


@kernel(host=True)
def randint(*, low: int, high: int, shape: IntArray, dtype: DType) -> Array:
    if low >= high:
        raise ValueError(f"low must be less than high, got {low} and {high}")
    return _draw(_randint, shape=shape, dtype=dtype, low=low, high=high, xp=np)


@kernel(host=True)
def randperm(*, n: int, dtype: DType) -> Array:
    return _draw(_randperm, n=n, dtype=dtype, xp=np)


@kernel(host=True, no_grad=True)
def bernoulli(x: Array) -> Array:
    return _draw(_bernoulli, x=x, xp=np)


@kernel(host=True)
def poisson(x: Array) -> Array:
    return _draw(_poisson, x=x)


@kernel(host=True, no_grad=True)
def standard_gamma(x: Array) -> Array:
    return _draw(_standard_gamma, x=x)


@kernel(host=True, no_grad=True)
def binomial(count: Array, prob: Array) -> Array:
    return _draw(_binomial, count=count, prob=prob)


@kernel(host=True)
def multinomial(x: Array, *, num_samples: IntScalar = 1, replacement: bool = False) -> Array:
    return _draw(_multinomial, x=x, num_samples=num_samples, replacement=replacement)


# Each run gives other numbers, so these are never evaluated ahead of time, even if their inputs are constants.
DRAWS = frozenset(name for name, op in OPS.items() if op.function.__module__ == __name__)
