"""Sequences of tokens: searching for them with a beam, reading them off CTC steps, and comparing them."""

from __future__ import annotations

import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

from paddlejax.ops.declaration import Array, Arrays, Lod, TensorArray
from paddlejax.ops.registry import IndexRange, kernel
from paddlejax.ops.sequence import innermost_offsets
from paddlejax.ops.sequence_layout import live_steps, offsets_of


def _check_tree(ids: Array, parents: Array) -> None:
    if ids.ndim != 3 or ids.shape != parents.shape:
        raise ValueError(f"expected two tensors of one 3-D shape, got {list(ids.shape)} and {list(parents.shape)}")


def _parent_range(ids: Array, parents: Array) -> IndexRange:
    return IndexRange(parents[1:], 0, ids.shape[2])


@kernel(check=_check_tree, indices=_parent_range)
def gather_tree(ids: Array, parents: Array) -> Array:
    def step(beams: Array, given: Arrays) -> tuple[Array, Array]:
        beams, tokens = (jnp.take_along_axis(each, beams, 1, mode="clip") for each in given)
        return beams, tokens

    last = jnp.broadcast_to(jnp.arange(ids.shape[2], dtype=parents.dtype), ids.shape[1:])
    return lax.scan(step, last, (parents, ids), reverse=True)[1]


@kernel(host=True, no_grad=True)
def beam_search(
    pre_ids: Array,
    pre_scores: Array,
    ids: Array | None,
    scores: Array,
    scores_lod: Lod,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Array, Array, Array, Lod]:
    """One step. The result's LoD has the prefixes of each source, and then the continuations of each prefix."""
    if not 0 <= level < len(scores_lod or ()):
        raise ValueError(f"scores has no LoD level {level}")
    sources = scores_lod[level]
    for inner in scores_lod[level + 1 :]:
        sources = inner[sources]
    scores = scores.reshape(len(scores), np.prod(scores.shape[1:], dtype=int))
    ended, pre_scores = pre_ids.reshape(-1, 1) == end_id, pre_scores.reshape(-1, 1)
    columns = np.arange(scores.shape[1])
    ids = np.where(ended, end_id, columns if ids is None else ids.reshape(scores.shape))
    scores = np.where(ended, pre_scores, scores if is_accumulated else pre_scores + np.log(scores))
    offered = ~ended | (columns == 0)  # A finished prefix competes once, as it is.
    chosen = []
    for start, end in itertools.pairwise(sources):
        rows, places = np.nonzero(offered[start:end])
        rows = rows + start
        best = np.lexsort((-rows, -scores[rows, places]))[:beam_size]
        if not ended[rows[best]].all():  # Otherwise this source is done.
            chosen += sorted(zip(rows[best], places[best]), key=lambda pair: pair[0])
    rows, places = np.array(chosen, np.int64).reshape(-1, 2).T
    lod = sources, offsets_of(np.bincount(rows, minlength=sources[-1]))
    return ids[rows, places, None].astype(np.int64), scores[rows, places, None], rows.astype(np.int32), lod


@kernel(host=True, no_grad=True)
def _beam_search_decode(
    ids: TensorArray, scores: TensorArray, lod: Lod, *, beam_size: int, end_id: int
) -> tuple[Array, Array, Lod]:
    """Each source's sentences, best first. `lod` holds the LoD of each step, and so tells `beam_size` too."""
    if not ids or not lod or not len(ids) == len(scores) == len(lod) or any(len(each or ()) != 2 for each in lod):
        raise ValueError("expected ids and scores for one step or more, each with two levels of LoD")

    def sentence(last: int, row: int) -> list[tuple[int, float]]:
        words = []
        for step in range(last, -1, -1):
            if ids[step].flat[row] != end_id or step == last:
                words.append((ids[step].flat[row], scores[step].flat[row]))
            row = int(np.searchsorted(lod[step][1], row, "right")) - 1
        return words[::-1]

    groups = []
    for source in range(len(lod[0][0]) - 1):
        rows = [range(*inner[outer[source : source + 2]]) for outer, inner in lod]
        last = max((step for step, each in enumerate(rows) if each), default=0)
        groups.append(sorted((sentence(last, row) for row in rows[last]), key=lambda words: -words[-1][1]))
    sentences = list(itertools.chain(*groups))
    words = list(itertools.chain(*sentences))
    return (
        np.array([word for word, _ in words], ids[0].dtype),
        np.array([score for _, score in words], scores[0].dtype),
        tuple(offsets_of(list(map(len, level))) for level in (groups, sentences)),
    )


def _token_lists(tokens: Array, lengths: Array | None, lod: Lod | None) -> list[Array]:
    if lengths is None:
        return np.split(tokens.ravel(), innermost_offsets(lod, np)[1:-1])
    return [row[live].ravel() for row, live in zip(tokens, live_steps(tokens, lengths))]


@kernel(host=True)
def ctc_align(
    input: Array,
    input_length: Array | None,
    lod: Lod | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Array, Array, Lod]:
    texts = [
        steps[(steps != blank) & ((np.diff(steps, prepend=-1) != 0) | (not merge_repeated))]
        for steps in _token_lists(input, None if lod else input_length, lod)
    ]
    lengths, tokens = np.array(list(map(len, texts)), input.dtype).reshape(-1, 1), np.concatenate(texts)
    if lod:
        return tokens[:, None] if len(tokens) else np.full((1, 1), -1, input.dtype), lengths, (offsets_of(lengths),)
    padded = np.full(input.shape[:2], padding_value, input.dtype)
    padded[live_steps(padded, lengths)] = tokens
    return padded.reshape(input.shape), lengths, ()


def _levenshtein(guess: Array, truth: Array) -> int:
    costs = steps = np.arange(len(truth) + 1)
    for token in guess:
        costs = np.append(costs[0] + 1, np.minimum(costs[1:] + 1, costs[:-1] + (truth != token)))
        costs = np.minimum.accumulate(costs - steps) + steps  # Insertions.
    return int(costs[-1])


@kernel(host=True)
def edit_distance(
    hyps: Array,
    refs: Array,
    hypslength: Array | None = None,
    refslength: Array | None = None,
    lod: Lod | None = None,
    refs_lod: Lod | None = None,
    *,
    normalized: bool = False,
) -> tuple[Array, Array, Lod]:
    guesses, truths = _token_lists(hyps, hypslength, lod), _token_lists(refs, refslength, refs_lod)
    if len(guesses) != len(truths):
        raise ValueError(f"there are {len(guesses)} hypotheses but {len(truths)} references")
    if normalized and not all(map(len, truths)):
        raise ValueError("a distance cannot be normalized by an empty reference")
    distances = [_levenshtein(a, b) / (len(b) if normalized else 1) for a, b in zip(guesses, truths)]
    return np.array([len(truths)], np.int64), np.array(distances, np.float32).reshape(-1, 1), ()
