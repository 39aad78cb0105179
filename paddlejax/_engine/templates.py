"""One trace for every value of a size that keeps changing, since tracing costs the host more than computing does."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import InconclusiveDimensionOperation

from paddlejax._core.lru import Lru
from paddlejax._engine.interpreter import KERNEL_ERRORS
from paddlejax._engine.jax_compat import size_at
from paddlejax._engine.jaxprs import FlatJaxpr, has_symbols, trace_flat

_SIGHTINGS = 4  # Fewer sizes than this are the widths of a model's layers.
_UNTRACEABLE = "untraceable"
_templates: Lru[Hashable, Any] = Lru(4096)  # A count of sizes seen, then a FlatJaxpr.


def specialised(function: Callable[..., Any], family: Hashable, types: Sequence[Any], fixed: Any) -> FlatJaxpr | None:
    """The trace of `function` at `types`, if its `family` has been seen to differ only in one of their sizes.

    A size in `fixed` is never that one, since a symbol would not compare equal to it. Nor are 0 and 1.
    """
    sizes = {size for shape, _ in types for size in shape}.difference(fixed, (0, 1))
    patterns = {
        size: tuple((tuple(None if n == size else n for n in shape), kind) for shape, kind in types) for size in sizes
    }
    found = {size: _templates.get((family, pattern)) or 0 for size, pattern in patterns.items()}
    for size, entry in sorted(found.items(), key=lambda row: type(row[1]) is int):
        if type(entry) is int:
            entry = _trace(function, patterns[size]) if entry + 1 >= _SIGHTINGS else entry + 1
            _templates.put((family, patterns[size]), entry)
        if isinstance(entry, FlatJaxpr):
            return _at(entry, size)
    return None


def _trace(function: Callable[..., Any], pattern: Sequence[Any]) -> Any:
    (symbol,) = jax.export.symbolic_shape("n", constraints=["n >= 2"])
    types = [jax.ShapeDtypeStruct([symbol if n is None else n for n in shape], dtype) for shape, dtype in pattern]
    try:
        flat = trace_flat(function, *types)
    except (InconclusiveDimensionOperation, *KERNEL_ERRORS):
        return _UNTRACEABLE
    bodies = [each for step in flat.steps for each in jax.tree.leaves(step.params) if hasattr(each, "eqns")]
    return _UNTRACEABLE if has_symbols(bodies) else flat


def _at(template: FlatJaxpr, size: int) -> FlatJaxpr:
    """Only the dtypes of its `types` still hold."""
    evaluated = functools.cache(lambda symbolic: size_at(symbolic, {"n": size}))

    def concrete(item: Any) -> Any:
        if type(item) in (tuple, list):
            return tuple(map(concrete, item))
        return evaluated(item) if jax.export.is_symbolic_dim(item) else item

    steps, literals = [], dict(template.literals)
    for step in template.steps:
        if step.primitive.name == "dim_as_value":
            literals[step.results[0]] = np.array(concrete(step.params["dim"]), template.types[step.results[0]].dtype)
        else:
            steps.append(step._replace(params={name: concrete(each) for name, each in step.params.items()}))
    return dataclasses.replace(template, steps=steps, literals=literals)
