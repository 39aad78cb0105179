"""Our environment variables."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from paddlejax._core.errors import InvalidArgument

_host_only = _is_seeded = False
_forced_engine = ""


def engine() -> str:
    """`PADDLEJAX_ENGINE`: `auto` compiles what repeats, `xla` compiles everything, and `host` nothing."""
    name = _forced_engine or os.environ.get("PADDLEJAX_ENGINE") or "auto"
    if name not in ("auto", "xla", "host"):
        raise InvalidArgument(f"PADDLEJAX_ENGINE must be auto, xla or host, got {name!r}")
    return "host" if _host_only else name


@contextlib.contextmanager
def compiling_everything() -> Iterator[None]:
    """Inside, the engine is `xla`."""
    global _forced_engine
    outer, _forced_engine = _forced_engine, "xla"
    try:
        yield
    finally:
        _forced_engine = outer


def device() -> str:
    """`PADDLEJAX_DEVICE`, such as `tpu`: the default device, and the one for code that asks for a CPU or a GPU."""
    return os.environ.get("PADDLEJAX_DEVICE", "").strip()


def keep_to_the_host() -> None:
    """From now on this process never starts or calls a JAX backend. JAX is unsafe after `fork`."""
    global _host_only
    _host_only = True


def is_kept_to_the_host() -> bool:
    """Whether `keep_to_the_host` was called."""
    return _host_only


def note_seed() -> None:
    global _is_seeded
    _is_seeded = True


def is_seeded() -> bool:
    """Whether the script has set a seed, and so expects the same bits from every run."""
    return _is_seeded


def op_by_op() -> bool:
    """`PADDLEJAX_OP_BY_OP=1` runs each dygraph op as it is called, for debugging."""
    return os.environ.get("PADDLEJAX_OP_BY_OP", "") not in ("", "0")


def tunes() -> bool:
    """`PADDLEJAX_TUNE=0` keeps inference to the fixed rules, so that equal machines give equal bits."""
    return os.environ.get("PADDLEJAX_TUNE") != "0"


def cache_folder() -> Path | None:
    """`PADDLEJAX_CACHE_DIR`, where compiled code is kept. Set to nothing, it turns the cache off."""
    folder = os.environ.get("PADDLEJAX_CACHE_DIR")
    if folder is None:
        return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "paddlejax")
    return Path(folder) if folder else None
