"""Gradient checkpointing, and averaging gradients by hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddlejax.distributed.fleet.utils import hybrid_parallel_util
from paddlejax.distributed.fleet.utils.fs import LocalFS

__all__ = ["LocalFS", "hybrid_parallel_util", "recompute"]


def recompute(
    function: Callable[..., Any], *args: Any, preserve_rng_state: bool = True, use_reentrant: bool = True, **kwargs: Any
) -> Any:
    """`function(*args, **kwargs)`, called once. Results and gradients are Paddle's, but it saves no memory.

    The backward pass uses this call's values, dropout masks included, so the two options have nothing to choose.
    """
    return function(*args, **kwargs)
