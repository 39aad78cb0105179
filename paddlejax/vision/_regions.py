"""Proposing regions of an image, and pooling each to a fixed size."""

from __future__ import annotations

from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import Layer
from paddlejax.nn.functional._arguments import per_axis

__all__ = [
    "PSRoIPool", "RoIAlign", "RoIPool", "distribute_fpn_proposals", "generate_proposals", "psroi_pool", "roi_align",
    "roi_pool",
]  # fmt: skip


def _pooled(op: str, x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Any, **options: Any) -> Any:
    rows, columns = per_axis(output_size, 2, "output_size")
    if op == "psroi_pool":
        if x.ndim != 4 or rows * columns == 0:
            raise InvalidArgument(f"psroi_pool cannot pool shape {x.shape} to {rows} by {columns}")
        options["output_channels"] = x.shape[1] // (rows * columns)
    return call(op, x, boxes, boxes_num, pooled_height=rows, pooled_width=columns, **options)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """The mean of bilinear samples in each bin of each [x1, y1, x2, y2] box. `boxes_num` counts each image's boxes."""
    options = {"spatial_scale": spatial_scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
    return _pooled("roi_align", x, boxes, boxes_num, output_size, **options)


def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Tensor:
    """The maximum in each bin of each box."""
    return _pooled("roi_pool", x, boxes, boxes_num, output_size, spatial_scale=spatial_scale)[0]


def psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: Any, spatial_scale: float = 1.0, name: str | None = None
) -> Tensor:
    """The mean in each bin of each box, where each bin has channels of its own."""
    return _pooled("psroi_pool", x, boxes, boxes_num, output_size, spatial_scale=spatial_scale)


class _Pool(Layer):
    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_Pool):
    """`roi_align` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_Pool):
    """`roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_Pool):
    """`psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The best boxes that a region proposal network makes of its anchors, their scores, and each image's count."""
    limits = {"pre_nms_top_n": pre_nms_top_n, "post_nms_top_n": post_nms_top_n, "min_size": min_size}
    options = {"nms_thresh": nms_thresh, "eta": eta, "pixel_offset": pixel_offset, **limits}
    boxes, best, counts = call("generate_proposals", scores, bbox_deltas, img_size, anchors, variances, **options)
    return boxes, best, counts if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """The boxes of each pyramid level by their size, the order that restores them, and each level's `rois_num`."""
    if not 0 < min_level <= max_level:
        raise AssertionError(f"the levels must be positive and in order, got {min_level} and {max_level}")
    levels = {"min_level": min_level, "max_level": max_level, "refer_level": refer_level, "refer_scale": refer_scale}
    boxes, counts, order = call("distribute_fpn_proposals", fpn_rois, rois_num, pixel_offset=pixel_offset, **levels)
    return list(boxes), order, None if rois_num is None else list(counts)
