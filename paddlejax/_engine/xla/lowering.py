"""From a traced segment to an XLA executable, at exact sizes or at those of a bucket."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import make_single_device_sharding

from paddlejax._core import flags
from paddlejax._core.graph import Graph
from paddlejax._core.memory import aligned_copy
from paddlejax._engine import devices
from paddlejax._engine.analysis import is_small
from paddlejax._engine.jax_compat import bind, size_at
from paddlejax._engine.jaxprs import Equation, FlatJaxpr, flatten, trace_flat
from paddlejax._engine.xla import cpu_rewrites, exactness, transposes
from paddlejax._engine.xla.masks import find_mask_rules, is_symbolic, masked
from paddlejax._engine.xla.tracing import trace

_MAX_LAYOUT_BYTES = 96 << 20  # Of weights that are also kept in another layout, which may be twice as large.
_BODIES = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}
_TF32_FLAGS = {"dot_general": "cublas_allow_tf32", "conv_general_dilated": "cudnn_allow_tf32"}

Layout = tuple[int, str]  # The number of a weight, and a name in `cpu_rewrites.PREPARED_REWRITES`.


class Compiled(NamedTuple):
    """An executable, and the further layouts of weights that it reads."""

    code: Any
    layouts: tuple[Layout, ...] = ()


class Weights:
    """A segment's weights on the device, with the layouts that its executables have asked for."""

    def __init__(self, graph: Graph, device: Any) -> None:
        self.arrays = [array for array in graph.constants.values() if not is_small(array)]
        self._device, self._layouts = device, dict[Layout, Any]()

    def bind(self, compiled: Compiled) -> Callable[[list[Any], np.ndarray], Any]:
        """A function from inputs and true sizes to the outputs, and whether all indices were in range."""
        for number, name in set(compiled.layouts) - self._layouts.keys():
            array = cpu_rewrites.PREPARED_REWRITES[name].prepare(np.asarray(self.arrays[number]))
            self._layouts[number, name] = jax.device_put(aligned_copy(array), self._device)
        extra = [self._layouts[each] for each in compiled.layouts]
        return lambda inputs, sizes: compiled.code(self.arrays, extra, inputs, sizes)


