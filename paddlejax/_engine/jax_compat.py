"""Everything that differs between JAX releases or is private to JAX. Nothing of it is touched at import."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import jax
import jax.extend
import numpy as np

from paddlejax._core import flags, settings
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, Size

if TYPE_CHECKING:
    from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive

Function = TypeVar("Function", bound=Callable[..., object])
Item = TypeVar("Item")
Params = Mapping[str, Any]  # Of a primitive, which alone knows their types.

CALL_PRIMITIVES = dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr")
CALL_PRIMITIVES |= dict.fromkeys(["jit", "remat2"], "jaxpr")
OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


class _Semantics:
    """Our values for four of JAX's options. A loop over them would slow every call."""

    def __init__(self) -> None:
        devices.forgo_preallocation()  # Even tracing may start the backends.
        self.x64, self.precision = jax.enable_x64, jax.default_matmul_precision
        self.ranks, self.dtypes = jax.numpy_rank_promotion, jax.numpy_dtype_promotion
        self.current_trace = jax.extend.core.find_top_trace
        with self.x64(True), self.precision("highest"), self.ranks("allow"), self.dtypes("standard"):
            self.ours = self.get()
        with jax.core.eval_context():
            self.no_trace = self.current_trace(())

    def get(self) -> tuple[object, ...]:
        return self.x64.get_local(), self.precision.get_local(), self.ranks.get_local(), self.dtypes.get_local()

    def set(self, values: tuple[object, ...]) -> None:
        self.x64.set_local(values[0])
        self.precision.set_local(values[1])
        self.ranks.set_local(values[2])
        self.dtypes.set_local(values[3])


_semantics = functools.cache(_Semantics)


def paddle_semantics(function: Function) -> Function:
    """`function` under the JAX settings of our own tracing, transfers and calls, which are local to the thread.

    It runs outside any trace of the user's. It is no context manager, since Ctrl-C can skip an `__exit__`
    and would leave the user's JAX with our settings.
    """

    @functools.wraps(function)
    def scoped(*args: object, **kwargs: object) -> object:
        semantics = _semantics()
        if semantics.current_trace(()) is not semantics.no_trace:
            with jax.core.eval_context():
                return scoped(*args, **kwargs)
        outer = semantics.get()
        try:
            semantics.set(semantics.ours)
            result = function(*args, **kwargs)
            semantics.set(outer)
        except BaseException:
            semantics.set(outer)
            raise
        return result

    return cast(Function, scoped)


@contextlib.contextmanager
def users_semantics() -> Iterator[None]:
    """What kernels need inside the user's own trace, where x64 cannot be switched."""
    precision = jax.default_matmul_precision(jax_setting("jax_default_matmul_precision") or "highest")
    with precision, jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def numerics() -> flags.Numerics:
    """The flags, with the precision that the user has asked JAX for. Call it outside `paddle_semantics`."""
    precision = jax.default_matmul_precision.value
    return flags.numerics._replace(matmul_precision=precision) if precision else flags.numerics


def narrowed(array: Array) -> Array:
    """The array in the dtype that the JAX settings in force give it."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return unseen(array) if dtype == array.dtype else np.asarray(array).astype(dtype)


def unseen(array: Item) -> Item:
    """A NumPy array as a new object. JAX remembers each one's dtype by identity, even after x64 is switched."""
    return array.view() if isinstance(array, np.ndarray) else array


default_device = devices.current


def cudnn_version() -> int | None:
    """That of the cuDNN that JAX has loaded, if any."""
    from jax._src import lib

    return lib.cuda_versions.cudnn_get_version() if lib.cuda_versions else None


def jax_setting(name: str) -> object:
    """The value in force of a JAX option, such as `jax_default_device`."""
    return getattr(jax.config, name)


def open_jaxpr(closed: ClosedJaxpr | Jaxpr) -> tuple[Jaxpr, list[Array]]:
    """A traced function's equations and constants. From JAX 0.12 on, one object holds both."""
    return cast("Jaxpr", getattr(closed, "jaxpr", closed)), list(getattr(closed, "consts", ()))


def bind(primitive: Primitive, params: Params, *args: Array) -> jax.Array | Sequence[jax.Array]:
    """Apply a primitive to JAX values."""
    return primitive.bind(*args, **primitive.get_bind_params(dict(params)))


def scan_counts(params: Params) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def size_at(size: Size, symbols: dict[str, Size]) -> int:
    """A size that may be symbolic, for these values of the symbols."""
    return int(size._evaluate(symbols)) if jax.export.is_symbolic_dim(size) else size


def size_value(size: Size, symbols: dict[str, jax.Array]) -> jax.Array:
    """The same for run-time values."""
    return size._evaluate(symbols) if jax.export.is_symbolic_dim(size) else size


def symbols_in(size: Size) -> set[str]:
    """The names of the symbols in a size."""
    return set(size._get_vars()) if jax.export.is_symbolic_dim(size) else set()


def has_backends() -> bool:
    """Whether JAX has started its backends."""
    from jax._src import xla_bridge

    return bool(xla_bridge._backends)


def prepare_for_cluster(address: str) -> None:
    """Forget any backends, and have Gloo listen on `address`. Left alone, it takes the host name's."""
    from jax._src import xla_bridge
    from jax._src.lib import _jax

    def cpu_client() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(coordinator(), hostname=address))

    jax.extend.backend.clear_backends()
    jax.extend.backend.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.


def coordinator() -> Any:
    """The client of the job's coordination service, which has barriers and a key-value store."""
    from jax._src import distributed

    return distributed.global_state.client


if hasattr(os, "register_at_fork"):
    # A backend's threads do not survive a fork. A child whose parent had none may start its own.
    os.register_at_fork(after_in_child=lambda: settings.keep_to_the_host() if has_backends() else None)


def tpu_chips() -> int:
    """How many this host has. No backend is started, so none is taken."""
    from jax._src import hardware_utils

    return hardware_utils.num_available_tpu_chips_and_device_id()[0]
