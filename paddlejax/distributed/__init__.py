"""The part of `paddle.distributed` that one process uses."""

from paddlejax.distributed import fleet

__all__ = ["fleet"]
from paddlejax.distributed.auto_parallel import *
