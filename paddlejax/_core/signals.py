"""Python may run a signal's handler between any two lines. A few pairs of lines must not be parted."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = sorted(_signal.valid_signals())  # `signal` wraps each call in enums, at forty times the cost.


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """The handlers of signals that arrive inside the block run after it."""
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    if threading.current_thread() is threading.main_thread():  # No other runs handlers.
        handlers = {n: each for n, each in zip(_SIGNALS, map(_signal.getsignal, _SIGNALS)) if callable(each)}
    is_deferring = True

    def defer(number: int, frame: FrameType | None) -> None:
        if is_deferring:
            afterwards.callback(handlers[number], number, frame)
        else:
            handlers[number](number, frame)

    with contextlib.ExitStack() as afterwards:
        try:
            for number in handlers:
                _signal.signal(number, defer)
            yield
        finally:
            is_deferring = False  # A handler that is back in place may raise before the others are.
            for number, handler in handlers.items():
                _signal.signal(number, handler)
