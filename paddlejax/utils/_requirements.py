"""For libraries: what they need installed, and what they no longer offer."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._release import PADDLE_RELEASE

_DISTRIBUTIONS = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}


def _numbers(version: str) -> list[int]:
    if not isinstance(version, str):
        raise InvalidType(f"a version is a string, got {type(version).__name__}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise InvalidArgument(f"a version is up to four numbers with dots between, such as '2.6.1'; got {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the Paddle release that paddlejax follows lies between these two, or is one of them."""
    ours = _numbers(PADDLE_RELEASE)
    if not _numbers(min_version) <= ours <= (ours if max_version is None else _numbers(max_version)):
        wanted = f"{min_version} or later" if max_version is None else f"{min_version} to {max_version}"
        raise PreconditionNotMet(f"this code needs Paddle {wanted}, and paddlejax follows {PADDLE_RELEASE}")


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """The module, or an ImportError that says what to install.

    >>> paddle.utils.try_import("json").__name__
    'json'
    """
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        package = module_name.partition(".")[0]
        advice = f"{module_name} cannot be imported; run `pip install {_DISTRIBUTIONS.get(package, package)}`"
        raise ImportError(err_msg or advice) from error


def deprecated(update_to: str = "", since: str = "", reason: str = "", level: int = 0) -> Callable[[Any], Any]:
    """A decorator that says so in the docstring. At `level` 1 a call also warns, and at 2 it raises."""
    if level not in (0, 1, 2):
        raise AssertionError(f"level must be 0, 1 or 2, got {level!r}")

    def decorate(function: Any) -> Any:
        message = f"{function.__module__}.{function.__name__} is deprecated" + f" since {since}" * bool(since)
        message += f"; use {update_to}" * bool(update_to) + f": {reason}" * bool(reason)
        function.__doc__ = f"Warning: {message}\n\n{function.__doc__ or ''}"

        @functools.wraps(function)
        def complain(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise PreconditionNotMet(message)
            if not since or _numbers(since) <= _numbers(PADDLE_RELEASE):
                warnings.warn(message, stacklevel=2)
            return function(*args, **kwargs)

        return complain if level else function

    return decorate
