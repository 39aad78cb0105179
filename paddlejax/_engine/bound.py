"""A bound op is a function of arrays alone, at any sizes: an op with its attributes filled in, or the gradient of one.

Every node of a Graph runs as one, and so does every call in dygraph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax._core.dtypes import BY_NAME
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import Node, Value
from paddlejax._core.subnormals import is_subnormal
from paddlejax._engine import devices
from paddlejax._engine.arrays import Array, ArrayType, Nest, is_differentiable
from paddlejax._engine.host import traces
from paddlejax._engine.jax_compat import jax_setting
from paddlejax._engine.jaxprs import has_symbols
from paddlejax._engine.xla import cpu_rewrites, cudnn
from paddlejax.ops import Op
from paddlejax.ops.declaration import Arrays
from paddlejax.ops.registry import IndexRange, kernel

Outputs = Sequence[Nest]
Results = tuple[Value | tuple[Value, ...] | None, ...]  # A node's outputs.

Position = int | slice | tuple[slice, ...]  # Among an op's arrays: of a tensor, of a list, or of several LoDs.

_ARRAY_KINDS = frozenset({"Array", "Arrays", "TensorArray", "Lod"})
# NumPy's own arithmetic does not keep bfloat16 and the float8 types.
_EXTENDED = frozenset(dtype for dtype in BY_NAME.values() if dtype.kind == "V" or dtype.name.startswith("float8"))


class BoundOp:
    name: str
    cache_key: str  # Tells it from every other, across processes too.
    integers: frozenset[int] = frozenset()  # Among its attributes. A symbolic size would not compare equal to one.
    attributes: Mapping[str, object] = MappingProxyType({})
    line = ""  # The user's, where it was last called with new types.
    is_bucketed = False  # It has been the first op of a graph that runs at varying sizes.

    def __repr__(self) -> str:
        return self.cache_key

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        """The outputs, as JAX computes them. With a `device`, it and its gradient are spelt to be fast there."""
        raise NotImplementedError

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        return traces.evaluate(self, arrays)

    def is_pointwise(self, types: Sequence[ArrayType]) -> bool:
        """Whether it treats each element of inputs of these types alike."""
        return False

    def node(self, inputs: Sequence[Value], outputs: Results, origin: str) -> Node:
        """A node that runs it, with these inputs in their order."""
        node = Node("_call", {"inputs": tuple(inputs), "function": self}, outputs, origin=origin)
        node.bound = self
        return node


@kernel
def _call(inputs: Arrays, *, function: BoundOp) -> Arrays:
    """What a Graph's passes see of a bound op that is not in the table."""
    return function.trace(inputs)


class TableOp(BoundOp):
    """`places` says which arrays go to each of the other arguments."""

    attributes: dict[str, object]

    def __init__(self, op: Op, attributes: dict[str, object], places: Mapping[str, Position]) -> None:
        self.op, self.name, self.attributes, self._places = op, op.name, attributes, places

    @classmethod
    def splitting(cls, op: Op, args: Mapping[str, object]) -> tuple[Self, list[Array]]:
        """The op bound to those of its arguments that are no tensors, and the others as a list."""
        arrays, attributes, places = list[object](), dict[str, object](), dict[str, Position]()

        def listed(items: tuple[object, ...]) -> slice:
            arrays.extend(items)
            return slice(len(arrays) - len(items), len(arrays))

        for name, arg in args.items():
            if arg is None or op.parameters[name].kind not in _ARRAY_KINDS:
                attributes[name] = arg
            elif isinstance(arg, tuple):
                places[name] = tuple(map(listed, arg)) if arg and isinstance(arg[0], tuple) else listed(arg)
            else:
                places[name] = len(arrays)
                arrays.append(arg)
        return cls(op, attributes, places), cast(list[Array], arrays)

    @functools.cached_property
    def cache_key(self) -> str:  # type: ignore[override]
        # Text tells 1 from 1.0 and 0.0 from -0.0, which compare equal.
        listed = jax.tree.map(lambda x: (x.dtype, x.tolist()) if type(x) is np.ndarray else x, self.attributes)
        return f"{self.name} {listed} {self._places}"

    @functools.cached_property
    def integers(self) -> frozenset[int]:  # type: ignore[override]
        return frozenset(each for each in jax.tree.leaves(self.attributes) if type(each) is int)

    @functools.cached_property
    def has_subnormal(self) -> bool:
        return any(map(is_subnormal, self.attributes.values()))

    def replacing(self, **attributes: object) -> TableOp:
        return TableOp(self.op, self.attributes | attributes, self._places)

    def integer_list(self, attribute: str) -> Sequence[int]:
        return cast(Sequence[int], self.attributes[attribute])

    def arguments(self, arrays: Sequence[object]) -> dict[str, object]:
        args, arrays = self.attributes.copy(), tuple(arrays)
        for name, place in self._places.items():
            args[name] = tuple([arrays[each] for each in place]) if isinstance(place, tuple) else arrays[place]
        return args

    def validate(self, arrays: Sequence[object]) -> None:
        """Raise if the shapes or dtypes don't suit the op."""
        if self.op.check:
            self.op.check(**self.arguments(arrays))

    def index_range(self, arrays: Sequence[object]) -> IndexRange | None:
        return self.op.indices(**self.arguments(arrays)) if self.op.indices else None

    def check_indices(self, allowed: IndexRange | None) -> None:
        """Raise the op's error for the first index outside what `index_range` gave."""
        if allowed and np.count_nonzero(wrong := (allowed.values < allowed.low) | (allowed.values >= allowed.high)):
            wrong, values, low, high = np.broadcast_arrays(wrong, *allowed)
            raise self.op.index_error(f"index {values[wrong][0]} is outside [{low[wrong][0]}, {high[wrong][0]})")

    def meets_requirement(self, arrays: Sequence[object], result: object) -> Array | None:
        return self.op.requires.holds(result, **self.arguments(arrays)) if self.op.requires else None

    def check_requirement(self, arrays: Sequence[object], result: object) -> None:
        if self.op.requires and (is_met := self.meets_requirement(arrays, result)) is not None and not is_met:
            raise InvalidArgument(self.op.requires.problem)

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        # Only these kernels are respelt, since that would drop another's own gradient rules.
        if devices.is_cpu(device) and self.op.function.__module__.endswith((".convolution", ".pooling")):
            return cpu_rewrites.before_differentiating(self.trace, arrays)
        args = self.arguments(arrays)
        if device and self.name == "_attention" and (fused := cudnn.attention(device, **args)) is not None:  # type: ignore[arg-type]
            return (fused,)
        if not jax_setting("jax_enable_x64"):  # Under the user's transforms.
            args |= {name: jax.dtypes.canonicalize_dtype(x) for name, x in args.items() if isinstance(x, np.dtype)}
        result = self.op.function(**args)
        return (result,) if len(self.op.outputs) == 1 else tuple(result)

    def on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        if self.op.host:
            result = self.op.function(**self.arguments(arrays))
        elif self.op.takes_namespace and _EXTENDED.isdisjoint([getattr(each, "dtype", None) for each in arrays]):
            result = self.op.function(**self.arguments(arrays), xp=np)
        else:
            return super().on_host(arrays)
        return (to_numpy(result),) if len(self.op.outputs) == 1 else tuple(map(to_numpy, result))

    def checked_on_host(self, arrays: Sequence[np.ndarray]) -> Outputs:
        self.check_indices(self.index_range(arrays))
        outputs = self.on_host(arrays)
        if self.op.requires:
            self.check_requirement(arrays, outputs[0])
        return outputs

    def is_pointwise(self, types: Sequence[ArrayType]) -> bool:
        return self.op.elementwise and len({shape for shape, _ in types if shape}) == 1

    def node(self, inputs: Sequence[Value], outputs: Results, origin: str) -> Node:
        args = self.arguments(inputs)
        node = Node(self.name, {name: args[name] for name in self._places} | args, outputs, origin=origin)
        node.bound = self
        return node


