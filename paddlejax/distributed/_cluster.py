"""The job as JAX sees it: joining it, XLA's collectives, and waiting for the other ranks."""

from __future__ import annotations

import atexit
import collections
import functools
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import NoReturn, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxlib.xla_client import Client

from paddlejax._core.errors import ExecutionTimeout, InvalidArgument, PreconditionNotMet
from paddlejax._core.job import ParallelEnv
from paddlejax._eager import recording, sharding
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.lazy import LazyArray, Source
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import devices, homes, jax_compat
from paddlejax._engine.arrays import Array, ArrayType
from paddlejax._engine.bound import BoundOp, Outputs
from paddlejax._engine.xla import teams
from paddlejax._engine.xla.report import compile_report
from paddlejax._engine.xla.teams import AXIS, Team

Ranks = tuple[int, ...]
Collective = Callable[..., jax.Array]
Result = TypeVar("Result")

HEARTBEAT_SECONDS = 20
_WEEK = 7 * 24 * 3600
_PATIENCE_SECONDS = 1  # A rank that has waited this long tells the coordinator, so that the missing ones can be named.
_uses: collections.Counter[str] = collections.Counter()
unsent: list[Callable[[], None]] = []  # What sends the messages that were not waited for.
_recorded: list[tuple[Source, Team]] = []  # The recording that has collectives, if any.
_kinds: dict[Ranks, set[tuple[object, ...]]] = collections.defaultdict(set)  # Of the calls that may be recorded.
_MOST_KINDS = 32
_FIRST_TOKEN = LazyArray.of(np.zeros((), np.int32))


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
    while _recorded:
        _recorded.pop()[0].run()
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


def barrier(ranks: Ranks) -> None:
    """Wait until all of `ranks` have come here."""
    if len(ranks) > 1:
        send_unsent()
        name = _next(f"barrier{tuple(ranks)}")
        _in_time(ranks, lambda: jax_compat.coordinator().wait_at_barrier(name, _WEEK * 1000, list(ranks)))()


def run(collective: Collective, ranks: Peers, vector: Tensor, *options: object) -> Tensor:
    """A collective of the ranks' 1-D tensors. Inside a training step it is recorded, and otherwise it starts now."""
    if len(ranks) == 1 or vector._shape == (0,):
        return vector
    require_dynamic("this communication between processes")
    lazy, device = vector._value(), devices.current()
    typed = _typed(collective, options, team := _team(ranks, ranks.timeout, device.client), lazy.type)
    if (step := recording.step_of(lazy)) and not _may_record(ranks, (collective, options, lazy.type), device):
        step = None
    if unsent or _recorded != [(step, team)]:  # An executable has one team.
        send_unsent()
    if step is None or step.closed:
        return from_array(cast(_Collective, typed.op).alone(lazy.array()))
    result, _ = recording.record(typed, [lazy, step.token or _FIRST_TOKEN])
    _recorded[:] = [(result.recording, team)] if result.data is None else []
    return wrap(result)


def _may_record(ranks: Ranks, kind: tuple[object, ...], device: jax.Device) -> bool:
    """Not the first of its kind: a group's first collective must follow its barrier, with no compiling between.

    Nor once sizes prove to vary, for which a step that holds collectives would be compiled again and again.
    A TPU's chips must all run one program.
    """
    if kind not in (known := _kinds[tuple(ranks)]):
        known.update([kind] if len(known) < _MOST_KINDS else [])
        return False
    return kind[0] is not passed and bool(homes.sole) and not sharding.in_use and devices.locate(device)[0] != "tpu"


class _Collective(BoundOp):
    """It is the same on the wire whether a rank runs it alone or inside an executable."""

    def __init__(self, collective: Collective, options: tuple[object, ...], team: Team, type: ArrayType) -> None:
        def body(x: jax.Array) -> jax.Array:
            return collective(x.astype("int32") if x.dtype == bool else x, *options).astype(x.dtype)

        self.name, self.cache_key = "collective", f"{collective.__name__} {options} {type} {team.mesh.device_ids}"
        traced = jax.make_jaxpr(body, axis_env=[(AXIS, team.mesh.size)])(jax.ShapeDtypeStruct(*type))
        self.length, self._body, self._team = traced.out_avals[0].size, body, team
        self._code = jax.jit(team.each(lambda x: teams.lowered(x, jnp.int32(0), body=body, length=self.length)))

    @jax_compat.paddle_semantics
    def alone(self, x: Array) -> jax.Array:
        return self._team.call(self._code, devices.to_device(x, self._team.mesh.local_devices[0]))

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return teams.in_order(self._body, self.length, *arrays)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return devices.to_host(self.alone(arrays[0])), arrays[1]


@functools.lru_cache(256)
@jax_compat.paddle_semantics
def _typed(collective: Collective, options: tuple[object, ...], team: Team, type: ArrayType) -> TypedOp:
    op, token = _Collective(collective, options, team, type), _FIRST_TOKEN.type
    typed = TypedOp(op, [type, token], [((op.length,), type[1]), token])
    typed.team = team
    return typed


@functools.cache
def _mesh(ranks: Peers, client: Client) -> Mesh:
    barrier(ranks)  # A group's first collective fails if a rank is 30 s late.
    firsts = {device.process_index: device for device in reversed(client.devices())}
    return Mesh([firsts[rank] for rank in ranks], (AXIS,))


@functools.cache
def _team(ranks: Peers, timeout: float | None, client: Client) -> Team:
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


def reduced(x: jax.Array, how: str) -> jax.Array:
    if how == "prod":
        return lax.all_gather(x, AXIS).prod(0)
    return {"sum": lax.psum, "max": lax.pmax, "min": lax.pmin, "mean": lax.pmean}[how](x, AXIS)


def copied(x: jax.Array, source: int) -> jax.Array:
    return lax.psum(jnp.where(lax.axis_index(AXIS) == source, x, -jnp.zeros_like(x)), AXIS)  # x + -0.0 is exactly x.


def passed(x: jax.Array, source: int) -> jax.Array:
    """From one of a pair to the other."""
    return lax.ppermute(x, AXIS, [(source, 1 - source)])


def gathered(x: jax.Array) -> jax.Array:
    return lax.all_gather(x, AXIS, tiled=True)


def exchanged(x: jax.Array) -> jax.Array:
    return lax.all_to_all(x, AXIS, 0, 0, tiled=True)


def reduced_and_scattered(x: jax.Array, how: str) -> jax.Array:
    return getattr(jnp, how)(exchanged(x).reshape(lax.axis_size(AXIS), -1), 0)
