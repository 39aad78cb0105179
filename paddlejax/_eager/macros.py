"""Forms made of recorded steps. A graph is replayed once for each set of input types, and is then recorded as one op.

A macro is expanded only when it is compiled or runs on the host, so a repeated call costs the same as one op's.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax._core.lru import Lru
from paddlejax._eager import steps, tape
from paddlejax._eager.dispatch import call
from paddlejax._eager.forms import Form, OpForm, Type, is_differentiable
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.recording import LazyArray
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.traced import TracedArray, with_gradient
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import narrowed

Function = Callable[[list[Tensor]], Sequence[Tensor]]
_constants: Lru[str, Constant] = Lru(4096)


class Uncapturable(Exception):
    """What happens next depends on the elements of an input, so the host must drive it."""


class Constant(Form):
    name, inputs = "constant", ()

    def __init__(self, array: np.ndarray, spelling: str) -> None:
        super().__init__()
        self.array, self.spelling, self.outputs = array, spelling, ((array.shape, array.dtype),)

    @classmethod
    def of(cls, array: np.ndarray) -> Constant:
        """Equal arrays share a form, so that the forward steps inside a backward macro are seen to repeat."""
        spelling = f"{array.dtype}{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
        return _constants.get(spelling) or _constants.put(spelling, cls(array, spelling))

    def traced(self, *arrays: Any) -> Sequence[Any]:
        return [jnp.asarray(narrowed(self.array))]

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        return [self.array]


class Captured(LazyArray):
    """An input or a result of a capture. One that follows from constants alone, as sizes do, can be read."""

    __slots__ = ("known", "source")

    def __init__(self, type: Type, slot: int, source: Any = None) -> None:
        super().__init__(None, type)
        self.slot, self.source, self.known = slot, source, None

    def array(self) -> Any:
        if self.source is None:
            raise Uncapturable
        if self.known is None:
            form, inputs, index = self.source
            with np.errstate(all="ignore"):
                self.known = form.on_host(*[each.numpy() for each in inputs])[index]
        return self.known


def is_readable(lazy: LazyArray) -> bool:
    return lazy.source is not None if type(lazy) is Captured else type(lazy) is not TracedArray


class _Capture:
    """Stands in for the thread's recording. A step that repeats is kept once."""

    def __init__(self) -> None:
        self.steps: dict[steps.Step, list[Captured]] = {}
        self.place = ""  # Where the user wrote the op that is being captured.

    def record(self, form: Form, inputs: Sequence[LazyArray]) -> list[Captured]:
        if form.has_subnormal and devices.flushes_subnormals():
            raise Uncapturable
        if isinstance(form, OpForm) and form.checks_indices:
            form = form.at(self.place)
        step = form, tuple(map(self.slot, inputs))
        if step not in self.steps:
            first, readable = steps.first_slot(len(self.steps)), all(map(is_readable, inputs))
            self.steps[step] = [
                Captured(kind, first + index, (form, inputs, index) if readable else None)
                for index, kind in enumerate(form.outputs)
            ]
        return self.steps[step]

    def slot(self, lazy: LazyArray) -> int:
        if lazy.subnormal is not False and lazy.needs_host():
            raise Uncapturable
        return (lazy if type(lazy) is Captured else self.record(Constant.of(lazy.numpy()), ())[0]).slot


class Macro(Form):
    """`function` captured for inputs of these types, of which those in `varying` need gradients."""

    name = "graph"

    def __init__(self, function: Function, inputs: Sequence[Type], varying: Sequence[int] = ()) -> None:
        super().__init__()
        self._function, self.inputs = function, tuple(inputs)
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
        unchecked = tuple([number for number, (form, _) in enumerate(capture.steps) if form.checks_indices])
        self.expansion, self.checks_indices = steps.Work(tuple(capture.steps), slots, unchecked), bool(unchecked)
        self.outputs = tuple([each._lazy.type for each in results])
        self.stopped = [index for index, each in enumerate(results) if each.stop_gradient]

    @functools.cached_property
    def live(self) -> dict[int, steps.Step]:
        return self.expansion.live()

    @functools.cached_property
    def spelling(self) -> str:  # type: ignore[override]
        text = [(n, form.spelling, slots) for n, (form, slots) in self.live.items()], self.expansion.outputs
        return hashlib.sha256(repr(text).encode()).hexdigest()

    def traced(self, *arrays: Any) -> Sequence[Any]:
        steps.trace(self.live, values := {~index: each for index, each in enumerate(arrays)})
        return [values[slot] for slot in self.expansion.outputs]

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        results, failures = steps.run_on_host(self.live, self.expansion.outputs, arrays)
        for error in failures.values():
            raise error
        return results

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> Form:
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

        form = Macro(function, self.inputs + tuple([self.outputs[index] for index in given]))
        form.unreached = frozenset(unreached)
        return form


