"""Converts the `forward` and the hooks of every layer that a trace calls, even from inside one of our containers."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from paddlejax.jit._calls import convert
from paddlejax.jit._session import impure, session
from paddlejax.nn.layer.layers import Layer, _tracers

_plain_call = Layer.__call__


def _converting_call(layer: Layer, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    twin: Any = SimpleNamespace(forward=convert(layer.forward))
    twin._hooks_with_kwargs, twin._hooks_always_called = layer._hooks_with_kwargs, layer._hooks_always_called
    for table in ("_forward_pre_hooks", "_forward_post_hooks"):
        hooks = getattr(layer, table).items()
        setattr(twin, table, {key: lambda _, *rest, hook=hook: convert(hook)(layer, *rest) for key, hook in hooks})
    return Layer._call_with_hooks(twin, inputs, kwargs)


@contextlib.contextmanager
def converted() -> Iterator[None]:
    """This thread's calls of layers are converted. A wrapper that a profiler put on `Layer.__call__` still runs."""
    if session.exact and session.snapshot and session.snapshot.watch_place(Layer, "__call__") is not _plain_call:
        impure("a wrapper around Layer.__call__")
    is_outermost = (thread := threading.get_ident()) not in _tracers
    try:
        _tracers[thread] = _converting_call
        yield
    finally:
        if is_outermost:
            del _tracers[thread]


@contextlib.contextmanager
def evaluating(target: object) -> Iterator[Layer | None]:
    """The Layer that `target` is, or is a method of, in eval mode for a while.

    Its own `eval` is not called, as in Paddle: some merge weights, which setting the flags back would not undo.
    """
    owner = getattr(target, "class_instance", None) or getattr(target, "__self__", target)
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    modes = [each.training for each in layers]
    try:
        for each in layers:
            each.training = False
        yield owner if isinstance(owner, Layer) else None
    finally:
        for each, was_training in zip(layers, modes):
            each.training = was_training
