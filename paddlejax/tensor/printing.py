"""Tensors as text, laid out as Paddle does."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidType
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._exports import method

__all__ = ["set_printoptions"]

_options = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}
_INDENT = len("Tensor(")


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. One with more than `threshold` elements shows `edgeitems` at each end of an axis."""
    for name, value in zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth)):
        if value is not None:
            if not isinstance(value, kind := bool if name == "sci_mode" else int):
                raise InvalidType(f"{name} must be {kind.__name__}, got {type(value).__name__}")
            _options[name] = value


def _spell(value: Any) -> str:
    style = f".{_options['precision']}{'e' if _options['sci_mode'] else 'f'}"
    if isinstance(value, complex):
        return f"({value.real:{style}}{value.imag:+{style}}j)"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}." if not _options["sci_mode"] and np.ceil(value) == value else format(value, style)


def _nested(words: np.ndarray, shortened: list[bool], indent: int, width: int) -> str:
    if not words.ndim:
        return str(words)
    items = [_nested(words[n, ...], shortened[1:], indent + 1, width) for n in range(len(words))]
    if shortened[0]:
        items.insert(_options["edgeitems"], "...")
    if words.ndim == 1:
        count = max(1, (_options["linewidth"] - indent) // (width + 2))
        items = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
    return "[" + ("," + "\n" * max(words.ndim - 1, 1) + " " * (indent + 1)).join(items) + "]"


def _elements(array: np.ndarray) -> str:
    if not array.size:
        return "[]"
    edge = _options["edgeitems"]
    shortened = [array.size > _options["threshold"] and size > 2 * edge for size in array.shape]
    for axis in np.flatnonzero(shortened):
        array = array.take(np.r_[:edge, -edge:0], axis)
    values = (array.astype(np.float32) if array.dtype.kind == "V" else array).ravel().tolist()
    words = list(map(_spell, values))
    width = max(map(len, words), default=0)
    if any(not isinstance(value, complex) and value < 0 for value in values):  # Digits line up after the signs.
        words = [word if word[0] == "-" or len(word) == width else f" {word}" for word in words]
    return _nested(np.array([word.ljust(width) for word in words]).reshape(array.shape), shortened, _INDENT, width)


@method
def __repr__(self: Tensor) -> str:
    if (isinstance(self._lazy, Symbol) and self._lazy.data is None) or is_symbolic(self):
        kind = "Parameter" if isinstance(self, Parameter) else "Variable"
        facts = f"shape={list(self._shape)}, dtype={self._dtype}, stop_gradient={self.stop_gradient}"
        return f"{kind}(name={self.name!r}, {facts})"
    title = "Parameter containing:\n" if isinstance(self, Parameter) else ""
    facts = f"shape={list(self._shape)}, dtype={self._dtype}, place={self.place}, stop_gradient={self.stop_gradient}"
    return f"{title}Tensor({facts},\n{' ' * _INDENT}{_elements(self._value().numpy())})"
