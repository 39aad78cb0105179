"""Choosing, sorting and matching a detector's candidate boxes. It all runs on the host."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from paddlejax.ops.anchors import shifted_boxes
from paddlejax.ops.declaration import Array, Arrays, Lod
from paddlejax.ops.regions import round_half_away
from paddlejax.ops.registry import kernel
from paddlejax.ops.suppression import best_first, survivors


@kernel(host=True)
def _lod_of_counts(counts: Array) -> Lod:
    return (np.cumsum(np.append(0, counts)),)


def _counts(counts: Array | None, lod: Lod | None, total: int) -> Array:
    """The number of boxes in each image."""
    counts = counts if counts is not None else np.diff(lod[-1]) if lod else np.array([total])
    if counts.sum() != total:
        raise ValueError(f"there are {total} boxes, but their numbers by image add up to {counts.sum()}")
    return counts


def _inside(boxes: Array, size: Array) -> Array:
    """`size` is the largest y and x."""
    return np.maximum(np.minimum(boxes, np.tile(size[::-1], 2)), 0)


def _check_proposals(scores: Array, bbox_deltas: Array, anchors: Array, **_: object) -> None:
    if scores.ndim != 4 or bbox_deltas.size != 4 * scores.size or anchors.size * len(scores) != bbox_deltas.size:
        shapes = ", ".join(str(list(each.shape)) for each in (scores, bbox_deltas, anchors))
        raise ValueError(f"expected a score and four deltas for each anchor of each image, got shapes {shapes}")


@kernel(host=True, check=_check_proposals, no_grad=True)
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
    limits = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta
    return _propose(scores, bbox_deltas, im_shape[:, :2], anchors, variances, limits, int(pixel_offset))[:3]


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
    limits = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta
    return _propose(scores, bbox_deltas, im_info, anchors, variances, limits, 1)


def _propose(scores: Array, deltas: Array, sizes: Array, anchors: Array, spread: Array, limits: Any, edge: int) -> Any:
    """A third column of `sizes` is the factor by which each image was enlarged; the least size applies before that."""
    (before, after, threshold, least, eta), found = limits, []
    for score, delta, size in zip(np.moveaxis(scores, 1, -1), np.moveaxis(deltas, 1, -1), sizes, strict=True):
        best = best_first(score := score.ravel(), before or -1)
        delta = delta.reshape(-1, 4)[best] * spread.reshape(-1, 4)[best]
        boxes = shifted_boxes(anchors.reshape(-1, 4)[best], delta, edge, float(np.log(1000 / 16)), np)
        boxes = _inside(boxes, size[:2] - edge)
        sides = (boxes[:, 2:] - boxes[:, :2]) / (size[2] if len(size) > 2 else 1) + edge
        rows = np.column_stack([boxes, score[best]])[(sides >= max(least, 1)).all(1)]
        if not len(rows):
            rows = np.zeros((1, 5), rows.dtype)
        elif threshold > 0:
            rows = rows[np.argsort(rows[:, 4], stable=True)[::-1]]  # Of equal scores, the later wins.
            rows = rows[survivors(rows[:, :4], threshold, eta, not edge, after or -1)]
        found.append(rows)
    rows, counts = np.concatenate(found), np.array(list(map(len, found)), np.int32)
    return rows[:, :4], rows[:, 4:], counts, _lod_of_counts(counts)


@kernel(host=True, no_grad=True)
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
    counts, sides = _counts(rois_num, lod, len(fpn_rois)), fpn_rois[:, 2:] - fpn_rois[:, :2]
    scales = np.sqrt(np.where((sides >= 0).all(1), (sides + pixel_offset).prod(1), 0))
    levels = np.floor(np.log2(scales / refer_scale + 1e-6) + refer_level).clip(min_level, max_level)
    images, chosen = np.repeat(range(len(counts)), counts), [levels == n for n in range(min_level, max_level + 1)]
    return (
        tuple(fpn_rois[each] for each in chosen),
        tuple(np.bincount(images[each], minlength=len(counts)).astype(np.int32) for each in chosen),
        np.argsort(np.argsort(levels, stable=True)).astype(np.int32)[:, None],
    )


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
        classes = [rows[rows[:, 0] == label] for label in np.unique(rows[:, 0])]
        rows = np.concatenate([rows[:0], *(c[survivors(c[:, 2:], nms_threshold, nms_eta, False)] for c in classes)])
        found.append(rows[best_first(rows[:, 1], keep_top_k)])
    return np.concatenate(found), _lod_of_counts(list(map(len, found)))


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
