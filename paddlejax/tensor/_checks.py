"""Checks on elements, which can be made only when there are some."""

from __future__ import annotations

from paddlejax._eager.modes import modes
from paddlejax._eager.recording import flush
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.traced import is_traced


def seen_anywhere(flags: Tensor) -> bool:
    """Whether any element is known to be true. While a graph is built or JAX traces, none is."""
    return modes.builder is None and not is_traced(flags) and bool(flags._value().numpy().any())


def checked_now(result: Tensor) -> Tensor:
    """The result of an op that may fail, run at once: callers catch such an error, and try another matrix."""
    if modes.builder is None and not is_traced(result):
        flush()
    return result
