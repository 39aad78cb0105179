"""Products of int8 or bfloat16, which are fast only as products of matrices with wider sums."""

from __future__ import annotations

import math, os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._core import processor
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import bind
from paddlejax._engine.jaxprs import Equation, FlatJaxpr
from paddlejax._engine.xla import cpu_convolution
from paddlejax._engine.xla.cpu_pooling import Rewritten, Window

_INT8, _BFLOAT16 = np.dtype(np.int8), np.dtype(jnp.bfloat16)
_SUMS = {_INT8: np.dtype(np.int32), _BFLOAT16: np.dtype(np.float32)}
_INSTRUCTIONS = {_INT8: "avx512_vnni", _BFLOAT16: "avx512_bf16"}
_FAST_ON_CPU = frozenset(dtype for dtype, name in _INSTRUCTIONS.items() if name in processor.features())


def integers_pay(device: jax.Device) -> bool:
    """Whether int8 is known to beat float32 here. On a GPU it has TF32 and cuDNN's own convolutions to beat."""
    return devices.platform(device) == "cpu" and _INT8 in _FAST_ON_CPU


def has_fast_products(flat: FlatJaxpr) -> bool:
    products = [each for each in flat.equations if each.primitive.name in _REWRITES]
    return any(flat.types[each.operands[0]].dtype in _FAST_ON_CPU for each in products)


def rewritten(equation: Equation, operands: tuple[Array, ...], is_cpu: bool) -> Rewritten:
    rewrite = _REWRITES.get(equation.primitive.name)
    if not rewrite or not all(np.size(each) for each in operands) or (dtype := operands[0].dtype) != operands[1].dtype:
        return NotImplemented
    result = equation.params["preferred_element_type"] or dtype
    if (dtype, result) == (_INT8, np.int32) or (is_cpu and dtype == _BFLOAT16 and dtype in _FAST_ON_CPU):
        sums = rewrite(*operands, is_cpu, **equation.params)
        return sums if sums is NotImplemented else sums.astype(result)
    if rewrite is _convolution and dtype.itemsize == 2 and result == np.float32:
        # cuDNN gives only the operands' dtype. XLA would widen those instead, as a CPU must.
        operands = tuple(each.astype(result) if is_cpu else each for each in operands)
        return bind(equation.primitive, equation.params | {"preferred_element_type": None}, *operands).astype(result)
    return NotImplemented


def _dot(x: Array, y: Array, is_cpu: bool, *, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Array:
    return lax.dot_general(x, y, dimension_numbers, preferred_element_type=_SUMS[x.dtype])


def _convolution(x: Array, w: Array, is_cpu: bool, **p: Any) -> Rewritten:
    if (p["dimension_numbers"], p["batch_group_count"], p["lhs_dilation"]) != (cpu_convolution.LAST, 1, (1, 1)):
        return NotImplemented
    window = Window(w.shape[:2], p["window_strides"], tuple(p["padding"]), p["rhs_dilation"])
    geometry = window.strides, window.padding, None, window.dilation, p["dimension_numbers"], p["feature_group_count"]
    X = os.environ.get("X", "")
    if min(map(min, window.padding)) < 0:
        return NotImplemented
    if p["feature_group_count"] > 1 or (is_cpu and w.shape[2] < 8 and (x.dtype == _BFLOAT16 or w.shape[3] < 32)):
        x, w = x.astype(np.float32), w.astype(np.float32)
        y = cpu_convolution.plain(x, w, **p)
        return lax.conv_general_dilated(x, w, *geometry) if y is NotImplemented else y
    if (
        is_cpu
        and x.dtype == _INT8
        and _INT8 in _FAST_ON_CPU
        and window.sizes != (1, 1)
        and w.shape[3] >= 32
        and "pat" not in X
    ):
        more = -w.shape[2] % 4  # One instruction takes four channels.
        x, w = jnp.pad(x, [(0, 0)] * 3 + [(0, more)]), jnp.pad(w, [(0, 0), (0, 0), (0, more), (0, 0)])
        return lax.conv_general_dilated(x, w, *geometry, preferred_element_type=np.int32)
    # XLA's CPU backend would widen bfloat16 only to move it.
    bits = lax.bitcast_convert_type(x, f"uint{8 * x.itemsize}") if "nobits" not in X and window.sizes != (1, 1) else x
    patches = lax.bitcast_convert_type(jnp.concatenate(window.between(1, 1).taps(bits), -1), x.dtype)
    matrix = w.reshape(-1, w.shape[3])
    sums = jnp.matmul(patches.reshape(-1, len(matrix)), matrix, preferred_element_type=_SUMS[x.dtype])
    return sums.reshape(*patches.shape[:3], -1)


_REWRITES = {"dot_general": _dot, "conv_general_dilated": _convolution}
