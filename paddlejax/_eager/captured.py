"""Typed ops that are made of steps. A graph is replayed once for each set of input types, and then recorded as one op.

It is spelt out only when its recording first runs, so a repeated call costs the same as one op's.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._core.graph import Graph, Node, Value
from paddlejax._core.lru import Lru
from paddlejax._eager import steps, tape
from paddlejax._eager.dispatch import call
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.traced import TracedArray, with_gradient
from paddlejax._eager.typed import TypedOp, TypedTableOp
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, ArrayType, is_differentiable
from paddlejax._engine.bound import BoundOp, Outputs, Results, TableOp
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.xla.tracing import Tracer

Function = Callable[[list[Tensor]], Sequence[Tensor]]
_constants: Lru[str, TypedOp] = Lru(4096)


class Uncapturable(Exception):
    """What happens next depends on the elements of an input, so the host must drive it."""


def _constant(array: np.ndarray) -> TypedOp:
    """Equal arrays share one, so that the forward steps inside a graph's gradient are seen to repeat."""
    op = steps.Constant(array)
    return _constants.get(op.cache_key) or _constants.put(op.cache_key, TypedOp(op, (), [(array.shape, array.dtype)]))


class Captured(LazyArray):
    """An input or a result of a capture. One that follows from constants alone, as sizes do, can be read."""

    __slots__ = ("known", "source")

    def __init__(
        self, type: ArrayType, slot: int, source: tuple[TypedOp, Sequence[LazyArray], int] | None = None
    ) -> None:
        super().__init__(None, type)
        self.slot, self.source = slot, source
        self.known: np.ndarray | None = None

    def array(self) -> np.ndarray:
        if self.source is None:
            raise Uncapturable
        if self.known is None:
            typed, inputs, index = self.source
            self.known = typed.run([each.numpy() for each in inputs])[index]
        return self.known


def is_readable(lazy: LazyArray) -> bool:
    return lazy.source is not None if type(lazy) is Captured else type(lazy) is not TracedArray


class _Capture:
    """Stands in for the thread's recording. A step that repeats is kept once."""

    def __init__(self) -> None:
        self.steps: dict[steps.Step, list[Captured]] = {}
        self.origin = ""  # Where the user wrote the op that is being captured.

    def record(self, typed: TypedOp, inputs: Sequence[LazyArray]) -> list[Captured]:
        if typed.has_subnormal and devices.flushes_subnormals():
            raise Uncapturable
        if isinstance(typed, TypedTableOp) and typed.checks_indices:
            typed = typed.at(self.origin)
        step = typed, tuple(map(self.slot, inputs))
        if step not in self.steps:
            first, readable = steps.first_slot(len(self.steps)), all(map(is_readable, inputs))
            self.steps[step] = [
                Captured(kind, first + index, (typed, inputs, index) if readable else None)
                for index, kind in enumerate(typed.outputs)
            ]
        return self.steps[step]

    def slot(self, lazy: LazyArray) -> int:
        if lazy.subnormal is not False and lazy.needs_host():
            raise Uncapturable
        return (lazy if type(lazy) is Captured else self.record(_constant(lazy.numpy()), ())[0]).slot


class _Spelt(BoundOp):
    """Steps as one op."""

    name = "graph"

    def __init__(self, work: steps.Work, inputs: Sequence[ArrayType]) -> None:
        self._work, self._inputs = work, inputs

    @functools.cached_property
    def _live(self) -> tuple[steps.Work, dict[int, steps.Step]]:
        work, _ = self._work.expanded()
        return work, work.live()

    @functools.cached_property
    def graph(self) -> Graph:
        work, live = self._live
        graph = work.graph(live, dict(enumerate(self._inputs)))[0]
        return replace(graph, outputs=graph.outputs[: len(work.outputs)])

    @functools.cached_property
    def cache_key(self) -> str:  # type: ignore[override]
        work, live = self._live
        return hashlib.sha256(repr(work.without_sizes(live)).encode()).hexdigest()

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return Host().run(self.graph, arrays)


