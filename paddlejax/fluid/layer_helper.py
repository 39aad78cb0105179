"""What a hand-written layer function uses to make its parameters."""

from __future__ import annotations

from typing import Any

from paddlejax.fluid._adapting import activated, advice
from paddlejax.nn._param_attr import ParamAttr, new_parameter
from paddlejax.utils import unique_name


class LayerHelper:
    """A layer's name and arguments. Ops are added by calling `paddle` functions, so there is no `append_op`."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name = kwargs.get("name") or unique_name.generate(layer_type)

    param_attr = property(lambda self: ParamAttr._to_attr(self.kwargs.get("param_attr")))
    bias_attr = property(lambda self: ParamAttr._to_attr(self.kwargs.get("bias_attr")))

    def __getattr__(self, name: str) -> Any:
        return advice("LayerHelper")(name)

    def input_dtype(self, input_param_name: str = "input") -> Any:
        """The dtype of that argument."""
        return self.kwargs[input_param_name].dtype

    def create_parameter(
        self, attr: Any, shape: Any, dtype: Any = None, is_bias: bool = False, default_initializer: Any = None
    ) -> Any:
        """A parameter named after the layer."""
        return new_parameter(self.name, shape, attr, dtype, is_bias, default_initializer)

    def append_activation(self, input_var: Any) -> Any:
        """`input_var` after the layer's `act`."""
        return activated(input_var, self.kwargs.get("act"))
