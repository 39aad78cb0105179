"""A convolution whose taps are each moved by a learnt offset."""

from __future__ import annotations

import itertools

import jax.numpy as jnp

from paddlejax.ops.declaration import Array, Ints
from paddlejax.ops.registry import kernel


@kernel
def deformable_conv(
    x: Array,
    offset: Array,
    filter: Array,
    mask: Array | None = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 64,  # A tuning hint.
) -> Array:
    if x.ndim != 4 or filter.ndim != 4 or x.shape[1] != filter.shape[1] * groups or filter.shape[0] % groups:
        raise ValueError(f"a filter {list(filter.shape)} in {groups} groups does not suit images {list(x.shape)}")
    (batch, channels, height, width), taps = x.shape, filter.shape[2] * filter.shape[3]
    if deformable_groups < 1 or channels % deformable_groups:
        raise ValueError(f"{channels} channels cannot form {deformable_groups} deformable groups")
    ys, xs = (  # Each is [place in the output, tap].
        jnp.arange((size + 2 * pad - gap * (n - 1) - 1) // step + 1)[:, None] * step - pad + jnp.arange(n) * gap
        for size, n, step, pad, gap in zip(x.shape[2:], filter.shape[2:], strides, paddings, dilations)
    )
    grid = ys.shape[0], xs.shape[0]
    for name, given, each in (("offset", offset, 2), ("mask", mask, 1)):
        if given is not None and given.shape != (wanted := (batch, deformable_groups * taps * each, *grid)):
            raise ValueError(f"{name} must have shape {list(wanted)}, got {list(given.shape)}")

    def by_tap(values: Array) -> Array:
        """As [image, row, column, the tap's row, the tap's column, deformable group]."""
        values = values.reshape(batch, deformable_groups, *filter.shape[2:], *grid).transpose(0, 4, 5, 2, 3, 1)
        return values.astype(jnp.promote_types(values.dtype, "float32"))

    down, across = by_tap(offset[:, ::2]), by_tap(offset[:, 1::2])
    down, across = (
        down + ys[:, None, :, None, None].astype(down.dtype),
        across + xs[:, None, :, None].astype(down.dtype),
    )
    pixels = jnp.moveaxis(x, 1, -1).reshape(batch, height, width, deformable_groups, channels // deformable_groups)
    images, strength = jnp.arange(batch).reshape(-1, 1, 1, 1, 1, 1), 1 if mask is None else by_tap(mask)
    patches: Array = 0
    for (row, a), (column, b) in itertools.product(_neighbours(down, height), _neighbours(across, width)):
        weight = (a * b * strength).astype(x.dtype)
        patches += pixels[images, row, column, jnp.arange(deformable_groups)] * weight[..., None]
    patches = patches.reshape(batch, *grid, taps, groups, filter.shape[1])
    out = jnp.einsum("nhwtgc,goct->ngohw", patches, filter.reshape(groups, -1, filter.shape[1], taps))
    return out.reshape(batch, filter.shape[0], *grid)


def _neighbours(at: Array, size: int) -> list[tuple[Array, Array]]:
    """The pixels on both sides of each position, with their weights. Those outside the image have none."""
    low = jnp.floor(at)
    return [
        (pixel.clip(0, size - 1).astype("int32"), jnp.where((at > -1) & (pixel >= 0) & (pixel < size), weight, 0))
        for pixel, weight in ((low, low + 1 - at), (low + 1, at - low))
    ]
