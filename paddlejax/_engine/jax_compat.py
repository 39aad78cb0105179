"""Everything that differs between JAX releases or is private to JAX."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import core, lib, xla_bridge

from paddlejax._core import settings
from paddlejax._engine import devices

Function = TypeVar("Function", bound=Callable[..., Any])

CALL_PRIMITIVES = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def _parsed(option: Any, value: Any) -> tuple[Any, Any]:
    with option(value):
        return option, option.get_local()


_SEMANTICS = (
    _parsed(jax.enable_x64, True),
    _parsed(jax.default_matmul_precision, "highest"),
    _parsed(jax.numpy_rank_promotion, "allow"),
    _parsed(jax.numpy_dtype_promotion, "standard"),
)


def paddle_semantics(function: Function) -> Function:
    """`function` under the JAX settings of our own tracing, transfers and calls, which are local to the thread.

    It runs outside any trace of the user's. It is no context manager, since Ctrl-C can skip an `__exit__`
    and would leave the user's JAX with our settings.
    """

    @functools.wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        if core.trace_ctx.trace is not core.eval_trace:
            with core.eval_context():
                return scoped(*args, **kwargs)
        outer = [(option, option.get_local()) for option, _ in _SEMANTICS]
        try:
            _set_local(_SEMANTICS)
            result = function(*args, **kwargs)
            _set_local(outer)
        except BaseException:
            _set_local(outer)
            raise
        return result

    return scoped  # type: ignore[return-value]


def _set_local(settings: Iterable[tuple[Any, Any]]) -> None:
    for option, value in settings:
        option.set_local(value)


@contextlib.contextmanager
def users_semantics() -> Iterator[None]:
    """What kernels need inside the user's own trace, where x64 cannot be switched."""
    precision = jax.default_matmul_precision(jax_setting("jax_default_matmul_precision") or "highest")
    with precision, jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def narrowed(array: Any) -> Any:
    """The array in the dtype that the JAX settings in force give it."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return unseen(array) if dtype == array.dtype else np.asarray(array).astype(dtype)


def unseen(array: Any) -> Any:
    """A NumPy array as a new object. JAX remembers each one's dtype by identity, even after x64 is switched."""
    return array.view() if isinstance(array, np.ndarray) else array


default_device = devices.current


def cudnn_version() -> int | None:
    """That of the cuDNN that JAX has loaded, if any."""
    return lib.cuda_versions.cudnn_get_version() if lib.cuda_versions else None


def jax_setting(name: str) -> Any:
    """The value in force of a JAX option, such as `jax_default_device`."""
    return getattr(jax.config, name)


def open_jaxpr(closed: Any) -> tuple[Any, list[Any]]:
    """A traced function's equations and constants. From JAX 0.12 on, one object holds both."""
    return getattr(closed, "jaxpr", closed), list(getattr(closed, "consts", ()))


def bind(primitive: Any, params: Mapping[str, Any], *args: Any) -> Any:
    """Apply a primitive to JAX values."""
    return primitive.bind(*args, **primitive.get_bind_params(dict(params)))


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def size_at(size: Any, symbols: Any) -> int:
    """A size that may be symbolic, for these values of the symbols."""
    return int(size._evaluate(symbols)) if jax.export.is_symbolic_dim(size) else size


def symbols_in(size: Any) -> set[str]:
    """The names of the symbols in a size."""
    return set(size._get_vars()) if jax.export.is_symbolic_dim(size) else set()


def has_backends() -> bool:
    """Whether JAX has started its backends."""
    return bool(xla_bridge._backends)


def prepare_for_cluster(address: str) -> None:
    """Forget any backends, and have Gloo listen on `address`. Left alone, it takes the host name's."""
    from jax._src.lib import _jax
    from jax.extend import backend

    def cpu_client() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(coordinator(), hostname=address))

    backend.clear_backends()
    backend.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.


def coordinator() -> Any:
    """The client of the job's coordination service, which has barriers and a key-value store."""
    from jax._src import distributed

    return distributed.global_state.client


def _after_fork() -> None:
    # A backend's threads do not survive a fork. A child whose parent had none may start its own.
    if xla_bridge._backends:
        settings.keep_to_the_host()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
