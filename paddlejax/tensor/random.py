"""Random tensors. `paddle.seed` makes them repeatable, on any device."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import float_dtype, numpy_dtype
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.random import get_rng_state, next_key, seed, set_rng_state
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.views import assign_in_place
from paddlejax.device._moving import copy_into, created
from paddlejax.tensor._arguments import creates, integers, spread
from paddlejax.tensor._exports import method
from paddlejax.tensor._operands import as_tensor, cast, promote

__all__ = [
    "bernoulli", "bernoulli_", "binomial", "cauchy_", "geometric_", "get_cuda_rng_state", "get_rng_state", "log_normal",
    "log_normal_", "manual_seed", "multinomial", "normal", "normal_", "poisson", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "seed", "set_cuda_rng_state", "set_rng_state", "standard_gamma",
    "standard_normal", "top_p_sampling", "uniform",
]  # fmt: skip

manual_seed, get_cuda_rng_state, set_cuda_rng_state = seed, get_rng_state, set_rng_state


@creates
def uniform(
    shape: Any, dtype: Any = None, min: Any = 0.0, max: Any = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Uniform in [`min`, `max`). A `seed` other than 0 gives the same numbers at each call.

    >>> x = paddle.uniform([2, 3], min=-1.0, max=1.0)
    >>> x.shape, bool(x.abs().max() <= 1)
    (paddle.Size([2, 3]), True)
    """
    drawn = call("_uniform", *next_key(seed), shape=shape, dtype=float_dtype(dtype), min=min, max=max, seed=seed)
    return _from(drawn, "uniform", min, max)


def _from(drawn: Tensor, distribution: str, *numbers: float | Tensor) -> Tensor:
    if all(isinstance(each, int | float) for each in numbers):
        drawn._distribution = distribution, *map(float, numbers)
    return drawn


