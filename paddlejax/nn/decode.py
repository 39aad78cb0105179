"""Generating sequences with a recurrent cell."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import functional as F
from paddlejax.nn.layer.rnn import _first_tensor, _map_nested

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_IMPOSSIBLE = -1e9  # A log probability.


class Decoder:
    """What `dynamic_decode` drives."""

    tracks_own_finished = False

    def initialize(self, inits: Any) -> Any:
        """The first inputs, states and flags for finished sequences."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> Any:
        """One step's outputs, and the next states, inputs and flags."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """The final outputs and states, from the stacked outputs of all steps."""
        return outputs, final_states


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences of each sample. Its tensors start with [batch, beam]."""

    tracks_own_finished = True

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Tensor] | None = None,
        output_fn: Callable[..., Tensor] | None = None,
    ) -> None:
        self.cell, self.start_token, self.end_token, self.beam_size = cell, start_token, end_token, beam_size
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Each sample repeated for its beams, as the cell sees them."""
        return x.repeat_interleave(beam_size, 0)

    def _split(self, x: Tensor) -> Tensor:
        return x.reshape([-1, self.beam_size, *x._shape[1:]])

    def _embedded(self, ids: Tensor) -> Tensor:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)

    def initialize(self, inits: Any) -> Any:
        shape = [_first_tensor(inits)._shape[0], self.beam_size]
        cell_states = _map_nested(lambda x: self._split(x.repeat_interleave(self.beam_size, 0)), inits)
        # The beams start alike, so only the first may be continued.
        log_probs = T.to_tensor([[0.0] + [_IMPOSSIBLE] * (self.beam_size - 1)] * shape[0])
        states = self.StateWrapper(cell_states, log_probs, T.zeros(shape, "bool"), T.zeros(shape, "int64"))
        return self._embedded(T.full(shape, self.start_token, "int64")), states, states.finished

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> Any:
        merged = _map_nested(lambda x: x.flatten(0, 1), (inputs, states.cell_states))
        logits, cell_states = _map_nested(self._split, self.cell(*merged, **kwargs))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        batch, _, vocabulary = logits._shape
        only_end = T.arange(vocabulary).not_equal(self.end_token).astype(logits.dtype) * _IMPOSSIBLE
        gains = T.where(states.finished[..., None], only_end, F.log_softmax(logits))
        scores, best = (states.log_probs[..., None] + gains).flatten(1).topk(self.beam_size)
        parents, ids, samples = best // vocabulary, best % vocabulary, T.arange(batch)[:, None]
        kept = cell_states, states.finished, states.lengths
        cell_states, finished, lengths = _map_nested(lambda x: x[samples, parents], kept)
        lengths, finished = lengths + (~finished).astype("int64"), finished | (ids == self.end_token)
        states = self.StateWrapper(cell_states, scores, finished, lengths)
        return self.OutputWrapper(scores, ids, parents), states, self._embedded(ids), finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        return F.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def _unless(finished: Tensor, old: Tensor, new: Tensor) -> Tensor:
    return T.where(finished.reshape([*finished._shape, *[1] * (new.ndim - finished.ndim)]), old, new)


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step until all sequences end, or past step `max_step_num`. Returns the outputs, states and perhaps lengths.

    With `impute_finished`, a finished sequence keeps its states. `is_test` is a hint, and does nothing.
    """
    inputs, states, finished = decoder.initialize(inits)
    lengths, steps = T.zeros(finished.shape, "int64"), []
    for time in itertools.count():
        output, fresh, inputs, ended = decoder.step(T.full([1], time, "int64"), inputs, states, **kwargs)
        steps.append(output)
        if decoder.tracks_own_finished:
            states, finished, lengths = fresh, ended, getattr(fresh, "lengths", lengths)
        else:
            states = _map_nested(partial(_unless, finished), states, fresh) if impute_finished else fresh
            finished, lengths = finished | ended, lengths + (~finished).astype("int64")
        if finished.all() or (max_step_num is not None and time >= max_step_num):
            break
    outputs, states = decoder.finalize(_map_nested(lambda *each: T.stack(each), *steps), states, lengths)
    outputs = outputs if output_time_major else _map_nested(lambda x: x.moveaxis(0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
