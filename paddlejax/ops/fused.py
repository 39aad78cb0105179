"""Paddle's fused layers, as the plain formulas that XLA fuses by itself."""

from __future__ import annotations

import math

import jax.numpy as jnp

from paddlejax._core.errors import InvalidArgument
from paddlejax.ops.activation import gelu, relu, silu
from paddlejax.ops.declaration import Array, Arrays, Double, Longs
from paddlejax.ops.linalg import matmul_with_flatten
from paddlejax.ops.normalization import _rms_norm, layer_norm
from paddlejax.ops.registry import joined_ranges, kernel


def plus(x: Array, bias: Array | None) -> Array:
    """`x`, with a bias if there is one."""
    return x if bias is None else x + bias


def activate(x: Array, name: str) -> Array:
    """The activation of that name. A gated one halves the last axis."""
    if name in ("swiglu", "geglu"):
        gate, value = jnp.split(x, 2, -1)
        return (silu if name == "swiglu" else gelu)(gate) * value
    if name not in ("", "none", "relu", "gelu"):
        raise NotImplementedError(f"the activation {name!r}")
    return relu(x) if name == "relu" else gelu(x) if name == "gelu" else x


@kernel
def fc(
    input: Array,
    w: Array,
    bias: Array | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Array:
    product = matmul_with_flatten(input, w[:-4, :-4] if padding_weights else w, x_num_col_dims=in_num_col_dims)
    return activate(plus(product, bias), activation_type)


@kernel
def fused_gemm_epilogue(
    x: Array, y: Array, bias: Array, *, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> tuple[Array, None]:
    out = (jnp.moveaxis(x, 0, -1) if trans_x else x) @ (y.T if trans_y else y) + bias
    return gelu(out, approximate=True) if activation == "gelu" else activate(out, activation), None  # As cuBLAS does.


@kernel
def swiglu(x: Array, y: Array | None = None) -> Array:
    return activate(x, "swiglu") if y is None else silu(x) * y


@kernel
def fused_bias_act(
    x: Array,
    bias: Array | None = None,
    dequant_scales: Array | None = None,
    shift: Array | None = None,
    smooth: Array | None = None,
    *,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1.0,
    quant_round_type: int = 1,
    quant_max_bound: float = 127.0,
    quant_min_bound: float = -127.0,
) -> Array:
    if quant_scale > 0 or any(each is not None for each in (dequant_scales, shift, smooth)):
        raise NotImplementedError("fused_bias_act with quantisation")
    return activate(plus(x, bias), act_method)


@kernel
def skip_layernorm(
    x: Array, y: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5, begin_norm_axis: int = -1
) -> Array:
    return layer_norm(x + y, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)[0]


@kernel
def fused_fc_elementwise_layernorm(
    x: Array,
    w: Array,
    y: Array,
    bias0: Array | None = None,
    scale: Array | None = None,
    bias1: Array | None = None,
    *,
    x_num_col_dims: int = 1,
    activation_type: str = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Array, Array, Array]:
    total = fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type) + y
    out, mean, variance = layer_norm(total, scale, bias1, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    return out, mean.reshape(-1), variance.reshape(-1)


@kernel(
    indices=lambda ids, embs, **_: joined_ranges(*[(each, 0, table.shape[0]) for each, table in zip(ids, embs)]),
    index_error=InvalidArgument,
)
def fused_embedding_eltwise_layernorm(
    ids: Arrays, embs: Arrays, bias: Array, scale: Array, *, epsilon: float = 1e-5
) -> Array:
    total = sum(jnp.take(table, each.reshape(each.shape[:2]), 0) for each, table in zip(ids, embs, strict=True))
    return layer_norm(total, scale, bias, epsilon=epsilon, begin_norm_axis=2)[0]


@kernel
def rms_norm(
    x: Array, scale: Array | None = None, *, normalized_shape: Longs = (), epsilon: Double = 1e-5
) -> tuple[Array, None]:
    return _rms_norm(x, scale, epsilon=epsilon, begin_norm_axis=x.ndim - max(len(normalized_shape), 1)), None


@kernel
def fused_rms_norm_quant(
    x: Array,
    bias: Array | None,
    residual: Array | None,
    norm_weight: Array,
    norm_bias: Array | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: float = -1.0,
    quant_round_type: int = 0,
    quant_max_bound: float = 0.0,
    quant_min_bound: float = 0.0,
) -> tuple[Array, Array, None]:
    if quant_scale > 0:
        raise NotImplementedError("rms_norm with quantisation")
    total = x if residual is None else plus(x + residual, bias)
    rows = total.reshape(*x.shape[:begin_norm_axis], math.prod(x.shape[begin_norm_axis:]))
    out = _rms_norm(rows, norm_weight, epsilon=epsilon, begin_norm_axis=rows.ndim - 1)
    return plus(out, norm_bias).reshape(x.shape), total, None
