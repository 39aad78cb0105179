"""What the thread is tracing for, which decides how rewritten code treats what a graph cannot hold."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from paddlejax.jit._snapshot import Snapshot

if TYPE_CHECKING:
    from paddlejax._eager.tensor import Tensor
    from paddlejax.jit._presence import Presence


class GiveUp(BaseException):
    """Ends a trace whose function has to run eagerly. It is no Exception, so that the user's handlers let it pass."""


class _Session(threading.local):
    snapshot: Snapshot | None = None  # Of what the trace has reached so far.
    exact = False  # The graph must do just what Python would. Otherwise, Python's side effects happen once.
    saving = False  # The graph goes into a file, which cannot call Python.

    def __init__(self) -> None:
        self.dropped: dict[str, str] = {}  # The variables that a branch or loop had to unbind, and why.
        self.presences: dict[tuple[int, int], tuple[Tensor, Presence]] = {}  # See `_presence.py`.
        self.negations: dict[int, tuple[Tensor, Tensor]] = {}  # By id, each result of `is None`, and its flag.


session = _Session()


def impure(what: str) -> None:
    """Called before something that a graph would not do again, or not in the same way."""
    if session.exact:
        raise GiveUp(f"it has {what}")
