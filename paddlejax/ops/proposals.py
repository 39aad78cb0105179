"""Choosing, sorting and matching a detector's candidate boxes."""

from __future__ import annotations

import itertools
import math

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.anchors import shifted_boxes
from paddlejax.ops.declaration import Array, Arrays, Lod, Namespace
from paddlejax.ops.overlaps import survivors
from paddlejax.ops.regions import round_half_away
from paddlejax.ops.registry import kernel
from paddlejax.ops.selection import best_first, best_of, compacted, in_order, lengths_of, offsets_of

_MOST_GROWTH = float(np.log(1000 / 16))


@kernel
def _lod_of_counts(counts: Array, *, xp: Namespace = jnp) -> Lod:
    return (offsets_of(counts, xp),)


def _counts(counts: Array | None, lod: Lod | None, total: int) -> Array:
    """The number of boxes in each image."""
    counts = counts if counts is not None else np.diff(lod[-1]) if lod else np.array([total])
    if counts.sum() != total:
        raise ValueError(f"there are {total} boxes, but their numbers by image add up to {counts.sum()}")
    return counts


def _inside(boxes: Array, size: Array, xp: Namespace = np) -> Array:
    """`size` is the largest y and x."""
    return xp.maximum(xp.minimum(boxes, xp.tile(size[..., ::-1], 2)), 0)


def _check_proposals(scores: Array, bbox_deltas: Array, anchors: Array, **_: object) -> None:
    if scores.ndim != 4 or bbox_deltas.size != 4 * scores.size or anchors.size * scores.shape[0] != bbox_deltas.size:
        shapes = ", ".join(str(list(each.shape)) for each in (scores, bbox_deltas, anchors))
        raise ValueError(f"expected a score and four deltas for each anchor of each image, got shapes {shapes}")


def _anchors(scores: Array, *_: object) -> int:
    return math.prod(scores.shape[1:])


@kernel(host=True, bounded="_padded_proposals", candidates=_anchors, check=_check_proposals, no_grad=True)
def generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Array, Array, Array]:
    return _padded_proposals(**locals(), xp=np)[:-1]


@kernel(host=True, check=_check_proposals, no_grad=True)
def legacy_generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_info: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[Array, Array, Array, Lod]:
    args = dict(locals(), is_scaled=im_info.shape[1] > 2)
    boxes, best, counts, _ = _padded_proposals(im_shape=args.pop("im_info"), **args, xp=np)
    return boxes, best, counts, _lod_of_counts(counts, xp=np)


@kernel(no_grad=True)
def _padded_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    is_scaled: bool = False,
    room: int = 0,
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array, Array]:
    """If `is_scaled`, a third column of `im_shape` says how much each image was enlarged since `min_size` applied."""
    images, edge, sizes = scores.shape[0], int(pixel_offset), im_shape[:, None]
    if im_shape.shape[0] != images:
        raise ValueError(f"there are scores for {images} images, but sizes for {im_shape.shape[0]}")
    anchors, variances = (xp.reshape(each, (-1, 4)) for each in (anchors, variances))
    scores = xp.moveaxis(scores, 1, -1).reshape(images, anchors.shape[0])
    order, kept = best_of(scores, xp.ones((), bool), pre_nms_top_n or -1, xp, room)
    scores, deltas = in_order(order, scores, xp.moveaxis(bbox_deltas, 1, -1).reshape(*scores.shape, 4), xp=xp)
    boxes = shifted_boxes(xp.asarray(anchors)[order], deltas * xp.asarray(variances)[order], edge, _MOST_GROWTH, xp)
    boxes = _inside(boxes, sizes[..., :2] - edge, xp)
    sides = (boxes[..., 2:] - boxes[..., :2]) / (sizes[..., 2:3] if is_scaled else 1) + edge
    rows, kept = xp.concatenate([boxes, scores[..., None]], -1), kept & (sides >= max(min_size, 1)).all(-1)
    most = rows.shape[1]
    if nms_thresh > 0:
        order, kept = best_of(scores[:, ::-1], kept[:, ::-1], -1, xp)  # Of equal scores, the later wins.
        (rows,), limit = in_order(order, rows[:, ::-1], xp=xp), post_nms_top_n or -1
        kept = survivors(rows[..., :4], kept, nms_thresh, xp, eta=eta, normalized=not edge, limit=limit)
        most = most if limit < 0 else min(most, limit)
    kept = xp.concatenate([kept, ~kept.any(1, keepdims=True)], 1)  # An image without boxes gets one of zeros.
    rows = compacted(kept, xp.pad(rows, [(0, 0), (0, 1), (0, 0)]), xp=xp)[0][: images * max(most, 1)]
    return rows[:, :4], rows[:, 4:], kept.sum(1, dtype=np.int32), lengths_of(kept.sum(), kept.sum(), images, xp=xp)


@kernel(host=True, bounded="_padded_distribution", candidates=lambda rois, *_: rois.shape[0], no_grad=True)
def distribute_fpn_proposals(
    fpn_rois: Array,
    rois_num: Array | None = None,
    lod: Lod | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Arrays, Arrays, Array]:
    _counts(rois_num, lod, len(fpn_rois))
    return _padded_distribution(**locals(), xp=np)[:-1]


