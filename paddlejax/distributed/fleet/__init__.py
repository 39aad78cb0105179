"""The part of `paddle.distributed.fleet` that one process uses."""

from paddlejax.distributed.fleet import utils

__all__ = ["utils"]
