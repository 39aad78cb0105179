"""From a traced segment to an XLA executable, at exact sizes or at those of a bucket."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import SingleDeviceSharding

from paddlejax.core.graph import Graph
from paddlejax.engine import cpu_forms
from paddlejax.engine.analysis import is_small
from paddlejax.engine.jax_compat import bind, size_at
from paddlejax.engine.jaxprs import Step, flatten
from paddlejax.engine.masks import find_mixes, is_symbolic, masked
from paddlejax.engine.tracing import trace


class Traced:
    """A graph traced at input types whose sizes may be symbolic.

    Its executables take `(weights, inputs, true sizes)` and return `(outputs, whether all indices were in range)`.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        weights = {value: array for value, array in graph.constants.items() if not is_small(array)}
        small = {value: array for value, array in graph.constants.items() if value not in weights}
        opened = Graph((*weights, *graph.inputs), graph.nodes, graph.outputs, small)
        self.arguments = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in weights.values()], list(inputs)
        function = jax.make_jaxpr(lambda weights, inputs: trace(opened, weights + inputs), return_shape=True)
        jaxpr, self.results = function(*self.arguments)
        self.flat = flatten(jaxpr)
        self.mixes = find_mixes(self.flat)
        shapes = [getattr(each, "shape", ()) for each in self.flat.types]
        self.axis_sizes = list({size: None for shape in shapes for size in shape if is_symbolic(size)})
        self.mixed_sizes = list({mix.size: None for mixes in self.mixes.values() for mix in mixes})

    def compile(self, device: Any, symbols: Mapping[str, int]) -> Any:
        """The executable for these values of the symbols. Its true sizes are those of `mixed_sizes`, as int32."""
        forms = cpu_forms.FORMS if device.platform == "cpu" else {}

        def concrete(item: Any) -> Any:
            return tuple(map(concrete, item)) if type(item) in (tuple, list) else size_at(item, symbols)

        def function(weights: Any, inputs: Any, sizes: Any) -> Any:
            true_size = dict(zip(self.mixed_sizes, sizes)).__getitem__

            def apply(step: Step, *operands: Any) -> Any:
                if step.primitive.name == "dim_as_value":
                    dim = step.params["dim"]
                    return jax.numpy.asarray(true_size(dim) if is_symbolic(dim) else dim, int)
                safe = masked(operands, self.mixes.get(step.results[0], ()), true_size)
                params = {name: concrete(each) for name, each in step.params.items()} if symbols else step.params
                form = forms.get(step.primitive.name)
                result = form(*safe, **params) if form and all(np.size(each) for each in safe) else NotImplemented
                return bind(step.primitive, params, *safe) if result is NotImplemented else result

            outputs = self.flat.run(jax.tree.leaves((weights, inputs)), apply)
            return jax.tree.unflatten(jax.tree.structure(self.results), outputs)

        def placed(kind: Any) -> Any:
            return jax.ShapeDtypeStruct(concrete(kind.shape), kind.dtype, sharding=SingleDeviceSharding(device))

        arguments = jax.tree.map(placed, (*self.arguments, jax.ShapeDtypeStruct((len(self.mixed_sizes),), np.int32)))
        options = cpu_forms.COMPILER_OPTIONS if device.platform == "cpu" else None
        with jax.default_device(device):
            return jax.jit(function).lower(*arguments).compile(options)
