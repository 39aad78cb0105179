"""Non-maximum suppression. Each op is its padded kernel, run on NumPy."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, Lod, Namespace
from paddlejax.ops.overlaps import decays, overlap, survivors
from paddlejax.ops.registry import kernel
from paddlejax.ops.selection import best_of, compacted, in_order, lengths_of, offsets_of


def _check_boxes(bboxes: Array, scores: Array, **_: object) -> None:
    if bboxes.ndim != 3 or bboxes.shape[:2] != (scores.shape[::2] if scores.ndim == 3 else scores.shape):
        raise ValueError(f"boxes of shape {list(bboxes.shape)} do not suit scores of shape {list(scores.shape)}")
    if bboxes.shape[2] not in (4, 8, 16, 24, 32):
        raise ValueError(f"a box has 4 coordinates and a polygon 8, 16, 24 or 32; got {bboxes.shape[2]}")


def _check_rectangles(bboxes: Array, scores: Array, **_: object) -> None:
    _check_boxes(bboxes, scores)
    if bboxes.shape[2] != 4 or scores.ndim != 3:
        raise ValueError(f"expected boxes of 4 coordinates and 3-D scores, got {bboxes.shape[2]} and {scores.ndim}-D")


def _per_class(bboxes: Array, scores: Array, *_: object) -> int:
    return scores.shape[2 if scores.ndim == 3 else 0]


def _candidates(
    bboxes: Array,
    scores: Array,
    offsets: Array | None,
    background: int,
    least: float,
    limit: int,
    room: int,
    xp: Namespace,
) -> tuple[Array, Array, Array, Array]:
    """As [images, classes, rank]: the best boxes, their scores and places in the batch, and which are no padding."""
    labels = xp.arange(scores.shape[1])[:, None]
    if offsets is None:  # All classes of an image score the same boxes.
        order, is_valid = best_of(scores, (scores > least) & (labels != background), limit, xp, room)
        images = xp.arange(scores.shape[0])[:, None, None]
        return bboxes[images, order], scores[images, labels, order], images * scores.shape[2] + order, is_valid
    rows = xp.arange(scores.shape[0])  # Each region has a box for each class, and the images' regions lie end to end.
    is_own = (rows >= offsets[:-1, None, None]) & (rows < offsets[1:, None, None])
    order, is_valid = best_of(scores.T, (scores > least).T & (labels != background) & is_own, limit, xp, room)
    return bboxes[order, labels], scores[order, labels], order * scores.shape[1] + labels, is_valid


def _detections(
    boxes: Array, scores: Array, places: Array, kept: Array, limit: int, within_class: Array | None, xp: Namespace
) -> tuple[Array, Array, Array]:
    """Each image's best of the candidates that were kept, as rows and places, and their numbers.

    They come best first, or else by class and then by rising `within_class`.
    """
    images, classes, width = kept.shape
    flat = images, classes * width
    order, is_valid = best_of(scores.reshape(flat), kept.reshape(flat), limit, xp)
    at = xp.arange(images)[:, None], order // max(width, 1), order % max(width, 1)
    if within_class is not None:
        order = xp.lexsort([within_class[at], xp.where(is_valid, at[1], classes)])
        at = at[0], *in_order(order, *at[1:], xp=xp)
    rows = xp.concatenate([xp.stack([at[1].astype(boxes.dtype), scores[at].astype(boxes.dtype)], -1), boxes[at]], -1)
    rows, places = compacted(is_valid, rows, places[at].astype(np.int32), xp=xp)
    return rows, places[:, None], is_valid.sum(1, dtype=np.int32)


@kernel(host=True, bounded="_padded_multiclass_nms", candidates=_per_class, check=_check_boxes, no_grad=True)
def multiclass_nms3(
    bboxes: Array,
    scores: Array,
    rois_num: Array | None = None,
    lod: Lod | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array, Lod]:
    return _padded_multiclass_nms(**locals(), xp=np)[:-1]


@kernel(no_grad=True)
def _padded_multiclass_nms(
    bboxes: Array,
    scores: Array,
    rois_num: Array | None = None,
    lod: Lod | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    room: int = 0,
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array, Lod, Array]:
    if scores.ndim == 2 and rois_num is None and not lod:
        raise ValueError("two-dimensional scores need rois_num, or boxes with a LoD")
    offsets = None if scores.ndim == 3 else lod[-1] if lod and rois_num is None else offsets_of(rois_num, xp)
    limits = background_label, score_threshold, nms_top_k, room
    boxes, best, places, is_valid = _candidates(xp.asarray(bboxes), xp.asarray(scores), offsets, *limits, xp)
    kept = survivors(boxes, is_valid, nms_threshold, xp, eta=nms_eta, normalized=normalized, limit=keep_top_k)
    rows, places, counts = _detections(boxes, best, places, kept, keep_top_k, -best if offsets is None else places, xp)
    lengths = lengths_of(counts.sum(), counts.sum(), counts.size, counts.size + 1, xp=xp)
    return rows, places, counts, (offsets_of(counts, xp),), lengths


@kernel(host=True)
def _mark_no_detections(x: Array, lod: Lod) -> tuple[Array, Lod]:
    """The first `multiclass_nms` gives [[-1]] where it finds nothing."""
    return (x, lod) if len(x) else (np.full((1, 1), -1, x.dtype), (np.arange(2),))


@kernel(host=True, bounded="_padded_matrix_nms", candidates=_per_class, check=_check_rectangles, no_grad=True)
def matrix_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Array, Array, Array]:
    return _padded_matrix_nms(**locals(), xp=np)[:-1]


@kernel(no_grad=True)
def _padded_matrix_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    room: int = 0,
    xp: Namespace = jnp,
) -> tuple[Array, Array, Array, Array]:
    limits = background_label, score_threshold, nms_top_k, room
    boxes, best, places, is_valid = _candidates(xp.asarray(bboxes), xp.asarray(scores), None, *limits, xp)
    best = best * decays(boxes, is_valid, normalized, gaussian_sigma if use_gaussian else None, xp)
    rows, places, counts = _detections(boxes, best, places, is_valid & (best > post_threshold), keep_top_k, None, xp)
    return rows, places, counts, lengths_of(counts.sum(), counts.sum(), counts.size, xp=xp)


def _check_nms(x: Array, scores: Array | None = None, kinds: Array | None = None, **_: object) -> None:
    if x.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape [n, 4], got {list(x.shape)}")
    if wrong := [each.shape for each in (scores, kinds) if each is not None and each.shape != x.shape[:1]]:
        raise ValueError(f"expected a score or category for each of {x.shape[0]} boxes, got shape {list(wrong[0])}")


def _rows(x: Array, *_: object) -> int:
    return x.shape[0]


@kernel(host=True, bounded="_padded_nms", candidates=_rows, check=_check_nms, no_grad=True)
def nms(x: Array, *, threshold: float = 1.0) -> Array:
    """The boxes come best first."""
    return _padded_nms(x, threshold=threshold, xp=np)[0]


@kernel(host=True, bounded="_padded_nms", candidates=_rows, check=_check_nms, no_grad=True)
def _ranked_nms(
    x: Array, scores: Array | None, kinds: Array | None, wanted: Array | None, *, threshold: float, limit: int
) -> Array:
    """`nms` in the order of the scores, for each of the `wanted` kinds apart."""
    return _padded_nms(**locals(), xp=np)[0]


@kernel(no_grad=True)
def _padded_nms(
    x: Array,
    scores: Array | None = None,
    kinds: Array | None = None,
    wanted: Array | None = None,
    *,
    threshold: float = 1.0,
    limit: int = -1,
    room: int = 0,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    is_wanted = xp.ones(x.shape[0], bool) if kinds is None else xp.isin(kinds, wanted)
    order, is_valid = best_of(xp.zeros(x.shape[0], np.float32) if scores is None else scores, is_wanted, -1, xp, room)
    kinds = None if kinds is None else xp.asarray(kinds)[order]
    kept = survivors(xp.asarray(x)[order], is_valid, threshold, xp, limit=limit, kinds=kinds, undefined=-np.inf)
    (order,) = compacted(kept, order.astype(int), xp=xp)
    return order[: None if limit < 0 else limit], lengths_of(kept.sum(), xp=xp)


@kernel(host=True, check=_check_boxes, no_grad=True)
def _locality_aware_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
) -> tuple[Array, Lod]:
    """First each run of overlapping boxes becomes their weighted mean, with the sum of their scores."""
    if scores.ndim != 3 or scores.shape[1] != 1:
        raise NotImplementedError(f"scores of shape {list(scores.shape)}; only one class is supported")
    bboxes, scores = bboxes.copy(), scores.copy()
    for boxes, (score,) in zip(bboxes, scores):
        run = 0
        for new in range(1, len(boxes)):
            if overlap(boxes[new], boxes[run, None], normalized)[0] > nms_threshold:
                boxes[run] = (boxes[run] * score[run] + boxes[new] * score[new]) / (score[run] + score[new])
                score[run], score[new] = score[run] + score[new], -np.inf
            else:
                run = new
    rows, _, _, lod = multiclass_nms3(
        bboxes,
        scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    return _mark_no_detections(rows, lod)
