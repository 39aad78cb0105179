"""Gradient checkpointing, and averaging gradients by hand."""

from paddlejax.distributed.fleet.utils import hybrid_parallel_util
from paddlejax.distributed.fleet.utils._recompute import recompute
from paddlejax.distributed.fleet.utils.fs import LocalFS

__all__ = ["LocalFS", "hybrid_parallel_util", "recompute"]
