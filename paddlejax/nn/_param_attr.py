"""How a parameter is named, filled and trained."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._core import unique_name
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.graph_mode import in_dynamic_mode, persist
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.device._moving import made
from paddlejax.nn import initializer as initializers
from paddlejax.regularizer import WeightDecayRegularizer


class ParamAttr:
    """A parameter's options. `learning_rate` multiplies the optimizer's, and `regularizer` replaces its decay.

    Give it as a layer's `weight_attr` or `bias_attr`, where False means no such parameter. `trainable=False` freezes
    the parameter, and `need_clip=False` keeps it out of gradient clipping.

    >>> attr = paddle.ParamAttr(initializer=nn.initializer.Constant(0.5), learning_rate=0.1)
    >>> nn.Linear(1, 2, weight_attr=attr).weight.tolist()
    [[0.5, 0.5]]
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        if name == "":
            raise InvalidArgument("a ParamAttr's name cannot be empty")
        if not isinstance(learning_rate, (int, float)):
            raise InvalidType(f"learning_rate must be a number, got {type(learning_rate).__name__}")
        self.name, self.initializer, self.learning_rate = name, initializer, learning_rate
        self.regularizer, self.trainable = regularizer, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """A ParamAttr from any of its shorthands. False, which asks for no parameter, stays False."""
        if isinstance(arg, ParamAttr) or arg is False:
            return arg
        if arg is None or arg is True or arg == "":
            return ParamAttr()
        if isinstance(arg, (list, tuple)):
            return list(map(ParamAttr._to_attr, arg))
        if isinstance(arg, str):
            return ParamAttr(arg)
        if isinstance(arg, initializers.Initializer):
            return ParamAttr(initializer=arg)
        if isinstance(arg, WeightDecayRegularizer):
            return ParamAttr(regularizer=arg)
        raise InvalidType(f"expected a ParamAttr, name, initializer, regularizer or bool; got {type(arg).__name__}")


def new_parameter(owner: str, shape: Any, attr: Any, dtype: Any, is_bias: bool, default: Any) -> Any:
    """A parameter named after `owner`, or None if `attr` is False."""
    if (attr := ParamAttr._to_attr(attr)) is False:
        return None
    sizes, dtype = tuple(map(int, shape)), float_dtype(dtype)
    if any(size < 0 for size in sizes):
        raise InvalidArgument(f"a parameter's sizes cannot be negative, got {list(sizes)}")
    name = attr.name or unique_name.generate(f"{owner}.{'b' if is_bias else 'w'}")
    if hasattr(attr, "_derived"):  # Such as WeightNormParamAttr, whose weight is computed from other parameters.
        return attr._derived(name, sizes, dtype, is_bias, default)
    parameter = Parameter._holding(LazyArray.of(np.zeros(sizes, dtype)), name, attr.trainable)
    made(parameter)
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = copy.copy(attr.regularizer), attr.need_clip
    parameter.do_model_average = attr.do_model_average
    fill = attr.initializer or initializers._global[is_bias] or default
    if fill is None and not is_bias:
        if dtype.kind not in "fV":
            raise InvalidType(f"a parameter of dtype {dtype} needs an initializer")
        fill = initializers.XavierUniform()

    def filled(tensor: Tensor) -> Tensor:
        if fill is not None:
            fill(tensor, None)
        return tensor

    if in_dynamic_mode() and initializers.LazyGuard.depth:
        vars(parameter).update(_blank=weakref.ref(parameter._lazy), _init_func=fill or initializers.Constant())
        return parameter
    if in_dynamic_mode():
        return filled(parameter)
    persist(parameter, lambda read: filled(from_array(np.zeros(sizes, dtype))))
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Parameter:
    """A parameter outside any layer. Without an initializer a bias is zero, and a weight Xavier uniform.

    >>> w = paddle.create_parameter([2], "float32", default_initializer=nn.initializer.Constant(1.0))
    >>> w.tolist(), w.stop_gradient
    ([1.0, 1.0], False)
    """
    owner, attr = name or unique_name.generate("create_parameter"), ParamAttr(name) if attr is None else attr
    return new_parameter(owner, shape, attr, dtype, is_bias, default_initializer)
