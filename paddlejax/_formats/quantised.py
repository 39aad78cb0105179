"""Weights that Paddle's quantisation tools store as integers, while the program goes on computing in floats."""

from __future__ import annotations

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import TensorType, Value
from paddlejax._formats.saved import SavedProgram

_PRODUCTS = frozenset({"conv2d", "depthwise_conv2d", "conv2d_transpose", "matmul", "matmul_with_flatten"})


def may_be_integers(saved: SavedProgram) -> set[Value]:
    """The parameters whose file may hold integers, whatever the program declares."""
    is_quantised = any("dequantize" in name for name in saved.op_counts)
    return {value for name, value in saved.parameters.items() if is_quantised or name in saved.weight_steps}


def as_floats(saved: SavedProgram, arrays: dict[Value, np.ndarray]) -> dict[Value, np.ndarray]:
    """`arrays`, with floats where the program declares those, or gives integer weights to a product."""
    factors = {value for node in saved.graph.walk() if node.op in _PRODUCTS for value in node.inputs}
    arrays = dict(arrays)
    for value in may_be_integers(saved) & arrays.keys():
        if value.type and arrays[value].shape == (1, *value.type.shape):
            arrays[value] = arrays[value].reshape(value.type.shape)
        if arrays[value].dtype not in (np.int8, np.int16) or not value.type:
            continue
        if value.type.dtype.kind == "i" and value in factors:
            value.type = TensorType(np.dtype(np.float32), value.type.shape)
        arrays[value] = array = arrays[value].astype(value.type.dtype)
        if steps := saved.weight_steps.get(value.name):
            by_channel = array.T if array.ndim > 2 else array  # A filter's output channels come first.
            if len(steps) not in (1, *by_channel.shape[-1:]):
                raise InvalidArgument(f"{len(steps)} scales do not suit parameter {value.name!r}, {value.type}")
            by_channel *= np.array(steps, array.dtype)
        array.flags.writeable = False
    return arrays
