"""Ops that cut, join, repeat and pad sequences. Those with an underscore were dropped in Paddle 3."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from paddlejax.ops.declaration import Array, Arrays, DType, Ints, IntScalar, Lod, MaybeKnown, Namespace
from paddlejax.ops.registry import IndexRange, kernel
from paddlejax.ops.sampling import unfold
from paddlejax.ops.sequence import innermost_offsets, locate_rows


def offsets_of(lengths: Any) -> Array:
    """Where sequences of these lengths start, and where the last ends."""
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def _spans(x: Array, starts: Array, lengths: Array) -> tuple[Array, Lod]:
    """Runs of rows, each as a sequence."""
    offsets = offsets_of(lengths)
    return x[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)], (offsets,)


def _lengths_may_trace(args: Any) -> list[str]:
    return ["x"] if isinstance(args["max_len"], int) and args["max_len"] >= 0 else []


@kernel(may_trace=_lengths_may_trace)
def sequence_mask(x: MaybeKnown, *, max_len: IntScalar = -1, out_dtype: DType, xp: Namespace = jnp) -> Array:
    steps = xp.arange(int(np.max(x, initial=0)) if max_len < 0 else max_len)
    return (steps < x[..., None]).astype(out_dtype)


def _last_offset(x: Array, y: Array | None, y_lod: Lod | None, **_: object) -> IndexRange | None:
    return None if y is None or y_lod else IndexRange(y.reshape(-1)[-1:], x.shape[0], x.shape[0] + 1)


@kernel(indices=_last_offset, no_grad="y")
def lod_reset(
    x: Array, y: Array | None, lod: Lod | None, y_lod: Lod | None, *, target_lod: Ints = (), append: bool = False
) -> tuple[Array, Lod]:
    if y_lod:
        return x, y_lod
    if y is None and ([*target_lod[:1], *target_lod[-1:]] != [0, x.shape[0]] or np.any(np.diff(target_lod) < 0)):
        raise ValueError(f"target_lod must rise from 0 to {x.shape[0]}, got {list(target_lod)}")
    level = jnp.asarray(target_lod if y is None else y, int).reshape(-1)
    return x, (*lod, level) if append and lod else (level,)


@kernel(no_grad="y")
def im2sequence(
    x: Array,
    y: Array | None = None,
    *,
    kernels: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    out_stride: Ints = (1, 1),
    xp: Namespace = jnp,
) -> tuple[Array, Lod]:
    """Each image's patches as a sequence. Paddle looks at `y` and `out_stride` only in a batch of several."""
    if y is not None and x.shape[0] != 1:
        raise NotImplementedError("im2sequence with a size for each image")
    patches = unfold(x, kernel_sizes=kernels, strides=strides, paddings=paddings, dilations=(1, 1), xp=xp)
    images, width, count = patches.shape
    return patches.mT.reshape(images * count, width), (xp.arange(images + 1) * count,)


@kernel
def _sequence_concat(x: Arrays, lod: Lod) -> tuple[Array, Lod]:
    """`lod` holds one LoD for each tensor."""
    offsets = [innermost_offsets(each) for each in lod]
    if len({each.shape for each in offsets}) != 1:
        raise ValueError(f"the inputs differ in their numbers of sequences: {[len(each) - 1 for each in offsets]}")
    owners = jnp.concatenate([locate_rows(rows.shape[0], each)[0] for rows, each in zip(x, offsets)])
    return jnp.concatenate(x)[jnp.argsort(owners, stable=True)], (sum(offsets),)


@kernel
def _sequence_reverse(x: Array, lod: Lod) -> Array:
    offsets = innermost_offsets(lod)
    owners = locate_rows(x.shape[0], offsets)[0]
    return x[offsets[owners] + offsets[owners + 1] - 1 - jnp.arange(x.shape[0])]


@kernel(no_grad="y")
def _sequence_expand_as(x: Array, y: Array, y_lod: Lod) -> tuple[Array, Lod]:
    offsets = innermost_offsets(y_lod)
    if x.shape[0] != offsets.shape[0] - 1:
        raise ValueError(f"x must have a row for each of y's {offsets.shape[0] - 1} sequences, got {x.shape[0]}")
    return x[locate_rows(y.shape[0], offsets)[0]], y_lod


