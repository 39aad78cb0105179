"""A Layer with source, for one whose classes have none, as when they were typed at Python's prompt."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port.observing import Observer
from paddlejax.interop._port.samples import Sample, arrays_of, tensors_of, undone
from paddlejax.interop._recover import layer_of
from paddlejax.jit._saving import _traced
from paddlejax.nn.layer.layers import Layer


def recovered(
    layer: Layer, specs: Sequence[object] | None, samples: Sequence[Sample], trains: bool, tolerance: float
) -> Layer:
    """What is recovered from a trace. That shows eval mode alone, so it is compared with the layer in both."""
    names = {id(tensor): name for name, tensor in layer.state_dict().items()}
    with undone(layer, False):
        twin = layer_of(_traced(layer, specs or tensors_of(samples[0]), names, "json"))
    for training in {False, trains}:
        expected, got = (_outputs(each, samples[-1], training) for each in (layer, twin))
        shapes_agree = [each.shape for each in expected] == [each.shape for each in got]
        if not shapes_agree or not all(np.allclose(x, y, tolerance, tolerance) for x, y in zip(got, expected)):
            raise Unimplemented("the model does more than its trace shows")
    return twin


def _outputs(layer: Layer, sample: Sample, training: bool) -> list[np.ndarray]:
    with undone(layer, training):
        result = Observer(layer, False).run(tensors_of(sample))
        if not all(isinstance(each, Tensor) for each in (result if isinstance(result, list | tuple) else [result])):
            raise Unimplemented("a trace does not keep how results are nested")
        return arrays_of(result)
