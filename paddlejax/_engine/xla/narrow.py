"""Products of int8 or bfloat16, in the forms for which a device has fast kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Unpack, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._core import processor
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array as Operand
from paddlejax._engine.jax_compat import bind
from paddlejax._engine.jaxprs import Equation, FlatJaxpr
from paddlejax._engine.xla import cpu_convolution
from paddlejax._engine.xla.cpu_convolution import Params
from paddlejax._engine.xla.cpu_pooling import Ints, Rewritten, Window

_INT8, _BFLOAT16 = np.dtype(np.int8), np.dtype(jnp.bfloat16)
_SUMS = {_INT8: np.dtype(np.int32), _BFLOAT16: np.dtype(np.float32)}
_INSTRUCTIONS = {_INT8: "avx512_vnni", _BFLOAT16: "avx512_bf16"}
_FAST_ON_CPU = frozenset(dtype for dtype, name in _INSTRUCTIONS.items() if name in processor.features())
_MATRICES = (((1,), (0,)), ((), ()))
_EXACT_TERMS = 2**24 // 128**2  # float32 sums so many products of int8 exactly.


def integers_pay(device: jax.Device) -> bool:
    """Whether int8 is known to beat float32 here. On a GPU it has TF32 and cuDNN's own convolutions to beat."""
    return devices.platform(device) == "cpu" and _INT8 in _FAST_ON_CPU


def has_fast_products(flat: FlatJaxpr) -> bool:
    """Whether any of its products has operands for which this CPU has instructions."""
    products = [each for each in flat.equations if each.primitive.name in _REWRITES]
    return any(flat.types[each.operands[0]].dtype in _FAST_ON_CPU for each in products)


def rewritten(equation: Equation, operands: Sequence[Operand], is_cpu: bool) -> Rewritten:
    rewrite = _REWRITES.get(equation.primitive.name)
    if not rewrite or not all(np.ndim(each) and np.size(each) for each in operands):
        return NotImplemented
    x, y = cast(Sequence[Array], operands)
    if (dtype := x.dtype) != y.dtype:
        return NotImplemented
    result = equation.params["preferred_element_type"] or dtype
    if (dtype, result) == (_INT8, np.int32) or (is_cpu and dtype == _BFLOAT16 and dtype in _FAST_ON_CPU):
        sums = rewrite(x, y, is_cpu, **equation.params)
        return sums if sums is NotImplemented else sums.astype(result)
    if rewrite is _convolution and dtype.itemsize == 2 and result == np.float32:
        if is_cpu:
            return _in_float32(x, y, **equation.params)
        # cuDNN gives only the operands' dtype, so XLA would widen those.
        return _plain(x, y, cast(Params, equation.params), dtype).astype(result)
    return NotImplemented


def _dot(x: Array, y: Array, is_cpu: bool, *, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Array:
    sums, barrier = _SUMS[x.dtype], lax.optimization_barrier
    if is_cpu and x.shape[:-1] == (1,) and y.ndim == 2 and dimension_numbers == _MATRICES:
        # For a single row, XLA would widen all of `y` first.
        return barrier(jnp.matmul(barrier(jnp.tile(x, (2, 1))), y, preferred_element_type=sums))[:1]
    return lax.dot_general(x, y, dimension_numbers, preferred_element_type=sums)


def _convolution(x: Array, w: Array, is_cpu: bool, **p: Unpack[Params]) -> Rewritten:
    """Mostly a product with its patches: cuDNN has none that gives int32, and the CPU's library none in bfloat16."""
    if (p["dimension_numbers"], p["batch_group_count"], p["lhs_dilation"]) != (cpu_convolution.LAST, 1, (1, 1)):
        return NotImplemented
    window = Window(w.shape[:2], p["window_strides"], tuple(p["padding"]), p["rhs_dilation"])
    inputs, outputs = w.shape[2:]
    edges, is_pointwise = [*window.padding[0], *window.padding[1]], window.sizes == (1, 1)
    if min(edges) < 0:
        return NotImplemented
    # The CPU's library takes no others, and XLA's own loop is far slower than the patches.
    suits_library = outputs >= 32 and max(edges) < min(window.sizes) and p["feature_group_count"] == 1
    if is_cpu and x.dtype == _INT8 and suits_library and not is_pointwise:
        more = -inputs % 4  # One instruction takes four channels.
        x, w = jnp.pad(x, [(0, 0)] * 3 + [(0, more)]), jnp.pad(w, [(0, 0), (0, 0), (0, more), (0, 0)])
        return _plain(x, w, p, np.dtype(np.int32))
    if p["feature_group_count"] > 1 or (is_cpu and inputs < 8 and w.size <= _EXACT_TERMS * outputs):
        return _in_float32(x, w, **p)
    patches, matrix = _patches(x, window), w.reshape(-1, outputs)
    sums = _dot(patches.reshape(-1, len(matrix)), matrix, is_cpu, dimension_numbers=_MATRICES)
    return sums.reshape(*patches.shape[:3], outputs)


def suits_rows(output: Ints, w: jax.ShapeDtypeStruct, **p: Unpack[Params]) -> bool:
    """Whether `by_rows` is the faster. It computes a few rows too many."""
    steps = *p["window_strides"], *p["lhs_dilation"], *p["rhs_dilation"]
    is_dense = {*steps, p["feature_group_count"], p["batch_group_count"]} == {1}
    if p["dimension_numbers"] != cpu_convolution.LAST or not is_dense or w.dtype != _BFLOAT16:
        return False
    return w.dtype in _FAST_ON_CPU and w.shape[0] == 3 and w.shape[2] >= 8 and output[1] >= 14


def by_rows(x: Array, rows: Array, **p: Unpack[Params]) -> Array:
    """With the filter as [width, in, height, out]. Only a row's patches are copied, and the rows' sums are added."""
    width, _, height, outputs = rows.shape
    patches = _patches(x, Window((1, width), (1, 1), tuple(p["padding"]), (1, 1)))
    matrix = rows.reshape(patches.shape[3], -1)
    sums = _dot(patches.reshape(-1, len(matrix)), matrix, True, dimension_numbers=_MATRICES)
    sums, count = sums.reshape(*patches.shape[:3], -1), patches.shape[1] - height + 1
    parts = [sums[:, n : n + count, :, n * outputs : (n + 1) * outputs] for n in range(height)]
    return functools.reduce(jnp.add, parts).astype(p["preferred_element_type"] or x.dtype)


def _patches(x: Array, window: Window) -> Array:
    if window[:3] == ((1, 1), (1, 1), ((0, 0), (0, 0))):
        return x
    # XLA's CPU backend would widen bfloat16 only to move it.
    bits = lax.bitcast_convert_type(x, np.uint16) if x.dtype == _BFLOAT16 else x
    return lax.bitcast_convert_type(jnp.concatenate(window.between(1, 1).taps(bits), -1), x.dtype)


def _in_float32(x: Array, w: Array, **p: Unpack[Params]) -> Array:
    x, w = x.astype(np.float32), w.astype(np.float32)
    return _plain(x, w, p, x.dtype) if (y := cpu_convolution.plain(x, w, **p)) is NotImplemented else y


def _plain(x: Array, w: Array, p: Params, sums: np.dtype) -> Array:
    return cast(Array, bind(lax.conv_general_dilated_p, {**p, "preferred_element_type": sums}, x, w))


_REWRITES: dict[str, Callable[..., Rewritten]] = {"dot_general": _dot, "conv_general_dilated": _convolution}
