"""The anchors, box arithmetic and pooling of two-stage and older detectors."""

from __future__ import annotations

import itertools
import math

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.boxes import cell_corners
from paddlejax.ops.declaration import Array, Floats, Ints, Lod, Namespace
from paddlejax.ops.pooling import pool2d
from paddlejax.ops.regions import images_of, round_half_away
from paddlejax.ops.registry import kernel


@kernel(no_grad=True)
def anchor_generator(
    input: Array,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    stride: Floats = (16.0, 16.0),
    offset: float = 0.5,
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    step, ratios = np.array(stride, input.dtype), np.array(aspect_ratios, input.dtype)
    widths = round_half_away(np.sqrt(step.prod() / ratios), np)
    shapes = np.stack([widths, round_half_away(widths * ratios, np)], -1)[:, None]
    half = (shapes * (np.array(anchor_sizes, input.dtype)[:, None] / step) - 1).reshape(-1, 2) / 2
    centres = (cell_corners(input, input.dtype, xp) * step + offset * (step - 1))[:, :, None]
    boxes = xp.concatenate([centres - half, centres + half], -1)
    return boxes, xp.broadcast_to(xp.asarray(variances, input.dtype), boxes.shape)


@kernel(no_grad=True)
def _density_prior_box(
    input: Array,
    image: Array,
    *,
    variances: Floats,
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    fixed_sizes: Floats = (),
    fixed_ratios: Floats = (),
    densities: Ints = (),
    xp: Namespace = jnp,
) -> tuple[Array, Array]:
    if len(fixed_sizes) != len(densities):
        raise ValueError(f"fixed_sizes {list(fixed_sizes)} must pair up with densities {list(densities)}")
    extent, cells = (np.array(each.shape[:1:-1], input.dtype) for each in (image, input))
    step = np.array([step_w, step_h], input.dtype) if step_w and step_h else extent / cells
    cell, corners = int(step.mean()), []
    for size, density in zip(fixed_sizes, densities):
        shifts = (np.arange(density) + 0.5) * (cell // density) - cell / 2
        for ratio, y, x in itertools.product(fixed_ratios, shifts, shifts):
            wide, high = size * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2
            corners.append([[x - wide, y - high], [x + wide, y + high]])
    centres = ((cell_corners(input, input.dtype, xp) + offset) * step)[:, :, None, None]
    ends = (centres + np.array(corners, input.dtype)) / extent
    boxes = xp.concatenate([xp.maximum(ends[..., 0, :], 0), xp.minimum(ends[..., 1, :], 1)], -1)
    boxes = boxes.reshape(-1, 4) if flatten_to_2d else boxes
    return xp.clip(boxes, 0, 1) if clip else boxes, xp.broadcast_to(xp.asarray(variances, input.dtype), boxes.shape)


def shifted_boxes(boxes: Array, deltas: Array, edge: int, most: float, xp: Namespace) -> Array:
    """Moved by fractions of their size and scaled by logarithms up to `most`. `edge` is 1 if both edges count."""
    size = boxes[..., 2:] - boxes[..., :2] + edge
    centre, half = boxes[..., :2] + size / 2 + deltas[..., :2] * size, xp.exp(deltas[..., 2:].clip(max=most)) * size / 2
    return xp.concatenate([centre - half, centre + half - edge], -1)


@kernel(no_grad=True)
def _box_decoder_and_assign(
    prior_box: Array, prior_box_var: Array | None, target_box: Array, box_score: Array, *, box_clip: float = 4.135
) -> tuple[Array, Array]:
    spread = 1 if prior_box_var is None else prior_box_var.reshape(-1)[:4]
    boxes = shifted_boxes(prior_box[:, None], target_box.reshape(*box_score.shape, 4) * spread, 1, box_clip, jnp)
    best = box_score.at[:, 0].set(-1).argmax(1)  # The background wins only where no other class can.
    assigned = jnp.where(best[:, None] > 0, boxes[jnp.arange(best.shape[0]), best], prior_box)
    return boxes.reshape(target_box.shape), assigned


@kernel(no_grad=True)
def box_clip(input: Array, im_info: Array, lod: Lod | None = None) -> Array:
    last = round_half_away(im_info[:, 1::-1] / im_info[:, 2:]) - 1
    last = jnp.tile(last[images_of(input, im_info.shape[0], None, lod)], input.shape[-1] // 2)
    return jnp.maximum(jnp.minimum(input, jnp.expand_dims(last, tuple(range(1, input.ndim - 1)))), 0)


@kernel(no_grad=True)
def _iou_similarity(x: Array, y: Array, *, box_normalized: bool = True, xp: Namespace = jnp) -> Array:
    x, edge = x[:, None], int(not box_normalized)
    sides = xp.minimum(x[..., 2:], y[:, 2:]) - xp.maximum(x[..., :2], y[:, :2]) + edge
    common, areas = xp.maximum(sides, 0).prod(-1), [(each[..., 2:] - each[..., :2] + edge).prod(-1) for each in (x, y)]
    return common / (areas[0] + areas[1] - common + 1e-10)


@kernel(no_grad=True)
def _polygon_box_transform(input: Array, *, xp: Namespace = jnp) -> Array:
    """Offsets from the cells of a map at a quarter of the image's size, as coordinates."""
    return 4 * xp.tile(xp.moveaxis(cell_corners(input, input.dtype, xp), -1, 0), (input.shape[1] // 2, 1, 1)) - input


@kernel
def _spp(x: Array, *, pyramid_height: int, pooling_type: str) -> Array:
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        window = [-(-size // bins) for size in x.shape[2:]]
        paddings = [(side * bins - size + 1) // 2 for side, size in zip(window, x.shape[2:])]
        pooled = pool2d(x, kernel_size=window, strides=window, paddings=paddings, pooling_type=pooling_type)
        levels.append(pooled[:, :, :bins, :bins].reshape(x.shape[0], x.shape[1] * bins**2))
    return jnp.concatenate(levels, 1)
