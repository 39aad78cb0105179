"""Derivatives of functions. `xs` is a Tensor or a list of them, which the function takes as its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddlejax import autograd
from paddlejax import tensor as T
from paddlejax._eager.captured import requiring_grad
from paddlejax._eager.tensor import Tensor

__all__ = ["Hessian", "Jacobian", "disable_prim", "enable_prim", "forward_grad", "grad", "jvp", "vjp"]

_prim = [False]


def enable_prim() -> None:
    """A hint that does nothing: every op has derivatives of any order without being decomposed."""
    _prim[0] = True


def disable_prim() -> None:
    """Undoes `enable_prim`."""
    _prim[0] = False


def prim_enabled() -> bool:
    """Whether `enable_prim` is in force."""
    return _prim[0]


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [given]


def _like(model: Any, results: list[Tensor]) -> Any:
    return tuple(results) if isinstance(model, (list, tuple)) else results[0]


def grad(outputs: Any, inputs: Any, grad_outputs: Any = None) -> Any:
    """The gradients of `outputs`, weighted by `grad_outputs`. They can be differentiated again, and are never None."""
    found = autograd.grad(outputs, inputs, grad_outputs, create_graph=True, allow_unused=True)
    return _like(inputs, [T.zeros_like(x) if each is None else each for each, x in zip(found, _listed(inputs))])


def forward_grad(outputs: Any, inputs: Any, grad_inputs: Any = None) -> Any:
    """How `outputs` change as `inputs` move along `grad_inputs`, by default ones."""
    weights = [requiring_grad(T.zeros_like(each)) for each in _listed(outputs)]
    tangents = None if grad_inputs is None else _listed(grad_inputs)
    return _like(outputs, list(grad(grad(_listed(outputs), _listed(inputs), weights), weights, tangents)))


def _evaluated(func: Callable[..., Any], xs: Any) -> tuple[Any, Any]:
    inputs = list(map(requiring_grad, _listed(xs)))
    return func(*inputs), _like(xs, inputs)


def vjp(func: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """The function's results, and the product of `v`, by default ones, with its Jacobian."""
    outputs, inputs = _evaluated(func, xs)
    return outputs, grad(outputs, inputs, v)


def jvp(func: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """The function's results, and the product of its Jacobian with `v`, by default ones."""
    outputs, inputs = _evaluated(func, xs)
    return outputs, forward_grad(outputs, inputs, v)


def _joined(tensors: Any, is_batched: bool) -> Tensor:
    return T.concat([each.reshape([*each.shape[:is_batched], -1]) for each in _listed(tensors)], -1)


class Jacobian:
    """The matrix of flattened results by flattened inputs, or one for each item of a batch. Index it to read it."""

    def __init__(self, func: Callable[..., Any], xs: Any, is_batched: bool = False) -> None:
        outputs, inputs = _evaluated(func, xs)
        rows = [_joined(grad(each, inputs), is_batched) for each in _joined(outputs, is_batched).unbind(-1)]
        self._matrix = T.stack(rows, -2)
        self.shape = tuple(self._matrix.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self._matrix[index]


class Hessian(Jacobian):
    """The second derivatives of a function that gives one number, or one for each item of a batch."""

    def __init__(self, func: Callable[..., Any], xs: Any, is_batched: bool = False) -> None:
        super().__init__(lambda *inputs: grad(func(*inputs), inputs), xs, is_batched)
