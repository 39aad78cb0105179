"""Tensor's methods for gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager import rows as row_gradients
from paddlejax._eager import tape, views
from paddlejax._eager.dispatch import edge_of
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.tensor._exports import method


def refuse_dump(path: Any) -> None:
    if path is not None:
        raise Unimplemented("dump_backward_graph_path; follow a tensor's grad_fn instead")


class GradNode:
    """An op on the tape."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def name(self) -> str:
        """As in `MatmulGradNode`."""
        typed = getattr(self._node, "typed", None)
        if typed is None:
            return "GradNodeAccumulation"
        return f"{typed.name.title().replace('_', '')}GradNode"

    @property
    def next_functions(self) -> list[GradNode]:
        """What made each of its inputs that needs a gradient."""
        edges = [edge for edge in getattr(self._node, "edges", ()) if edge is not None]
        return [GradNode(edge if isinstance(edge, Tensor) else edge[0]) for edge in edges]


def _grad_fn(self: Tensor) -> GradNode | None:
    """The op that made it, or what adds up a leaf's gradient; None if it needs no gradient."""
    origin = edge_of(self)
    return None if origin is None else GradNode(origin if isinstance(origin, Tensor) else origin[0])


@method
def backward(
    self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False, *, dump_backward_graph_path: Any = None
) -> None:
    """Add this tensor's gradient to the `grad` of the leaves that it came from, starting from ones or `grad_tensor`.

    It can run through the same ops again only after `retain_graph=True`.

    >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [2.0, 4.0]
    """
    refuse_dump(dump_backward_graph_path)
    if isinstance(grad_tensor, Tensor) and grad_tensor._shape != self._shape:
        raise AssertionError(f"grad_tensor must have shape {list(self._shape)}, got {list(grad_tensor._shape)}")
    tape.backward([self], [grad_tensor], retain_graph)


def _get_grad(self: Tensor) -> Tensor | None:
    if self._grad is not None:
        row_gradients.make_plain(self._grad)
    return self._grad


def _set_grad(self: Tensor, grad: Tensor | None) -> None:
    grad = row_gradients.spread(grad) if isinstance(grad, Tensor) else grad
    if grad is not None and (not isinstance(grad, Tensor) or grad._lazy.type != self._lazy.type):
        raise InvalidArgument(f"grad must be None or a {self._dtype} Tensor of shape {list(self._shape)}")
    if grad is None or self._grad is None or self._grad._rows or grad._rows:
        self._grad = None if grad is None else row_gradients.marked(wrap(grad._value()), grad._rows)
    else:  # As in Paddle, it is copied into the one that is there.
        self._grad._store(grad._value())
        self._grad._origin = None


Tensor.grad_fn = property(_grad_fn)  # type: ignore[attr-defined]
Tensor._grad_ivar = _get_grad  # type: ignore[attr-defined]
Tensor.grad = Tensor.grad_ = property(_get_grad, _set_grad, doc="The gradient so far, or None.")  # type: ignore[attr-defined]


@method
def gradient(self: Tensor) -> np.ndarray | tuple[np.ndarray, np.ndarray] | None:
    """`grad` as a NumPy array. That of a sparse embedding comes with the ids of its rows."""
    if (grad := _get_grad(self)) is None:
        return None
    return (grad.numpy(), grad._rows.ids.numpy()) if grad._rows else grad.numpy()


@method
def clear_gradient(self: Tensor, set_to_zero: bool = True) -> None:
    """Set `grad` to zero, or drop it."""
    tape.clear_gradient(self, set_to_zero)


@method
def clear_grad(self: Tensor, set_to_zero: bool = True) -> None:
    """Another name for `clear_gradient`."""
    tape.clear_gradient(self, set_to_zero)


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> tape.HookHandle:
    """Call `hook` with this tensor's gradient in each backward pass. It may edit that, or return another."""
    return tape.register_hook(self, hook)


@method
def is_selected_rows(self: Tensor) -> bool:
    """Whether it is the gradient of a sparse embedding, and holds only the `rows()` that were looked up."""
    return self._rows is not None and not self._rows.is_spread


@method
def rows(self: Tensor) -> list[int]:
    """Which row of the table each row of a sparse embedding's gradient is for."""
    row_gradients.make_plain(self)
    if self._rows is None:
        raise InvalidArgument("only the gradient of a sparse embedding has rows")
    return self._rows.ids.tolist()


@method
def retain_grads(self: Tensor) -> None:
    """Have `backward` fill in `grad`, though this tensor is no leaf."""
    tape.retain_grads(self)


@method
def detach(self: Tensor) -> Tensor:
    """A tensor that shares this one's storage and stops gradients.

    >>> paddle.to_tensor([1.0], stop_gradient=False).detach().stop_gradient
    True
    """
    return views.detach(self)


@method
def detach_(self: Tensor) -> Tensor:
    """Take this tensor off the tape."""
    self.stop_gradient, self._origin = True, None
    return self


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `stop_gradient` to the opposite."""
    self.stop_gradient = not requires_grad
    return self


Tensor.requires_grad = property(  # type: ignore[attr-defined]
    lambda self: not self.stop_gradient, requires_grad_, doc="The opposite of `stop_gradient`."
)
