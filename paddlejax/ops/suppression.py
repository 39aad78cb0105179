"""Non-maximum suppression. How many boxes survive depends on the data, so it runs on the host."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from paddlejax.ops.declaration import Array, Lod
from paddlejax.ops.polygons import polygon_overlaps
from paddlejax.ops.registry import kernel


class _Detections(NamedTuple):
    """Parallel vectors. `places` are rows among the boxes of the whole batch."""

    labels: Array
    scores: Array
    places: Array

    def at(self, chosen: Array) -> _Detections:
        return _Detections(*(column[chosen] for column in self))


def _joined(parts: list[_Detections]) -> _Detections:
    nothing = np.zeros(0, int), np.zeros(0, np.float32), np.zeros(0, int)
    return _Detections(*map(np.concatenate, zip(nothing, *parts)))


def best_first(scores: Array, limit: int) -> Array:
    """The positions of the highest scores; of all of them if `limit` is negative."""
    return np.argsort(-scores, stable=True)[: None if limit < 0 else limit]


def _candidates(scores: Array, places: Array, background: int, threshold: float, limit: int) -> list[_Detections]:
    """The best boxes of each class of one image. Both arrays have a row for each class."""
    found = []
    for label in np.flatnonzero((scores > threshold).any(1)):
        if label != background:
            (chosen,) = np.nonzero(scores[label] > threshold)
            chosen = chosen[best_first(scores[label, chosen], limit)]
            found.append(_Detections(np.full(len(chosen), label), scores[label, chosen], places[label, chosen]))
    return found


def _shared_boxes(scores: Array) -> list[tuple[Array, Array]]:
    """Scores and places by image, where all classes of an image score the same boxes."""
    places = np.arange(scores.shape[0] * scores.shape[2]).reshape(scores.shape[0], 1, scores.shape[2])
    return list(zip(scores, np.broadcast_to(places, scores.shape)))


def _overlap(first: Array, second: Array, normalized: bool) -> Array:
    """Intersection over union. Boxes in pixels include both of their edges."""
    if first.shape[-1] > 4:
        return polygon_overlaps(first, second)

    def area(low: Array, high: Array) -> Array:
        return np.where((high >= low).all(-1), (high - low + (not normalized)).prod(-1), 0)

    common = area(np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:]))
    apart = ((second[..., :2] > first[..., 2:]) | (first[..., :2] > second[..., 2:])).any(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        union = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - common
        return np.where(apart, 0, common / union)


def _outputs(images: list[_Detections], boxes: Array) -> tuple[Array, Array, Array]:
    labels, scores, places = _joined(images)
    rows = np.column_stack([labels, scores, boxes[places]]).astype(boxes.dtype)
    return rows, places.astype(np.int32)[:, None], np.array([len(image.labels) for image in images], np.int32)


def _check_boxes(bboxes: Array, scores: Array, **_: object) -> None:
    if bboxes.ndim != 3 or bboxes.shape[:2] != (scores.shape[::2] if scores.ndim == 3 else scores.shape):
        raise ValueError(f"boxes of shape {list(bboxes.shape)} do not suit scores of shape {list(scores.shape)}")
    if bboxes.shape[2] not in (4, 8, 16, 24, 32):
        raise ValueError(f"a box has 4 coordinates and a polygon 8, 16, 24 or 32; got {bboxes.shape[2]}")


def survivors(boxes: Array, threshold: float, eta: float, normalized: bool, limit: int = -1) -> Array:
    """Greedy suppression of boxes that come best first. With `eta` below 1, each survivor tightens the threshold."""
    kept: list[int] = []
    waiting, closest = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    while waiting.size and len(kept) != limit:
        kept.append(waiting[0])
        threshold *= eta if eta < 1 and threshold > 0.5 else 1
        closest = np.maximum(closest[1:], _overlap(boxes[waiting[0]], boxes[waiting[1:]], normalized))
        waiting, closest = waiting[1:][closest <= threshold], closest[closest <= threshold]
    return np.array(kept, int)


@kernel(host=True, check=_check_boxes, no_grad=True)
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
    if scores.ndim == 3:
        batch = _shared_boxes(scores)
    elif rois_num is not None or lod:  # Each region has a box for each class, and the images' regions lie end to end.
        offsets = lod[-1] if lod and rois_num is None else np.cumsum(np.append(0, np.asarray(rois_num)))
        places = np.arange(scores.size).reshape(scores.shape)
        batch = [(scores[start:end].T, places[start:end].T) for start, end in itertools.pairwise(offsets)]
    else:
        raise ValueError("two-dimensional scores need rois_num, or boxes with a LoD")
    boxes, images = bboxes.reshape(-1, bboxes.shape[2]), []
    for image in batch:
        classes = _candidates(*image, background_label, score_threshold, nms_top_k)
        found = _joined(
            [each.at(survivors(boxes[each.places], nms_threshold, nms_eta, normalized)) for each in classes]
        )
        found = found.at(best_first(found.scores, keep_top_k))
        images.append(found.at(np.lexsort([-found.scores if scores.ndim == 3 else found.places, found.labels])))
    rows, indices, counts = _outputs(images, boxes)
    return rows, indices, counts, (np.cumsum(np.append(0, counts)),)


@kernel(host=True)
def _mark_no_detections(x: Array, lod: Lod) -> tuple[Array, Lod]:
    """The first `multiclass_nms` gives [[-1]] where it finds nothing."""
    return (x, lod) if len(x) else (np.full((1, 1), -1, x.dtype), (np.arange(2),))


@kernel(host=True, check=_check_boxes, no_grad=True)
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
    if bboxes.shape[2] != 4:
        raise ValueError(f"expected boxes of 4 coordinates, got {bboxes.shape[2]}")
    boxes, images = bboxes.reshape(-1, 4), []

    def decayed(found: _Detections) -> _Detections:
        """Each score falls with the overlap of better boxes, the less so as those are overlapped themselves."""
        better = np.tri(len(found.places), k=-1, dtype=bool)
        overlap = np.where(better, _overlap(boxes[found.places, None], boxes[found.places], normalized), 0)
        covered = np.fmax.reduce(overlap, 1, initial=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            decay = (
                np.exp((covered**2 - overlap**2) * gaussian_sigma) if use_gaussian else (1 - overlap) / (1 - covered)
            )
        return found._replace(scores=found.scores * np.fmin.reduce(decay, 1, where=better, initial=1))

    for image in _shared_boxes(scores):
        found = _joined(list(map(decayed, _candidates(*image, background_label, score_threshold, nms_top_k))))
        found = found.at(found.scores > post_threshold)
        images.append(found.at(best_first(found.scores, keep_top_k)))
    return _outputs(images, boxes)


@kernel(host=True)
def nms(x: Array, *, threshold: float = 1.0) -> Array:
    """The boxes come best first. Unlike in `survivors`, those without an area never suppress each other."""
    if x.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape [n, 4], got {list(x.shape)}")
    kept, waiting = [], np.arange(len(x))
    while waiting.size:
        kept.append(waiting[0])
        waiting = waiting[1:][~(_overlap(x[waiting[0]], x[waiting[1:]], True) > threshold)]
    return np.array(kept, np.int64)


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
            if _overlap(boxes[new], boxes[run, None], normalized)[0] > nms_threshold:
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
