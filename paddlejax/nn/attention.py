"""The choice of an attention kernel, which XLA makes here."""

from __future__ import annotations

import contextlib
import enum
from typing import Any

from paddlejax._core.errors import InvalidArgument

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.IntEnum):
    """Paddle's kernels for attention."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2


def sdpa_kernel(backends: Any, set_priority: bool = False) -> contextlib.AbstractContextManager[Any]:
    """A tuning hint for a `with` block, which does nothing."""
    if not isinstance(backends, SDPBackend) and not backends:
        raise InvalidArgument("at least one backend must be allowed")
    return contextlib.nullcontext({})
