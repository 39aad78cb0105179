"""How to say, in ops that a format has, an op or a form of one that it lacks.

A decomposition takes an `Emitter` and the op's arguments, and returns the op's outputs. Every tensor has a `type`.
What it emits is decomposed in turn, except for the op itself. What it cannot say is a NotImplementedError.
"""

from paddlejax._formats.decompositions import (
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
from paddlejax._formats.decompositions.table import DECOMPOSITIONS

__all__ = [
    "DECOMPOSITIONS",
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
