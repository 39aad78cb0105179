"""Activations, convolutions, pooling and attention on sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax import geometric
from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.nn import functional as F
from paddlejax.sparse._functions import masked_matmul, matmul
from paddlejax.tensor._exports import export, named
from paddlejax.tensor._sparse import SparseTensor, added_at, picked, sparse


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`relu` of the stored values."""
    return sparse(x)._with(F.relu(x.values()))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`relu6` of the stored values."""
    return sparse(x)._with(F.relu6(x.values()))


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`leaky_relu` of the stored values."""
    return sparse(x)._with(F.leaky_relu(x.values(), negative_slope))


def _reduced(values: Tensor, sources: np.ndarray, groups: np.ndarray, how: str) -> Tensor:
    return geometric.send_u_recv(values, from_array(sources), from_array(groups), how, int(groups.max(initial=0)) + 1)


def softmax(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The softmax of the stored values along an axis. The other elements count as minus infinity."""
    values, axis = sparse(x).values(), axis % x.ndim
    if axis >= x.sparse_dim():
        return x._with(F.softmax(values, axis - x.ndim))
    groups, rows = np.unique(np.delete(x._places, axis, 0), axis=1, return_inverse=True)[1].ravel(), np.arange(x.nnz())
    powers = (values - picked(_reduced(values.detach(), rows, groups, "max"), groups[None])).exp()
    return x._with(powers / picked(_reduced(powers, rows, groups, "sum"), groups[None]))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention over [batch, heads, length, width], only at the places of `sparse_mask` where no other mask is 0."""
    scores = masked_matmul(query.flatten(0, 1) / math.sqrt(query.shape[-1]), key.flatten(0, 1).mT, sparse_mask)
    heads, rows, columns = scores._places
    for mask, places in (key_padding_mask, [heads // query.shape[1], columns]), (attn_mask, [rows, columns]):
        if mask is not None:
            scores = scores._with(T.where(picked(mask, np.array(places)) != 0, scores.values(), -math.inf))
    return matmul(softmax(scores), value.flatten(0, 1)).reshape(value.shape)


def _links(x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, same_places: bool) -> tuple[Any, ...]:
    """The result's places and sizes, and for each place in the window the input and the output rows that it joins."""
    if sparse(x, is_csr=False).dense_dim() != 1:
        raise InvalidArgument("expected a COO tensor whose last axis, the channels, is its only dense one")
    if isinstance(padding, str):
        raise Unimplemented(f"sparse layers with the padding {padding!r}; give numbers")
    window, stride, padding, dilation = (
        np.broadcast_to(each, x.ndim - 2) for each in (window, stride, padding, dilation)
    )
    if same_places:
        stride, padding = np.ones_like(stride), window // 2 * dilation
    sizes = (np.array(x._shape[1:-1]) + 2 * padding - dilation * (window - 1) - 1) // stride + 1
    shape, links = (x._shape[:-1] if same_places else (x._shape[0], *sizes)), []
    for offset in np.ndindex(*window):
        places, rest = np.divmod(x._places[1:].T + padding - dilation * offset, stride)
        rows = np.flatnonzero(((rest == 0) & (places >= 0) & (places < shape[1:])).all(1))
        links.append((rows, np.ravel_multi_index((x._places[0, rows], *places[rows].T), shape)))
    kept = np.unique(x._positions() if same_places else np.concatenate([ends for _, ends in links]))
    links = [(rows[found := np.isin(ends, kept)], np.searchsorted(kept, ends[found])) for rows, ends in links]
    return np.array(np.unravel_index(kept, shape), x._places.dtype), shape, links


def _convolution(name: str, layout: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, weight: Tensor, bias: Any, geometry: Sequence[Any], groups: int, data_format: str) -> Tensor:
        if data_format != layout or groups != 1 or not x.ndim == weight.ndim == len(layout):
            raise InvalidArgument(f"{name} takes {layout} and one group, got {data_format} {list(x._shape)}, {groups}")
        places, shape, links = _links(x, weight.shape[:-2], *geometry, name.startswith("subm"))  # type: ignore[call-arg]
        terms = [picked(x.values(), rows[None]) @ tap for (rows, _), tap in zip(links, weight.flatten(0, -3))]
        values = added_at(np.concatenate([ends for _, ends in links]), T.concat(terms), places.shape[1])
        return SparseTensor(places, values if bias is None else values + bias, [*shape, weight.shape[-1]])

    def plain(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = layout,
        name: str | None = None,
    ) -> Tensor:
        return apply(x, weight, bias, (stride, padding, dilation), groups, data_format)

    def submanifold(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = layout,
        key: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        return apply(x, weight, bias, (stride, padding, dilation), groups, data_format)

    doc = "A convolution by `weight` [*window, in, out], "
    if name.startswith("subm"):
        return named(submanifold, name, doc + "only at `x`'s places: so at stride 1, centred. `key` does nothing.")
    return named(plain, name, doc + "wherever the window meets a stored value.")


conv2d, subm_conv2d, subm_conv2d_igemm = (
    _convolution(n, "NHWC") for n in ("conv2d", "subm_conv2d", "subm_conv2d_igemm")
)
conv3d, subm_conv3d, subm_conv3d_igemm = (
    _convolution(n, "NDHWC") for n in ("conv3d", "subm_conv3d", "subm_conv3d_igemm")
)


def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """The largest stored value in each window that has any."""
    if ceil_mode or data_format != "NDHWC":
        raise Unimplemented(f"sparse max_pool3d with ceil_mode={ceil_mode} and {data_format}")
    places, shape, links = _links(x, kernel_size, stride or kernel_size, padding, 1, False)
    sources, targets = map(np.concatenate, zip(*links))
    return SparseTensor(
        places, _reduced(x.values(), sources, targets, "max")[: places.shape[1]], [*shape, x._shape[-1]]
    )


__all__ = export(globals())
