"""A layer's weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidType
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import start_as


class Parameter(Tensor):
    """A Tensor that a Layer lists and an optimizer updates. One made from a Tensor shares its storage."""

    persistable = is_parameter = True
    need_clip = True
    do_model_average = True
    regularizer: Any = None
    is_distributed = False
    _init_func: Any = None

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise InvalidType(f"a Parameter is made from a Tensor, got {type(data).__name__}")
        lazy = LazyArray.of(np.zeros(0, float_dtype())) if data is None else data._value()
        vars(self).update(vars(self._holding(lazy, unique_name.generate("_eager_param_base"), requires_grad)))
        if data is not None:
            start_as(self, data)

    @classmethod
    def _holding(cls, lazy: LazyArray, name: str, trainable: bool = True) -> Parameter:
        parameter = object.__new__(cls)
        parameter._lazy, parameter._name, parameter.stop_gradient = lazy.as_weight(), name, not trainable
        parameter.optimize_attr = {"learning_rate": 1.0}
        return parameter

    @classmethod
    def from_tensor(cls, tensor: Tensor, *, name: str | None = None, trainable: bool = True) -> Parameter:
        """A parameter that shares the tensor's storage."""
        parameter = cls._holding(tensor._value(), name or unique_name.generate("_eager_param_base"), trainable)
        start_as(parameter, tensor)
        return parameter

    optimize_attr: dict[str, float]

    def initialize(self) -> None:
        """Fill a parameter that was made under `LazyGuard`."""
        if self._init_func is None:
            raise AssertionError(f"{self.name} was not made under LazyGuard, or is initialized already")
        self._init_func(self, None)
        self._init_func = None

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable
