"""Our environment variables."""

from __future__ import annotations

import os
from pathlib import Path

from paddlejax.core.errors import InvalidArgument


def engine() -> str:
    """`PADDLEJAX_ENGINE`: `auto` compiles what repeats, `xla` compiles everything, and `host` nothing."""
    name = os.environ.get("PADDLEJAX_ENGINE") or "auto"
    if name not in ("auto", "xla", "host"):
        raise InvalidArgument(f"PADDLEJAX_ENGINE must be auto, xla or host, got {name!r}")
    return name


def cache_folder() -> Path | None:
    """`PADDLEJAX_CACHE_DIR`, where compiled code is kept. Set to nothing, it turns the cache off."""
    folder = os.environ.get("PADDLEJAX_CACHE_DIR")
    if folder is None:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "paddlejax")
    return Path(folder) if folder else None
