"""Gradients: `backward`, `grad` to any order, and `PyLayer` for a rule of your own."""

from paddlejax._eager.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from paddlejax.autograd._functions import backward, grad
from paddlejax.autograd._jacobians import hessian, jacobian
from paddlejax.autograd._py_layer import PyLayer, PyLayerContext
from paddlejax.autograd._saved import saved_tensors_hooks

Function = PyLayer

__all__ = [
    "Function",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "saved_tensors_hooks",
    "set_grad_enabled",
]
