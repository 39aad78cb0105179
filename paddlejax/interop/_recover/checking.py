"""A port is checked against its Layer, so a recovered Layer is first checked against its program."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.interop._export import choices, trial
from paddlejax.interop._recover import layer_of
from paddlejax.nn import Layer
from paddlejax.ops.draws import DRAWS
from paddlejax.tensor import to_tensor


def checked_layer(
    program: LoadedProgram,
    input_spec: Sequence[object] | None,
    example: Sequence[object] | None,
    tolerance: float | None,
) -> tuple[Layer, list[InputSpec]]:
    """The Layer and the specs of its inputs. Raises unless it gives the program's outputs."""
    if input_spec is not None:
        raise InvalidArgument("input_spec is for a Layer or a function; a saved program declares its inputs")

    def run(*arrays: np.ndarray) -> list[object]:
        return [array for array, _ in program._run(program._in_order(arrays, {}))]

    saved, given = program._saved, None if example is None else [np.asarray(each) for each in example]
    with building(None), no_grad():
        layer, types = layer_of(saved), choices.input_types(saved, None, given)
        inputs, expected = trial.sample(types, run) if given is None else (given, run(*given))
        outputs = layer(*[to_tensor(np.asarray(each, kind.dtype)) for each, kind in zip(inputs, types)])
    if not any(node.op in DRAWS for node in saved.graph.walk()):
        arrays = [each._value().numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        trial.compare(arrays, expected, tolerance, saved.graph, inputs)
    return layer, [InputSpec(kind.shape, kind.dtype) for kind in types]
