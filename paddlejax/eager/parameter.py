"""A layer's weights."""

from __future__ import annotations

from typing import Any

from paddlejax.eager.recording import Cell
from paddlejax.eager.tensor import Tensor


class Parameter(Tensor):
    """A Tensor that a Layer lists and an optimizer updates. Make one with `create_parameter`."""

    persistable = True
    need_clip = True
    regularizer: Any = None
    is_distributed = False

    @classmethod
    def _holding(cls, cell: Cell, name: str, trainable: bool = True) -> Parameter:
        parameter = object.__new__(cls)
        parameter._cell, parameter._name, parameter.stop_gradient = cell, name, not trainable
        parameter.optimize_attr = {"learning_rate": 1.0}
        return parameter

    optimize_attr: dict[str, float]

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable
