"""Ops that make a tensor from attributes or from another tensor's shape."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.declaration import (
    Array,
    Double,
    DType,
    IntArray,
    Ints,
    IntScalar,
    Known,
    Longs,
    Namespace,
    Scalar,
    Scalars,
    Shape,
)
from paddlejax.ops.registry import IndexRange, kernel


def _filled(shape: Ints, value: Scalar, dtype: DType, xp: Namespace) -> Array:
    if xp is np and not isinstance(value, (int, float, complex, np.ndarray)):  # A symbolic size.
        return np.full(shape, value, object)
    if isinstance(value, (int, float)):  # NumPy converts a number that JAX's current width can't hold.
        with np.errstate(over="ignore", invalid="ignore"):
            value = np.asarray(value).astype(dtype)
    return xp.full(shape, value, dtype)


@kernel
def full(*, shape: Shape, value: Double, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    return _filled(shape, value, dtype, xp)


@kernel(no_grad=True)
def full_with_tensor(value: Array, *, shape: IntArray, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    return _filled(shape, value.item() if value.dtype.kind == "O" else value.reshape(()), dtype, xp)


@kernel(no_grad=True)
def full_like(x: Array, *, value: Scalar = 0.0, dtype: DType = None, xp: Namespace = jnp) -> Array:
    return _filled(x.shape, value, x.dtype if dtype is None else dtype, xp)


@kernel(no_grad=True)
def full_batch_size_like(
    input: Array,
    *,
    shape: Ints,
    dtype: DType,
    value: Double,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    xp: Namespace = jnp,
) -> Array:
    sizes = list(shape)
    sizes[output_dim_idx] = input.shape[input_dim_idx]
    return _filled(sizes, value, dtype, xp)


@kernel
def full_int_array(*, value: Longs, dtype: DType = np.int64, xp: Namespace = jnp) -> Array:
    return xp.asarray(np.array(value, np.int64).astype(dtype))


@kernel
def assign_value(*, shape: Ints, dtype: DType, values: Scalars, xp: Namespace = jnp) -> Array:
    return xp.asarray(np.array(values).astype(dtype).reshape(shape))


@kernel
def assign_value_(output: Array, *, shape: Ints, dtype: DType, values: Scalars, xp: Namespace = jnp) -> Array:
    return assign_value(shape=shape, dtype=dtype, values=values, xp=xp)


@kernel
def eye(*, num_rows: IntScalar, num_columns: IntScalar = -1, dtype: DType = np.float32, xp: Namespace = jnp) -> Array:
    return xp.eye(num_rows, num_rows if num_columns == -1 else num_columns, dtype=dtype)


@kernel
def arange(start: Known, end: Known, step: Known, *, dtype: DType = None, xp: Namespace = jnp) -> Array:
    dtype = xp.result_type(int if start.dtype.kind == "O" else start.dtype) if dtype is None else dtype
    start, end, step = start.item(), end.item(), step.item()
    if step == 0:
        raise ValueError("step must not be 0")
    count = -((start - end) // step)
    count = max(int(count), 0) if isinstance(count, (int, float)) else count
    return progression(start, step, count, dtype, xp)


def progression(start: Any, step: Any, count: int, dtype: DType, xp: Namespace) -> Array:
    """Fractions take float64, which a device may lack, so NumPy works those out."""
    start, step = (int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 2**31 else x for x in (start, step))
    places = (np if float in (type(start), type(step)) else xp).arange(count)
    return xp.asarray((places * step + start).astype(dtype))


def sizes_tensor(sizes: Any, dtype: DType, xp: Namespace) -> Array:
    """A vector of sizes. NumPy holds symbolic ones as objects."""
    symbolic = not all(isinstance(size, int) for size in sizes)
    return np.array(sizes, object) if symbolic and xp is np else xp.asarray(sizes, dtype)


@kernel
def shape(input: Array, *, xp: Namespace = jnp) -> Array:
    return sizes_tensor(input.shape, np.int32, xp)


@kernel
def shape64(input: Array, *, xp: Namespace = jnp) -> Array:
    return sizes_tensor(input.shape, int, xp)


@kernel
def numel(x: Array, *, xp: Namespace = jnp) -> Array:
    return sizes_tensor((x.size,), int, xp).reshape(())


@kernel(indices=lambda x, num_classes: IndexRange(x, 0, num_classes), index_error=InvalidArgument)
def one_hot(x: Array, *, num_classes: IntScalar, xp: Namespace = jnp) -> Array:
    return (x[..., None] == xp.arange(num_classes, dtype=x.dtype)).astype(np.float32)