@kernel(no_grad=True)
def _padded_distribution(
    fpn_rois: Array,
    rois_num: Array | None = None,
    lod: Lod | None = None,
    length: Array | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
    xp: Namespace = jnp,
) -> tuple[Arrays, Arrays, Array, Array]:
    """With `length`, only so many of the boxes are no padding."""
    rows, total = xp.arange(fpn_rois.shape[0]), fpn_rois.shape[0] if length is None else length
    sides = fpn_rois[:, 2:] - fpn_rois[:, :2]
    offsets = lod[-1] if lod and rois_num is None else offsets_of(total if rois_num is None else rois_num, xp)
    scales = xp.sqrt(xp.where((sides >= 0).all(1), (sides[:, 0] + pixel_offset) * (sides[:, 1] + pixel_offset), 0))
    levels = xp.floor(xp.log2(scales / refer_scale + 1e-6) + refer_level).clip(min_level, max_level)
    chosen = (levels == xp.arange(min_level, max_level + 1, dtype=levels.dtype)[:, None]) & (rows < total)
    is_own = (rows >= offsets[:-1, None]) & (rows < offsets[1:, None])
    counts, sizes = (chosen[:, None] & is_own).sum(2, dtype=np.int32), chosen.sum(1)
    places = (chosen * (offsets_of(sizes, xp)[:-1, None] + chosen.cumsum(1) - 1)).sum(0, dtype=np.int32)
    lengths = lengths_of(*sizes, *[counts.shape[1]] * len(sizes), total, xp=xp)
    boxes = tuple(compacted(each, fpn_rois, xp=xp)[0] for each in chosen)
    return boxes, tuple(counts), places[:, None], xp.where(offsets[-1] == total, lengths, -1)


@kernel(host=True, no_grad=True)
def collect_fpn_proposals(
    multi_level_rois: Arrays,
    multi_level_scores: Arrays,
    multi_level_rois_num: Arrays | None = None,
    lod: Lod | None = None,  # One for each level.
    *,
    post_nms_topn: int,
) -> tuple[Array, Array]:
    levels = itertools.zip_longest(multi_level_rois_num or (), lod or (), map(len, multi_level_rois))
    counts = [_counts(*level) for level in levels]
    images = np.concatenate([np.repeat(np.arange(len(each)), each) for each in counts])
    best = best_first(np.concatenate(multi_level_scores).ravel(), post_nms_topn)
    best = best[np.argsort(images[best], stable=True)]
    return np.concatenate(multi_level_rois)[best], np.bincount(images[best], minlength=len(counts[0])).astype(np.int32)


@kernel(host=True, no_grad=True)
def _retinanet_detection_output(
    bboxes: Arrays,
    scores: Arrays,
    anchors: Arrays,
    im_info: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> tuple[Array, Lod]:
    found, thresholds = [], [score_threshold] * (len(scores) - 1) + [0]  # The coarsest level always offers boxes.
    for image, info in enumerate(im_info):
        levels = []
        for deltas, score, priors, threshold in zip(bboxes, scores, anchors, thresholds, strict=True):
            places, labels = np.nonzero(score[image] > threshold)
            best = best_first(values := score[image, places, labels], nms_top_k)
            boxes = shifted_boxes(priors[places[best]], deltas[image, places[best]], 1, np.inf, np) / info[2]
            boxes = _inside(boxes, round_half_away(info[:2] / info[2], np) - 1)
            levels.append(np.column_stack([labels[best] + 1, values[best], boxes]).astype(deltas.dtype))
        rows = np.concatenate(levels)
        rows = rows[best_first(rows[:, 1], -1)]
        rows, every = rows[np.argsort(rows[:, 0], stable=True)], np.ones(len(rows), bool)
        rows = rows[survivors(rows[:, 2:], every, nms_threshold, np, eta=nms_eta, normalized=False, kinds=rows[:, 0])]
        found.append(rows[best_first(rows[:, 1], keep_top_k)])
    return np.concatenate(found), _lod_of_counts(list(map(len, found)), xp=np)


@kernel(host=True, no_grad=True)
def bipartite_match(
    dist_mat: Array, lod: Lod | None = None, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[Array, Array, Lod]:
    if match_type not in ("bipartite", "per_prediction"):
        raise ValueError(f"match_type must be bipartite or per_prediction, got {match_type!r}")
    parts = np.split(dist_mat, lod[-1][1:-1] if lod else [])
    matches, values = (np.full((len(parts), dist_mat.shape[1]), *each) for each in [(-1, "int32"), (0, dist_mat.dtype)])
    for part, match, value in zip(parts, matches, values):
        free = part.copy()
        while free.max(initial=0) >= 1e-6:
            column, row = divmod(free.T.argmax(), len(free))
            match[column], value[column] = row, free[row, column]
            free[row] = free[:, column] = 0
        if match_type == "per_prediction" and len(part):
            more = (match < 0) & (part.max(0) >= max(dist_threshold, 1e-6))
            match[more], value[more] = part.argmax(0)[more], part.max(0)[more]
    return matches, values, ()
