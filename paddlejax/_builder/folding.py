"""The elements that are known while a graph is built. They keep sizes known that were worked out with tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from paddlejax._builder.arguments import substituted
from paddlejax._core.graph import Node, Value
from paddlejax._eager.symbols import Symbol
from paddlejax._engine.host import interpreter as host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.ops import Op

_MOST_ELEMENTS = 64
# They only move elements, so they can carry unknown ones along.
_MOVING = frozenset({"slice", "concat", "stack", "reshape", "squeeze", "unsqueeze", "assign", "cast", "split_with_num"})


@paddle_semantics
def known_results(op: Op, args: Mapping[str, Any], types: Any) -> list[np.ndarray]:
    """The op's results, or none. An array of objects has None for each element that is not known."""
    types = jax.tree.leaves(types)
    if any(-1 in each.shape or math.prod(each.shape) > _MOST_ELEMENTS for each in types):
        return []
    symbols = [each for each in jax.tree.leaves(dict(args)) if isinstance(each, Symbol)]
    if op.name in ("shape", "shape64"):
        results: list[Any] = [[None if size < 0 else size for size in symbols[0].value.type.shape]]
    elif all(each.data is not None for each in symbols):
        node = Node(
            op.name, {name: substituted(arg, lambda each: each.value) for name, arg in args.items()}, (Value(),)
        )
        node.origin = op.name
        with np.errstate(all="ignore"):
            return jax.tree.leaves(host.run_node(node, {each.value: each.data for each in symbols}))
    elif op.name in _MOVING and _moves_integers(op, args, symbols, types):
        given = {name: substituted(arg, _elements) for name, arg in args.items()}
        results = jax.tree.leaves(given["x"] if op.name == "cast" else op.function(**given, xp=np))
    else:
        return []
    results = [np.asarray(each, object) for each in results]
    return [each if None in each.ravel().tolist() else each.astype(kind.dtype) for each, kind in zip(results, types)]


def _moves_integers(op: Op, args: Mapping[str, Any], symbols: list[Symbol], types: list[Any]) -> bool:
    attributes = jax.tree.leaves([args[each.name] for each in op.attributes])
    kinds = [*types, *(each.value.type for each in symbols)]
    return (
        any(each.partly is not None or each.data is not None for each in symbols)
        and not any(isinstance(each, Symbol) for each in attributes)
        and all(k.dtype.kind == "i" and -1 not in k.shape and math.prod(k.shape) <= _MOST_ELEMENTS for k in kinds)
    )


def _elements(symbol: Symbol) -> np.ndarray:
    known = symbol.partly if symbol.data is None else symbol.data
    return np.full(symbol.type[0], None) if known is None else known.astype(object)
