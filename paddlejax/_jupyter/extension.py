"""What `%load_ext paddlejax` does: the `paddle` alias, short tracebacks, `%debug`, and a line while compiling."""

from __future__ import annotations

import sys
import traceback
from bdb import Bdb
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, TracebackType
from typing import Any

from paddlejax._alias import install_as_paddle
from paddlejax._core import progress
from paddlejax._jupyter.markup import faint, text

_PATIENCE = 0.3  # Seconds of compiling that pass without a word.
_CALLED_BY_US = {"jax", "jaxlib", "numpy", "scipy", *sys.stdlib_module_names}


def load(shell: Any) -> None:
    install_as_paddle()
    unload(shell)
    formatter = shell.InteractiveTB
    records = formatter.get_records

    # `__tracebackhide__` would not do: IPython always shows the last frame, which is our `raise`.
    def users_records(frames: TracebackType | None, *args: Any, **kwargs: Any) -> Any:
        frames = _without_ours(frames) if formatter.skip_hidden else frames
        return records(frames, *args, **kwargs) if frames else []

    formatter.get_records = users_records
    formatter.debugger_cls = _opening_at_users_frame(formatter.debugger_cls, lambda: formatter.skip_hidden)
    if hasattr(shell, "kernel"):  # A terminal cannot take a line back.
        progress.display = progress.Display(_Progress(shell).write, _PATIENCE)


def unload(shell: Any) -> None:
    """The alias stays, since modules that were imported hold on to it."""
    vars(shell.InteractiveTB).pop("get_records", None)
    shell.InteractiveTB.debugger_cls, shell.InteractiveTB.pdb = shell.debugger_cls, None
    progress.display = None


def _are_users(frames: Iterable[tuple[FrameType, int]]) -> Iterator[bool]:
    """For each frame from the outermost, whether it is neither ours nor that of a library that we called."""
    is_hidden = False
    for frame, _ in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_hidden = package == "paddlejax" or (is_hidden and package in _CALLED_BY_US)
        yield not is_hidden


def _without_ours(frames: TracebackType | None) -> TracebackType | None:
    """A copy with only the user's frames."""
    kept, are_users = [], _are_users(traceback.walk_tb(frames))
    while frames:
        kept += [frames] if next(are_users) else []
        frames = frames.tb_next
    for each in reversed(kept):
        frames = TracebackType(frames, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return frames


def _opening_at_users_frame(base: type[Bdb], is_wanted: Callable[[], bool]) -> type[Bdb]:
    """A debugger that starts a post-mortem in the user's innermost frame. Ours stay below it, for `down`."""

    def get_stack(self: Bdb, f: FrameType | None, t: TracebackType | None) -> tuple[list[tuple[FrameType, int]], int]:
        stack, start = base.get_stack(self, f, t)
        if f is None and is_wanted():
            start = max((depth for depth, is_users in enumerate(_are_users(stack)) if is_users), default=start)
        return stack, start

    return type(base.__name__, (base,), {"get_stack": get_stack})


class _Progress:
    """One line of output for each cell, which is blank unless the cell is waiting for the compiler."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._name = shell, ""

    def write(self, line: str) -> None:
        name = f"paddlejax-{id(self)}-{self._shell.execution_count}"
        data = {"text/plain": line, "text/html": line and faint(text(line, 160))}
        self._shell.display_pub.publish(data, transient={"display_id": name}, update=name == self._name)
        self._name = name