def requiring_grad(x: Tensor) -> Tensor:
    """A copy of `x` for which gradients can be asked. If `x` is on the tape, so is the copy."""
    if not x.stop_gradient and modes.grad_enabled:
        return call("assign", x)
    copy = wrap(x._value())
    copy.stop_gradient = False
    return copy


def zeros_like(x: Tensor) -> Tensor:
    return call("full", shape=x._shape, value=0, dtype=x._dtype) if x._shape else from_array(np.zeros((), x._dtype))


class _Control(Form):
    """Control flow over macros. Its first input is the condition."""

    def __init__(self, flag: Type, *regions: Any) -> None:
        super().__init__()
        if any(region.checks_indices for region in regions):
            raise Uncapturable  # Only the host can say which index was out of range.
        self.regions, self.inputs = regions, (flag, *regions[0].inputs)
        self.spelling = f"{self.name} {flag} {[each.spelling for each in regions]}"

    @functools.cached_property
    def size(self) -> int:  # type: ignore[override]
        return sum(form.size for region in self.regions for form, _ in region.live.values())

    @functools.cached_property
    def elements(self) -> int:
        return sum(form.elements for region in self.regions for form, _ in region.live.values())

    @functools.cached_property
    def written(self) -> int:
        return sum(form.written for region in self.regions for form, _ in region.live.values())


class Branch(_Control):
    """`if`. Both macros take the same inputs."""

    name = "if"

    def __init__(self, flag: Type, true: Any, false: Any) -> None:
        super().__init__(flag, true, false)
        if true.outputs != false.outputs:
            raise Uncapturable
        self.outputs = true.outputs

    def traced(self, *arrays: Any) -> Sequence[Any]:
        return lax.cond(_flag(arrays[0]), self.regions[0].traced, self.regions[1].traced, *arrays[1:])

    def for_user(self, *arrays: Any) -> Sequence[Any]:
        # Only the tape knows where gradients stop inside a region.
        wanted, given = (
            tuple([n for n, (_, dtype) in enumerate(types) if is_differentiable(dtype)])
            for types in (self.inputs, self.outputs)
        )

        def pull(inputs: Sequence[Any], gradients: Sequence[Any]) -> Any:
            found = self.backward(wanted, given).for_user(*inputs, *[gradients[n].conj() for n in given])
            return map(dict(zip(wanted, map(jnp.conj, found))).get, range(len(inputs)))

        outputs = self.traced(*map(lax.stop_gradient, arrays))
        return with_gradient(arrays, outputs, arrays, pull) if wanted and given else outputs

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        return self.regions[0 if arrays[0] else 1].on_host(*arrays[1:])

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> Form:
        sides = [each.backward(tuple([index - 1 for index in wanted]), given) for each in self.regions]
        form = Branch(self.inputs[0], *sides)
        form.unreached = sides[0].unreached & sides[1].unreached
        return form


class Loop(_Control):
    """`while`, without gradients. The body gives the next condition and the next of its first inputs."""

    name = "while"

    def __init__(self, flag: Type, body: Macro) -> None:
        super().__init__(flag, body)
        self.outputs = body.outputs[1:]
        if self.outputs != body.inputs[: len(self.outputs)]:
            raise Uncapturable

    def traced(self, *arrays: Any) -> Sequence[Any]:
        def iterate(state: list[Any]) -> list[Any]:
            flag, *carried = self.regions[0].traced(*state[1:], *arrays[len(state) :])
            return [_flag(flag), *carried]

        first = [_flag(arrays[0]), *arrays[1 : 1 + len(self.outputs)]]
        return jax.lax.while_loop(lambda state: state[0], iterate, first)[1:]

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        state: Sequence[np.ndarray] = arrays[: 1 + len(self.outputs)]
        while state[0]:
            state = self.regions[0].on_host(*state[1:], *arrays[len(state) :])
        return state[1:]


def _flag(array: Any) -> Any:
    return jnp.reshape(array, ()).astype(bool)
