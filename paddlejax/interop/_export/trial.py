"""Runs an export against its original."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, PaddleError, PreconditionNotMet
from paddlejax._core.graph import Graph, Node, TensorType, values_in
from paddlejax._engine.arrays import Nest
from paddlejax._engine.bound import Outputs
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.interpreter import Env
from paddlejax._engine.jax_compat import paddle_semantics

_FREE_SIZES = ((2, 32), (2, 48), (1, 224), (1, 1))  # For the first axis, and for the others.
_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2

# The ops that rank, and the argument that they rank by.
_RANKED = dict.fromkeys(["topk", "argsort", "argmax", "argmin", "kthvalue"], "x")
_RANKED |= dict.fromkeys(["multiclass_nms3", "matrix_nms", "_ranked_nms"], "scores")
_RANKED |= dict.fromkeys(["generate_proposals", "legacy_generate_proposals"], "scores")
_RANKED |= {"collect_fpn_proposals": "multi_level_scores"}
_TIE = 1e-4  # Scores that differ by this share may change places by rounding.
_SHAKES = 8


def sample(types: Sequence[TensorType], run: Callable[..., Any]) -> tuple[list[np.ndarray], Any]:
    """Random inputs that the original accepts, and its outputs."""
    rng, errors = np.random.default_rng(0), []
    for batch, size in _FREE_SIZES:
        inputs = [_random(kind, batch, size, rng) for kind in types]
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


def compare(
    outputs: Any, expected: Any, tolerance: float | None, graph: Graph, inputs: Sequence[np.ndarray]
) -> list[str]:
    """Raise unless they agree, in all that does not hang on ties in `graph`. Returns a note on what does."""
    pairs = list(zip(_arrays(outputs), _arrays(expected), strict=True))
    wrong = [_differs(got, want, tolerance) for got, want in pairs]
    left, shaken = wrong, _hanging_on_ties(graph, inputs, tolerance)
    while any(map(np.any, left)) and (tied := next(shaken, None)):
        left = [each & ~mask if each.shape == mask.shape else each & bool(mask.ndim) for each, mask in zip(wrong, tied)]
    for index, ((got, want), each) in enumerate(zip(pairs, left)):
        failure = f"nothing was written, since output {index} of the export differs from the original's"
        if each.any() and got.shape != want.shape:
            raise PreconditionNotMet(f"{failure}: it has shape {list(got.shape)}, not {list(want.shape)}")
        if each.any():
            error = np.abs(got.astype(complex) - want.astype(complex)).max(initial=0, where=each.reshape(got.shape))
            raise PreconditionNotMet(f"{failure} in {each.sum()} of {each.size} elements, by up to {error:.3g}")
    excused = [index for index, each in enumerate(wrong) if each.any()]
    return [f"Outputs {excused} differ only where ties among scores decide."] if excused else []


def _arrays(outputs: Any) -> list[np.ndarray]:
    return list(map(np.asarray, jax.tree.leaves(outputs, is_leaf=lambda each: isinstance(each, Padded))))


def _differs(got: np.ndarray, want: np.ndarray, tolerance: float | None) -> np.ndarray:
    """Integers must be equal, and floats within a share of the largest magnitude. For other shapes it is one True."""
    if got.shape != want.shape:
        return np.array(True)
    if not jnp.issubdtype(want.dtype, jnp.inexact):
        return np.atleast_1d(got != want)
    share = (_HALF_TOLERANCE if want.dtype.itemsize < 4 else _TOLERANCE) if tolerance is None else tolerance
    if (got.dtype, want.dtype) == (np.float32, np.float64):  # Paddle's placeholder, 1.77e279, narrows to infinity.
        with np.errstate(over="ignore"):
            want = want.astype(np.float32)
    got, want = got.astype(complex), want.astype(complex)
    limit = share * np.abs(want[np.isfinite(want)]).max(initial=0) + 1e-7 * (tolerance is None)
    return np.atleast_1d(~np.isclose(got, want, rtol=0, atol=limit, equal_nan=True))


def _hanging_on_ties(graph: Graph, inputs: Sequence[np.ndarray], tolerance: float | None) -> Iterator[list[np.ndarray]]:
    """Ever fuller masks of the elements that move when scores are shaken; one True where a shape does."""
    if not any(node.op in _RANKED for node in graph.walk()):
        return
    still = _Shaken(0, 0)(graph, inputs)
    moved = [np.zeros(each.shape or 1, bool) for each in still]
    for number in range(_SHAKES):  # Each noise is used with both signs, so one of the two swaps any pair.
        outputs = _Shaken(number // 2, (-1) ** number)(graph, inputs)
        fresh = [_differs(got, want, tolerance) for got, want in zip(outputs, still)]
        moved = [old | new if old.ndim and new.ndim else np.array(True) for old, new in zip(moved, fresh)]
        yield list(map(_with_crossings, moved))


def _with_crossings(mask: np.ndarray) -> np.ndarray:
    """Also where a marked row meets a marked column: boxes that change places may share some numbers by chance."""
    if mask.ndim < 2:
        return mask
    return np.asarray(mask.any(-1, keepdims=True) & mask.any(tuple(range(mask.ndim - 1))))


class _Shaken(Host):
    """Adds a little noise to all that is ranked."""

    def __init__(self, seed: int, sign: int) -> None:
        self._rng, self._sign = np.random.default_rng(seed), sign

    @paddle_semantics
    @np.errstate(all="ignore")
    def __call__(self, graph: Graph, inputs: Sequence[Nest]) -> list[np.ndarray]:
        return _arrays(self.run(graph, inputs))

    def step(self, node: Node, env: Env) -> Outputs:
        scores = values_in([node.args.get(_RANKED.get(node.op, ""))])
        shaken = {value: jax.tree.map(self._shake, env[value]) for value in scores}
        return super().step(node, env | shaken if shaken else env)

    def _shake(self, x: np.ndarray) -> np.ndarray:
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return x
        share = self._sign * max(_TIE, 2 * float(jnp.finfo(x.dtype).eps))
        return np.asarray(x * (1 + share * self._rng.uniform(-1, 1, x.shape))).astype(x.dtype)
