"""Paddle's choices of kernels and layouts."""

from __future__ import annotations

from typing import Any

__all__ = ["set_config"]


def set_config(config: Any = None) -> None:
    """A tuning hint that does nothing: XLA makes these choices."""
