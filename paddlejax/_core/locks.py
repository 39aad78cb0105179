"""Locks between processes. They end with their holder, however it dies."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".lock."
_held: set[tuple[int, Path]] = set()


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """One thread at a time works on `path`, which need not exist. Where no lock can be had, all do, and get False.

    Without `wait`, one that is taken is a BlockingIOError. The lock is a hidden file beside `path` while it is held.
    """
    name = f"{PREFIX}{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}.partial"
    lock = path.parent.resolve() / (path.name if path.name.startswith(PREFIX) else name)
    with contextlib.ExitStack() as stack:
        if (key := (threading.get_ident(), lock)) in _held and wait:  # As when a signal handler saves.
            yield True
            return
        try:
            is_held = _take(stack, lock, wait)
        except BlockingIOError:
            raise
        except (ImportError, OSError):
            is_held = False
        stack.callback(_held.discard, key)
        _held.add(key)
        yield is_held


def _take(stack: contextlib.ExitStack, lock: Path, wait: bool) -> bool:
    import fcntl  # Windows has none.

    while True:
        stack.callback(os.close, descriptor := os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if not isinstance(error, BlockingIOError):
                _unlink(lock)
            raise
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # Closing would leave it to any forked child.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(lock)):
                stack.callback(_unlink, lock)
                return True
        stack.close()  # Its last holder removed it.


def _unlink(lock: Path) -> None:
    with contextlib.suppress(OSError):  # In a sticky folder it may be another user's.
        lock.unlink()
