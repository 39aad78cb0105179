"""The training loss of a YOLOv3 head."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F


def _entropy(logit: Tensor, label: Tensor) -> Tensor:
    return F.softplus(logit) - logit * label


def _overlap(center: Tensor, size: Tensor, other_center: Tensor, other_size: Tensor) -> Tensor:
    ends = T.minimum(center + size / 2, other_center + other_size / 2)
    shared = (ends - T.maximum(center - size / 2, other_center - other_size / 2)).clip(0).prod(-1)
    return shared / (size.prod(-1) + other_size.prod(-1) - shared)


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Each image's loss of place, objectness and class. `gt_box` is [batch, n, 4]: centre and size, from 0 to 1."""
    if x.ndim != 4 or x.shape[2] != x.shape[3] or x.shape[1] != len(anchor_mask) * (5 + class_num):
        raise InvalidArgument(f"x must be [batch, {len(anchor_mask) * (5 + class_num)}, n, n], got {x.shape}")
    side, dtype, mask = x.shape[2], x.dtype, list(anchor_mask)
    sizes = np.reshape(anchors, (-1, 2)) / (side * downsample_ratio)
    slots, rows, columns = np.indices((len(mask), side, side)).reshape(3, -1)
    cells = x.reshape([0, len(mask), 5 + class_num, side * side]).transpose([0, 1, 3, 2]).flatten(1, 2)

    # A prediction that overlaps a true box well enough is not punished for it.
    boxes, raw = gt_box.detach(), cells.detach()[:, :, None]
    real = (boxes[..., 2:] >= 1e-6).all(-1)
    center, size = boxes[..., :2], boxes[..., 2:].clip(1e-6)
    shift = F.sigmoid(raw[..., :2]) * scale_x_y - (scale_x_y - 1) / 2
    places = (shift + T.to_tensor(np.stack([columns, rows], -1)[:, None], dtype)) / side
    spans = raw[..., 2:4].exp() * T.to_tensor(sizes[mask][slots, None], dtype)
    overlaps = _overlap(places, spans, center[:, None], size[:, None]) * real[:, None].astype(dtype)
    background = (overlaps.max(-1) <= ignore_thresh).astype(dtype)

    # Each true box falls to the anchor of the nearest shape, in the cell of its centre.
    shapes, origin = T.to_tensor(sizes, dtype), T.zeros([2], dtype)
    best = _overlap(origin, shapes, origin, size[:, :, None]).argmax(-1)
    slot = T.to_tensor([mask.index(n) if n in mask else -1 for n in range(len(sizes))])[best]
    corner, ours = (center * side).floor().clip(0, side - 1), real & (slot >= 0)
    cell = (slot.clip(0) * side + corner[..., 1].astype("int64")) * side + corner[..., 0].astype("int64")

    # Of several boxes in one cell, the last sets its objectness and, as in Paddle, gives it its whole gradient.
    claims = ((cell[:, None] == T.arange(len(slots))[:, None]) & ours[:, None]).astype("int64")
    last, claimed = (claims * T.arange(1, claims.shape[-1] + 1)).argmax(-1), claims.sum(-1) > 0
    chosen = T.take_along_axis(cells, cell[..., None].tile([1, 1, 5 + class_num]), 1)
    is_last = T.take_along_axis(last, cell, 1) == T.arange(claims.shape[-1])
    chosen = T.where(is_last[..., None], chosen, chosen.detach())
    score = T.ones_like(size[..., 0]) if gt_score is None else gt_score.detach()
    place = _entropy(chosen[..., :2], center * side - corner) + (chosen[..., 2:4] - (size / shapes[best]).log()).abs()
    smooth = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    labels = (gt_label.astype("int64")[..., None] == T.arange(class_num)).astype(dtype) * (1 - 2 * smooth) + smooth
    matched = place.sum(-1) * (2 - size.prod(-1)) + _entropy(chosen[..., 5:], labels).sum(-1)

    weight, logit = T.take_along_axis(score, last, 1), cells[..., 4]
    unclaimed = F.softplus(logit) * T.where(claimed, T.ones_like(background), background)
    objectness = T.where(claimed & (weight > 1e-5), F.softplus(-logit) * weight, unclaimed)
    return (matched * score * ours.astype(dtype)).sum(-1) + objectness.sum(-1)
