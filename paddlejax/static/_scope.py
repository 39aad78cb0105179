"""Where persistable variables keep their elements between runs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidType, PreconditionNotMet
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.device._place import Place, current_place
from paddlejax.tensor._operands import new_tensor


class DenseTensor:
    """Elements, which stay on the device, and perhaps the offsets of the sequences in them. `np.array` reads it."""

    def __init__(self, tensor: Tensor | None = None, lod: Sequence[Sequence[int]] = ()) -> None:
        self._tensor, self._lod = tensor, [list(level) for level in lod]

    def __repr__(self) -> str:
        return f"DenseTensor({np.asarray(self)!r}, lod={self._lod})" if self._tensor is not None else "DenseTensor()"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with building(None):
            return np.asarray(self._held().numpy(), dtype)

    def _held(self) -> Tensor:
        if self._tensor is None:
            raise PreconditionNotMet("this tensor is not initialised")
        return self._tensor

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Hold a copy of `array`, on the default device. `place` and `zero_copy` are hints, and do nothing."""
        with building(None):
            self._tensor = wrap(array._held()._value()) if isinstance(array, DenseTensor) else new_tensor(array)

    def shape(self) -> list[int]:
        """The size of each axis."""
        return [] if self._tensor is None else list(self._tensor._shape)

    def lod(self) -> list[list[int]]:
        """The sequences' offsets, by level."""
        return self._lod

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Mark the rows as sequences with these offsets."""
        self._lod = [list(map(int, level)) for level in lod]

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The sequences' lengths, by level."""
        return [np.diff(level).tolist() for level in self._lod]

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        """Mark the rows as sequences of these lengths."""
        self.set_lod([[0, *itertools.accumulate(level)] for level in lengths])

    def _is_initialized(self) -> bool:
        return self._tensor is not None

    def _dtype(self) -> Any:
        return self._held().dtype

    def _place(self) -> Place:
        return current_place()

    _get_dims = shape


class ScopeVariable:
    """An entry of a Scope. It holds nothing until `get_tensor` is called."""

    def __init__(self) -> None:
        self._content: DenseTensor | None = None

    def get_tensor(self) -> DenseTensor:
        """The tensor that it holds, which is made if there is none."""
        if self._content is None:
            self._content = DenseTensor()
        return self._content

    def is_initialized(self) -> bool:
        """Whether it holds anything."""
        return self._content is not None


class Scope:
    """Variables by name. A name that is not here is looked up in the parent."""

    def __init__(self) -> None:
        self._variables: dict[str, ScopeVariable] = {}
        self._parent: Scope | None = None

    def var(self, name: str) -> ScopeVariable:
        """This scope's own variable of that name, which is made if there is none."""
        return self._variables.get(name) or self._variables.setdefault(name, ScopeVariable())

    def find_var(self, name: str) -> ScopeVariable | None:
        """The variable of that name, here or in a parent."""
        return self._variables.get(name) or (self._parent.find_var(name) if self._parent else None)

    def new_scope(self) -> Scope:
        """A child."""
        child = Scope()
        child._parent = self
        return child

    def drop_kids(self) -> None:
        """Does nothing: a child goes once nothing refers to it."""

    def erase(self, names: Sequence[str]) -> None:
        """Remove these variables."""
        for name in names:
            self._variables.pop(name, None)

    def local_var_names(self) -> list[str]:
        """The names of this scope's own variables."""
        return list(self._variables)

    def size(self) -> int:
        """How many variables are this scope's own."""
        return len(self._variables)

    def _holder(self, name: str) -> DenseTensor:
        return (self.find_var(name) or self.var(name)).get_tensor()

    def _read(self, name: str) -> Tensor:
        variable = self.find_var(name)
        if not variable or not variable._content or variable._content._tensor is None:
            raise PreconditionNotMet(f"{name} has no value in this scope; run the startup program, or load it, first")
        return variable._content._tensor


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope that an Executor uses unless it is given another."""
    return _scopes[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global one inside a `with` block."""
    if not isinstance(scope, Scope):
        raise InvalidType(f"expected a Scope, got {type(scope).__name__}")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()


class StorageOf(DenseTensor):
    """What a dygraph tensor's `get_tensor` returns. Writes go to that tensor."""

    def set(self, array: Any, place: Any = None, zero_copy: bool = False) -> None:
        """Give the tensor a copy of `array`, of any shape. `place` and `zero_copy` are hints, and do nothing."""
        self._held()._store((array._held() if isinstance(array, DenseTensor) else new_tensor(array))._value())

    def _share_data_with(self, other: DenseTensor) -> None:
        other._held()._share_underline_tensor_to(self._held())

    def _is_initialized(self) -> bool:
        return bool(self._held()._is_initialized())

    def _clear(self) -> None:
        self._held()._clear_data()
