"""Runs an export against its original."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, PaddleError, PreconditionNotMet
from paddlejax._core.graph import TensorType, Value

_FREE_SIZES = ((2, 32), (2, 48), (1, 224), (1, 1))  # For the first axis, and for the others.


def sample(feeds: Sequence[Value], run: Callable[..., Any]) -> tuple[list[np.ndarray], Any]:
    """Random inputs that the original accepts, and its outputs."""
    rng, errors = np.random.default_rng(0), []
    for batch, size in _FREE_SIZES:
        inputs = [_random(feed.type, batch, size, rng) for feed in feeds if feed.type]
        try:
            return inputs, run(*inputs)
        except PaddleError as error:
            errors.append(error.cause)
    raise InvalidArgument(f"the model refuses random inputs, so give an example to check the export on: {errors[0]}")


def _random(kind: TensorType, batch: int, size: int, rng: np.random.Generator) -> np.ndarray:
    shape = [n if n >= 0 else size if axis else batch for axis, n in enumerate(kind.shape)]
    if kind.dtype.kind in "biu":  # Often indices, for which 0 and 1 are in range; a vector is often of lengths.
        return np.asarray(rng.integers(int(len(shape) < 2), 2, shape), kind.dtype)
    return np.asarray(rng.random(shape)).astype(kind.dtype)


def compare(outputs: Any, expected: Any) -> None:
    """Integers must be equal, and floats within a share of the output's largest magnitude."""
    for index, pair in enumerate(zip(jax.tree.leaves(outputs), jax.tree.leaves(expected), strict=True)):
        got, want = map(np.asarray, pair)
        failure = f"nothing was written, since output {index} of the export differs from the original's"
        if got.shape != want.shape:
            raise PreconditionNotMet(f"{failure}: it has shape {list(got.shape)}, not {list(want.shape)}")
        if jnp.issubdtype(want.dtype, jnp.inexact):
            share = 5e-2 if want.dtype.itemsize < 4 else 2e-3
            got, want = got.astype(complex), want.astype(complex)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            same = np.isclose(got, want, rtol=0, atol=share * scale + 1e-7, equal_nan=True)
        else:
            same = got == want
        if not same.all():
            raise PreconditionNotMet(f"{failure} in {np.count_nonzero(~same)} of {same.size} elements")
