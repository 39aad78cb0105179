"""A form is an op with its attributes and input types fixed: a function from flat arrays to flat arrays."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core import settings
from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import PaddleError, as_paddle_error
from paddlejax._core.subnormals import is_subnormal
from paddlejax._engine import templates
from paddlejax._engine.host import interpreter as host
from paddlejax._engine.host import pointwise, primitives
from paddlejax._engine.interpreter import KERNEL_ERRORS
from paddlejax._engine.jax_compat import bind, default_device, jax_setting, paddle_semantics
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, trace_flat
from paddlejax._engine.xla import cpu_training
from paddlejax.ops import Op

Type = tuple[tuple[int, ...], np.dtype]

# NumPy's own arithmetic does not keep bfloat16 and the float8 types.
_EXTENDED = frozenset(dtype for dtype in BY_NAME.values() if dtype.kind == "V" or dtype.name.startswith("float8"))
_DTYPE = operator.itemgetter(1)


def is_differentiable(dtype: np.dtype) -> bool:
    return dtype.kind in "fcV"


class ShapeOnly:
    """Stands for an array whose elements are not at hand."""

    __slots__ = ("dtype", "ndim", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)


class Form:
    """Equal calls share one Form, so its identity stands for all of that in a recording's key."""

    name: str
    spelling: str  # Tells it from every other form, across processes too.
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]  # Unset until it has been run or traced.
    checks_indices = False
    has_subnormal = False  # Among its attributes.
    forward: Form | None = None
    size = 1  # In ops.
    expansion: Any = None  # For a macro, its `steps.Work`.
    unreached: frozenset[int] = frozenset()  # For a gradient, the outputs that are zero because no path leads there.
    place = ""  # Where the user wrote it, if it runs far from there.

    def __init__(self) -> None:
        self._backward: dict[Any, Form] = {}

    def traced(self, *arrays: Any) -> Sequence[Any]:
        """The outputs, as JAX computes them."""
        raise NotImplementedError

    def tuned(self, *arrays: Any) -> Sequence[Any]:
        """The same, spelt so that a CPU is fast at it and at its gradient."""
        return self.traced(*arrays)

    def for_user(self, *arrays: Any) -> Sequence[Any]:
        """The same, for the user's own transforms to differentiate and to lower for any device."""
        return self.traced(*arrays)

    @paddle_semantics
    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        return self._for_host(arrays)

    @functools.cached_property
    def _for_host(self) -> Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]:
        return functools.partial(primitives.evaluate, self.flat)

    @functools.cached_property
    @paddle_semantics
    def flat(self) -> FlatJaxpr:
        return trace_flat(self.traced, *[jax.ShapeDtypeStruct(*each) for each in self.inputs])

    @functools.cached_property
    def elements(self) -> int:
        """How much it reads and writes."""
        return sum(math.prod(shape) for shape, _ in self.inputs + self.outputs)

    @functools.cached_property
    def written(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.outputs)

    def backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> Form:
        """The form from the inputs and the gradients of the `given` outputs to those of the `wanted` inputs."""
        return self._backward.get((wanted, given)) or self._backward.setdefault(
            (wanted, given), self._make_backward(wanted, given)
        )

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> Form:
        return Backward(self, wanted, given)

    def explain(self, error: Exception) -> PaddleError:
        types = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in self.inputs[:8])
        return as_paddle_error(error).within(f"{self.place or self.name} on {types}" if types else self.name)


