"""Private: saves a straight-line program in either format, for Paddle's predictor or ours."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import numpy as np

from paddlejax.core.errors import InvalidArgument
from paddlejax.core.files import replacing
from paddlejax.io.formats.outline import outline
from paddlejax.io.formats.pir_writer import write_pir
from paddlejax.io.formats.program_desc_writer import write_program_desc
from paddlejax.io.formats.saved import SavedProgram
from paddlejax.io.formats.tensor_stream import write_tensor

_WRITERS = {"pdmodel": write_program_desc, "json": write_pir}


def save(saved: SavedProgram, prefix: str | os.PathLike[str], format: str = "pdmodel") -> Path:
    """Write `prefix.pdmodel` or `prefix.json`, which is returned, and `prefix.pdiparams` if there are parameters.

    Older files of those names are replaced only once both new ones are complete.
    """
    if format not in _WRITERS:
        raise InvalidArgument(f"format must be one of {list(_WRITERS)}, got {format!r}")
    program = outline(saved)
    data = _WRITERS[format](program)
    model, parameters = (Path(f"{os.fspath(prefix)}.{suffix}") for suffix in (format, "pdiparams"))
    model.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as files:
        file = files.enter_context(replacing(model))
        file.write(data)
        file.flush()  # A full disk must show before the parameters take their place.
        if program.parameters:
            file = files.enter_context(replacing(parameters))
            for value in program.parameters.values():
                write_tensor(file, np.asarray(saved.graph.constants[value]))
    if not program.parameters:
        parameters.unlink(missing_ok=True)  # An earlier program's would not match this one.
    return model
