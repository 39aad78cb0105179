"""Ops on boxes, regions and image files."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.vision._convolutions import ConvNormActivation, DeformConv2D, deform_conv2d
from paddlejax.vision._regions import (
    PSRoIPool,
    RoIAlign,
    RoIPool,
    distribute_fpn_proposals,
    generate_proposals,
    psroi_pool,
    roi_align,
    roi_pool,
)
from paddlejax.vision._yolo_loss import yolo_loss

__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder", "decode_jpeg",
    "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms", "nms", "prior_box", "psroi_pool",
    "read_file", "roi_align", "roi_pool", "yolo_box", "yolo_loss",
]  # fmt: skip


def read_file(filename: str, name: str | None = None) -> Tensor:
    """A file's bytes, as uint8. It is read at once, in static mode too."""
    return from_array(np.fromfile(filename, np.uint8))


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """The [channels, height, width] pixels of a JPEG file's bytes. `mode` is unchanged, gray or rgb."""
    from PIL import Image

    if mode not in (modes := {"unchanged": None, "gray": "L", "rgb": "RGB"}):
        raise InvalidArgument(f"mode must be one of {list(modes)}, got {mode!r}")
    try:
        image = Image.open(io.BytesIO(x.numpy().tobytes()), formats=["JPEG"]).convert(modes[mode])
    except OSError as error:
        raise InvalidArgument(f"decode_jpeg was not given a whole JPEG file: {error}") from None
    return from_array(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The positions of the [x1, y1, x2, y2] boxes that no better box of their category overlaps, best first.

    Without `scores`, an earlier box is better.
    """
    if boxes._shape[1:] != (4,):
        raise InvalidArgument(f"boxes must have shape [n, 4], got {list(boxes._shape)}")
    if category_idxs is not None and categories is None:
        raise AssertionError("category_idxs needs categories, the list of those to keep")
    wanted, limit = np.unique(np.asarray(() if categories is None else categories)), -1 if top_k is None else top_k
    if any(map(is_symbolic, (boxes, scores, category_idxs))):
        kept = _nms_in_paddles_ops(boxes, iou_threshold, scores, category_idxs, wanted.tolist())
        return kept if isinstance(limit, int) and limit < 0 else kept[:limit]
    # Callers list the categories that an image has, so the list is repeated up to a length that seldom changes.
    listed = None if category_idxs is None else from_array(np.resize(wanted, -(-wanted.size // 128) * 128))
    return call("_ranked_nms", boxes, scores, category_idxs, listed, threshold=iou_threshold, limit=limit)


def _nms_in_paddles_ops(
    boxes: Tensor, threshold: float, scores: Tensor | None, kinds: Tensor | None, wanted: Sequence[int]
) -> Tensor:
    """For a graph, which may be saved."""
    order = T.arange(boxes._shape[0]) if scores is None else (-scores).argsort(stable=True)
    boxes = boxes.gather(order)
    if kinds is None:
        return order.gather(call("nms", boxes, threshold=threshold))
    groups = [(kinds.gather(order) == kind).nonzero().flatten() for kind in wanted]
    kept = [group.gather(call("nms", boxes.gather(group), threshold=threshold)) for group in groups]
    return order.gather(T.concat([order[:0], *kept]).sort())


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower the scores [batch, classes, boxes] of overlapped boxes, and keep those still above `post_threshold`.

    Returns rows of [class, score, x1, y1, x2, y2], each image's number of rows, and each row's place among the boxes.
    """
    rows, places, counts = call(
        "matrix_nms",
        bboxes,
        scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        post_threshold=post_threshold,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    return rows, counts if return_rois_num else None, places if return_index else None


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The boxes [batch, n, 4] and scores [batch, n, classes] that a YOLOv3 head predicts; zeros below `conf_thresh`."""
    return call(
        "yolo_box",
        x,
        img_size,
        anchors=anchors,
        class_num=class_num,
        conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=scale_x_y,
        iou_aware=iou_aware,
        iou_aware_factor=iou_aware_factor,
    )


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float] | float,
    max_sizes: Sequence[float] | float | None = None,
    aspect_ratios: Sequence[float] | float = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's default boxes for each cell of the feature map `input`, as [height, width, n, 4], and their variances."""
    if np.size(steps) != 2:
        raise InvalidArgument(f"steps must be a width and a height, got {steps}")
    return call(
        "prior_box",
        input,
        image,
        min_sizes=np.ravel(min_sizes).tolist(),
        max_sizes=[size for size in np.ravel(max_sizes or ()).tolist() if size > 0],
        aspect_ratios=np.ravel(aspect_ratios).tolist(),
        variances=variance,
        flip=flip,
        clip=clip,
        step_w=steps[0],
        step_h=steps[1],
        offset=offset,
        min_max_aspect_ratios_order=min_max_aspect_ratios_order,
    )


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float],
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Boxes as offsets from each of `prior_box` or, with `decode_center_size`, such offsets as boxes."""
    if not isinstance(prior_box_var, Tensor | list | tuple):
        raise InvalidType(f"prior_box_var must be a Tensor or a list, got {type(prior_box_var).__name__}")
    each, shared = (prior_box_var, ()) if isinstance(prior_box_var, Tensor) else (None, prior_box_var)
    options = {"code_type": code_type, "box_normalized": box_normalized, "axis": axis, "variance": shared}
    return call("box_coder", prior_box, each, target_box, **options)
