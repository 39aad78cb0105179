"""Tensors as JAX arrays, and the reverse."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidType
from paddlejax._eager.dispatch import edge_of
from paddlejax._eager.dtypes import DTYPES
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.traced import TracedArray, array_of, entering
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax.tensor._operands import new_tensor


def to_jax(tree: Any) -> Any:
    """A Tensor, or a pytree with some, as JAX arrays that share their memory.

    A 64-bit tensor is narrowed, and so copied, unless `jax_enable_x64` is on.
    """
    require_dynamic("to_jax")
    return jax.tree.map(lambda x: _shared(x) if isinstance(x, Tensor) else x, tree)


def from_jax(tree: Any) -> Any:
    """A JAX array, or a pytree with some, as Tensors that share their memory. NumPy arrays are copied.

    Under `jax.jit`, `grad` or `vmap` the tensors hold tracers, and JAX's gradients pass through them.
    """
    require_dynamic("from_jax")
    return jax.tree.map(_tensor, tree)


def _shared(x: Tensor) -> Any:
    lazy = x._value()
    is_on_host = type(lazy) is not TracedArray and type(lazy.array()) is np.ndarray
    if is_on_host and jax.dtypes.canonicalize_dtype(x._dtype) == x._dtype:
        lazy.data = paddle_semantics(jax.device_put)(lazy.data)
    return array_of(lazy, edge_of(x))


def _tensor(x: Any) -> Any:
    if not isinstance(x, jax.Array):
        return new_tensor(x) if isinstance(x, np.ndarray) else x
    if x.dtype not in DTYPES:
        raise InvalidType(f"a Tensor cannot hold JAX's dtype {x.dtype}; a random key is passed as `rng`")
    return entering(x, x.dtype)
