"""What the translations of all functions share."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from flax import nnx

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._pairing import values_of
from paddlejax.interop._port import helpers, leaves
from paddlejax.interop._port.kernels import Kernels
from paddlejax.interop._port.layouts import Layouts
from paddlejax.interop._port.observing import Call, Observer
from paddlejax.interop._port.trees import Unportable, dtype_text, elements, identifier, literal
from paddlejax.interop._port.units import Kind, Unit, Units, Variants
from paddlejax.interop._port.values import has_tensors, home_of, is_api
from paddlejax.nn.layer.container import _Container
from paddlejax.nn.layer.layers import Layer

Code = TypeVar("Code", bound=ast.expr)
_MODULES = {"jax", "jnp", "lax", "nnx", "np", "ocp", "optax", "partial", "rngs"}
_RESERVED_ATTRIBUTES = {*dir(nnx.Module), "rngs", "deterministic", "use_running_average"}


class Member(NamedTuple):
    """An attribute that a class of the port must have."""

    kind: Kind
    name: str


Need = Member | Unit | Unportable | str  # A string is a module to import.


@dataclass
class Definition:
    """A translated function. If it has a `hole`, it only raises."""

    tree: ast.FunctionDef
    hole: Unportable | None = None


class Context:
    def __init__(self, observer: Observer, variants: Variants) -> None:
        self.observer, self.taken = observer, {*vars(helpers), *_MODULES, "load"}
        self.units = Units(observer, variants, self.taken)
        self.layouts = Layouts(observer.strays)
        self.definitions: dict[Unit, Definition | None] = {}  # None while it is being translated.
        self.arrays: dict[str, np.ndarray] = {}
        self.imports: set[str] = set()
        self.kernels = Kernels(self.taken)
        self._needs: list[Sequence[Need]] = []
        self._array_names: dict[bytes, str] = {}
        self._leaves: dict[int, leaves.Leaf | None] = {}
        self._functions: dict[int, list[Call] | None] = {}

    def leaf(self, layer: Layer) -> leaves.Leaf | None:
        if id(layer) not in self._leaves:
            self._leaves[id(layer)] = leaves.leaf_of(layer)
        return self._leaves[id(layer)]

    def needing(self, code: Code, *needs: Need) -> Code:
        """Marks code with what it needs, which counts only if the code turns out to be alive."""
        vars(code)["needs"] = len(self._needs)
        self._needs.append(needs)
        return code

    def needs(self, tree: ast.AST) -> Iterator[Need]:
        return (need for node in ast.walk(tree) if "needs" in vars(node) for need in self._needs[vars(node)["needs"]])

    def module(self, name: str) -> ast.expr:
        top, dot, rest = name.partition(".")
        return self.needing(ast.Name("np" + dot + rest if top == "numpy" else name, ast.Load()), name)

    def array(self, wish: str, tensor: Tensor) -> str:
        """Source that gives the tensor's elements."""
        array, dtype = values_of(tensor), dtype_text(tensor._dtype)
        if array.size and (array == array.flat[0]).all():
            if array.flat[0] in (0, 1):
                return f"jnp.{'ones' if array.flat[0] else 'zeros'}(shape={array.shape}, dtype={dtype})"
            return f"jnp.full(shape={array.shape}, fill_value={literal(array.flat[0])}, dtype={dtype})"
        if 0 < array.size <= 6:
            return f"jnp.array({elements(array)}, {dtype})"
        return f"jnp.asarray({self.stored(wish, array)}{f', {dtype}' * (array.dtype != tensor._dtype)})"

    def stored(self, wish: str, array: np.ndarray) -> str:
        """Source that reads the array from the port's file of constants."""
        digest = hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).digest()
        name = self._array_names.setdefault(digest, identifier(wish, {*self.arrays, "file", "allow_pickle"}))
        self.arrays[name] = array
        return f"stored_array({name!r})"

    def function_calls(self, layer: Layer) -> list[Call] | None:
        """For one of Paddle's layers that only calls a function, those calls. `Identity` has none."""
        if id(layer) not in self._functions:
            self._functions[id(layer)] = self._function_calls(layer)
        return self._functions[id(layer)]

    def _function_calls(self, layer: Layer) -> list[Call] | None:
        is_ours = home_of(layer.forward).startswith("paddlejax.nn.layer") and not isinstance(layer, _Container)
        has_state = layer._sub_layers or layer._parameters or layer._buffers
        if not is_ours or has_state or self.leaf(layer) or id(layer) in self.observer.opaque:
            return None
        calls = []
        for visit in self.observer.visits.get(id(layer), ()):
            made = (
                [x for each in visit.frame.calls.values() for x in each if has_tensors(x.result)] if visit.frame else []
            )
            if len(made) == 1 and is_api(made[0].callee) and made[0].result == visit.result:
                calls += made
            elif made or not visit.args or visit.result is not visit.args[0]:
                return None
        return calls

    def is_class(self, layer: Layer) -> bool:
        """Whether the port defines a class for it."""
        if type(layer) in (nn.Sequential, nn.LayerList, nn.LayerDict, nn.ParameterList, nn.ParameterDict):
            return id(layer) in self.observer.opaque
        return self.leaf(layer) is None and self.function_calls(layer) is None


def attribute_name(name: str) -> str:
    return "deterministic" if name == "training" else identifier(name) + "_" * (name in _RESERVED_ATTRIBUTES)


def local_name(name: str) -> str:
    """Linters refuse the names that look like digits."""
    return name + "_" * (name in _MODULES or name in ("l", "I", "O"))
