"""Paddle's `paddle.distributed`: jobs of several processes on `jax.distributed`, and meshes of devices in one."""

from paddlejax._core.imports import announce as _announce
from paddlejax._core.job import ParallelEnv
from paddlejax.distributed import _batch_norm, fleet, parallel, sharding, stream
from paddlejax.distributed._collectives import *
from paddlejax.distributed._datasets import *
from paddlejax.distributed._groups import *
from paddlejax.distributed._messages import *
from paddlejax.distributed._spawn import spawn
from paddlejax.distributed.auto_parallel import *
from paddlejax.distributed.fleet._topology import ParallelMode
from paddlejax.distributed.parallel import DataParallel

__all__ = [name for name in globals() if not name.startswith("_")]
_announce(__name__)