class Traced:
    """A graph traced at input types whose sizes may be symbolic."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        weights = {value: array for value, array in graph.constants.items() if not is_small(array)}
        small = {value: array for value, array in graph.constants.items() if value not in weights}
        opened = Graph((*weights, *graph.inputs), graph.nodes, graph.outputs, small)
        self.weights = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in weights.values()]
        self.inputs = list(inputs)
        function = jax.make_jaxpr(lambda weights, inputs: trace(opened, weights + inputs), return_shape=True)
        jaxpr, self.results = function(self.weights, self.inputs)
        self.flat = flatten(jaxpr)
        self.mixes = find_mask_rules(self.flat)
        shapes = [getattr(each, "shape", ()) for each in self.flat.types]
        self.axis_sizes = list({size: None for shape in shapes for size in shape if is_symbolic(size)})
        self.mixed_sizes = list({mix.size: None for mixes in self.mixes.values() for mix in mixes})

    def compile(self, device: Any, symbols: Mapping[str, int]) -> Compiled:
        """The executable for these values of the symbols. Its true sizes are those of `mixed_sizes`, as int32."""

        def concrete(item: Any) -> Any:
            return tuple(map(concrete, item)) if type(item) in (tuple, list) else size_at(item, symbols)

        def params_of(step: Equation) -> dict[str, Any]:
            return {name: concrete(each) for name, each in step.params.items()} if symbols else step.params

        def function(weights: Any, extra: Any, inputs: Any, sizes: Any) -> Any:
            true_size = dict(zip(self.mixed_sizes, sizes)).__getitem__
            prepared = {result: (name, array) for (result, (_, name)), array in zip(layouts.items(), extra)}

            def apply(step: Equation, *operands: Any) -> Any:
                if step.primitive.name == "dim_as_value":
                    dim = step.params["dim"]
                    return jnp.asarray(true_size(dim) if is_symbolic(dim) else dim, int)
                safe = masked(operands, self.mixes.get(step.results[0], ()), true_size)
                if step.results[0] in prepared:
                    name, weight = prepared[step.results[0]]
                    return cpu_rewrites.PREPARED_REWRITES[name].apply(safe[0], weight, **params_of(step))
                return lower(step.primitive, params_of(step), safe, device)

            outputs = self.flat.run(jax.tree.leaves((weights, inputs)), apply)
            return jax.tree.unflatten(jax.tree.structure(self.results), outputs)

        devices.require_dtypes(device, [(each.shape, each.dtype) for each in jax.tree.leaves(self.results)])
        layouts, extra, room = dict[int, Layout](), [], _MAX_LAYOUT_BYTES
        numbers = {slot: number for number, slot in enumerate(self.flat.inputs[: len(self.weights)])}
        for step in self.flat.steps if device.platform == "cpu" else ():
            if step.primitive.name == "conv_general_dilated" and step.operands[1] in numbers:
                weight, output = self.weights[numbers[step.operands[1]]], self.flat.types[step.results[0]]
                name = cpu_rewrites.prepared_rewrite(concrete(output.shape), weight, **params_of(step))
                if name and (room := room - 4 * weight.size) >= 0:
                    layouts[step.results[0]] = numbers[step.operands[1]], name
                    extra.append(jax.eval_shape(cpu_rewrites.PREPARED_REWRITES[name].prepare, weight))
        inputs = jax.tree.map(lambda kind: jax.ShapeDtypeStruct(concrete(kind.shape), kind.dtype), self.inputs)
        types = self.weights, extra, inputs, jax.ShapeDtypeStruct((len(self.mixed_sizes),), np.int32)
        return Compiled(compile_for(device, function, types), tuple(layouts.values()))


def lower(primitive: Any, params: Any, operands: Sequence[Any], device: Any) -> Any:
    """Apply a primitive, in its fastest form for the device."""
    form = cpu_rewrites.REWRITES.get(primitive.name) if device.platform == "cpu" else None
    result = form(*operands, **params) if form and all(map(np.size, operands)) else NotImplemented
    return _as_promised(primitive, params, operands, device) if result is NotImplemented else result


def _as_promised(primitive: Any, params: Any, operands: Sequence[Any], device: Any) -> Any:
    """Apply a primitive with true division and the precision that the flags ask for, in its loops and branches too."""
    if (flag := _TF32_FLAGS.get(primitive.name)) and devices.locate(device)[0] == "gpu":
        precision = jax.lax.Precision.HIGH if getattr(flags.gpu, flag) else jax.lax.Precision.HIGHEST
        params = {**params, "precision": (precision, precision)}
    elif primitive.name == "div" and jnp.issubdtype((dtype := jnp.result_type(*operands)), jnp.floating):
        x, y = (jax.lax.convert_element_type(each, dtype) for each in operands)
        operands = x, exactness.divisor(x, y)
    elif primitive.name in _BODIES:
        bodies = {name: params[name] for name in _BODIES[primitive.name]}
        params = params | jax.tree.map(lambda body: _body_as_promised(body, device), bodies)
    return bind(primitive, params, *operands)


def _body_as_promised(body: Any, device: Any) -> Any:
    flat = flatten(body)
    return jax.make_jaxpr(lambda *inputs: _run_as_promised(flat, inputs, device))(*body.in_avals)


def _run_as_promised(flat: FlatJaxpr, inputs: Sequence[Any], device: Any) -> list[Any]:
    return flat.run(inputs, lambda step, *operands: _as_promised(step.primitive, step.params, operands, device))


def compile_for(
    device: Any, function: Callable[..., Any], types: Sequence[Any], donate: Sequence[int] = (), **cpu_options: Any
) -> Any:
    """`function` as an executable for arguments of these types."""
    sharding = make_single_device_sharding(device)
    placed = jax.tree.map(lambda kind: jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding), types)
    with jax.default_device(device):
        return jax.jit(function, donate_argnums=donate).lower(*placed).compile(_options(device, **cpu_options))


def _options(device: Any, **cpu_options: Any) -> dict[str, Any]:
    if flags.gpu.cudnn_deterministic and devices.locate(device)[0] == "gpu":
        return {"xla_gpu_deterministic_ops": True}
    return cpu_rewrites.COMPILER_OPTIONS | cpu_options if device.platform == "cpu" else {}


def compile_for_mesh(function: Callable[..., Any], types: Sequence[Any], donate: Sequence[int]) -> Compiled:
    """Any JAX function as an executable for the devices that its arguments and its constraints name."""
    flat, device = trace_flat(function, *types), devices.current()

    def promised(*arguments: Any) -> Any:
        return jax.tree.unflatten(flat.structure, _run_as_promised(flat, jax.tree.leaves(arguments), device))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some donated buffers")  # A new value may be laid out otherwise.
        return Compiled(jax.jit(promised, donate_argnums=donate).lower(*types).compile(_options(device)))


def compile_function(
    function: Callable[..., Any], types: Sequence[Any], device: Any, donate: Sequence[int]
) -> Compiled:
    """Any JAX function as an executable, with the device's fastest forms."""
    flat = trace_flat(function, *types)

    def tuned(*arguments: Any) -> Any:
        outputs = transposes.run(
            flat, jax.tree.leaves(arguments), lambda step, *args: lower(step.primitive, step.params, args, device)
        )
        return jax.tree.unflatten(flat.structure, outputs)

    return Compiled(compile_for(device, tuned, types, donate, **cpu_rewrites.frugal_options(flat)))
