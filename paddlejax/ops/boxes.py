"""Anchors, and the boxes that a detector's outputs stand for."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Floats, Ints, Namespace
from paddlejax.ops.registry import kernel


def _check_prior_box(input: Array, image: Array, *, min_sizes: Floats, max_sizes: Floats, **_: object) -> None:
    if input.ndim != 4 or image.ndim != 4:
        raise ValueError(f"expected two batches of images, got shapes {list(input.shape)} and {list(image.shape)}")
    if not min_sizes or len(max_sizes) not in (0, len(min_sizes)):
        raise ValueError(f"max_sizes {list(max_sizes)} must be empty or pair up with min_sizes {list(min_sizes)}")


@kernel(check=_check_prior_box, no_grad=True)
def prior_box(
    input: Array,
    image: Array,
    *,
    min_sizes: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    variances: Floats = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for number, side in enumerate(min_sizes):
        group = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            group.insert(1 if min_max_aspect_ratios_order else len(group), (math.sqrt(side * max_sizes[number]),) * 2)
        sizes += group

    dtype = jnp.promote_types(input.dtype, "float32")
    extent, cells = (xp.stack([xp.asarray(size, dtype) for size in each.shape[:1:-1]]) for each in (image, input))
    step = xp.asarray([step_w, step_h], dtype) if step_w and step_h else extent / cells
    centres = ((cell_corners(input, dtype, xp) + offset) * step)[:, :, None]
    half = xp.asarray(sizes, dtype) / 2
    boxes = xp.concatenate([(centres - half) / extent, (centres + half) / extent], -1).astype(input.dtype)
    return xp.clip(boxes, 0, 1) if clip else boxes, xp.broadcast_to(xp.asarray(variances, input.dtype), boxes.shape)


def cell_corners(features: Array, dtype: object, xp: Namespace) -> Array:
    """The (x, y) of each cell of a feature map."""
    height, width = features.shape[2:]
    return xp.stack(xp.meshgrid(xp.arange(width, dtype=dtype), xp.arange(height, dtype=dtype)), -1)


def _check_yolo_box(x: Array, img_size: Array, *, anchors: Ints, class_num: int, iou_aware: bool, **_: object) -> None:
    channels = len(anchors) // 2 * (5 + class_num + iou_aware)
    if x.ndim != 4 or x.shape[1] != channels or img_size.shape != (x.shape[0], 2):
        shapes = f"{list(x.shape)} and {list(img_size.shape)}"
        raise ValueError(f"expected {channels} channels and two sizes for each image, got shapes {shapes}")


@kernel(check=_check_yolo_box, no_grad=True)
def yolo_box(
    x: Array,
    img_size: Array,
    *,
    anchors: Ints = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    (batch, _, height, width), count = x.shape, len(anchors) // 2
    fields = jnp.moveaxis(x[:, count * iou_aware :].reshape(batch, count, 5 + class_num, height, width), 2, -1)
    confidence = jax.nn.sigmoid(fields[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * jax.nn.sigmoid(x[:, :count, ..., None]) ** iou_aware_factor

    extent = img_size[:, None, None, None, ::-1].astype(x.dtype)
    cell = extent / jnp.stack([jnp.asarray(size, x.dtype) for size in (width, height)])
    shift = (jax.nn.sigmoid(fields[..., :2]) - 0.5) * scale_x_y + 0.5
    centres = (cell_corners(x, x.dtype, jnp) + shift) * cell
    half = (
        jnp.exp(fields[..., 2:4]) * jnp.asarray(anchors, x.dtype).reshape(-1, 1, 1, 2) * cell / (2 * downsample_ratio)
    )
    low, high = centres - half, centres + half
    boxes = jnp.concatenate([jnp.maximum(low, 0), jnp.minimum(high, extent - 1)] if clip_bbox else [low, high], -1)
    scores = confidence * jax.nn.sigmoid(fields[..., 5:])
    boxes, scores = (jnp.where(confidence < conf_thresh, 0, each) for each in (boxes, scores))
    return boxes.reshape(batch, count * height * width, 4), scores.reshape(batch, count * height * width, class_num)


def _check_box_coder(prior_box: Array, target_box: Array, *, code_type: str, axis: int, **_: object) -> None:
    rank = {"encode_center_size": 2, "decode_center_size": 3}.get(code_type)
    if rank is None or axis not in (0, 1):
        raise ValueError(f"unknown code_type {code_type!r} or axis {axis}")
    if prior_box.shape[1:] != (4,) or target_box.shape[rank - 1 :] != (4,):
        raise ValueError(f"{code_type} does not take shapes {list(prior_box.shape)} and {list(target_box.shape)}")


@kernel(check=_check_box_coder, no_grad=True)
def box_coder(
    prior_box: Array,
    prior_box_var: Array | None,
    target_box: Array,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Floats = (),
    xp: Namespace = jnp,
) -> Array:
    encode, edge = code_type == "encode_center_size", int(not box_normalized)  # Boxes in pixels include both edges.
    spread = xp.asarray([variance or [1] * 4], target_box.dtype) if prior_box_var is None else prior_box_var
    if axis == 1 and not encode:
        prior_box, spread = prior_box[:, None], spread[:, None]
    size = prior_box[..., 2:] - prior_box[..., :2] + edge
    centre = prior_box[..., :2] + size / 2
    if encode:
        low, high = target_box[:, None, :2], target_box[:, None, 2:]
        return (
            xp.concatenate([((low + high) / 2 - centre) / size, xp.log(abs((high - low + edge) / size))], -1) / spread
        )
    deltas = target_box * spread
    centre, half = centre + deltas[..., :2] * size, xp.exp(deltas[..., 2:]) * size / 2
    return xp.concatenate([centre - half, centre + half - edge], -1)
