"""The job as JAX sees it: joining it, its teams of devices, and waiting for the other ranks."""

from __future__ import annotations

import atexit
import collections
import functools
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent import futures
from typing import TYPE_CHECKING, NoReturn, TypeVar

import jax
from jax.sharding import Mesh

from paddlejax._core.errors import ExecutionTimeout, InvalidArgument, PreconditionNotMet
from paddlejax._core.job import ParallelEnv
from paddlejax._eager.lazy import Source
from paddlejax._engine import devices, jax_compat
from paddlejax._engine.xla.report import compile_report
from paddlejax._engine.xla.teams import AXIS, Team

if TYPE_CHECKING:
    from jaxlib.xla_client import Client

Ranks = tuple[int, ...]
Result = TypeVar("Result")

HEARTBEAT_SECONDS = 20
_WEEK = 7 * 24 * 3600
_PATIENCE_SECONDS = 1  # A rank that has waited this long tells the coordinator, so that the missing ones can be named.
_uses: collections.Counter[str] = collections.Counter()
unsent: list[Callable[[], None]] = []  # What sends the messages that were not waited for.
recorded: list[tuple[Source, Team]] = []  # The recording that has collectives, if any.


class Peers(tuple[int, ...]):
    """Ranks that wait for one another for this many seconds, and otherwise for `PADDLE_PG_TIMEOUT`."""

    timeout: float | None = None


def join() -> None:
    """Meet the job's other processes, if there are any and that has not happened yet."""
    env = ParallelEnv()
    if env.world_size == 1 or jax.distributed.is_initialized():
        return
    master = os.environ.get("PADDLE_MASTER") or env.trainer_endpoints[0]
    if not master.rpartition(":")[2].isdecimal():
        raise InvalidArgument(f"a job of {env.world_size} processes needs PADDLE_MASTER as HOST:PORT, got {master!r}")
    if compile_report() or (jax_compat.has_backends() and jax.live_arrays()):
        raise PreconditionNotMet("init_parallel_env must come before the first work on a device")
    host, port = master.rsplit(":", 1)
    address = socket.gethostbyname(host)
    if one_node := ipaddress.ip_address(address).is_loopback:
        own, master = "127.0.0.1", f"{address}:{port}"
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    else:
        own = env.current_endpoint.rpartition(":")[0] or address_towards(host)
    chosen = devices.locate(devices.current()) if jax_compat.has_backends() else None
    jax_compat.prepare_for_cluster(own)
    jax.distributed.initialize(
        master,
        env.world_size,
        env.rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=master if one_node else None,
        heartbeat_timeout_seconds=100 if one_node else HEARTBEAT_SECONDS,  # A launcher sees only its own node.
        shutdown_timeout_seconds=_WEEK,  # One rank may work on long after the rest have finished.
    )
    atexit.register(lambda: abandon(1) if hasattr(sys, "last_value") and not hasattr(sys, "ps1") else send_unsent())
    devices.by_kind()  # The backends of all ranks must start together.
    if chosen:
        devices.choose(devices.find(*chosen))


def address_towards(host: str) -> str:
    """This machine's address on the route to `host`. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return probe.getsockname()[0]


def abandon(status: int) -> NoReturn:
    """Exit now. JAX's own exit would wait for the other ranks, which may be waiting for this one."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _next(name: str) -> str:
    _uses[name] += 1
    return f"paddlejax/{name}/{_uses[name]}"


def send_unsent() -> None:
    """Start all the communication that was put off, in its order."""
    while recorded:
        recorded.pop()[0].run()
    for send in unsent:
        send()


def _in_time(ranks: Ranks, work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts `work`, which all of `ranks` must join. What is returned waits for it, or names those that never came."""
    key, outcome = f"paddlejax/waiting{tuple(ranks)}", futures.Future[Result]()
    own = f"{key}/{_next('wait')}/{ParallelEnv().rank}"
    timeout = getattr(ranks, "timeout", None) or ParallelEnv().pg_timeout / 1000

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def wait() -> Result:
        if not futures.wait([outcome], patience := min(_PATIENCE_SECONDS, timeout / 2)).done:
            client = jax_compat.coordinator()
            client.key_value_set(own, "here")
            if not futures.wait([outcome], timeout - patience).done:
                came = [int(name.rpartition("/")[2]) for name, _ in client.key_value_dir_get(key)]
                missing = ", ".join(str(rank) for rank in ranks if rank not in came)
                cause = f"rank {missing} did not come" if missing else "all came, but with calls that do not match"
                raise ExecutionTimeout(f"a collective of the ranks {list(ranks)} gave up after {timeout:g} s: {cause}")
            client.key_value_delete(own)
        return outcome.result()

    threading.Thread(target=attempt, daemon=True).start()  # Nothing can interrupt it, so it must not hold up the exit.
    return wait


def _end_unless(wait: Callable[[], object]) -> None:
    """An accelerator runs ahead of Python, so there is no caller left to raise in."""
    try:
        wait()
    except ExecutionTimeout as error:
        print(error, file=sys.stderr)
        abandon(1)
    except RuntimeError:  # The next step has taken its buffers, or it failed, which its reader is told.
        pass


def barrier(ranks: Ranks) -> None:
    """Wait until all of `ranks` have come here."""
    if len(ranks) > 1:
        send_unsent()
        name = _next(f"barrier{tuple(ranks)}")
        _in_time(ranks, lambda: jax_compat.coordinator().wait_at_barrier(name, _WEEK * 1000, list(ranks)))()


@functools.cache
def _mesh(ranks: Peers, client: Client) -> Mesh:
    barrier(ranks)  # A group's first collective fails if a rank is 30 s late.
    firsts = {device.process_index: device for device in reversed(client.devices())}
    return Mesh([firsts[rank] for rank in ranks], (AXIS,))


@functools.cache
def team(ranks: Peers, timeout: float | None, client: Client) -> Team:
    """The timeout is given too, since peers that differ only in that compare equal."""
    (device,), peers = (mesh := _mesh(ranks, client)).local_devices, Peers(ranks)
    peers.timeout = timeout

    def in_time(work: Callable[[], Result]) -> Result:
        start = functools.partial(devices.checked, device, jax_compat.paddle_semantics(work))
        if device.platform == "cpu":
            return _in_time(peers, lambda: jax.block_until_ready(start()))()
        wait = _in_time(peers, functools.partial(jax.block_until_ready, result := start()))
        threading.Thread(target=_end_unless, args=[wait], daemon=True).start()
        return result

    return Team(mesh, in_time)
