"""A layer as a tree that folds, with parameter counts."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable

from paddlejax._eager.tensor import Tensor
from paddlejax._jupyter.markup import BLUE, GREEN, card, counted, faint, text
from paddlejax.nn.layer.layers import Layer

_MAX_ROWS, _OPEN_ROWS = 300, 24
Member = tuple[str, Layer | Tensor]


def layer_html(layer: Layer) -> str:
    parameters = layer.parameters()
    frozen = _size(each for each in parameters if each.stop_gradient)
    facts = [layer.extra_repr(), counted(_size(parameters), "parameter"), f"{frozen:,} frozen" * bool(frozen)]
    rows = _rows(layer, _shares(layer, _MAX_ROWS), _shares(layer, _OPEN_ROWS))
    return card(type(layer).__name__, [*facts, "train" if layer.training else "eval"], rows)


def _members(layer: Layer) -> list[Member]:
    tables = (layer._parameters, layer._buffers, layer._sub_layers)
    return [(name, each) for table in tables for name, each in table.items() if each is not None]


def _shares(root: Layer, rows: int) -> dict[int, int]:
    """By a layer's identity, how many of its members fit. Those nearest to the root come first."""
    shares, waiting = dict[int, int](), deque([root])
    while waiting and rows:
        if id(layer := waiting.popleft()) not in shares:
            members = _members(layer)[:rows]
            shares[id(layer)], rows = len(members), rows - len(members)
            waiting += [each for _, each in members if isinstance(each, Layer)]
    return shares


def _rows(layer: Layer, shares: dict[int, int], opened: dict[int, int]) -> str:
    """A share is used up, so a layer that is met again, even inside itself, is not spelt out twice."""
    members, share, rows = _members(layer), shares.pop(id(layer), 0), []
    for name, each in members[:share]:
        if isinstance(each, Tensor):
            note = "buffer" if name in layer._buffers else "frozen" * each.stop_gradient
            kind = f'<span style="color:{GREEN}">{text(f"{each._dtype}{list(each._shape)}")}</span>'
            rows.append(f'<div style="padding-left:2ch">{text(name)} {kind} {faint(note)}</div>')
            continue
        size = _size(each.parameters())
        line = f'{text(name)} <b style="color:{BLUE}">{text(type(each).__name__)}</b> '
        line += faint(text(each.extra_repr(), 60)) + f'<span style="float:right">{size:,}</span>' * bool(size)
        line += "&#8195;" * 3
        if not _members(each):
            rows.append(f'<div style="padding-left:2ch">{line}</div>')
            continue
        is_open = bool(each._sub_layers) and opened.get(id(each)) == len(_members(each))
        inside = '<div style="margin-left:.5ch;padding-left:1.5ch;border-left:1px solid #8885">'
        inside += f"{_rows(each, shares, opened)}</div>"
        summary = f'<summary style="display:list-item;cursor:pointer">{line}</summary>'
        rows.append(f"<details{' open' * is_open}>{summary}{inside}</details>")
    return "".join(rows) + faint(f"{len(members) - share:,} more not shown") * (share < len(members))


def _size(parameters: Iterable[Tensor]) -> int:
    return sum(math.prod(each._shape) for each in parameters)
