"""Where ops go, and whether they are put on the tape. Each thread has its own settings."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, ClassVar, ParamSpec, TypeVar, cast

from paddlejax._eager.protocols import Builder, Casts, Key, Recorder, SavingHooks

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Modes(threading.local):
    grad_enabled = True
    builder: Builder | None = None  # While a graph is built, the block that takes the ops.
    capture: Recorder | None = None
    casts: Casts | None = None
    saving: SavingHooks | None = None
    draw: Callable[[], Key] | None = None  # While Paddle code runs as a pure function, what gives its random keys.
    seed = 0  # Unless it is 0, every draw is the first of this seed.
    static: ClassVar[Builder | None] = None  # What static mode last chose in any thread. New threads start with it.

    def __init__(self) -> None:
        self.builder = self.static

    def choose_static(self, block: Builder | None) -> None:
        """Put this thread in static mode, or with None in dynamic mode."""
        self.builder = _Modes.static = block


modes = _Modes()


class casting:
    """Inside, `casts` converts the operands of ops. With None they stay as they are."""

    def __init__(self, casts: Casts | None) -> None:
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

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        def plain(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with grad_mode(self._mode):
                return function(*args, **kwargs)

        def generator(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Generator[object, object, object]:
            steps, sent = cast("Generator[object, object, object]", function(*args, **kwargs)), None
            try:
                while True:
                    with grad_mode(self._mode):
                        item = steps.send(sent)
                    sent = yield item
            except StopIteration as end:
                return end.value

        wrapper = generator if inspect.isgeneratorfunction(function) else plain
        return functools.wraps(function)(cast("Callable[Arguments, Result]", wrapper))


def grad_mode(mode: bool) -> _GradMode:
    """Taping on or off, inside a `with` block."""
    context = _GradMode()
    context._mode = mode
    return context


class no_grad(_GradMode):
    """Ops inside, or in a decorated function, give results that stop gradients.

    >>> w = paddle.to_tensor([1.0], stop_gradient=False)
    >>> with paddle.no_grad():
    ...     (w * 2).stop_gradient
    True
    """

    _mode = False

    def __new__(cls, func: Callable[..., object] | None = None) -> Any:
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

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        self.__exit__()
        return super().__call__(function)
