"""Paddle's `paddle.distributed`: jobs of several processes on `jax.distributed`, and meshes of devices in one."""

from paddlejax._compat.paths import add_paths as _add_paths
from paddlejax.distributed import fleet, parallel, stream
from paddlejax.distributed._collectives import *
from paddlejax.distributed._env import ParallelEnv
from paddlejax.distributed._groups import *
from paddlejax.distributed._messages import *
from paddlejax.distributed._spawn import spawn
from paddlejax.distributed.auto_parallel import *
from paddlejax.distributed.fleet._topology import ParallelMode
from paddlejax.distributed.parallel import DataParallel

__all__ = [name for name in globals() if not name.startswith("_")]
_add_paths(__name__)
