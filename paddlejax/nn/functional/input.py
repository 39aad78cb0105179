"""From ids and lengths to vectors and masks."""

from __future__ import annotations

from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tape import give_row_gradient
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.functional._arguments import integers

__all__ = ["embedding", "embedding_renorm_", "gather_tree", "one_hot", "sequence_mask"]


def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """float32 vectors, on a new last axis, with a 1 at each id. With -1 classes, the largest id is the last.

    >>> F.one_hot(paddle.to_tensor([0, 2]), num_classes=3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    if not isinstance(num_classes, Tensor) and num_classes == -1:
        num_classes = integers(x.max())[0] + 1
    return call("one_hot", x, num_classes=num_classes)


def embedding_renorm_(x: Tensor, weight: Tensor, max_norm: float, norm_type: float = 2.0) -> Tensor:
    """Shrink, in place, those of the rows `x` of `weight` whose norm exceeds `max_norm`."""
    with no_grad():
        norm = call("p_norm", weight, porder=float(norm_type), axis=1, keepdim=True)
        shrink = (norm > max_norm) & (_uses(x, weight._shape[0], "int32") > 0)
        weight._store(call("where", shrink, weight * (max_norm / (norm + 1e-7)), weight)._lazy)
    return weight


def _uses(x: Tensor, rows: int, dtype: Any) -> Tensor:
    """How often each row is looked up, as a column."""
    zeros, ids = T.zeros([rows, 1], dtype), x.flatten()
    return T.index_add(zeros, ids, 0, T.ones([ids.size, 1], dtype))


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows `x` of `weight`, but zeros for `padding_idx`.

    With `sparse`, the gradient of `weight` holds only the rows that were looked up, and so costs only what they do.
    Ids of any shape [...] and a `weight` of [rows, width] give [..., width].
    """
    rows = weight._shape[0]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise InvalidArgument(f"padding_idx must be in [-{rows}, {rows}), got {padding_idx}")
    if max_norm:
        embedding_renorm_(x, weight, max_norm, norm_type)
    if scale_grad_by_freq:
        fixed = weight.detach()
        weight = fixed + (weight - fixed) / _uses(x, rows, weight.dtype).clip(min=1)
    padding = -1 if padding_idx is None else padding_idx % rows
    result = call("embedding", x, weight, padding_idx=padding, sparse=bool(sparse) and in_static_mode())
    if sparse:
        give_row_gradient(result, x, weight)
    return result


def sequence_mask(x: Tensor, maxlen: Any = None, dtype: Any = "int64", name: str | None = None) -> Tensor:
    """For each length in `x`, that many ones and then zeros, on a new last axis of `maxlen` or the largest length."""
    if maxlen is None or (isinstance(maxlen, int) and maxlen < 0):
        maxlen = 0 if 0 in x._shape else x.max()
    return call("sequence_mask", x, max_len=integers(maxlen)[0], out_dtype=dtype)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Whole sequences from a beam search's [time, batch, beam] ids, following `parents` back from the last step."""
    return call("gather_tree", ids, parents)
