"""Paddle's `paddle.vision`. Its parts are imported when first used, and their names can be had from here too."""

import importlib
from typing import Any

from paddlejax.vision.image import get_image_backend, image_load, set_image_backend

__all__ = ["get_image_backend", "image_load", "set_image_backend"]
_PARTS = ("models", "transforms", "datasets")


def __getattr__(name: str) -> Any:
    if name in (*_PARTS, "ops"):
        return importlib.import_module(f"{__name__}.{name}")
    for part in () if name.startswith("_") else map(__getattr__, _PARTS):
        if name in part.__all__:
            return getattr(part, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
