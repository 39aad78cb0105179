"""Gradients: `backward`, `grad` to any order, and `PyLayer` for a rule of your own."""

from paddlejax.autograd._functions import backward, grad
from paddlejax.autograd._py_layer import PyLayer, PyLayerContext
from paddlejax.eager.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
