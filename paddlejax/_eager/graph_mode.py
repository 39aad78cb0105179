"""Whether this thread's ops run or go into a graph. `_builder/block.py` has the builder."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from paddlejax._core.errors import Unreadable
from paddlejax._eager.modes import modes
from paddlejax._eager.protocols import Builder, Initialiser
from paddlejax._eager.tensor import Tensor


def in_dynamic_mode() -> bool:
    """Whether ops give tensors with elements, as they do outside static mode and a `to_static` trace.

    >>> paddle.in_dynamic_mode()
    True
    """
    return modes.builder is None


def is_symbolic(x: object) -> bool:
    """Whether `x` is a Tensor that stands for a value of the graph being built."""
    return modes.builder is not None and isinstance(x, Tensor)


def in_static_mode() -> bool:
    """Whether ops go into a Program, which has its own state, and not into a `to_static` trace."""
    return modes.builder is not None and not modes.builder.is_tracing


def persist(tensor: Tensor, initialiser: Initialiser) -> None:
    """In static mode, make `tensor` state of the program."""
    if modes.builder is not None:
        modes.builder.top.declare(tensor, initialiser)


def require_dynamic(what: str) -> None:
    """Refuse something that no graph can hold."""
    if modes.builder is not None:
        raise Unreadable(f"{what} works only in dynamic mode, and cannot be part of a graph")


@contextlib.contextmanager
def building(builder: Builder | None) -> Iterator[None]:
    """Ops inside go to `builder`, or run if it is None."""
    outer = modes.builder
    try:
        modes.builder = builder
        yield
    finally:
        modes.builder = outer
