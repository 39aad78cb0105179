"""cuDNN's fused attention, for the calls that it takes."""

from __future__ import annotations

import jax

from paddlejax._engine.arrays import Array
from paddlejax._engine.jax_compat import cudnn_version
from paddlejax._engine.jaxprs import has_symbols

_FEWEST_QUERIES = 64  # With fewer there are few scores to save, and XLA fuses the plain form with its neighbours.
_WIDEST_HEAD = 128


def attention(
    device: jax.Device,
    *,
    query: Array,
    key: Array,
    value: Array | None,
    mask: Array | None,
    first: Array | None,
    scale: float,
    causal: bool,
    p: float,
    is_test: bool,
    **_: object,
) -> jax.Array | None:
    """The `_attention` op, or None. cuDNN has its own dropout masks, and its own answer for a row that sees no key."""
    if value is None or mask is not None or first is not None or (p and not is_test) or not _has_kernels(device):
        return None
    if has_symbols(query.shape + key.shape) or query.dtype.name not in ("float16", "bfloat16"):
        return None
    (batch, heads, queries, width), keys = query.shape, key.shape[2]
    is_plain = key.dtype == query.dtype and key.shape == value.shape == (batch, heads, keys, width)
    if not (is_plain and batch and queries >= _FEWEST_QUERIES and keys >= (queries if causal else _FEWEST_QUERIES)):
        return None
    if width % 8 or width > _WIDEST_HEAD:
        return None
    operands = (each.swapaxes(1, 2) for each in (query, key, value))
    return jax.nn.dot_product_attention(*operands, scale=scale, is_causal=causal, implementation="cudnn").swapaxes(1, 2)


def _has_kernels(device: jax.Device) -> bool:
    """They begin with Ampere."""
    return "cuda" in device.client.platform_version and bool(cudnn_version()) and float(device.compute_capability) >= 8