def _columns(x: Array, ids: Array, **_: object) -> IndexRange:
    return IndexRange(ids, 0, x.shape[1])


@kernel(indices=_columns)
def _sequence_scatter(x: Array, ids: Array, updates: Array, ids_lod: Lod) -> Array:
    offsets = innermost_offsets(ids_lod)
    if offsets.shape[0] - 1 > x.shape[0]:
        raise ValueError(f"x must have a row for each of {offsets.shape[0] - 1} sequences, got {x.shape[0]}")
    return x.at[locate_rows(ids.shape[0], offsets)[0], ids.reshape(-1)].add(updates.reshape(-1))


@kernel(host=True, no_grad="y")
def sequence_expand(x: Array, y: Array, lod: Lod | None, y_lod: Lod, *, ref_level: int = -1) -> tuple[Array, Lod]:
    """Each sequence of `x`, or each row, as many times as that level of `y` has members for it."""
    if not -1 <= ref_level < len(y_lod or ()) or not y_lod:
        raise ValueError(f"y has no LoD level {ref_level}")
    repeats, offsets = np.diff(y_lod[ref_level]), lod[0] if lod else np.arange(len(x) + 1)
    if not len(repeats):
        return x, lod or ()
    if len(repeats) != len(offsets) - 1:
        raise ValueError(f"x has {len(offsets) - 1} sequences, but y has {len(repeats)} at level {ref_level}")
    rows, levels = _spans(x, np.repeat(offsets[:-1], repeats), np.repeat(np.diff(offsets), repeats))
    return rows, levels if lod else ()


@kernel(host=True)
def _sequence_erase(x: Array, lod: Lod, *, tokens: Ints = ()) -> tuple[Array, Lod]:
    kept = ~np.isin(x.ravel(), tokens)
    offsets = offsets_of(kept)[innermost_offsets(lod, np)]
    return x.reshape(-1, 1)[kept], (*lod[:-1], offsets)


@kernel(host=True)
def _sequence_slice(x: Array, offset: Array, length: Array, lod: Lod) -> tuple[Array, Lod]:
    offsets, offset, length = innermost_offsets(lod, np), offset.ravel(), length.ravel()
    sizes = np.diff(offsets)
    if not len(offset) == len(length) == len(sizes) or np.any((offset < 0) | (length < 0) | (offset + length > sizes)):
        raise ValueError(f"offsets {offset} and lengths {length} do not fit sequences of lengths {sizes}")
    return _spans(x, offsets[:-1] + offset, length)


@kernel(host=True)  # To see that every sequence fills whole rows.
def _sequence_reshape(x: Array, lod: Lod, *, new_dim: int) -> tuple[Array, Lod]:
    elements = innermost_offsets(lod, np) * x.shape[1]
    if new_dim < 1 or np.any(elements % new_dim):
        raise ValueError(f"sequences of {np.diff(elements)} elements cannot be cut into rows of {new_dim}")
    return x.reshape(-1, new_dim), (elements // new_dim,)


@kernel(host=True)
def _sequence_pad(x: Array, pad_value: Array, lod: Lod, *, padded_length: int = -1) -> tuple[Array, Array, Lod]:
    lengths = np.diff(innermost_offsets(lod, np))
    longest = lengths.max(initial=0)
    steps = longest if padded_length == -1 else padded_length
    if steps < longest:
        raise ValueError(f"padded_length is {padded_length}, but a sequence has {longest} steps")
    padded = np.full((len(lengths), steps, *x.shape[1:]), pad_value, x.dtype)
    padded[np.arange(steps) < lengths[:, None]] = x
    return padded, lengths.astype(np.int64), ()


def live_steps(padded: Array, lengths: Array) -> Array:
    """Where a padded batch is not padding."""
    lengths = lengths.reshape(-1, 1)
    if padded.ndim < 2 or len(lengths) != len(padded) or np.any((lengths < 0) | (lengths > padded.shape[1])):
        raise ValueError(f"lengths {lengths.ravel()} do not fit a batch of shape {list(padded.shape)}")
    return np.arange(padded.shape[1]) < lengths


@kernel(host=True)
def _sequence_unpad(x: Array, length: Array) -> tuple[Array, Lod]:
    rows = x[live_steps(x, length)]
    return rows[:, None] if rows.ndim == 1 else rows, (offsets_of(length),)
