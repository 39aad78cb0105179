"""Products of int8 or bfloat16, which are fast only as products of matrices with wider sums."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from paddlejax._core import processor
from paddlejax._engine import devices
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


def rewritten(equation: Equation, operands: tuple[Any, ...], is_cpu: bool) -> Rewritten:
    rewrite = _REWRITES.get(equation.primitive.name)
    if not rewrite or not all(each.size for each in operands) or operands[0].dtype != operands[1].dtype:
        return NotImplemented
    dtype = operands[0].dtype
    result = equation.params["preferred_element_type"] or dtype
    if not ((dtype, result) == (_INT8, np.int32) or (is_cpu and dtype == _BFLOAT16 and dtype in _FAST_ON_CPU)):
        return NotImplemented
    sums = rewrite(*operands, is_cpu, **equation.params)
    return sums if sums is NotImplemented else sums.astype(result)


def _dot(x: Array, y: Array, is_cpu: bool, *, dimension_numbers: lax.DotDimensionNumbers, **_: object) -> Array:
    return lax.dot_general(x, y, dimension_numbers, preferred_element_type=_SUMS[x.dtype])


def _convolution(x: Array, w: Array, is_cpu: bool, **p: Any) -> Rewritten:
    """As a product with its patches. cuDNN has no convolution that gives int32."""
    if (p["dimension_numbers"], p["batch_group_count"], p["lhs_dilation"]) != (cpu_convolution.LAST, 1, (1, 1)):
        return NotImplemented
    window = Window(w.shape[:2], p["window_strides"], tuple(p["padding"]), p["rhs_dilation"]).between(1, 1)
    if (groups := p["feature_group_count"]) > 1:
        return cpu_convolution.plain(x.astype(np.float32), w.astype(np.float32), **p)
    patches = jnp.concatenate(window.taps(x), -1)
    matrix = w.reshape(-1, w.shape[3])
    sums = jnp.matmul(patches.reshape(-1, len(matrix)), matrix, preferred_element_type=_SUMS[x.dtype])
    return sums.reshape(*patches.shape[:3], -1)


_REWRITES = {"dot_general": _dot, "conv_general_dilated": _convolution}
