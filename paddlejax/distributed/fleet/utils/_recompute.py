"""Gradient checkpointing.

The function is called once, and its ops go on the tape as ever. But in place of the activations, the tape holds the
list of ops that made them, and these are recorded again when the gradient arrives. They get the same random keys and
write to no tensor, so dropout masks and running statistics are those of a plain call.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._eager import dispatch
from paddlejax._eager.dispatch import Edge, TapeNode
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.protocols import SavingHooks
from paddlejax._eager.recording import record
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.traced import TracedArray
from paddlejax._eager.typed import TypedOp, TypedTableOp
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs

Result = TypeVar("Result")
Place = tuple[int, int]  # The number of a step, and of one of its results.


def recompute(
    function: Callable[..., Result],
    *args: object,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: object,
) -> Result:
    """`function(*args, **kwargs)`, whose activations are computed again in the backward pass instead of being kept.

    Its Python runs once and its dropout masks always repeat, so the two options have nothing to choose.

    >>> x = paddle.to_tensor([3.0], stop_gradient=False)
    >>> paddle.distributed.fleet.utils.recompute(paddle.square, x).backward()
    >>> x.grad.tolist()
    [6.0]
    """
    if not modes.grad_enabled or modes.builder is not None or modes.capture is not None:
        return function(*args, **kwargs)
    with _Segment(modes.saving) as segment:
        result = function(*args, **kwargs)
    segment.await_gradients(jax.tree.leaves(result))
    return result


class _After(BoundOp):
    """Its first input, in a form that XLA can neither recognise nor compute before the second.

    An optimization barrier would not do: the CPU backend drops those before it schedules.
    """

    name = cache_key = "recompute"

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        x, gradient = arrays
        corner = jax.lax.slice(gradient, (0,) * gradient.ndim, (1,) * gradient.ndim).reshape(())
        return [jnp.where(jnp.isnan(x) & jnp.isnan(corner), jnp.nan, x)]

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return [arrays[0]]


@functools.lru_cache(1024)
def _after(x: ArrayType, gradient: ArrayType) -> TypedOp:
    return TypedOp(_After(), [x, gradient], [x])


class _Inputs:
    """Stands for a tape node's inputs."""

    def __init__(self, segment: _Segment) -> None:
        self._segment = segment
        self.arrays: list[LazyArray] | None = None

    def __iter__(self) -> Iterator[LazyArray]:
        if self.arrays is None:  # The gradient came by way of a tensor that the function did not return.
            self._segment.replay(None)
        return iter(self.arrays or ())


class _Step(NamedTuple):
    typed: TypedOp
    places: list[Place | None]  # Of each input, or None for the next of `kept`.
    kept: Sequence[LazyArray]  # The inputs that no step made.
    inputs: weakref.ref[_Inputs]


class _Gate(NamedTuple):
    """Stands on the tape after a segment's outputs, and passes their gradients on."""

    segment: _Segment
    outputs: list[ArrayType]
    name: str = "recompute"

    def pull(self, given: dict[int, Tensor]) -> list[Tensor | None]:
        self.segment.replay(max((each._value() for each in given.values()), key=lambda x: np.prod(x.type[0])))
        return list(map(given.get, range(len(self.outputs))))


class _Segment:
    """The taped ops of one call. As the thread's saving hooks, it passes what it keeps to the `outer` ones."""

    def __init__(self, outer: SavingHooks | None) -> None:
        self._outer = outer
        self._hooks: SavingHooks | None = outer._hooks if isinstance(outer, _Segment) else outer
        self.pack_hook = self._hooks.pack_hook if self._hooks else lambda tensor: tensor
        self.unpack_hook = self._hooks.unpack_hook if self._hooks else lambda tensor: tensor
        self._steps: list[_Step] = []
        self._places = weakref.WeakKeyDictionary[LazyArray, Place]()
        self._latest: list[LazyArray] = []
        self._first_node: float = np.inf

    def __enter__(self) -> _Segment:
        dispatch.watchers[repr(self)], modes.saving = self._watch, self
        return self

    def __exit__(self, *exception: object) -> None:
        del dispatch.watchers[repr(self)]
        modes.saving, self._outer, self._latest = self._outer, None, []

    def _watch(self, name: str, outputs: list[Tensor]) -> None:
        """Sees an op's results just before `_node` is asked for its node."""
        if modes.saving is self:
            self._latest = [each._lazy for each in outputs]

    def _node(self, typed: TypedOp, inputs: Sequence[LazyArray], edges: Sequence[Edge]) -> TapeNode:
        results, is_for_the_host = self._latest, isinstance(typed, TypedTableOp) and typed.op.op.host
        if is_for_the_host or modes.capture is not None or TracedArray in map(type, inputs):
            return self._hooks._node(typed, inputs, edges) if self._hooks else TapeNode(typed, inputs, edges)
        places, stand_in = list(map(self._places.get, inputs)), _Inputs(self)
        kept: Sequence[LazyArray] = [lazy for lazy, place in zip(inputs, places) if place is None]
        kept = self._hooks._node(typed, kept, edges).inputs if self._hooks else kept
        self._places.update({lazy: (len(self._steps), index) for index, lazy in enumerate(results)})
        self._steps.append(_Step(typed, places, kept, weakref.ref(stand_in)))
        node = TapeNode(typed, cast(Sequence[LazyArray], stand_in), edges)
        self._first_node = min(self._first_node, node.order)
        return node

    def await_gradients(self, results: Sequence[object]) -> None:
        """Put a gate on the tape behind those of the function's results that it made."""
        taped = {id(x): x for x in results if isinstance(x, Tensor) and type(dispatch.edge_of(x)) is tuple}
        made = [x for x in taped.values() if x._origin[0].order >= self._first_node]
        arrays = [each._value() for each in made]
        node = TapeNode(_Gate(self, [each.type for each in arrays]), arrays, [each._origin for each in made])
        for index, tensor in enumerate(made):
            tensor._origin = node, index

    def replay(self, gradient: LazyArray | None) -> None:
        """Record the steps again, to run after `gradient`, and give their tape nodes the new inputs."""

        @functools.cache
        def delayed(lazy: LazyArray) -> LazyArray:
            if gradient is None or type(gradient) is TracedArray or 0 in gradient.type[0]:
                return lazy
            return record(_after(lazy.type, gradient.type), [lazy, gradient])[0]

        results: list[list[LazyArray]] = []
        for typed, places, kept, reference in self._steps:
            others = iter(kept)
            inputs = [next(others) if place is None else results[place[0]][place[1]] for place in places]
            floats = [n for n, (shape, dtype) in enumerate(typed.inputs) if shape and dtype.kind in "fV"]
            if floats and not any(places):  # The other steps wait because they follow from such ones.
                inputs[floats[0]] = delayed(inputs[floats[0]])
            results.append(record(typed, inputs))
            if (stand_in := reference()) is not None:
                stand_in.arrays = inputs
        self._steps = []
        self._places.clear()
