"""Dynamic mode as it was in 1.x: a guard, layers with `act`, and checkpoints named by a prefix."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

import paddlejax as paddle
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.random import fixed_seed
from paddlejax._eager.tensor import Tensor
from paddlejax.fluid import _decay, _functions, framework
from paddlejax.fluid._adapting import activated, advice, renamed_class
from paddlejax.fluid.layers import _POOL
from paddlejax.tensor.creation import to_tensor

__getattr__ = advice(__name__)

guard, enabled, no_grad, grad = framework._dygraph_guard, paddle.in_dynamic_mode, paddle.no_grad, paddle.grad
enable_dygraph, disable_dygraph = framework.enable_dygraph, framework.disable_dygraph
Sequential, LayerList, ParameterList = paddle.nn.Sequential, paddle.nn.LayerList, paddle.nn.ParameterList
BatchNorm, SpectralNorm, declarative = paddle.nn.BatchNorm, paddle.nn.SpectralNorm, paddle.jit.to_static
globals().update(_decay.CLASSES)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: Any = None) -> Any:
    """A Tensor with a copy of an array's elements, or the Tensor itself. `zero_copy` is a hint, and does nothing."""
    if isinstance(value, paddle.Tensor):
        return value
    tensor = to_tensor(np.asarray(value), dtype).reshape(np.shape(value) or [1])
    if name:
        tensor.name = name
    return tensor


def save_dygraph(state_dict: dict[str, Any], model_path: Any) -> None:
    """Write a layer's state to `model_path.pdparams`, or an optimizer's to `.pdopt`."""
    is_layer = any(isinstance(each, Parameter) for each in state_dict.values())
    paddle.save(state_dict, os.fspath(model_path) + (".pdparams" if is_layer else ".pdopt"))


def load_dygraph(model_path: Any, keep_name_table: bool = False) -> tuple[Any, ...]:
    """The layer's state and the optimizer's, as arrays. One that was not saved is None."""
    prefix = os.fspath(model_path).removesuffix(".pdparams").removesuffix(".pdopt")
    paths = [prefix + ".pdparams", prefix + ".pdopt"]
    if not any(map(os.path.exists, paths)):
        if os.path.isdir(prefix):  # Of `save_params` or `save_inference_model`.
            return paddle.load(prefix), None
        raise InvalidArgument(f"neither {paths[0]} nor {paths[1]} exists")
    options = {"return_numpy": True, "keep_name_table": keep_name_table}
    return tuple(paddle.load(path, **options) if os.path.exists(path) else None for path in paths)


class _AnyLayer(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, paddle.nn.Layer) if cls is Layer else super().__instancecheck__(instance)


class Layer(paddle.nn.Layer, metaclass=_AnyLayer):
    """A layer whose `train` and `eval` also switch `fluid.layers.dropout`."""

    def train(self, mode: bool = True) -> Any:
        framework._dygraph.is_training = mode
        return super().train(mode)

    def eval(self) -> Any:
        framework._dygraph.is_training = False
        return super().eval()


class _WithAct(paddle.nn.Layer):
    def __init__(self, act: str | None = None, dtype: Any = "float32", **settings: Any) -> None:
        super().__init__(**self._modern(**settings))
        self._act = act
        if dtype != "float32":
            self.to(dtype=dtype)

    def _modern(self, **settings: Any) -> dict[str, Any]:
        return settings | ({"groups": settings["groups"] or 1} if "groups" in settings else {})

    def forward(self, *inputs: Any) -> Any:
        return activated(super().forward(*inputs), self._act)


class _Embedding(_WithAct, paddle.nn.Embedding):
    """A table of `size[0]` rows."""

    def _modern(self, size: Any, **settings: Any) -> dict[str, Any]:  # type: ignore[override]
        return settings | {"num_embeddings": size[0], "embedding_dim": size[1]}


class _LayerNorm(_WithAct, paddle.nn.LayerNorm):
    """Layer norm, with a learnt scale and shift unless they are turned off."""

    def _modern(self, scale: bool, shift: bool, **settings: Any) -> dict[str, Any]:  # type: ignore[override]
        return settings | {name: False for name, is_on in [("weight_attr", scale), ("bias_attr", shift)] if not is_on}


class _Dropout(paddle.nn.Dropout):
    """Dropout, which by default scales in testing and not in training."""

    def __init__(self, p: float, mode: str, is_test: bool) -> None:
        super().__init__(p, mode=mode.replace("downgrade", "downscale"))
        self.training = not is_test

    def forward(self, input: Tensor) -> Tensor:
        with fixed_seed(self._seed):
            return super().forward(input)


class _Pool2D(paddle.nn.Layer):
    """`fluid.layers.pool2d` as a layer."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def forward(self, input: Any) -> Any:
        return _functions.pool2d(input, **self._settings)


_ATTRS, _END = "param_attr>weight_attr=None bias_attr=None", "act=None dtype='float32'"
_FILTERS = "num_channels>in_channels num_filters>out_channels filter_size>kernel_size"
_GROUPS = f"dilation=1 groups=None {_ATTRS} use_cudnn>_=True {_END}"
_LAYERS: dict[str, tuple[Any, str]] = {
    "Linear": (paddle.nn.Linear, f"input_dim>in_features output_dim>out_features {_ATTRS} {_END}"),
    "Conv2D": (paddle.nn.Conv2D, f"{_FILTERS} stride=1 padding=0 {_GROUPS}"),
    "Conv3D": (paddle.nn.Conv3D, f"{_FILTERS} stride=1 padding=0 {_GROUPS}"),
    "Conv2DTranspose": (paddle.nn.Conv2DTranspose, f"{_FILTERS} output_size>!=None padding=0 stride=1 {_GROUPS}"),
    "GroupNorm": (
        paddle.nn.GroupNorm,
        f"channels>num_channels groups>num_groups epsilon=1e-5 {_ATTRS} act=None "
        "data_layout>data_format='NCHW' dtype='float32'",
    ),
    "InstanceNorm": (paddle.nn.InstanceNorm2D, f"num_channels>num_features epsilon=1e-5 {_ATTRS} dtype='float32'"),
    "LayerNorm": (_LayerNorm, f"normalized_shape scale=True shift=True epsilon=1e-5 {_ATTRS} {_END}"),
    "Embedding": (
        _Embedding,
        "size is_sparse>sparse=False is_distributed>!=False padding_idx=None "
        "param_attr>weight_attr=None dtype='float32'",
    ),
    "Dropout": (_Dropout, "p=0.5 seed>seed_=None dropout_implementation>mode='downgrade_in_infer' is_test=False"),
    "Pool2D": (_Pool2D, f"{_POOL} exclusive=True data_format='NCHW'"),
}
for _name, (_base, _text) in _LAYERS.items():
    globals()[_name] = renamed_class(_name, (_base,) if _base.__module__ == __name__ else (_WithAct, _base), _text)
