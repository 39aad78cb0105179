"""What a process is in its job. There are no parameter servers, so each is a worker."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._core.job import ParallelEnv
from paddlejax.distributed._collectives import all_gather_object, barrier
from paddlejax.distributed._groups import get_rank, get_world_size

_NO_SERVERS = "fleet's parameter servers; run one process, or call fleet.init(is_collective=True)"


class Role:
    """The parts that Paddle gives to processes. Only `WORKER` can be taken."""

    WORKER, SERVER, HETER_WORKER, ALL, COORDINATOR = range(1, 6)


class RoleMakerBase:
    """The base of what `fleet.init` takes."""

    _is_collective = False

    def _generate_role(self) -> None:
        """Refuse a job that needs servers."""
        has_servers = os.environ.get("PADDLE_PSERVERS_IP_PORT_LIST") or get_world_size() > 1
        if has_servers and not self._is_collective:
            raise Unimplemented(_NO_SERVERS)

    def _is_worker(self) -> bool:
        return True

    def _is_server(self) -> bool:
        return False

    def _is_first_worker(self) -> bool:
        return get_rank() == 0

    def _worker_index(self) -> int:
        return get_rank()

    def _worker_num(self) -> int:
        return get_world_size()

    def _server_num(self) -> int:
        return 0

    def _get_trainer_endpoints(self) -> list[str]:
        return ParallelEnv().trainer_endpoints


class PaddleCloudRoleMaker(RoleMakerBase):
    """Takes the job from the environment that `launch` sets. Further options are hints for Gloo, and unused."""

    def __init__(self, is_collective: bool = False, **kwargs: object) -> None:
        self._is_collective = is_collective


class UserDefinedRoleMaker(PaddleCloudRoleMaker):
    """Its `role`, `current_id` and `worker_num` must be this process's own. `init_gloo` is a hint, and unused."""

    def __init__(self, is_collective: bool = False, init_gloo: bool = False, **kwargs: object) -> None:
        super().__init__(is_collective)
        self._given = kwargs

    def _generate_role(self) -> None:
        super()._generate_role()
        if self._given.get("role", Role.WORKER) != Role.WORKER or self._given.get("server_endpoints"):
            raise Unimplemented(_NO_SERVERS)
        for name, own in ("current_id", get_rank()), ("worker_num", get_world_size()):
            if self._given.get(name, own) != own:
                raise InvalidArgument(f"{name} is {self._given[name]}, but the launcher made it {own}")


class UtilBase:
    """`fleet.util`: collectives on plain values. Every `comm_world` but that of the servers is all workers."""

    def all_gather(self, input: object, comm_world: str = "worker") -> object:
        """A list of each worker's value. As in Paddle, a lone process gets its own back."""
        return input if len(values := _gathered(input, comm_world)) == 1 else values

    def all_reduce(self, input: ArrayLike, mode: str = "sum", comm_world: str = "worker") -> np.ndarray:
        """The `sum`, `min` or `max` of the workers' arrays, element by element."""
        if mode not in ("sum", "min", "max"):
            raise InvalidArgument(f"mode must be sum, min or max, got {mode!r}")
        return np.asarray(getattr(np, mode)(_gathered(np.asarray(input), comm_world), axis=0))

    def barrier(self, comm_world: str = "worker") -> None:
        """Wait until every worker has come here."""
        if _has_others(comm_world):
            barrier()

    def get_file_shard(self, files: Sequence[str]) -> list[str]:
        """This worker's run of the files. The first workers take one more if they don't divide evenly."""
        if not isinstance(files, list):
            raise InvalidType(f"files must be a list, got {type(files).__name__}")
        return [files[index] for index in np.array_split(np.arange(len(files)), get_world_size())[get_rank()]]

    def print_on_rank(self, message: str, rank_id: int) -> None:
        """Print, in that worker only."""
        if get_rank() == rank_id:
            print(message)


def _has_others(comm_world: str) -> bool:
    if comm_world not in ("worker", "all"):
        raise InvalidArgument(f"comm_world must be worker or all, since there are no servers; got {comm_world!r}")
    return get_world_size() > 1


def _gathered(value: object, comm_world: str) -> list[object]:
    if not _has_others(comm_world):
        return [value]
    values: list[object] = []
    all_gather_object(values, value)
    return values
