"""Whether ops run or build a static Program. They always run: there is no static mode to enter."""

from __future__ import annotations

from typing import Any

from paddlejax.device._place import require_current


def in_dynamic_mode() -> bool:
    """True: ops give tensors with values."""
    return True


def disable_static(place: Any = None) -> None:
    """Stay in dynamic mode. `place`, if given, must be JAX's default device."""
    if place is not None:
        require_current(place)
