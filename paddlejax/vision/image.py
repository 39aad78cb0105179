"""Reading images, with Pillow or OpenCV."""

from __future__ import annotations

import importlib
import os
from typing import Any

from paddlejax._core.errors import InvalidArgument

_backend = "pil"


def set_image_backend(backend: str) -> None:
    """Choose what `image_load` and the data sets give: PIL images ("pil") or arrays ("cv2")."""
    global _backend
    _backend = _chosen(backend, ("pil", "cv2", "tensor"))


def get_image_backend() -> str:
    """The name that `set_image_backend` was given."""
    return _backend


def image_load(path: str, backend: str | None = None) -> Any:
    """A PIL image or, with the cv2 backend, a BGR array. OpenCV gives None for a file that it cannot read."""
    from PIL import Image

    return Image.open(path) if _chosen(backend) == "pil" else _opencv().imread(os.fspath(path))


def _chosen(backend: str | None, allowed: tuple[str, ...] = ("pil", "cv2")) -> str:
    if (backend := backend or _backend) not in allowed:
        raise InvalidArgument(f"the image backend must be one of {list(allowed)}, got {backend!r}")
    return backend


def _opencv() -> Any:
    try:
        return importlib.import_module("cv2")
    except ImportError as error:
        raise ImportError("this needs OpenCV: pip install opencv-python-headless, or use PIL images") from error
