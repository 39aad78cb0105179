"""Tensor functions as layers, so that quantisation, which finds only layers, sees them."""

from __future__ import annotations

from collections.abc import Callable

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.nn.layer.layers import Layer

__all__ = [
    "FloatFunctionalLayer", "add", "concat", "divide", "flatten", "matmul", "multiply", "reshape", "subtract",
    "transpose",
]  # fmt: skip


class FloatFunctionalLayer(Layer):
    """The base of the layers that only call a function."""

    def __init__(self) -> None:
        super().__init__()


def _layer(function: Callable[..., Tensor]) -> type[FloatFunctionalLayer]:
    def forward(self: Layer, *args: object, **kwargs: object) -> Tensor:
        return function(*args, **kwargs)

    own = {"forward": forward, "__doc__": f"`paddle.{function.__name__}` as a layer.", "__module__": __name__}
    return type(function.__name__, (FloatFunctionalLayer,), own)


add, subtract, multiply, divide, matmul = map(_layer, (T.add, T.subtract, T.multiply, T.divide, T.matmul))
concat, flatten, reshape, transpose = _layer(T.concat), _layer(T.flatten), _layer(T.reshape), _layer(T.transpose)
