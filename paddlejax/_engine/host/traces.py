"""The host runs a gradient, or a kernel that only JAX can run, by tracing it and evaluating the primitives on NumPy.

Tracing costs more than computing small arrays does. So an elementwise op is traced once for all shapes, and any other
with symbolic sizes once it has met a few.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import jax
import numpy as np

from paddlejax._core.errors import KERNEL_ERRORS
from paddlejax._core.lru import Lru
from paddlejax._engine.arrays import Array, ArrayType, Nest, abstract
from paddlejax._engine.host import pointwise, primitives
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.jaxprs import FlatJaxpr, has_symbols, trace_flat
from paddlejax._engine.symbolic import Pattern, Shapes, Sizes, SymbolicTrace

Types = tuple[ArrayType, ...]

_SIGHTINGS = 4  # Fewer sizes than this are the widths of a model's layers.
_LEAST_SYMBOL = 5
_MAX_SYMBOLIC_TRACES = 4  # For one op. Each is more general than the last.


class Traceable(Protocol):
    """What this needs of a bound op."""

    @property
    def name(self) -> str: ...
    @property
    def cache_key(self) -> str: ...
    @property
    def integers(self) -> frozenset[int]: ...
    def trace(self, arrays: Sequence[Array]) -> Sequence[Nest]: ...
    def is_pointwise(self, types: Sequence[ArrayType]) -> bool: ...


@dataclass
class _Sightings:
    """The calls of an op that differ only in sizes."""

    examples: list[Shapes] = field(default_factory=list)
    trace: SymbolicTrace | None = None
    attempts: int = 0


_sightings: Lru[Hashable, _Sightings] = Lru(2048)
_exact: Lru[Hashable, FlatJaxpr] = Lru(4096)
_functions: Lru[Hashable, Callable[[Sequence[np.ndarray]], Sequence[Nest]]] = Lru(4096)


@paddle_semantics
def evaluate(op: Traceable, arrays: Sequence[np.ndarray]) -> Sequence[Nest]:
    key = op.cache_key, (types := tuple([(each.shape, each.dtype) for each in arrays]))
    return (_functions.get(key) or _functions.put(key, _function(op, types)))(arrays)


def _function(op: Traceable, types: Types) -> Callable[[Sequence[np.ndarray]], Sequence[Nest]]:
    if op.is_pointwise(types) and (found := pointwise.find(op.name, _spread(op), op.cache_key, types)):
        return found
    flat = _exact.get((op.cache_key, types)) or (shared[0].at(shared[1]) if (shared := _shared(op, types)) else None)
    return functools.partial(_run, flat or _trace(op, types))


def _run(flat: FlatJaxpr, arrays: Sequence[np.ndarray]) -> Sequence[Nest]:
    return jax.tree.unflatten(flat.structure, primitives.evaluate(flat, arrays))


@paddle_semantics
def result_types(op: Traceable, types: Types) -> tuple[list[ArrayType], jax.tree_util.PyTreeDef]:
    """The types of the arrays among the outputs, and how they are nested."""
    if shared := _shared(op, types):
        flat, values = shared[0].flat, shared[0].values(shared[1])
        return [(tuple([values[n] for n in each.shape]), each.dtype) for each in flat.output_types], flat.structure
    flat = _trace(op, types)
    return [(each.shape, each.dtype) for each in flat.output_types], flat.structure


def _spread(op: Traceable) -> Callable[..., Sequence[Nest]]:
    return lambda *arrays: op.trace(arrays)


def _trace(op: Traceable, types: Types) -> FlatJaxpr:
    return _exact.get(key := (op.cache_key, types)) or _exact.put(key, trace_flat(_spread(op), *abstract(types)))


def _shared(op: Traceable, types: Types) -> tuple[SymbolicTrace, Sizes] | None:
    """A symbolic trace that holds for these types, with the values of its symbols."""
    # A kernel may branch on a small size, or on whether two are equal. A symbol would hide both.
    numbers: dict[int, int] = {}
    outline = [[n if n < _LEAST_SYMBOL else numbers.setdefault(n, ~len(numbers)) for n in shape] for shape, _ in types]
    key = op.cache_key, *map(tuple, outline), *[dtype for _, dtype in types]
    seen, shapes = _sightings.get(key) or _sightings.put(key, _Sightings()), tuple([shape for shape, _ in types])
    if not (seen.trace and seen.trace.pattern.match(shapes)):
        if seen.attempts >= _MAX_SYMBOLIC_TRACES or shapes in seen.examples:
            return None
        seen.examples.append(shapes)
        if len(seen.examples) % _SIGHTINGS:
            return None
        seen.attempts += 1
        # The latest few may show a narrower pattern, which traces where one for every layer's width does not.
        patterns = dict.fromkeys(
            Pattern.covering(x, least=lambda _: _LEAST_SYMBOL) for x in (seen.examples, seen.examples[-_SIGHTINGS:])
        )
        seen.trace = next(filter(None, (_symbolic(op, each, types) for each in patterns)), seen.trace)
    if not seen.trace or not (sizes := seen.trace.pattern.match(shapes)) or not op.integers.isdisjoint(sizes):
        return None
    values = seen.trace.values(sizes)  # An input that is too small must get its kernel's own error.
    return (seen.trace, sizes) if all(values[size] > 0 for size in seen.trace.axis_sizes) else None


def _symbolic(op: Traceable, pattern: Pattern, types: Types) -> SymbolicTrace | None:
    try:
        trace = SymbolicTrace(_spread(op), pattern, [dtype for _, dtype in types])
    except (jax.errors.InconclusiveDimensionOperation, *KERNEL_ERRORS):
        return None
    bodies = [x for each in trace.flat.equations for x in jax.tree.leaves(each.params) if hasattr(x, "eqns")]
    return None if has_symbols(bodies) else trace
