"""Converts the `forward` and the hooks of every layer that a trace calls, even from inside one of our containers."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from paddlejax.jit._calls import convert
from paddlejax.nn.layer.layers import Layer

_plain_call = Layer.__call__
_lock = threading.Lock()
_threads: list[int] = []  # Those that are tracing, once for each level.


def _converting_call(layer: Layer, /, *inputs: Any, **kwargs: Any) -> Any:
    if threading.get_ident() not in _threads:
        return _plain_call(layer, *inputs, **kwargs)
    twin: Any = SimpleNamespace(forward=convert(layer.forward))
    twin._hooks_with_kwargs, twin._hooks_always_called = layer._hooks_with_kwargs, layer._hooks_always_called
    for table in ("_forward_pre_hooks", "_forward_post_hooks"):
        hooks = getattr(layer, table).items()
        setattr(twin, table, {key: lambda _, *rest, hook=hook: convert(hook)(layer, *rest) for key, hook in hooks})
    return Layer._call_with_hooks(twin, inputs, kwargs)


@contextlib.contextmanager
def converted() -> Iterator[None]:
    """`Layer.__call__` is replaced only while some thread is inside, so that eager calls pay nothing."""
    with _lock:
        _threads.append(threading.get_ident())
        Layer.__call__ = _converting_call  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        with _lock:
            _threads.remove(threading.get_ident())
            if not _threads:
                Layer.__call__ = _plain_call  # type: ignore[method-assign]
