"""Checks on elements, which can be made only when there are some."""

from __future__ import annotations

from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.traced import is_traced


def seen_anywhere(flags: Tensor) -> bool:
    """Whether any element is known to be true. While a graph is built or JAX traces, none is."""
    return modes.builder is None and not is_traced(flags) and bool(flags._value().numpy().any())


def has_zero(x: Tensor) -> bool:
    """Whether any element is known to be zero."""
    return modes.builder is None and not is_traced(x) and not x._value().numpy().all()