class CapturedGraph(TypedOp):
    """`function` captured for inputs of these types, of which those in `varying` need gradients."""

    op: _Spelt

    def __init__(self, function: Function, inputs: Sequence[ArrayType], varying: Sequence[int] = ()) -> None:
        tensors = [wrap(Captured(kind, ~index)) for index, kind in enumerate(inputs)]
        for index in varying:
            tensors[index].stop_gradient = False
        outer, capture = modes.capture, _Capture()
        try:
            modes.capture = capture
            with grad_mode(True):
                results = function(tensors)
            slots = tuple([capture.slot(each._value()) for each in results])
        finally:
            modes.capture = outer
        unchecked = tuple([number for number, (typed, _) in enumerate(capture.steps) if typed.checks_indices])
        work = steps.Work(tuple(capture.steps), slots, unchecked)
        super().__init__(_Spelt(work, inputs), inputs, [each._lazy.type for each in results])
        self._function, self.expansion, self.checks_indices = function, work, bool(unchecked)
        self.parts = [typed for typed, _ in work.steps if not isinstance(typed.op, steps.Constant)]
        self.takes_indices = any(
            isinstance(typed.op, TableOp) and typed.checks_indices and typed.op.op.indices for typed, _ in work.steps
        )
        self.stopped = [index for index, each in enumerate(results) if each.stop_gradient]

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> TypedOp:
        unreached: set[int] = set()

        def function(tensors: list[Tensor]) -> Sequence[Tensor]:
            inputs, seeds = tensors[: len(self.inputs)], tensors[len(self.inputs) :]
            is_nested = not all(each.stop_gradient for each in tensors)
            for index in wanted:
                inputs[index] = requiring_grad(inputs[index])
            outputs, starts = self._function(inputs), [inputs[index] for index in wanted]
            found = tape.gradients([outputs[index] for index in given], starts, seeds, True, is_nested)
            unreached.update(position for position, each in enumerate(found) if each is None)
            return [zeros_like(x) if each is None else each for each, x in zip(found, starts)]

        typed = CapturedGraph(function, self.inputs + tuple([self.outputs[index] for index in given]))
        typed.unreached = frozenset(unreached)
        return typed


def requiring_grad(x: Tensor) -> Tensor:
    """A copy of `x` for which gradients can be asked. If `x` is on the tape, so is the copy."""
    if not x.stop_gradient and modes.grad_enabled:
        return call("assign", x)
    copy = wrap(x._value())
    copy.stop_gradient = False
    return copy


def zeros_like(x: Tensor) -> Tensor:
    return call("full_like", x, value=0) if x._shape else from_array(np.zeros((), x._dtype))


class _ControlFlow(BoundOp):
    """The Graph's own `if` or `while`. Its first input is the condition."""

    def __init__(self, name: str, regions: Sequence[CapturedGraph], count: int) -> None:
        if any(region.takes_indices for region in regions):
            raise Uncapturable  # Driven by the host, they are checked on the user's line.
        self.name, self._regions, self._count = name, [each.op for each in regions], count
        self.cache_key = f"{name} {self._regions}"

    def node(self, inputs: Sequence[Value], outputs: Results, origin: str) -> Node:
        cond, *rest = inputs
        if self.name == "if":
            args = {"cond": cond, "true": tuple(rest), "false": tuple(rest)}
        else:
            args = {"cond": cond, "carried": tuple(rest[: self._count]), "captured": tuple(rest[self._count :])}
        return Node(self.name, args, outputs, tuple([each.graph for each in self._regions]), origin)

    def _alone(self, count: int) -> Graph:
        inputs, outputs = (tuple([Value() for _ in range(n)]) for n in (count, self._count))
        return Graph(inputs, (self.node(inputs, outputs, self.name),), outputs)

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return Tracer(device).run(self._alone(len(arrays)), arrays)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return Host().run(self._alone(len(arrays)), arrays)


class Branch(TypedOp):
    """Both graphs take the same inputs."""

    def __init__(self, flag: ArrayType, true: CapturedGraph, false: CapturedGraph) -> None:
        if true.outputs != false.outputs:
            raise Uncapturable
        super().__init__(_ControlFlow("if", (true, false), len(true.outputs)), (flag, *true.inputs), true.outputs)
        self.parts = self._sides = true, false
        self.checks_indices = true.checks_indices or false.checks_indices

    def for_user(self, arrays: Sequence[Array]) -> list[Array]:
        # Only the tape knows where gradients stop inside a region.
        wanted, given = (
            tuple([n for n, (_, dtype) in enumerate(types) if is_differentiable(dtype)])
            for types in (self.inputs, self.outputs)
        )

        def pull(inputs: Sequence[Array], gradients: Sequence[Array]) -> Iterable[jax.Array | None]:
            found = self.backward(wanted, given).for_user([*inputs, *[gradients[n].conj() for n in given]])
            return map(dict(zip(wanted, map(jnp.conj, found))).get, range(len(inputs)))

        outputs = super().for_user(list(map(lax.stop_gradient, arrays)))
        return with_gradient(arrays, outputs, arrays, pull) if wanted and given else outputs

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> TypedOp:
        true, false = (each.backward(tuple([index - 1 for index in wanted]), given) for each in self._sides)
        assert isinstance(true, CapturedGraph) and isinstance(false, CapturedGraph)
        typed = Branch(self.inputs[0], true, false)
        typed.unreached = true.unreached & false.unreached
        return typed


def loop(flag: ArrayType, body: CapturedGraph) -> TypedOp:
    """`while`, without gradients. The body gives the next condition and the next of its first inputs."""
    if (carried := body.outputs[1:]) != body.inputs[: len(carried)]:
        raise Uncapturable
    typed = TypedOp(_ControlFlow("while", [body], len(carried)), (flag, *body.inputs), carried)
    typed.parts = [body]
    typed.checks_indices = body.checks_indices
    return typed
