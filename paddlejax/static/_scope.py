"""Where persistable variables keep their elements between runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from paddlejax._core.errors import InvalidType, PreconditionNotMet
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._dense import DenseTensor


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