@spread(0)
@creates
def rand(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Uniform in [0, 1).

    >>> paddle.rand([2, 3]).shape
    paddle.Size([2, 3])
    """
    return uniform(shape, dtype, 0.0, 1.0)


@creates
def rand_like(input: Tensor, name: str | None = None, *, dtype: Any = None) -> Tensor:
    """`rand`, in `input`'s shape and by default its dtype."""
    return uniform(input._shape, input._dtype if dtype is None else dtype, 0.0, 1.0)


def _gaussian(shape: Any, dtype: np.dtype, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    if dtype.kind != "c":
        return _from(call("_normal", *next_key(), shape=shape, dtype=dtype, mean=mean, std=std), "normal", mean, std)
    real, imag = (cast(_gaussian(shape, np.finfo(dtype).dtype, 0.0, std * 0.5**0.5), dtype) for _ in range(2))
    return real + imag * 1j + mean


@creates
def standard_normal(shape: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Normal with mean 0 and variance 1.

    >>> paddle.randn([2, 3]).shape
    paddle.Size([2, 3])
    """
    return _gaussian(shape, float_dtype(dtype))


randn = spread(0)(standard_normal)


@creates
def randn_like(x: Tensor, dtype: Any = None, name: str | None = None) -> Tensor:
    """`randn`, in `x`'s shape and by default its dtype."""
    return _gaussian(x._shape, x._dtype if dtype is None else numpy_dtype(dtype))


def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None, name: str | None = None) -> Tensor:
    """Normal numbers, in the shape of `mean` or `std` if either is a Tensor, and otherwise in `shape`.

    >>> paddle.normal(mean=0.0, std=0.02, shape=[2, 3]).shape
    paddle.Size([2, 3])
    """
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        mean, std = promote(mean, std)
        if mean.size == std.size and mean.ndim and std.ndim:
            std = call("reshape", std, shape=mean._shape)
        return _gaussian((mean + std)._shape, mean._dtype) * std + mean
    if shape is None:
        raise InvalidType("normal needs a shape, unless mean or std is a Tensor")
    return created(_gaussian(shape, np.dtype(np.complex64) if isinstance(mean, complex) else float_dtype(), mean, std))


def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Any = None, name: str | None = None) -> Tensor:
    """The exponential of `normal`."""
    return call("exp", normal(mean, std, shape))


def _integers(low: Any, high: Any, shape: Any, dtype: Any) -> Tensor:
    low, high = (0, int(low)) if high is None else (int(low), int(high))
    if low >= high:
        raise InvalidArgument(f"low must be less than high, got {low} and {high}")
    return call("_randint", *next_key(), shape=shape, dtype=dtype, low=low, high=high)


def randint(
    low: int = 0, high: int | None = None, shape: Any = (1,), dtype: Any = None, name: str | None = None
) -> Tensor:
    """Integers in [`low`, `high`), or below `low` if there is no `high`. They are int64 by default.

    >>> paddle.randint(3, 4, shape=[2]).tolist()
    [3, 3]
    """
    return created(_integers(low, high, shape, "int64" if dtype is None else dtype))


def randint_like(
    x: Tensor, low: int = 0, high: int | None = None, dtype: Any = None, name: str | None = None
) -> Tensor:
    """`randint`, in `x`'s shape and by default its dtype."""
    return created(_integers(low, high, x._shape, x._dtype if dtype is None else dtype), x)


@creates
def randperm(n: int, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """The integers below `n`, shuffled."""
    return call("_randperm", *next_key(), n=n, dtype=dtype)


def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor:
    """Ones with the probabilities in `x`, or with probability `p`, and otherwise zeros."""
    chances = wrap(x._value()) if p is None else call("full", shape=x._shape, value=p, dtype=x._dtype)
    return call("_bernoulli", chances, *next_key())


def multinomial(x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None) -> Tensor:
    """Positions drawn in proportion to the weights in each row of `x`, as int64 [rows, num_samples]."""
    picks = call("_multinomial", x, *next_key(), num_samples=num_samples, replacement=replacement)
    if x.ndim == 1 and is_symbolic(picks):  # A graph takes the first size of what the host computes to be unknown.
        return call("reshape", picks, shape=(num_samples,))
    return picks


def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
    return_top: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Draw from the likeliest of each row of probabilities: those that add up to `ps`, less any below `threshold`.

    Returns the chosen probabilities and ids, and with `return_top` the `k` likeliest too. `topp_seed` seeds each row.
    """
    if mode != "truncated":
        raise Unimplemented(f"top_p_sampling with mode {mode!r}")
    chances, ids = call("argsort", cast(x, np.dtype("float32")), axis=-1, descending=True, stable=True)
    before = chances.cumsum(-1) - chances
    allowed = before < ps.reshape([-1, 1])
    if threshold is not None:
        allowed &= chances >= threshold.reshape([-1, 1])
    totals = (chances * cast(allowed | (before == 0), chances._dtype)).cumsum(-1)
    if topp_seed is None:
        units = uniform([x._shape[0], 1], "float32", seed=seed + 1)
    else:
        units = call("stack", [uniform([1], "float32", seed=each + 1) for each in integers(topp_seed)])
    chosen = ids.take_along_axis((totals < units * totals[:, -1:]).sum(-1, keepdim=True), -1)
    return x.take_along_axis(chosen, -1), chosen, *([cast(chances[:, :k], x._dtype), ids[:, :k]] if return_top else [])


def poisson(x: Tensor, name: str | None = None) -> Tensor:
    """Poisson counts with the rates in `x`."""
    return call("_poisson", wrap(x._value()), *next_key())


def standard_gamma(x: Tensor, name: str | None = None) -> Tensor:
    """Gamma numbers of scale 1, with the concentrations in `x`."""
    return call("_standard_gamma", wrap(x._value()), *next_key())


def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor:
    """How many of `count` trials succeed, each with probability `prob`."""
    return call("_binomial", count, prob, *next_key())


# Filling a tensor


def _refill(x: Tensor, values: Tensor) -> Tensor:
    values = cast(values, x._dtype)
    if x._origin is not None:
        return assign_in_place(x, values)
    x._distribution = values._distribution
    copy_into(x, values)  # A leaf stays one, so this can initialise a parameter.
    return x


def _unit_like(x: Tensor) -> Tensor:
    return uniform(x._shape, np.float64 if x._dtype == np.float64 else np.float32, 0.0, 1.0)


@method
def uniform_(x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, name: str | None = None) -> Tensor:
    """Fill `x` as `uniform` does."""
    return _refill(x, uniform(x._shape, x._dtype, min, max, seed))


def normal_(x: Tensor, mean: Any = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` as `normal` does."""
    return _refill(x, _gaussian(x._shape, x._dtype, mean, std))


def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fill `x` as `log_normal` does."""
    return _refill(x, call("exp", _gaussian(x._shape, x._dtype, mean, std)))


def bernoulli_(x: Tensor, p: Any = 0.5, name: str | None = None) -> Tensor:
    """Fill `x` with ones at probability `p`, and otherwise zeros."""
    return _refill(x, _unit_like(x) < p)


@method
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fill `x` from the exponential distribution of rate `lam`."""
    return _refill(x, call("log1p", -_unit_like(x)) / -lam)


def cauchy_(x: Tensor, loc: Any = 0, scale: Any = 1, name: str | None = None) -> Tensor:
    """Fill `x` from Cauchy's distribution."""
    return _refill(x, call("tan", (_unit_like(x) - 0.5) * np.pi) * scale + loc)


def geometric_(x: Tensor, probs: Any, name: str | None = None) -> Tensor:
    """Fill `x` with the number of trials up to the first success, each with probability `probs`."""
    unit = _unit_like(x)
    return _refill(x, call("floor", call("log1p", -unit) / call("log1p", -cast(as_tensor(probs), unit._dtype))) + 1)


@method
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: None = None) -> Tensor:
    """Fill `x` with integers in [`from_`, `to`); by default, with those from 0 that its dtype holds exactly."""
    if generator is not None:
        raise Unimplemented("random_ with a generator; use paddle.seed")
    if to is None and not from_:
        kind = x._dtype.kind
        to = 2 if kind == "b" else np.iinfo(x._dtype).max if kind in "iu" else 2 ** (jnp.finfo(x._dtype).nmant + 1)
    return _refill(x, _integers(from_, to, x._shape, x._dtype))
