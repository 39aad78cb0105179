"""Prints a jaxpr as calls of `jax.lax`, whose public functions outlast the parameters of its primitives."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core

from paddlejax._core.errors import Unimplemented
from paddlejax._engine.jax_compat import scan_counts
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, flatten
from paddlejax.interop._export.layout import function_lines, tuple_of, wrapped

Lines = list[str]

# A primitive is the function of its name, with its operands and then its parameters by name, except for these.
_FUNCTIONS = {"add_any": "add", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "bitwise_not"}
_CALLS = {
    "argmax": "lax.argmax({0}, *{axes}, {index_dtype})",
    "argmin": "lax.argmin({0}, *{axes}, {index_dtype})",
    "concatenate": "lax.concatenate([{all}], {dimension})",
    "conj": "lax.conj({0})",
    "copy": "{0}",
    "convert_element_type": "lax.convert_element_type({0}, {new_dtype})",
    "dynamic_slice": "lax.dynamic_slice({0}, [{after_1}], {slice_sizes}, allow_negative_indices=False)",
    "dynamic_update_slice": "lax.dynamic_update_slice({0}, {1}, [{after_2}], allow_negative_indices=False)",
    "iota": "lax.broadcasted_iota({dtype}, {shape}, {dimension})",
    "one_minus_square": "(1 + {0}) * (1 - {0})",
    "optimization_barrier": "lax.optimization_barrier([{all}])",
    "sort": "lax.sort([{all}], {dimension}, {is_stable}, {num_keys})",
    "stack": "jnp.stack([{all}], {axis})",
    "tile": "jnp.tile({0}, {reps})",
    "unstack": "jnp.unstack({0}, axis={axis})",
    **{name: f"lax.{name}_p.bind({{all}})" for name in ("lt_to", "le_to", "eq_to")},  # They have no function.
    **{
        f"reduce_window_{name}": f"lax.reduce_window({{0}}, {{{start}}}, lax.{function}, {{window_dimensions}}, "
        "{window_strides}, {padding}, {base_dilation}, {window_dilation})"
        for name, start, function in [("sum", "zero", "add"), ("max", "least", "max"), ("min", "most", "min")]
    },
}
_IMPLIED = ("update_jaxpr", "update_consts")  # By the name of a scatter, unless it is a plain one.


class Printer:
    """`fresh` gives unused names, `spelt` the literals of plain Python values, and `constant` those of arrays."""

    def __init__(
        self,
        fresh: Callable[[str], str],
        spelt: Callable[[object], str],
        constant: Callable[[np.ndarray], str],
    ) -> None:
        self._fresh, self._spelt, self._constant = fresh, spelt, constant

    def block(self, flat: FlatJaxpr, inputs: Sequence[str]) -> tuple[Lines, list[str]]:
        """The statements, and an expression for each output."""
        names, lines = dict(zip(flat.inputs, inputs)), Lines()

        def read(slot: int) -> str:
            if slot not in names:
                names[slot] = self._constant(np.asarray(flat.literals[slot], flat.types[slot].dtype))
            return names[slot]

        control: dict[str, Callable[..., Lines]] = {"cond": self._cond, "while": self._while, "scan": self._scan}
        for equation in flat.equations:
            operands, targets = list(map(read, equation.operands)), [self._fresh("v") for _ in equation.results]
            names.update(zip(equation.results, targets))
            if write := control.get(equation.primitive.name):
                lines += write(targets, operands, **equation.params)
            else:
                target = tuple_of(targets) if equation.primitive.multiple_results else targets[0]
                lines += self._call(target, equation, operands, flat.types[equation.results[0]].dtype)
        return lines, list(map(read, flat.outputs))

    def _call(self, target: str, equation: Equation, operands: Sequence[str], dtype: np.dtype) -> Lines:
        name, params = equation.primitive.name, equation.params
        if template := _CALLS.get(name):
            fields = {key: self._literal(value) for key, value in params.items() if f"{{{key}}}" in template}
            fields |= {"all": ", ".join(operands)} | {f"after_{n}": ", ".join(operands[n:]) for n in (1, 2)}
            if name.startswith("reduce_window"):
                limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
                starts = zip(("zero", "least", "most"), (0, *limits))
                fields |= {key: f"np.array({self._spelt(value)}, {dtype.name!a})" for key, value in starts}
            return [f"{target} = {template.format(*operands, **fields)}"]
        name = _FUNCTIONS.get(name, name.replace("-", "_"))
        given = {key: value for key, value in params.items() if value is not None and key not in _IMPLIED}
        declared = inspect.signature(getattr(lax, name)).parameters if hasattr(lax, name) else None
        if declared is None or given.keys() - declared.keys() or (name == "scatter" and params["update_jaxpr"]):
            raise Unimplemented(f"JAX's `{equation.primitive.name}` cannot be written as source; export to StableHLO")
        named = [f"{key}={self._literal(value)}" for key, value in given.items() if value is not declared[key].default]
        return wrapped(f"{target} = lax.{name}", [*operands, *named])

    def _literal(self, item: object) -> str:
        if isinstance(item, enum.Enum):
            return f"lax.{type(item).__name__}.{item.name}"
        if isinstance(item, tuple | list):
            kind = f"lax.{type(item).__name__}" if hasattr(item, "_fields") else ""
            return kind + tuple_of(map(self._literal, item))
        return self._spelt(np.dtype(item) if isinstance(item, type) else item)

    def _function(
        self, wish: str, jaxpr: core.ClosedJaxpr, fixed: Sequence[str], *counts: int
    ) -> tuple[str, Lines, list[str]]:
        """The signature, statements and results of a body. It closes over `fixed`, and takes a tuple for each count."""
        groups = {self._fresh("values"): [self._fresh("v") for _ in range(count)] for count in counts}
        lines, results = self.block(flatten(jaxpr), [*fixed, *(name for each in groups.values() for name in each)])
        unpacked = [f"{tuple_of(names)} = {group}" for group, names in groups.items() if names]
        return f"{self._fresh(wish)}({', '.join(groups)})", [*unpacked, *lines], results

    def _cond(self, targets: Sequence[str], operands: Sequence[str], branches: Sequence[core.ClosedJaxpr]) -> Lines:
        functions = [self._function("branch", each, operands[1:]) for each in branches]
        lines = [line for each in functions for line in function_lines(*each)]
        return [*lines, f"{tuple_of(targets)} = lax.switch({operands[0]}, [{', '.join(map(_name, functions))}])"]

    def _while(self, targets: Sequence[str], operands: Sequence[str], **params: Any) -> Lines:
        middle, start = params["cond_nconsts"], len(operands) - len(targets)
        test = self._function("goes_on", params["cond_jaxpr"], operands[:middle], len(targets))
        body = self._function("turn", params["body_jaxpr"], operands[middle:start], len(targets))
        arguments = [f"lambda state: {_name(test)}(state)[0]", _name(body), tuple_of(operands[start:])]
        call = wrapped(f"{tuple_of(targets)} = lax.while_loop", arguments)
        return [*function_lines(*test), *function_lines(*body), *call]

    def _scan(self, targets: Sequence[str], operands: Sequence[str], **params: Any) -> Lines:
        start, count = scan_counts(params)
        fixed, carried, scanned = operands[:start], operands[start : start + count], operands[start + count :]
        signature, lines, results = body = self._function("step", params["jaxpr"], fixed, count, len(scanned))
        arguments = [_name(body), tuple_of(carried), tuple_of(scanned)]
        arguments += [f"{key}={self._literal(params[key])}" for key in ("length", "reverse")]
        call = wrapped(f"{tuple_of(targets[:count])}, {tuple_of(targets[count:])} = lax.scan", arguments)
        return [*function_lines(signature, lines, [tuple_of(results[:count]), tuple_of(results[count:])]), *call]


def _name(function: tuple[str, Lines, list[str]]) -> str:
    return function[0].partition("(")[0]
