"""What dispatch needs of the objects that upper layers put into `modes`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:  # Tensors consult `modes`, and what it holds takes tensors.
    from paddlejax._eager.dispatch import Edge, TapeNode
    from paddlejax._eager.lazy import LazyArray
    from paddlejax._eager.paths import Path, Strides, ViewOp
    from paddlejax._eager.tensor import Tensor
    from paddlejax._eager.typed import TypedOp
    from paddlejax._engine.arrays import Array

Operand: TypeAlias = "Tensor | Sequence[Tensor] | None"
Key: TypeAlias = "tuple[Tensor, Tensor]"  # The two operands that a random kernel takes.
Initialiser: TypeAlias = "Callable[[Callable[[Tensor], Tensor]], Tensor]"  # It is given a way to read other state.


class Builder(Protocol):
    """Takes ops, reads and writes while a graph is built. `_builder/block.py` has the one that does."""

    is_tracing: bool  # For `to_static`, and not for a Program.

    @property
    def top(self) -> Builder: ...
    @property
    def views(self) -> Sharing: ...
    def call(self, name: str, operands: Sequence[Operand], attributes: Mapping[str, object]) -> Any: ...
    def constant(self, array: Array) -> LazyArray: ...
    def read(self, tensor: Tensor) -> LazyArray: ...
    def operand(self, tensor: Tensor) -> LazyArray: ...
    def write(self, tensor: Tensor, lazy: LazyArray) -> None: ...
    def declare(self, tensor: Tensor, initialiser: Initialiser) -> None: ...
    def draw(self) -> Key: ...
    def gradients(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        create: bool,
        blocked: Sequence[Tensor] = (),
    ) -> list[Tensor | None]: ...


class Sharing(Protocol):
    """A builder's record of which tensors share storage. `_builder/views.py` has two."""

    def add(self, view: Tensor, source: Tensor, step: ViewOp | None = None) -> None: ...
    def can_reshape(self, x: Tensor, result: Tensor) -> bool: ...
    def layout(self, x: Tensor) -> Strides | None: ...
    def origin(self, x: Tensor) -> tuple[Tensor, Path]: ...
    def rebind(self, x: Tensor, source: Tensor) -> None: ...
    def unshare(self, x: Tensor) -> Tensor: ...


class Recorder(Protocol):
    """Takes the place of the thread's recording while a graph is captured as one op."""

    origin: str  # Where the user wrote the op that is being captured.

    @property
    def steps(self) -> Sized: ...
    def record(self, typed: TypedOp, inputs: Sequence[LazyArray]) -> list[Any]: ...


class Casts(Protocol):
    """Converts an op's operands under `auto_cast`."""

    @property
    def half(self) -> np.dtype: ...
    def __call__(self, name: str, operands: Sequence[Operand]) -> tuple[Operand, ...]: ...
    def inside(self, name: str, *operands: object) -> str | None: ...


class SavingHooks(Protocol):
    """Stands between the tape and the tensors that it keeps."""

    pack_hook: Callable[[Tensor], Any]
    unpack_hook: Callable[[Any], Tensor]

    def _node(self, typed: TypedOp, inputs: Sequence[LazyArray], edges: Sequence[Edge]) -> TapeNode: ...
