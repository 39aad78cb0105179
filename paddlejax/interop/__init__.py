"""Paddle code beside JAX and Flax code, for porting one piece at a time. See docs/porting.md."""

from __future__ import annotations

import importlib
from typing import Any

from paddlejax.interop._arrays import from_jax, to_jax
from paddlejax.interop._from_jax import as_paddle_function
from paddlejax.interop._pure import Functional, as_jax_function

# These are imported on first use, since Flax is slow to import.
_HOMES = {
    "export": "_export",
    "compare": "_compare",
    "copy_weights": "_copy_weights",
    "from_nnx": "_from_nnx",
    "to_nnx": "_to_nnx",
    "to_optax": "_optax",
}

__all__ = ["Functional", "as_jax_function", "as_paddle_function", "from_jax", "to_jax"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
