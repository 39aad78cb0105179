"""A program as a drawing: its ops from top to bottom in the order in which they run, joined by their values."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paddlejax._core.graph import Node, Value, values_in
from paddlejax._jupyter.markup import BLUE, GREEN, ORANGE, card, counted, faint, text
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.static._program import Program

_MAX_ROWS = 200
_ROW, _LETTER, _WIDEST_ARC = 24, 7.3, 72  # Pixels.


class _Row(NamedTuple):
    label: str
    colour: str
    reads: Sequence[Value]
    makes: Sequence[Value]
    note: str = ""


def program_html(program: Program) -> str:
    block = program._block
    state = {value: value.name for _, value in block.captures.values()}
    rows = [_Row(name, GREEN, (), [each._lazy.value], "input") for name, each in block.feeds.items()]
    rows += [_Row(name, ORANGE, (), [block.state[name]._lazy.value], "initialised") for name in block.initialisers]
    rows += _op_rows(block.nodes, state)
    size = sum(math.prod(each._shape) for each in program.all_parameters())
    return card("Program", [counted(program.num_ops(), "op"), counted(size, "parameter")], _drawing(rows))


def loaded_program_html(program: LoadedProgram) -> str:
    saved = program._saved
    graph, state = saved.graph, {value: name for name, value in saved.parameters.items()}
    rows = [_Row(feed.name, GREEN, (), [feed], "input") for feed in saved.feeds]
    rows += _op_rows(graph.nodes, state)
    ends = [(name, values_in([value])) for name, value in zip(saved.output_names, graph.outputs)]
    rows += [_Row(name, ORANGE, values, values, "output") for name, values in ends]
    size = sum(graph.constants[value].size for value in state)
    facts = [saved.format, counted(sum(1 for _ in graph.walk()), "op"), counted(size, "parameter")]
    return card("LoadedProgram", facts, _drawing(rows))


def _op_rows(nodes: Sequence[Node], state: Mapping[Value, str]) -> list[_Row]:
    """Without the constants, of which a PIR file has one for nearly every attribute."""
    return [_op_row(node, state) for node in nodes if node.op not in ("full", "full_int_array")]


def _op_row(node: Node, state: Mapping[Value, str]) -> _Row:
    inside = sum(1 for region in node.regions for _ in region.walk())
    notes = [f"{counted(inside, 'op')} inside"] * bool(inside) + [state[each] for each in node.inputs if each in state]
    return _Row(node.op.strip("_"), BLUE, node.inputs, node.results, ", ".join(notes))


def _drawing(every_row: Sequence[_Row]) -> str:
    if not (rows := every_row[:_MAX_ROWS]):
        return ""
    makers, edges = dict[Value, int](), set[tuple[int, int]]()
    for number, row in enumerate(rows):
        edges.update((makers[value], number) for value in row.reads if value in makers)
        makers = dict.fromkeys(row.makes, number) | makers
    left = 6 + max((_bulge(end - start) for start, end in edges), default=0)
    arcs = "".join(
        f"M{left} {_middle(start)}c{-_bulge(end - start)} 0 {-_bulge(end - start)} {drop} 0 {drop}"
        for start, end in sorted(edges)
        for drop in [(end - start) * _ROW]
    )
    parts = [f'<path d="{arcs}" fill="none" stroke="#888" stroke-width="1.3" opacity=".8"/>']
    parts += [f'<circle cx="{left}" cy="{_middle(n)}" r="4.5" fill="{row.colour}"/>' for n, row in enumerate(rows)]
    columns = {
        'font-weight="bold"': [text(row.label, 32) for row in rows],
        "": [text(row.makes[0].type or "", 36) if row.makes else "" for row in rows],
        'opacity=".7"': [text(row.note, 48) for row in rows],
    }
    for style, cells in columns.items():
        lines = [f'<text x="{left + 14}" y="{_middle(n) + 4}">{cell}</text>' for n, cell in enumerate(cells) if cell]
        parts.append(f"<g {style}>{''.join(lines)}</g>")
        left += 14 + math.ceil(_LETTER * max(len(html.unescape(cell)) for cell in cells))
    size = f'width="{left + 4}" height="{len(rows) * _ROW}"'
    rest = faint(f"{len(every_row) - len(rows):,} more not shown") * (len(every_row) > len(rows))
    return f'<svg {size} fill="currentColor" style="display:block;max-width:none">{"".join(parts)}</svg>{rest}'


def _middle(row: int) -> int:
    return row * _ROW + _ROW // 2


def _bulge(span: int) -> int:
    """How far an edge bends to the left, to pass the rows between its ends."""
    return min(round(14 * math.sqrt(span - 1)), _WIDEST_ARC)
