"""The table of ops, and how a kernel's signature becomes an entry."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from paddlejax._core.errors import OutOfRange, PaddleError

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

REQUIRED: Any = inspect.Parameter.empty
LIST_OPERANDS = frozenset({"Arrays", "KnownList"})
MUTABLE_ATTRIBUTES = frozenset({"IntArray", "IntScalar", "Scalar"})
_RUN_TIME_KINDS = frozenset({"Array", "Arrays", "TensorArray", "Lod", "Scalar"})


class Parameter(NamedTuple):
    """An operand or attribute. `kind` is its annotation from `declaration.py`, without `| None`."""

    name: str
    kind: str
    default: Any


class IndexRange(NamedTuple):
    """What an op's `indices` function returns: each of `values` must be at least `low` and below `high`."""

    values: Any
    low: Any
    high: Any


class Requirement(NamedTuple):
    """`holds(result, **arguments)` gives a flag, or None if there is nothing to check. A false one is the `problem`."""

    holds: Callable[..., Any]
    problem: str


def joined_ranges(*ranges: tuple[Any, int, int]) -> IndexRange:
    """One range for several arrays of indices, each with its own two bounds."""
    xp = ranges[0][0].__array_namespace__()
    columns = [[xp.broadcast_to(part, each[0].shape).reshape(-1) for part in each] for each in ranges]
    return IndexRange(*map(xp.concatenate, zip(*columns)))


@dataclass(frozen=True)
class Op:
    """A kernel with its declaration; see `kernel` for the options."""

    name: str
    function: Callable[..., Any]
    operands: tuple[Parameter, ...]
    attributes: tuple[Parameter, ...]
    outputs: tuple[str, ...]
    parameters: Mapping[str, Parameter]
    takes_namespace: bool
    check: Callable[..., None] | None = None
    indices: Callable[..., IndexRange | None] | None = None
    index_error: type[PaddleError] = OutOfRange
    requires: Requirement | None = None
    may_trace: Callable[[Mapping[str, Any]], Collection[str]] | None = None
    host: bool = False
    bounded: str = ""
    candidates: Callable[..., int] | None = None
    elementwise: bool = False
    no_grad: frozenset[str] = frozenset()

    def must_be_known(self, args: Mapping[str, Any]) -> list[str]:
        """The names in `args` whose values, and not only shapes, are needed while tracing."""
        exempt = self.may_trace(args) if self.may_trace else ()
        return [name for name in args if self.parameters[name].kind not in _RUN_TIME_KINDS and name not in exempt]

    def without_gradient(self, args: Iterable[str]) -> list[str]:
        """The names in `args` to which no gradient may flow."""
        return [name for name in args if name in self.no_grad or self.parameters[name].kind == "Scalar"]

    def normalise(self, name: str, value: Any) -> Any:
        """An attribute in the form that the kernel expects, from a Python value, a tensor or a tuple of both."""
        convert = _CONVERTERS.get(self.parameters[name].kind)
        return value if convert is None or value is None else convert(value)


OPS: dict[str, Op] = {}


def kernel(function: Any = None, /, *, names: str = "", **options: Any) -> Any:
    """Add a function to the table, under its own name or under each of `names`.

    check        A validator. It is given every argument by name, and reads shapes, dtypes and attributes only.
    indices      Given every argument by name, it returns the `IndexRange` that Paddle enforces and JAX would clamp.
    index_error  The kind of error for an index outside that range.
    requires     A `Requirement` on the elements, for whose lack Paddle raises where JAX would go on.
    may_trace    Given a node's arguments, it names the attributes that may stay run-time values for that node.
    host         The output's shape depends on data. The kernel gets NumPy arrays and is never traced.
    bounded      For such an op, one that can be traced. It gives the outputs with their first axes padded, and then
                 their true lengths, with -1 for input that only the host can explain. On NumPy it need not pad. If it
                 takes `room`, a bound on the candidates, its costly part has one shape for any number of them. A form
                 that it leaves to the host is a NotImplementedError.
    candidates   For a bounded op on boxes: given the operands, how many of those compete with each other.
    elementwise  Operands broadcast against each other and no axis is special, so any layout will do.
    no_grad      The operands to which Paddle sends no gradient, or True for all. A `Scalar` never gets one.
    """

    def register(function: Kernel) -> Kernel:
        for name in names.split() or [function.__name__]:
            if name in OPS:
                raise ValueError(f"op {name} is declared twice")
            OPS[name] = _declare(name, function, options)
        return function

    return register if function is None else register(function)


def _declare(name: str, function: Callable[..., Any], options: dict[str, Any]) -> Op:
    signature = inspect.signature(function)
    operands: list[Parameter] = []
    attributes: list[Parameter] = []
    for each in signature.parameters.values():
        if each.name != "xp":
            default = None if each.default is REQUIRED and each.annotation.endswith("| None") else each.default
            group = attributes if each.kind is each.KEYWORD_ONLY else operands
            group.append(Parameter(each.name, each.annotation.removesuffix(" | None"), default))
    outputs = tuple(signature.return_annotation.removeprefix("tuple[").removesuffix("]").split(", "))
    parameters = {each.name: each for each in operands + attributes}
    takes_namespace = "xp" in signature.parameters
    no_grad = options.get("no_grad") or ""
    stopped = operands if no_grad is True else [parameters[each] for each in no_grad.split()]
    options = options | {"no_grad": frozenset(each.name for each in stopped if each.kind in ("Array", "Arrays"))}
    return Op(name, function, tuple(operands), tuple(attributes), outputs, parameters, takes_namespace, **options)


def _elements(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list)):
        return [element for each in value for element in _elements(each)]
    if isinstance(value, jax.core.Tracer):
        return list(value.reshape(-1))
    return np.ravel(value).tolist() if isinstance(value, (np.ndarray, np.generic, jax.Array)) else [value]


def _single(value: Any) -> Any:
    if type(value) in (int, bool, float):
        return value
    elements = _elements(value)
    if len(elements) != 1:
        raise ValueError(f"expected one number, got {len(elements)}")
    return elements[0]


def _integer(value: Any) -> Any:
    return int(value) if isinstance(value, (float, bool, str)) else value  # Symbolic sizes and tracers pass.


def _integers(value: Any) -> tuple[Any, ...]:
    if type(value) is tuple and {int}.issuperset(map(type, value)):
        return value
    return tuple(map(_integer, _elements(value)))


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "bool": lambda value: bool(_single(value)),
    "float": lambda value: float(_single(value)),
    "Floats": lambda value: tuple(map(float, _elements(value))),
    "Known": np.asarray,
    "KnownList": lambda value: tuple(map(np.asarray, value)),
    "Scalars": lambda value: tuple(_elements(value)),
    **dict.fromkeys(["Scalar", "Double"], _single),  # An int stays one: a float would round it past 2**53.
    **dict.fromkeys(["int", "Long", "IntScalar"], lambda value: _integer(_single(value))),
    **dict.fromkeys(["Ints", "Longs", "Shape", "IntArray"], _integers),
}
