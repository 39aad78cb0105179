"""Tensor arrays: tuples of tensors, which a write replaces instead of changing."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, DType, IntArray, IntScalar, Known, Lod, Namespace, TensorArray
from paddlejax.ops.registry import kernel

_LONGEST = 1_000_000


@kernel
def create_array(*, dtype: DType = None, xp: Namespace = jnp) -> TensorArray:
    return ()


@kernel
def array_write(array: TensorArray, x: Array, i: Known, *, xp: Namespace = jnp) -> TensorArray:
    position = i.item()
    if not 0 <= position < _LONGEST:
        raise IndexError(f"a tensor array's index must lie in [0, {_LONGEST}), got {position}")
    gap = (None,) * (position - len(array))
    return (*array[:position], *gap, x, *array[position + 1 :])


@kernel
def array_read(array: TensorArray, *, i: IntScalar, xp: Namespace = jnp) -> Array:
    if not 0 <= i < len(array) or array[i] is None:
        raise IndexError(f"nothing was written at index {i} of a tensor array of length {len(array)}")
    return array[i]


@kernel
def slice_array(input: TensorArray, *, starts: IntArray, ends: IntArray, xp: Namespace = jnp) -> TensorArray:
    return input[starts[0] : ends[0]]


@kernel
def slice_array_dense(input: TensorArray, *, starts: IntArray, xp: Namespace = jnp) -> Array:
    return array_read(input, i=starts[0] + len(input) * (starts[0] < 0))


@kernel
def array_pop(input: TensorArray, *, index: int = -1, xp: Namespace = jnp) -> tuple[TensorArray, Array]:
    item, index = slice_array_dense(input, starts=(index,)), index % len(input)
    return input[:index] + input[index + 1 :], item


@kernel
def _write_lod(lods: Lod | None, lod: Lod | None, i: Known, *, xp: Namespace = jnp) -> Lod:
    """The LoD that travels beside a tensor array holds one for each element."""
    return array_write(lods or (), lod or (), i)


@kernel
def _read_lod(lods: Lod | None, i: Known, *, xp: Namespace = jnp) -> Lod:
    return (lods[i.item()] or ()) if lods and 0 <= i.item() < len(lods) else ()


@kernel
def array_length(x: TensorArray, *, xp: Namespace = jnp) -> Array:
    return xp.asarray([len(x)], int)


@kernel
def array_to_tensor(
    x: TensorArray, *, axis: int = 0, use_stack: bool = False, xp: Namespace = jnp
) -> tuple[Array, Array]:
    if not x or any(each is None for each in x):
        raise ValueError("the tensor array is empty or has gaps")
    sizes = [1 if use_stack and not -each.ndim <= axis < each.ndim else each.shape[axis] for each in x]
    return (xp.stack if use_stack else xp.concatenate)(x, axis), xp.asarray(sizes, np.int32)
