"""Paddle's `paddle.text`."""

from paddlejax.text._viterbi import ViterbiDecoder, viterbi_decode
from paddlejax.text.datasets import WMT14, WMT16, Conll05st, Imdb, Imikolov, Movielens, UCIHousing

__all__ = [
    "WMT14",
    "WMT16",
    "Conll05st",
    "Imdb",
    "Imikolov",
    "Movielens",
    "UCIHousing",
    "ViterbiDecoder",
    "viterbi_decode",
]
