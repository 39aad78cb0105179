"""A tensor as a grid of tinted numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.traced import TracedArray
from paddlejax._jupyter.markup import BLUE, ORANGE, card, faint

_ROWS, _COLUMNS, _MATRICES = 8, 10, 3
_GAP = '<span style="padding:0 6px">…</span>'


def tensor_html(tensor: Tensor) -> str | None:
    """None for one that has no elements to show, such as a variable of a program."""
    if tensor.is_sparse() or is_symbolic(tensor) or isinstance(tensor._lazy, (Symbol, TracedArray)):
        return None
    array = tensor._value().numpy()
    facts = [f"{array.dtype.name}{list(array.shape)}", f"stop_gradient={tensor.stop_gradient}"]
    title = "Parameter" if isinstance(tensor, Parameter) else "Tensor"
    if array.size < 2:
        return card(title, facts, "".join(map(str, array.flat)))
    array = np.atleast_2d(array.astype(np.float32) if array.dtype.kind == "V" else array)
    summary, scale = _summary(np.abs(array) if array.dtype.kind == "c" else array)
    parts, count = [], array.size // (array.shape[-2] * array.shape[-1])
    for number in range(min(count, _MATRICES)):
        index = np.unravel_index(number, array.shape[:-2]) if array.ndim > 2 else ()
        parts += [faint(f"[{', '.join(map(str, index))}, :, :]") if index else "", _grid(array[index], scale)]
    notes = [f"{count - _MATRICES:,} more not shown"] * (count > _MATRICES) + summary * (array.dtype.kind != "c")
    return card(title, facts, "".join(parts) + faint(" · ".join(notes)))


def _summary(array: np.ndarray) -> tuple[list[str], float]:
    """Statistics of the finite elements, and their largest magnitude."""
    count = np.count_nonzero(mask := np.isfinite(array))
    notes = [f"<b>{array.size - count:,} not finite</b>"] * int(count < array.size)
    if not count:
        return notes, 0
    finite = array if count == array.size else array[mask]
    with np.errstate(all="ignore"):
        low, mean, high = finite.min().item(), finite.mean(dtype=np.float64).item(), finite.max().item()
    return [f"min {_spelt(low)}", f"mean {_spelt(mean)}", f"max {_spelt(high)}", *notes], max(abs(low), abs(high))


def _grid(matrix: np.ndarray, scale: float) -> str:
    rows, columns = _ends(matrix.shape[0], _ROWS), _ends(matrix.shape[1], _COLUMNS)
    cells = [_GAP if None in (i, j) else _cell(matrix[i, j].item(), scale) for i in rows for j in columns]
    style = f"display:grid;grid-template-columns:repeat({len(columns)},max-content);gap:1px;text-align:right"
    return f'<div style="{style};margin:3px 0">{"".join(cells)}</div>'


def _ends(size: int, limit: int) -> list[Any]:
    """The indices to show, with None for the gap."""
    return [*range(size)] if size <= limit else [*range(limit // 2 - 1), None, *range(size - limit // 2 + 1, size)]


def _cell(value: Any, scale: float) -> str:
    strength = round(120 * min(abs(value) / scale, 1)) if scale and np.isfinite(value) else 0
    colour = ORANGE if value.real < 0 else BLUE
    return f'<span style="padding:0 6px;background:{colour}{strength:02x}">{_spelt(value)}</span>'


def _spelt(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"
