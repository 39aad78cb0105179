"""Finds the cells of a port that stand for those of Paddle's recurrent layers, whatever they are called."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from flax import nnx

from paddlejax import nn
from paddlejax.interop._pairing import joined, layers_of, part_at, renamed
from paddlejax.nn.layer.rnn import _GATES, RNNBase, _Cell

_BACKWARD = re.compile(r"(?<![a-z])(bwd?|back|backwards?|rev|reversed?)(?![a-z])")


def gates_of(node: object) -> int:
    """The number of gates of a cell that is laid out as NNX's are, or else 0."""
    if part_at(node, "hf.kernel") is not None:
        return 4
    shape = np.shape(part_at(node, "dense_h.kernel"))
    return shape[1] // shape[0] if len(shape) == 2 else 0


def recurrent_layers(root: nn.Layer) -> dict[str, dict[str, _Cell]]:
    """The outermost recurrent layers, each with its cells by path: by depth, and forward before backward."""
    found: dict[str, dict[str, _Cell]] = {}
    inner: set[str] = set()
    for path, layer in layers_of(root).items():
        if isinstance(layer, (RNNBase, nn.RNN, nn.BiRNN)) and path not in inner:
            parts = {joined(path, name): each for name, each in layers_of(layer).items()}
            inner |= parts.keys()
            if cells := {name: each for name, each in parts.items() if isinstance(each, _Cell)}:
                found[path] = cells
    return found


def with_cells(root: nn.Layer, port: nnx.Module, names: Mapping[str, str]) -> dict[str, str]:
    """`names` with a path for each cell that its own path does not pair.

    A layer gets the free cells of its kind in the nearest module that has any, unless another layer would get them too.
    """
    names = dict(names)
    parts = [part_at(port, renamed(path, names)) for path, each in layers_of(root).items() if isinstance(each, _Cell)]
    taken = {id(part) for part in parts if gates_of(part)}
    waiting = {
        path: cells
        for path, cells in recurrent_layers(root).items()
        if not any(id(part_at(port, renamed(cell, names))) in taken for cell in cells)
    }
    for depth in range(max((path.count(".") + 1 for path in waiting), default=0), -1, -1):
        rivals = defaultdict(list)
        for path, cells in waiting.items():
            if len(steps := path.split(".")) >= depth:
                rivals[renamed(joined(*steps[:depth]), names), _GATES[next(iter(cells.values()))._mode]].append(path)
        for (scope, gates), (path, *others) in rivals.items():
            free = {
                joined(scope, home): is_backward
                for home, cell, is_backward in _cells_in(part_at(port, scope))
                if id(cell) not in taken and gates_of(cell) == gates
            }
            if len(free) == len(waiting[path]) and not others:
                names |= zip(cells := waiting.pop(path), _ordered(free, any(x.endswith("cell_bw") for x in cells)))
                taken |= {id(part_at(port, home)) for home in free}
    return names


def _cells_in(node: object, path: str = "", is_backward: bool = False) -> Iterator[tuple[str, object, bool]]:
    """The cells in the order in which they were defined, each with its path and whether it runs backwards."""
    if isinstance(node, nnx.Module) and gates_of(node):
        yield path, node, is_backward
    elif isinstance(node, (nnx.Module, list, tuple, dict)):
        is_backward |= isinstance(node, nnx.RNN) and node.reverse
        parts = (
            dict(enumerate(node)) if isinstance(node, Sequence) else node if isinstance(node, Mapping) else vars(node)
        )
        for name, part in parts.items():
            yield from _cells_in(part, joined(path, str(name)), is_backward or bool(_BACKWARD.search(str(name))))


def _ordered(cells: Mapping[str, bool], is_bidirectional: bool) -> list[str]:
    forward, backward = ([path for path in cells if cells[path] == flag] for flag in (False, True))
    if is_bidirectional and len(forward) == len(backward):
        return [path for pair in zip(forward, backward) for path in pair]
    return list(cells)


def last_runner(cells: Mapping[str, _Cell], names: Mapping[str, str]) -> str | None:
    """The path of the `nnx.RNN` or `nnx.Bidirectional` that gives the outputs of a layer with these cells."""
    last = list(cells)[-1]
    parts, expected = renamed(last, names).split("."), ["backward_rnn"] * last.endswith("cell_bw") + ["cell"]
    return joined(*parts[: -len(expected)]) if parts[-len(expected) :] == expected else None


def in_paddles_order(module: object, result: object) -> list[jax.Array]:
    """The arrays that an NNX module returned, as its counterpart would give them."""
    if isinstance(module, (nnx.RNN, nnx.Bidirectional)) and isinstance(result, tuple):
        result = result[-1]  # The carry comes first, and Paddle stacks it otherwise.
    arrays = [x for x in jax.tree.leaves(result) if isinstance(x, jax.Array)]
    return arrays[::-1] if isinstance(module, nnx.RNNCellBase) else arrays  # ((c, h), y) stands for (y, (h, c)).
