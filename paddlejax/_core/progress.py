"""One line that says what the main thread is waiting for, where something has offered to show it."""

from __future__ import annotations

import contextlib
import contextvars
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from paddlejax._core.errors import printable


class Display(NamedTuple):
    write: Callable[[str], None]  # Replaces the line. An empty one takes it away.
    patience: float  # Seconds that pass without a word.


display: Display | None = None


def use_terminal() -> None:
    """For a process of our own. A log file gets nothing."""
    global display
    if sys.stderr and sys.stderr.isatty():
        display = Display(_to_terminal, 2)


def _to_terminal(line: str) -> None:
    print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def waiting(line: str) -> Iterator[None]:
    if not display or threading.current_thread() is not threading.main_thread():
        yield
        return
    (write, patience), shown = display, threading.Event()

    def show() -> None:
        shown.set()
        write(printable(line))

    timer = threading.Timer(patience, contextvars.copy_context().run, [show])  # The context says which cell.
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        if shown.is_set():
            write("")
