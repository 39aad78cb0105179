"""A typed op is a bound op with the types of its inputs and outputs. It is what a recording's steps are made of."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError, as_paddle_error, user_line
from paddlejax._engine.analysis import is_float64_work
from paddlejax._engine.arrays import Array, ArrayType, Nest, ShapeOnly
from paddlejax._engine.bound import BoundOp, Outputs, TableOp, Vjp
from paddlejax._engine.host import traces
from paddlejax._engine.xla.teams import Team

if TYPE_CHECKING:
    from paddlejax._eager.steps import Work

Item = TypeVar("Item")
Counts = Sequence[int | None]  # For each output of an op: -1 for a tensor, a list's length, or None.
ONE_TENSOR: Counts = [-1]


class TypedOp:
    """Equal calls share one, so its identity stands for all of it in a recording's key."""

    checks_indices = False  # Or a requirement: either may fail, depending on the elements.
    has_subnormal = False  # Among its attributes.
    forward: TypedOp | None = None  # For a gradient.
    expansion: Work | None = None  # For a captured graph.
    parts: Sequence[TypedOp] = ()  # For that, and for control flow.
    unreached: frozenset[int] = frozenset()  # For a gradient, the outputs that are zero because no path leads there.
    team: Team | None = None  # For a collective. Its last input and its last output are tokens.
    origin = ""  # Where the user wrote it, if it runs far from there.

    def __init__(self, op: BoundOp, inputs: Sequence[ArrayType], outputs: Sequence[ArrayType]) -> None:
        self.op, self.name, self.inputs, self.outputs = op, op.name, tuple(inputs), tuple(outputs)
        self.counts: Counts = [-1] * len(outputs)
        self._backward: dict[Hashable, TypedOp] = {}

    @functools.cached_property
    def without_sizes(self) -> Hashable:
        """What decides its node in a Graph."""
        return self.op.cache_key, self.origin, *[(len(shape), dtype) for shape, dtype in self.outputs]

    @functools.cached_property
    def has_float64(self) -> bool:
        """Whether it, or an op inside it, computes in float64."""
        is_own = is_float64_work((self.forward or self).name, self.inputs, self.outputs)
        return is_own or any(each.has_float64 for each in self.parts)

    def on_host(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, in one flat list."""
        return _flattened(self.op.on_host(arrays))[0]

    def for_user(self, arrays: Sequence[Array]) -> list[Array]:
        """The same, for the user's own transforms to differentiate and to lower for any device."""
        return jax.tree.leaves(self.op.trace(arrays))

    @np.errstate(all="ignore")
    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`on_host`, with indices checked and errors explained."""
        try:
            return self.on_host(arrays)
        except KERNEL_ERRORS as error:
            raise self.explain(error) from None

    def backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> TypedOp:
        """From the inputs and the gradients of the `given` outputs, those of the `wanted` inputs."""
        if (key := (wanted, given)) not in self._backward:
            typed = self._make_backward(wanted, given)
            typed.forward, typed.has_subnormal = self, self.has_subnormal
            self._backward.setdefault(key, typed)
        return self._backward[key]

    def _make_backward(self, wanted: tuple[int, ...], given: tuple[int, ...]) -> TypedOp:
        inputs = [*self.inputs, *[self.outputs[index] for index in given]]
        return TypedOp(Vjp(self.op, len(self.inputs), wanted, given), inputs, [self.inputs[n] for n in wanted])

    def explain(self, error: Exception) -> PaddleError:
        types = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in self.inputs[:8])
        return as_paddle_error(error).within(f"{self.origin or self.name} on {types}" if types else self.name)


class TypedTableOp(TypedOp):
    """Its outputs are known once `infer` or `run_first` has been called."""

    op: TableOp

    def __init__(self, op: TableOp, inputs: Sequence[ArrayType]) -> None:
        super().__init__(op, inputs, ())
        op.line, self.has_subnormal = user_line() if op.attributes else "", op.has_subnormal
        self._twins: dict[str, TypedTableOp] = {}

    def at(self, origin: str) -> TypedTableOp:
        """A twin whose errors name that place."""
        if origin not in self._twins:
            twin = self._twins[origin] = copy.copy(self)
            twin.origin = origin
            vars(twin).pop("without_sizes", None)
        return self._twins[origin]

    def check_indices(self, arrays: Sequence[np.ndarray | None]) -> bool:
        """Raise for an index out of range, or for an unmet requirement.

        False if that depends on the result, or on an input for which `arrays` has None.
        """
        known = [ShapeOnly(*kind) if x is None else x for x, kind in zip(arrays, self.inputs)]
        try:
            allowed = self.op.index_range(known)
            self.op.check_requirement(known, None)
        except (AttributeError, TypeError):
            return False
        if allowed and any(isinstance(each, ShapeOnly) for each in allowed):
            return False
        self.op.check_indices(allowed)
        return True

    def on_host(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return _flattened(self._outputs_on_host(arrays))[0]

    def _outputs_on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return self.op.checked_on_host(arrays) if self.checks_indices else self.op.on_host(arrays)

    def _validate(self, arrays: Sequence[object]) -> None:
        """Also finds out whether its indices depend on its inputs' elements."""
        self.op.validate(arrays)
        if self.op.op.indices or self.op.op.requires:
            self.checks_indices = not self.check_indices([None] * len(arrays))

    def infer(self) -> None:
        """Validate, and find the output types without computing."""
        try:
            self._validate(list(itertools.starmap(ShapeOnly, self.inputs)))
            types, structure = traces.result_types(self.op, self.inputs)
        except KERNEL_ERRORS as error:
            raise self.explain(error) from None
        self.outputs, self.counts = tuple(types), _flattened(jax.tree.unflatten(structure, range(len(types))))[1]

    @np.errstate(all="ignore")
    def run_first(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Validate and compute on the host, which shows the output types too."""
        try:
            self._validate(arrays)
            results, self.counts = _flattened(self._outputs_on_host(arrays))
        except KERNEL_ERRORS as error:
            raise self.explain(error) from None
        self.outputs = tuple([(each.shape, each.dtype) for each in results])
        return results


def _flattened(outputs: Outputs) -> tuple[list[np.ndarray], Counts]:
    if len(outputs) == 1 and type(outputs[0]) is np.ndarray:
        return [outputs[0]], ONE_TENSOR
    arrays: list[Nest] = []
    counts: list[int | None] = []
    for each in outputs:
        if isinstance(each, (list, tuple)):
            arrays += each
            counts.append(len(each))
        else:
            arrays += [] if each is None else [each]
            counts.append(None if each is None else -1)
    return arrays, counts  # type: ignore[return-value]


def regrouped(items: Sequence[Item], counts: Counts) -> list[Item | list[Item] | None]:
    """A flat list, as the outputs of an op."""
    rest = iter(items)
    return [None if n is None else next(rest) if n < 0 else list(itertools.islice(rest, n)) for n in counts]