class OpForm(Form):
    """`places` says which inputs go to each run-time argument: one index, or a slice for a list."""

    def __init__(self, op: Op, fixed: dict[str, Any], places: dict[str, Any], inputs: tuple[Type, ...]) -> None:
        super().__init__()
        self.op, self.name, self.inputs, self._fixed, self._places = op, op.name, inputs, fixed, places
        self.counts: list[int | None] = []  # For each output of the op: -1 for a tensor, a list's length, or None.
        self.has_subnormal = any(map(is_subnormal, fixed.values()))
        self._placed: dict[str, OpForm] = {}
        self._on_numpy = op.takes_namespace and not op.host and _EXTENDED.isdisjoint(map(_DTYPE, inputs))

    def at(self, place: str) -> OpForm:
        """A twin whose errors name that place."""
        if place not in self._placed:
            self._placed[place] = copy.copy(self)
            self._placed[place].place = place
        return self._placed[place]

    @functools.cached_property
    def spelling(self) -> str:  # type: ignore[override]
        return f"{self.name} {self._fixed} {self._places} {self.inputs}"

    def arguments(self, arrays: Sequence[Any]) -> dict[str, Any]:
        args = self._fixed.copy()
        for name, place in self._places.items():
            args[name] = arrays[place]
        return args

    def validate(self, arrays: Sequence[Any]) -> None:
        """Run the validator, and find out whether the op's indices depend on its inputs' elements."""
        if self.op.check:
            self.op.check(**self.arguments(arrays))
        if self.op.indices:
            self.checks_indices = not self.check_indices([ShapeOnly(*each) for each in self.inputs])

    def check_indices(self, arrays: Sequence[Any]) -> bool:
        """Raise for an index out of range. False if that depends on an input of which `arrays` has only the type."""
        assert self.op.indices
        try:
            allowed = self.op.indices(**self.arguments(arrays))
        except (AttributeError, TypeError):
            return False
        if allowed and any(isinstance(each, ShapeOnly) for each in allowed):
            return False
        host.check_range(self.op, allowed)
        return True

    def in_range(self, *arrays: Any) -> Any:
        """The same check as a traced flag."""
        assert self.op.indices
        allowed = self.op.indices(**self.arguments(arrays))
        return jnp.all((allowed.values >= allowed.low) & (allowed.values < allowed.high)) if allowed else True

    def traced(self, *arrays: Any) -> Sequence[Any]:
        return self._flattened(self._nested(*arrays))

    def _nested(self, *arrays: Any) -> Any:
        args = self.arguments(arrays)
        if not jax_setting("jax_enable_x64"):  # Under the user's transforms.
            args |= {name: jax.dtypes.canonicalize_dtype(x) for name, x in args.items() if isinstance(x, np.dtype)}
        return self.op.function(**args)

    def tuned(self, *arrays: Any) -> Sequence[Any]:
        def apply(step: Equation, *operands: Any) -> Any:
            form = cpu_training.REWRITES.get(step.primitive.name)
            result = form(*operands, **step.params) if form and all(map(np.size, operands)) else NotImplemented
            return bind(step.primitive, step.params, *operands) if result is NotImplemented else result

        return self.flat.run(arrays, apply) if self.is_tuned else self.traced(*arrays)

    @property
    def is_tuned(self) -> bool:
        """Only these kernels are respelt, since flattening would drop another's own gradient rules."""
        return self.op.function.__module__.endswith((".convolution", ".pooling")) and _runs_on_cpu()

    def on_host(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        if self._on_numpy:
            result = self.op.function(**self.arguments(arrays), xp=np)
        elif self.op.host:
            result = self.op.function(**self.arguments(arrays))
        else:
            return super().on_host(*arrays)
        return list(map(np.asarray, self._flattened(result)))

    @functools.cached_property
    def _for_host(self) -> Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]:
        if shared := self.shared_trace(self, self._nested):
            return lambda arrays: self._flattened(shared(arrays))
        return super()._for_host

    def shared_trace(self, form: Form, function: Any, wanted: tuple[int, ...] = (), given: tuple[int, ...] = ()) -> Any:
        """For this form or a gradient of it, a trace of `function` that serves other shapes too. Tracing is slow."""
        family = self.name, repr(self._fixed), repr(self._places), wanted, given
        shapes = {shape for shape, _ in self.inputs if shape} | {self.inputs[index][0] for index in wanted}
        is_pointwise = self.op.elementwise and len(shapes) == 1
        if is_pointwise and (found := pointwise.find(form.name, function, family, form.inputs)):
            return found
        fixed = [each for each in jax.tree.leaves(self._fixed) if type(each) is int]
        flat = templates.specialised(function, family, form.inputs, fixed)
        return flat and (lambda arrays: jax.tree.unflatten(flat.structure, primitives.evaluate(flat, arrays)))

    def _flattened(self, result: Any) -> list[Any]:
        if self.op.outputs == ("Array",):
            self.counts = [-1]
            return [result]
        parts = (result,) if len(self.op.outputs) == 1 else result
        self.counts = [None if each is None else len(each) if isinstance(each, (list, tuple)) else -1 for each in parts]
        return [
            a for each, count in zip(parts, self.counts) if count is not None for a in ([each] if count < 0 else each)
        ]

    def infer(self) -> None:
        """Validate and find the output types without computing."""
        try:
            self.validate([jax.ShapeDtypeStruct(*each) for each in self.inputs])
            self.outputs = tuple(
                (self.flat.types[slot].shape, self.flat.types[slot].dtype) for slot in self.flat.outputs
            )
        except KERNEL_ERRORS as error:
            raise self.explain(error) from None

    @np.errstate(all="ignore")
    def run_now(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Validate and compute on the host, which shows the output types too."""
        try:
            self.validate(arrays)
            if self.checks_indices:
                self.check_indices(arrays)
            results = self.on_host(*arrays)
        except KERNEL_ERRORS as error:
            raise self.explain(error) from None
        self.outputs = tuple([(each.shape, each.dtype) for each in results])
        return results


class Copy(Form):
    name = "copy"

    def __init__(self, type: Type) -> None:
        super().__init__()
        self.inputs, self.outputs, self.spelling = (type,), (type,), f"copy {type}"

    def traced(self, *arrays: Any) -> Sequence[Any]:
        return arrays

    on_host = traced


class Backward(Form):
    """The `vjp` of another form. It has a `vjp` of its own, which gives gradients of any order."""

    forward: Form

    def __init__(self, forward: Form, wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
        super().__init__()
        self.forward, self.wanted, self._given, self.name = forward, wanted, given, f"{forward.name}_grad"
        self.has_subnormal = forward.has_subnormal
        self.inputs = forward.inputs + tuple(forward.outputs[index] for index in given)
        self.outputs = tuple(forward.inputs[index] for index in wanted)

    @functools.cached_property
    def spelling(self) -> str:  # type: ignore[override]
        return f"({self.forward.spelling}) {self.wanted} {self._given}"

    def traced(self, *arrays: Any) -> Sequence[Any]:
        count = len(self.forward.inputs)
        return self.pull(*linearise(self.forward, arrays[:count], self.wanted), arrays[count:])

    @functools.cached_property
    def _for_host(self) -> Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]:
        forward = self.forward
        if isinstance(forward, OpForm) and not forward.is_tuned:
            return forward.shared_trace(self, self.traced, self.wanted, self._given) or super()._for_host
        return super()._for_host

    def pull(self, outputs: Sequence[Any], pullback: Any, gradients: Sequence[Any]) -> list[Any]:
        """Apply the results of `linearise`. Paddle's complex gradients are the conjugates of JAX's."""
        given = dict(zip(self._given, map(_conjugate, gradients)))
        (results,) = pullback([given[n] if n in given else _zero(y.shape, y.dtype) for n, y in enumerate(outputs)])
        return [_conjugate(results[index]) for index in self.wanted]


def linearise(form: Form, arrays: Sequence[Any], wanted: Sequence[int]) -> tuple[Sequence[Any], Any]:
    """The form's outputs, and its pullback to a dict of gradients for the `wanted` inputs."""

    def function(varying: dict[int, Any]) -> list[Any]:
        return list(form.tuned(*[varying.get(index, array) for index, array in enumerate(arrays)]))

    return jax.vjp(function, {index: arrays[index] for index in wanted})


def _runs_on_cpu() -> bool:
    return settings.engine() == "host" or default_device().platform == "cpu"


def _conjugate(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x


def _zero(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return jnp.zeros(shape, dtype) if is_differentiable(dtype) else np.zeros(shape, jax.dtypes.float0)
