"""Paddle's profiler on `jax.profiler`. The trace holds XLA's own events, and those of `RecordEvent`."""

from __future__ import annotations

import contextlib
import enum
import gzip
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

from paddlejax._core.errors import InvalidArgument, PreconditionNotMet
from paddlejax._core.files import replacing
from paddlejax.device import synchronize

__all__ = [
    "Profiler", "ProfilerState", "ProfilerTarget", "RecordEvent", "SortedKeys", "SummaryView", "export_chrome_tracing",
    "export_protobuf", "make_scheduler",
]  # fmt: skip

ProfilerState = enum.Enum("ProfilerState", "CLOSED READY RECORD RECORD_AND_RETURN", start=0)
ProfilerTarget = enum.Enum("ProfilerTarget", "CPU GPU XPU CUSTOM_DEVICE", start=0)
SortedKeys = enum.Enum("SortedKeys", "CPUTotal CPUAvg CPUMax CPUMin GPUTotal GPUAvg GPUMax GPUMin", start=0)
SummaryView = enum.Enum(
    "SummaryView",
    "DeviceView OverView ModelView DistributedView KernelView OperatorView MemoryView MemoryManipulationView UDFView",
    start=0,
)
_FILES = {"json": "*.trace.json.gz", "pb": "*.xplane.pb"}
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], Any]:
    """A function from the step to its state, in cycles of these lengths: `repeat` of them, or endless for 0."""
    if min(closed, ready, record - 1, repeat, skip_first) < 0:
        raise AssertionError("record must be positive, and the other counts not negative")
    cycle = [state for state, count in zip(ProfilerState, (closed, ready, record - 1, 1)) for _ in range(count)]

    def state_at(step: int) -> Any:
        turn, place = divmod(step - skip_first, len(cycle))
        return ProfilerState.CLOSED if turn < 0 or 0 < repeat <= turn else cycle[place]

    return state_at


def _exporter(folder: str, worker: str | None, format: str) -> Callable[[Profiler], None]:
    name = worker or f"pid_{os.getpid()}"
    return lambda profiler: profiler.export(f"{folder}/{name}_{time.time_ns()}.paddle_trace.{format}", format)


def export_chrome_tracing(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """For `on_trace_ready`: writes each trace into a folder, for Perfetto or `chrome://tracing`."""
    return _exporter(dir_name, worker_name, "json")


def export_protobuf(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """For `on_trace_ready`: writes each trace into a folder, in XProf's format."""
    return _exporter(dir_name, worker_name, "pb")


class RecordEvent(contextlib.ContextDecorator):
    """A named span in the trace. Ops run when their step ends, so it covers only the time to record them."""

    def __init__(self, name: str, event_type: Any = None) -> None:
        self.name, self._open = name, contextlib.ExitStack()

    def begin(self) -> None:
        """Start the span."""
        self._open.enter_context(jax.profiler.TraceAnnotation(self.name))

    def end(self, *exception: object) -> None:
        """End the span."""
        self._open.close()

    __enter__, __exit__ = begin, end


class Profiler:
    """Traces the steps that `scheduler` picks: a function, or a range as (first, end). With `timer_only` it only times.

    JAX traces every device in one way, so `targets` and the options for further detail do nothing.
    """

    _steps: int
    _samples: int

    def __init__(
        self,
        *,
        targets: Iterable[Any] | None = None,
        scheduler: Any = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = (),
        with_flops: bool = False,
    ) -> None:
        if isinstance(scheduler, (tuple, list)):
            scheduler = make_scheduler(closed=scheduler[0], ready=0, record=scheduler[1] - scheduler[0], repeat=1)
        self.scheduler, self.timer_only = scheduler or (lambda step: ProfilerState.RECORD), timer_only
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self.step_num, self._trace = 0, dict[str, bytes]()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._restart_clock()

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin with the first step."""
        self._restart_clock()
        self._follow_schedule()

    def step(self, num_samples: int | None = None) -> None:
        """Mark the end of a step, which took in `num_samples`."""
        self._steps, self._samples = self._steps + 1, self._samples + (num_samples or 0)
        if self.scheduler(self.step_num) is not ProfilerState.RECORD:
            self.stop()
        self.step_num += 1
        self._follow_schedule()

    def stop(self) -> None:
        """End the trace, if one is being made, and hand it to `on_trace_ready`."""
        if self._folder is None:
            return
        folder, self._folder = self._folder, None
        with folder:
            synchronize()
            jax.profiler.stop_trace()
            self._trace = {kind: next(Path(folder.name).rglob(name)).read_bytes() for kind, name in _FILES.items()}
        self._trace["json"] = gzip.decompress(self._trace["json"])
        self.on_trace_ready(self)

    def _follow_schedule(self) -> None:
        if not self.timer_only and self._folder is None and self.scheduler(self.step_num).name.startswith("RECORD"):
            self._folder, options = tempfile.TemporaryDirectory(), jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # An event for each Python call would drown the rest.
            jax.profiler.start_trace(self._folder.name, profiler_options=options)

    def _restart_clock(self) -> None:
        self._since, self._steps, self._samples = time.perf_counter(), 0, 0

    def step_info(self, unit: str | None = None) -> str:
        """The mean time of a step and the throughput, since the last call."""
        seconds, counted = time.perf_counter() - self._since, (unit or "samples") if self._samples else "steps"
        rate, cost = (self._samples or self._steps) / seconds, seconds / max(self._steps, 1)
        self._restart_clock()
        return f" batch_cost: {cost:.5f} s ips: {rate:.3f} {counted}/s"

    def export(self, path: str = "", format: str = "json") -> None:
        """Write the last trace as `json` or `pb`."""
        if format not in _FILES:
            raise InvalidArgument(f"format must be json or pb, got {format!r}")
        if not self._trace:
            raise PreconditionNotMet("there is no trace yet; call stop first")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(path)) as file:
            file.write(self._trace[format])

    def summary(
        self,
        sorted_by: Any = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: Any = None,
    ) -> None:
        """Print the last trace's 40 longest events. There is one table, so `op_detail` and `views` do nothing."""
        spans = defaultdict(list)
        for event in json.loads(self._trace.get("json", "{}")).get("traceEvents", ()):
            if "dur" in event:
                name = f"{event['name']} ({event['tid']})" if thread_sep else event["name"]
                spans[name].append(event["dur"] / _MICROSECONDS[time_unit])
        rows: list[Any] = [
            (name, len(each), sum(each), sum(each) / len(each), max(each), min(each)) for name, each in spans.items()
        ]
        print(
            f"{'Name':<60}{'Calls':>8}", *[f"{f'{each}, {time_unit}':>12}" for each in ("Total", "Avg", "Max", "Min")]
        )
        for name, calls, *times in sorted(rows, key=lambda row: -row[2 + sorted_by.value % 4])[:40]:
            print(f"{name[:58]:<60}{calls:>8}", *[f"{each:>12.3f}" for each in times])
