"""Where ops go, and whether they are put on the tape. Each thread has its own settings."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any


class _Modes(threading.local):
    grad_enabled = True
    builder: Any = None  # While a graph is built, the block that takes the ops.
    capture: Any = None  # While a macro is made, what takes the place of the recording.
    casts: Any = None  # Under `auto_cast`, what converts an op's operands.
    saving: Any = None  # The `saved_tensors_hooks` in force.
    draw: Any = None  # While Paddle code runs as a pure function, what gives its random keys.
    seed = 0  # Unless it is 0, every draw is the first of this seed.
    static: Any = None  # On the class: the block that static mode last chose in any thread, with which new ones start.

    def __init__(self) -> None:
        self.builder = self.static

    def choose_static(self, block: Any) -> None:
        """Put this thread in static mode, or with None in dynamic mode."""
        self.builder = _Modes.static = block


modes = _Modes()


class casting:
    """Inside, `casts` converts the operands of ops. With None they stay as they are."""

    def __init__(self, casts: Any) -> None:
        self._casts = casts

    def __enter__(self) -> None:
        self._outer, modes.casts = modes.casts, self._casts

    def __exit__(self, *exception: object) -> None:
        modes.casts = self._outer


def is_grad_enabled() -> bool:
    """Whether ops in this thread are kept for `backward`."""
    return modes.grad_enabled


class _GradMode:
    """A context manager and a decorator, of generators too."""

    _mode: bool

    def __enter__(self) -> None:
        self.__dict__.setdefault("_outer", []).append(modes.grad_enabled)
        modes.grad_enabled = self._mode

    def __exit__(self, *exception: object) -> None:
        modes.grad_enabled = self.__dict__["_outer"].pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def inside(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with grad_mode(self._mode):
                return call(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            steps, sent = function(*args, **kwargs), None
            try:
                while True:
                    sent = yield inside(steps.send, sent)
            except StopIteration as end:
                return end.value

        if inspect.isgeneratorfunction(function):
            return functools.wraps(function)(generator)
        return functools.wraps(function)(lambda *args, **kwargs: inside(function, *args, **kwargs))


def grad_mode(mode: bool) -> _GradMode:
    """Taping on or off, inside a `with` block."""
    context = _GradMode()
    context._mode = mode
    return context


class no_grad(_GradMode):
    """Ops inside, or in a decorated function, give results that stop gradients."""

    _mode = False

    def __new__(cls, func: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if func is None else cls()(func)


class enable_grad(_GradMode):
    """Undoes an enclosing `no_grad`."""

    _mode = True


class set_grad_enabled(_GradMode):
    """Turns taping on or off from now on or, used with `with`, until the block ends."""

    def __init__(self, mode: bool) -> None:
        self._mode = bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)
