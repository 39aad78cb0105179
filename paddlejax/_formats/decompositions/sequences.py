"""Forms of sequence ops that PIR declares but Paddle 3 fails to run."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._formats.decompositions.table import decomposition, sizes_of, typed
from paddlejax._formats.emitter import Emitter


@decomposition("lod_reset", "json")
def _lod_reset(op: Emitter, y: Any, target_lod: Any, **args: Any) -> Any:
    """It needs both `y` and `target_lod`, of which `y` counts."""
    y = y or op("assign_value", shape=(len(target_lod),), dtype=np.dtype("int32"), values=target_lod)
    return typed(
        op("lod_reset", y=y, target_lod=target_lod or (0,), **args)[0], args["x"].type.dtype, args["x"].type.shape
    ), None


@decomposition("edit_distance", "json")
def _edit_distance(op: Emitter, **args: Any) -> Any:
    """Its count of sequences is declared as floats, and cannot be read."""
    distances = typed(op("edit_distance", **args)[1], "float32", (-1, 1))
    return op.cast(sizes_of(op, distances, 0, 1), "int64"), distances, None
