"""Fluid's two modes. It was static by default, so whatever needs a program turns static mode on."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import paddlejax as paddle
from paddlejax import static
from paddlejax._eager.graph_mode import building
from paddlejax._eager.parameter import Parameter
from paddlejax.fluid._adapting import advice
from paddlejax.static import Program, Variable, default_main_program, default_startup_program, name_scope

__all__ = [
    "Parameter",
    "Program",
    "Variable",
    "default_main_program",
    "default_startup_program",
    "disable_dygraph",
    "enable_dygraph",
    "in_dygraph_mode",
    "name_scope",
    "program_guard",
]
__getattr__ = advice(__name__)

ParamBase = EagerParamBase = Parameter
in_dygraph_mode = _non_static_mode = paddle.in_dynamic_mode
convert_np_dtype_to_dtype_ = paddle._eager.dtypes.paddle_dtype
_current_expected_place = paddle.device._place.current_place

_dygraph = SimpleNamespace(is_chosen=False, is_training=True)


def _default_to_static() -> None:
    if not _dygraph.is_chosen and paddle.in_dynamic_mode():
        paddle.enable_static()


def _static(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def in_program(*args: Any, **kwargs: Any) -> Any:
        _default_to_static()
        return function(*args, **kwargs)

    return in_program


program_guard = _static(static.program_guard)


def enable_dygraph(place: Any = None) -> None:
    """Run ops at once from now on."""
    paddle.disable_static(place)
    _dygraph.is_chosen = _dygraph.is_training = True


def disable_dygraph() -> None:
    """Add ops to the default program from now on."""
    _dygraph.is_chosen = False
    paddle.enable_static()


@contextlib.contextmanager
def _dygraph_guard(place: Any = None) -> Iterator[None]:
    """Ops inside a `with` block run at once, and generated names count afresh."""
    outer = dict(vars(_dygraph))
    with building(None), paddle.utils.unique_name.guard():
        try:
            enable_dygraph(place)
            yield
        finally:
            vars(_dygraph).update(outer)
