"""What is known of each value while a graph becomes steps, and how a step refers to it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlejax._core.graph import Graph, Node, TensorType, Value, values_in
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax._formats.saved import SavedProgram
from paddlejax.interop._recover.naming import path_of
from paddlejax.interop._recover.steps import Path, Step, literal, plain
from paddlejax.nn import Layer
from paddlejax.nn.initializer import Distribution, XavierUniform

_HINTS = {"add": "bias", "multiply": "scale"}
_STARTS: dict[str, Distribution] = {"bias": ("constant", 0), "scale": ("constant", 1)}


class Size(NamedTuple):
    """`value.shape[axis]`, or without an axis a value that is a Python number."""

    value: Value
    axis: int | None = None


class Sizes(NamedTuple):
    """A small tensor of integers or flags that follows from shapes, and so is plain Python."""

    elements: list[Size | int]
    type: TensorType


class Context:
    """One program's weights, constants, sizes and data flow."""

    def __init__(self, saved: SavedProgram, graph: Graph) -> None:
        self._saved, self._names = saved, {value: name for name, value in saved.parameters.items()}
        self._tensors: dict[Value, Tensor] = {}
        has_sequences = any(saved.lod_levels.values())
        self.empty_lods = set() if has_sequences else set(saved.graph.inputs[len(saved.feeds) :])
        self.layers: dict[object, Layer] = {}
        self.sizes: dict[Value, Sizes] = {}
        self.projected: dict[Value, Value] = {}  # What each linear layer was given, by its result.
        self.makers = {value: node for node in graph.walk() for value in node.results}
        self.readers: dict[Value, list[Node | None]] = defaultdict(list)  # None stands for an output.
        self.constants: dict[Value, np.ndarray] = {}
        for each in (graph, *(region for node in graph.walk() for region in node.regions)):
            self.constants |= each.constants
            for value in values_in(each.outputs):
                self.readers[value].append(None)
            for node in each.nodes:
                for value in node.inputs:
                    self.readers[value].append(node)
        self.arrays = {**saved.graph.constants, **self.constants}  # The weights too.

    def type_of(self, value: Value) -> TensorType | None:
        if (array := self.arrays.get(value)) is not None:
            return TensorType(array.dtype, array.shape)
        return self.sizes[value].type if value in self.sizes else value.type

    def rank_of(self, value: Value) -> int | None:
        return len(kind.shape) if (kind := self.type_of(value)) else None

    def sole_reader(self, value: Value) -> Node | None:
        return self.readers[value][0] if len(self.readers[value]) == 1 else None

    def sizes_of(self, value: Value) -> Sizes | None:
        """Its elements, if they follow from shapes or are a few constant integers."""
        array = self.constants.get(value)
        if array is not None and array.dtype.kind in "ib" and array.size <= 8:
            return Sizes(array.ravel().tolist(), TensorType(array.dtype, array.shape))
        return self.sizes.get(value)

    def path_of(self, value: Value) -> Path:
        name = self._names.get(value, "")
        return path_of(name, self._saved.info_of(name, self.arrays[value].dtype).structured_name)

    def tensor(self, value: Value, shape: tuple[int, ...] | None = None) -> Tensor:
        """The one Tensor for a weight or a constant. With a `shape`, it is a layer's parameter."""
        if value not in self._tensors:
            name, array = self._names.get(value, ""), self.arrays[value]
            info = self._saved.info_of(name, array.dtype)
            if shape is None and not (info.is_parameter and array.dtype.kind in "fcV"):
                self._tensors[value] = from_array(array)
            else:
                lazy = LazyArray.of(array if shape is None else array.reshape(shape))
                self._tensors[value] = Parameter._holding(lazy, name, info.trainable)
        return self._tensors[value]

    def operand(self, step: Step, value: Value | tuple[Value, ...] | None) -> str:
        """Code for a tensor, or a list of them."""
        if not isinstance(value, Value):
            return "None" if value is None else f"[{', '.join(self.operand(step, each) for each in value)}]"
        if (array := self.arrays.get(value)) is not None:
            if value not in self._names and 0 < array.size <= 4 and array.dtype.kind != "V":
                numbers = step.holding("constant", plain(array, array.dtype == np.float32))
                return f"paddle.to_tensor({numbers}, dtype={literal(array.dtype.name)})"
            tensor = self.tensor(value)
            hint = _HINTS.get(step.kind, "weight") if not tensor.stop_gradient else "constant"
            if not tensor.stop_gradient and tensor._distribution is None:  # A file does not say how it began.
                tensor._distribution = _STARTS.get(hint) or XavierUniform()._distribution(array.shape)
            code = step.holding(hint, tensor, self.path_of(value))
            return code if tuple(tensor.shape) == array.shape else f"{code}.reshape({list(array.shape)})"
        if sizes := self.sizes.get(value):
            elements = ", ".join(self.size(step, each) for each in sizes.elements)
            shape, dtype = list(sizes.type.shape), literal(sizes.type.dtype.name)
            code = f"paddle.to_tensor({f'[{elements}]' if shape else elements}, dtype={dtype})"
            return code if len(shape) < 2 else f"{code}.reshape({shape})"
        return step.reading(value)

    def size(self, step: Step, size: Size | int) -> str:
        if not isinstance(size, Size):
            return literal(size)
        return step.reading(size.value) + ("" if size.axis is None else f".shape[{size.axis}]")

    def elements(self, arg: object) -> list[object] | None:
        """The numbers and Sizes in an attribute, or None if it depends on a tensor's data."""
        found: list[object] = []
        for each in arg if isinstance(arg, tuple) else [arg]:
            if not isinstance(each, Value):
                found.append(each)
            elif each in self.sizes:
                found += self.sizes[each].elements
            elif each in self.constants and math.prod(self.constants[each].shape) <= 64:
                found += self.constants[each].ravel().tolist()
            else:
                return None
        return found

    def numbers(self, step: Step, elements: Sequence[object], hint: str = "", is_single: bool = True) -> str:
        """Code for a list of Sizes and plain values."""
        if len(elements) > 1 and isinstance(first := elements[0], Size) and first.axis is not None:
            rest = [Size(first.value, axis) for axis in range(first.axis, self.rank_of(first.value) or 0)]
            if list(elements) == rest:
                return f"{step.reading(first.value)}.shape" + f"[{first.axis}:]" * (first.axis > 0)
        return f"[{', '.join(self.number(step, each, hint, is_single) for each in elements)}]"

    def number(self, step: Step, element: object, hint: str = "", is_single: bool = True) -> str:
        """Code for a Size or a plain value. With a `hint`, instances may differ in it."""
        if isinstance(element, Size):
            return self.size(step, element)
        element = plain(element, is_single)
        return step.holding(hint, element) if hint else literal(element)
