"""A traced function as one flat list of primitives, which the host, the buckets and the lowering all walk."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

import jax
from jax.extend import core

from paddlejax._core.graph import live
from paddlejax._engine.arrays import Array
from paddlejax._engine.jax_compat import CALL_PRIMITIVES, open_jaxpr

ELEMENTWISE = frozenset(
    {"abs", "acos", "acosh", "add", "add_any", "and", "asin", "asinh", "atan", "atan2", "atanh"}
    | {"ceil", "clamp", "convert_element_type", "copy", "cos", "cosh", "div", "eq", "erf", "erfc", "exp"}
    | {"exp2", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "log", "log1p", "log2"}
    | {"logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rem"}
    | {"round", "rsqrt", "select_n", "sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub", "tan"}
    | {"tanh", "xor", "one_minus_square", "polynomial"}
)
Item = TypeVar("Item")
Results = jax.Array | Sequence[jax.Array]  # Of a primitive.
is_symbolic = cast(Callable[[object], bool], jax.export.is_symbolic_dim)


class Equation(NamedTuple):
    """One primitive. Operands and results are numbers of slots."""

    primitive: core.Primitive
    params: dict[str, Any]
    operands: tuple[int, ...]
    results: tuple[int, ...]


@dataclass
class FlatJaxpr:
    """Equations without calls and without dead code. `types` has the shape and dtype of each slot."""

    types: list[jax.core.ShapedArray] = field(default_factory=list)
    literals: dict[int, Array] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    equations: list[Equation] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    structure: jax.tree_util.PyTreeDef = field(default_factory=lambda: jax.tree.structure(None))  # Of the outputs.

    def run(self, inputs: Sequence[Item], apply: Callable[..., Any]) -> list[Item]:
        """Evaluate each equation as `apply(equation, *operands)`."""
        slots: dict[int, Any] = self.literals | dict(zip(self.inputs, inputs))
        for equation, spent in zip(self.equations, self._spent):
            result = apply(equation, *map(slots.__getitem__, equation.operands))
            if equation.primitive.multiple_results:
                slots.update(zip(equation.results, result))
            else:
                slots[equation.results[0]] = result
            for slot in spent:
                del slots[slot]
        return [slots[output] for output in self.outputs]

    @property
    def output_types(self) -> list[jax.core.ShapedArray]:
        return [self.types[slot] for slot in self.outputs]

    @functools.cached_property
    def _spent(self) -> list[set[int]]:
        """For each equation, the slots that it reads last. Freed at once, their memory is reused while cached."""
        later, spent = set(self.outputs), []
        for equation in reversed(self.equations):
            spent.append(set(equation.operands) - later)
            later.update(equation.operands)
        return spent[::-1]

    def equations_for(self, outputs: Sequence[int]) -> list[Equation]:
        """The equations that these slots depend on."""
        return live(self.equations, set(outputs), lambda each: each.results, lambda each: each.operands)


def has_symbols(item: object) -> bool:
    """Whether a size, or any in a nest of sizes, parameters and the bodies of loops and branches, is symbolic."""
    if isinstance(item, (list, tuple, dict)):
        return any(map(has_symbols, item.values() if isinstance(item, dict) else item))
    if isinstance(item, (core.Jaxpr, core.ClosedJaxpr)):
        flat = flatten(item)
        return has_symbols([[each.shape for each in flat.types], [each.params for each in flat.equations]])
    return is_symbolic(item)


def trace_flat(function: Callable[..., object], *types: object) -> FlatJaxpr:
    """`function` for arguments of these types."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*types)
    return replace(flatten(jaxpr), structure=jax.tree.structure(results))


def flatten(closed: core.ClosedJaxpr | core.Jaxpr) -> FlatJaxpr:
    """The result of `jax.make_jaxpr`, flat."""
    flat = FlatJaxpr()

    def new_slot(variable: core.Var | core.Literal, value: Array | None = None) -> int:
        slot = len(flat.types)
        flat.types.append(cast(jax.core.ShapedArray, variable.aval))
        if value is not None:
            flat.literals[slot] = value
        return slot

    def inline(closed: core.ClosedJaxpr | core.Jaxpr, inputs: Sequence[int]) -> list[int]:
        jaxpr, constants = open_jaxpr(closed)
        slots = {each: new_slot(each, value) for each, value in zip(jaxpr.constvars, constants)}
        slots.update(zip(jaxpr.invars, inputs))

        def slots_of(atoms: Sequence[core.Var | core.Literal]) -> list[int]:
            return [new_slot(each, each.val) if isinstance(each, core.Literal) else slots[each] for each in atoms]

        for equation in jaxpr.eqns:
            operands = slots_of(equation.invars)
            if body := CALL_PRIMITIVES.get(equation.primitive.name):
                results = inline(equation.params[body], operands)
            else:
                results = [new_slot(each) for each in equation.outvars]
                flat.equations.append(Equation(equation.primitive, equation.params, tuple(operands), tuple(results)))
            slots.update(zip(equation.outvars, results))
        return slots_of(jaxpr.outvars)

    flat.inputs = [new_slot(each) for each in open_jaxpr(closed)[0].invars]
    flat.outputs = inline(closed, flat.inputs)
    flat.equations = flat.equations_for(flat.outputs)
    return flat
