"""The best sequence of tags under a linear-chain CRF."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Known, Lod
from paddlejax.ops.registry import kernel
from paddlejax.ops.sequence import innermost_offsets, locate_rows


def _decode_rows(emission: Array, starts: Array, ends: Array, opening: Array, closing: Array, moves: Array) -> Arrays:
    """Viterbi over sequences laid end to end: each row's tag, and the best score of a sequence that ends there."""

    def forward(scores: Array, given: Arrays) -> tuple[Array, Arrays]:
        row, restart = given
        options = scores[:, None] + moves
        scores = row + jnp.where(restart, opening, options.max(0))
        return scores, (scores + closing, options.argmax(0))

    def backward(tag: Array, given: Arrays) -> tuple[Array, Array]:
        best_last, previous, restart = given
        tag = jnp.where(restart, best_last, tag)
        return jnp.take(previous, tag, mode="clip"), tag

    totals, pointers = lax.scan(forward, jnp.zeros_like(opening), (emission, starts))[1]
    tags = lax.scan(backward, jnp.zeros((), pointers.dtype), (totals.argmax(1), pointers, ends), reverse=True)[1]
    return tags, totals.max(1)


def _decode_padded(emission: Array, lengths: Array, *transitions: Array) -> Arrays:
    """The same for a padded batch: the tags, which are 0 in the padding, where they are not padding, and the scores."""
    steps, lengths = jnp.arange(emission.shape[1]), lengths.reshape(-1, 1)
    ends, live = steps == lengths - 1, steps < lengths
    tags, totals = jax.vmap(lambda rows, last: _decode_rows(rows, steps == 0, last, *transitions))(emission, ends)
    return jnp.where(live, tags, 0), live, jnp.where(ends, totals, 0).sum(1)


def _check_crf(emission: Array, transition: Array, length: Array | None, **_: object) -> None:
    if emission.ndim != (2 if length is None else 3) or transition.shape != (
        emission.shape[-1] + 2,
        emission.shape[-1],
    ):
        raise ValueError(f"emissions of shape {list(emission.shape)} do not suit transitions {list(transition.shape)}")


@kernel(check=_check_crf)
def crf_decoding(
    emission: Array, transition: Array, label: Array | None, length: Array | None, lod: Lod | None
) -> Array:
    """With a label, the result is 1 where the best tag equals it."""
    transitions = transition[0], transition[1], transition[2:]
    if length is None:
        _, starts, ends = locate_rows(emission.shape[0], innermost_offsets(lod))
        tags, live = _decode_rows(emission, starts, ends, *transitions)[0][:, None], True
    else:
        tags, live, _ = _decode_padded(emission, length, *transitions)
    return (tags if label is None else live & (tags == label.reshape(tags.shape))).astype(int)


def _check_viterbi(potentials: Array, transition_params: Array, lengths: Known, **_: object) -> None:
    shapes = [list(each.shape) for each in (potentials, transition_params, lengths)]
    if potentials.ndim != 3 or shapes[1:] != [shapes[0][2:] * 2, shapes[0][:1]]:
        raise ValueError(f"expected shapes [batch, steps, tags], [tags, tags] and [batch], got {shapes}")


@kernel(check=_check_viterbi, no_grad=True)
def viterbi_decode(
    potentials: Array, transition_params: Array, lengths: Known, *, include_bos_eos_tag: bool = True
) -> tuple[Array, Array]:
    longest = int(np.max(lengths, initial=0))
    if longest > potentials.shape[1]:
        raise ValueError(f"a length of {longest} exceeds the {potentials.shape[1]} steps of the input")
    return _viterbi_all_steps(
        potentials[:, :longest], transition_params, jnp.asarray(lengths), include_bos_eos_tag=include_bos_eos_tag
    )


@kernel(check=_check_viterbi, no_grad=True)
def _viterbi_all_steps(
    potentials: Array, transition_params: Array, lengths: Array, *, include_bos_eos_tag: bool
) -> tuple[Array, Array]:
    """The tags are as long as `potentials`, so the lengths are run-time values."""
    # The last two tags stand for a sequence's end and its start.
    closing, opening = transition_params[-2:] if include_bos_eos_tag else [jnp.zeros_like(transition_params[0])] * 2
    tags, _, scores = _decode_padded(potentials, lengths, opening, closing, transition_params)
    return scores, tags.astype(int)
