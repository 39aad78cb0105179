"""A saved program as a Layer, with classes and `forward` methods like those that it was saved from.

`lowering` turns the graph into steps: layers (`leaves`), arithmetic on shapes (`sizes`) and calls (`calls`).
`structure` groups those into blocks, and `classes` writes and instantiates them.
"""

from __future__ import annotations

from paddlejax._formats.saved import SavedProgram
from paddlejax.interop._recover.classes import layer_from
from paddlejax.interop._recover.lowering import lower
from paddlejax.interop._recover.structure import structured
from paddlejax.nn import Layer


def layer_of(saved: SavedProgram) -> Layer:
    """A trainable Layer in eval mode that takes the program's inputs and returns its output, or a tuple of several.

    Raises `Unimplemented` for an op on LoD offsets or on a tensor array.
    """
    layer = layer_from(structured(lower(saved)))
    layer.eval()
    return layer
