"""Decoding the best sequence of tags."""

from __future__ import annotations

from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import Layer

__all__ = ["ViterbiDecoder", "viterbi_decode"]


def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The score and the tags of the best path through each of [batch, steps, tags], up to the longest length.

    With `include_bos_eos_tag`, the last tag stands for a sequence's start and the one before it for its end.
    """
    options = {"include_bos_eos_tag": include_bos_eos_tag}
    if (
        not is_symbolic(potentials)
        and potentials.ndim == 3
        and (longest := lengths.numpy().max(initial=0)) <= potentials.shape[1]
    ):
        return call("_viterbi_all_steps", potentials[:, :longest], transition_params, lengths, **options)
    return call("viterbi_decode", potentials, transition_params, lengths=lengths, **options)


class ViterbiDecoder(Layer):
    """`viterbi_decode` with these transitions."""

    def __init__(self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None) -> None:
        super().__init__()
        self.transitions, self.include_bos_eos_tag, self.name = transitions, include_bos_eos_tag, name

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
