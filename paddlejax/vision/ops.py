"""Ops on boxes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.eager.tensor import Tensor, from_array

__all__ = ["nms"]


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The positions of the [x1, y1, x2, y2] boxes that no better box of their category overlaps, best first.

    Without `scores`, an earlier box is better. It reads its inputs, and runs on the host.
    """
    corners = boxes.numpy()
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise InvalidArgument(f"boxes must have shape [n, 4], got {list(corners.shape)}")
    waiting = np.arange(len(corners)) if scores is None else np.argsort(-scores.numpy(), kind="stable")
    kinds = np.zeros(len(corners)) if category_idxs is None else category_idxs.numpy()
    if category_idxs is not None:
        if categories is None:
            raise AssertionError("category_idxs needs categories, the list of those to keep")
        waiting = waiting[np.isin(kinds[waiting], np.asarray(categories))]
    areas, kept = np.prod(corners[:, 2:] - corners[:, :2], 1), []  # type: ignore[var-annotated]
    while len(waiting) and len(kept) != top_k:
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(corners[rest, 2:], corners[best, 2:]) - np.maximum(corners[rest, :2], corners[best, :2])
        shared = np.prod(sides.clip(0), 1)
        overlaps = shared > iou_threshold * (areas[rest] + areas[best] - shared)
        waiting = rest[~overlaps | (kinds[rest] != kinds[best])]
    return from_array(np.array(kept, np.int64))
