"""How to say, in ops that a format has, an op or a form of one that it lacks.

A spelling takes an `Emitter` and the op's arguments, and returns the op's outputs. Every tensor has a `type`. What it
emits is spelt in turn, except for the op itself. What it cannot say is a NotImplementedError with the reason.
"""

from paddlejax.io.formats.spellings import (
    detection,
    fused,
    layers,
    legacy,
    mathematics,
    measures,
    portable,
    ranks,
    sequences,
)
from paddlejax.io.formats.spellings.table import SPELLINGS

__all__ = [
    "SPELLINGS",
    "detection",
    "fused",
    "layers",
    "legacy",
    "mathematics",
    "measures",
    "portable",
    "ranks",
    "sequences",
]
