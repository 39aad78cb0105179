"""A Program's gradient for a table that only sparse embeddings read is made from those of the rows they gave."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

from paddlejax._builder.block import Block
from paddlejax._core import flags
from paddlejax._core.graph import Node, Value
from paddlejax._eager import rows
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor, wrap


def gradients(
    block: Block, loss: Tensor, parameters: Sequence[Tensor], blocked: Sequence[Tensor]
) -> list[Tensor | None]:
    """Each has its parameter's shape. An optimizer goes back to the rows, and what nothing reads is never run."""
    lookups = _lookups(block, block.read(loss).value)
    stopped = {each.name for each in blocked}
    chosen = {x: lookups.get(block.read(x).value) for x in parameters if not x.stop_gradient and x.name not in stopped}
    sparse = {parameter: nodes for parameter, nodes in chosen.items() if nodes}
    results = {node: _variable(block, node.results[0]) for nodes in sparse.values() for node in nodes}
    asked = [*(each for each in parameters if each not in sparse), *results.values()]
    for each in results.values():
        each.stop_gradient = False
    found = dict(zip(asked, block.gradients([loss], asked, [None], True, blocked)))
    for table, nodes in sparse.items():
        given = [(node, gradient) for node in nodes if (gradient := found[results[node]]) is not None]
        parts = [_part(block, node, gradient, table._shape[0]) for node, gradient in given]
        found[table] = whole = rows.spread(functools.reduce(rows.total, parts)) if parts else None
        if whole is not None:
            whole.name = f"{table.name}@GRAD"
    return [found[each] for each in parameters]


def _lookups(block: Block, loss: Value) -> dict[Value, list[Node]]:
    """By table, the sparse lookups that lead to `loss`, if no other op that does reads the table."""
    needed, others, lookups = {loss}, set[Value](), dict[Value, list[Node]]()
    for node in reversed(block.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.inputs)
            if node.op == "embedding" and node.args["sparse"]:
                lookups.setdefault(node.args["weight"], []).append(node)
            else:
                others.update(node.inputs)
    return {table: nodes for table, nodes in lookups.items() if table not in others}


def _variable(block: Block, value: Value) -> Tensor:
    return wrap(Symbol(value, block, block.constants.get(value)))


def _part(block: Block, lookup: Node, gradient: Tensor, height: int) -> Tensor:
    ids, padding = _variable(block, lookup.args["x"]), cast(int, lookup.args["padding_idx"])
    if padding != -1 and flags.value("enable_pir_api"):  # Unlike Paddle 2's programs, Paddle 3's leave that row alone.
        gradient = call("where", (ids == padding).unsqueeze(-1), call("full_like", gradient, value=0), gradient)
    return rows.of_lookup(ids, gradient, height)
