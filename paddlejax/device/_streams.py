"""Streams and events. XLA runs a device's work in order, so every stream is the same queue and only timing is left."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from paddlejax._core.errors import PreconditionNotMet, Unimplemented
from paddlejax._eager import recording
from paddlejax.device._current import running_on, synchronize
from paddlejax.device._place import device_of, place_of

_current: dict[Any, Stream] = {}


class _OnDevice:
    def __init__(self, device: Any) -> None:
        self.device = place_of(device_of(device))

    def synchronize(self) -> None:
        """Wait for the device."""
        synchronize(self.device)

    def query(self) -> bool:
        """True, after waiting for the device."""
        self.synchronize()
        return True


class Event(_OnDevice):
    """A point in a device's work. `blocking` is a hint, and does nothing."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, *, device: Any = None
    ) -> None:
        if interprocess:
            raise Unimplemented("an Event that processes share")
        super().__init__(device)
        self.enable_timing = enable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Start the pending work. With `enable_timing`, wait for it and note the time."""
        recording.flush(with_dropped=True)
        if self.enable_timing:
            (stream or self).synchronize()
            self._time = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        if self._time is None or end_event._time is None:
            raise PreconditionNotMet("elapsed_time needs two recorded events that were made with enable_timing=True")
        return 1000 * (end_event._time - self._time)


class Stream(_OnDevice):
    """A device's queue of work. `priority` and `blocking` are hints, and do nothing."""

    def __init__(self, device: Any = None, priority: int = 2, stream_base: Any = None, blocking: bool = False) -> None:
        if stream_base is not None:
            raise Unimplemented("a Stream over one of CUDA's own")
        super().__init__(device)

    def wait_event(self, event: Event) -> None:
        """Returns at once: work already waits for whatever it reads."""

    def wait_stream(self, stream: Stream) -> None:
        """Returns at once: work already waits for whatever it reads."""

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one."""
        event = event or Event(device=self.device)
        event.record(self)
        return event


def current_stream(device: Any = None) -> Stream:
    """The stream that was last set for a device."""
    stream = Stream(device)
    return _current.setdefault(stream.device, stream)


def set_stream(stream: Stream) -> Stream:
    """Make it the current stream of its device. Returns the one before."""
    before, _current[stream.device] = current_stream(stream.device), stream
    return before


@contextlib.contextmanager
def stream_guard(stream: Stream | None = None) -> Iterator[None]:
    """Inside the block, `stream` and its device are the current ones."""
    before = set_stream(stream := stream or current_stream())
    try:
        with running_on(device_of(stream.device)):
            yield
    finally:
        _current[stream.device] = before