def to_numpy(value: object) -> Nest:
    if type(value) is np.ndarray or value is None:
        return value
    if isinstance(value, np.generic):
        return np.asarray(value)
    return tuple(map(to_numpy, value)) if isinstance(value, (tuple, list)) else devices.to_host(value)


class Linearised(NamedTuple):
    """An op's outputs, the differentiable ones, and what takes their gradients to those of some inputs, by position."""

    outputs: Outputs
    floats: dict[int, Array]
    pullback: Callable[[dict[int, Array]], tuple[dict[int, Array]]]

    @classmethod
    def of(cls, op: BoundOp, arrays: Sequence[Array], wanted: Sequence[int], device: jax.Device | None) -> Linearised:
        if not isinstance(op, TableOp) and not devices.is_cpu(device):
            device = None  # It may hold a gradient, and cuDNN's have no gradients of their own.

        def function(varying: dict[int, Array]) -> tuple[dict[int, Array], Outputs]:
            inputs = [varying.get(index, array) for index, array in enumerate(arrays)]
            if isinstance(op, TableOp) and "conv" in op.name and has_symbols(inputs[0].shape):
                outputs = cpu_rewrites.before_differentiating(
                    op.trace, inputs, devices.is_cpu(device), is_symbolic=True
                )
            else:
                outputs = op.trace(inputs, device)
            return {n: x for n, x in enumerate(jax.tree.leaves(outputs)) if is_differentiable(x.dtype)}, outputs

        floats, pullback, outputs = jax.vjp(function, {index: arrays[index] for index in wanted}, has_aux=True)
        leaves, structure = jax.tree.flatten(outputs)
        return cls(jax.tree.unflatten(structure, [floats.get(*each) for each in enumerate(leaves)]), floats, pullback)


class Vjp(BoundOp):
    """From another op's `count` inputs and the gradients of its `given` outputs, those of its `wanted` inputs.

    It has a Vjp of its own, which gives gradients of any order.
    """

    def __init__(self, forward: BoundOp, count: int, wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
        self.forward, self.count, self.wanted, self._given = forward, count, wanted, given
        self.name, self.integers = f"{forward.name}_grad", forward.integers
        self.cache_key = f"({forward.cache_key}) {wanted} {given}"

    def of(self, forward: BoundOp, leading: int) -> Vjp:
        """The same gradient, of an op that takes so many further inputs first."""
        return Vjp(forward, leading + self.count, tuple([leading + n for n in self.wanted]), self._given)

    def trace(self, arrays: Sequence[Array], device: jax.Device | None = None) -> Outputs:
        return self.pull(Linearised.of(self.forward, arrays[: self.count], self.wanted, device), arrays)

    def pull(self, forward: Linearised, arrays: Sequence[Array]) -> Outputs:
        """Paddle's complex gradients are the conjugates of JAX's."""
        given = dict(zip(self._given, map(_conjugate, arrays[self.count :])))
        (results,) = forward.pullback(
            {n: given[n] if n in given else jnp.zeros_like(x) for n, x in forward.floats.items()}
        )
        return tuple(_conjugate(results[index]) for index in self.wanted)

    def is_pointwise(self, types: Sequence[ArrayType]) -> bool:
        return self.forward.is_pointwise(types) and all(types[index][0] for index in self.wanted)


def forward_of(op: BoundOp) -> BoundOp:
    """The op itself, or the one whose gradient of any order it is."""
    return forward_of(op.forward) if isinstance(op, Vjp) else op


def _conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x
