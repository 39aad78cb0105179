"""The private methods of Paddle's classes that libraries call. Importing this attaches them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from paddlejax import nn
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import rebind

Method = TypeVar("Method", bound=Callable[..., object])
_tensor_to = vars(Tensor)["to"]  # Libraries replace the method with one that calls `_to`.


def _of(*owners: type) -> Callable[[Method], Method]:
    def attach(method: Method) -> Method:
        for owner in owners:
            setattr(owner, method.__name__, method)
        return method

    return attach


@_of(Tensor)
def _to(
    self: Tensor, device: object = None, dtype: object = None, blocking: bool | None = None, copy_tensor: bool = False
) -> Tensor:
    return _tensor_to(self, device=device, dtype=dtype, copy=bool(copy_tensor))


@_of(Tensor)
def _numel(self: Tensor) -> int:
    return int(self.size)


@_of(Tensor)
def _use_gpudnn(self: Tensor, use_gpudnn: bool = True) -> Tensor:
    """A hint, which does nothing: XLA chooses the kernels."""
    return self


@_of(Tensor)
def _set_grad_ivar(self: Tensor, value: Tensor) -> None:
    vars(Tensor)["grad"].fset(self, value)


@_of(Tensor)
def _grad_name(self: Tensor) -> str:
    return f"{self.name}@GRAD"


@_of(Tensor)
def _zero_grads(self: Tensor) -> None:
    self.clear_gradient(True)


@_of(nn.Layer)
def _to_impl(
    self: nn.Layer,
    device: object = None,
    dtype: object = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    include_sublayers: bool = True,
    floating_only: bool = False,
) -> nn.Layer:
    """Whether to block is only a hint."""
    for each in [*self.parameters(include_sublayers), *self.buffers(include_sublayers)]:
        for tensor in [each] if each._grad is None else [each, each._grad]:
            with no_grad():
                new = _to(tensor, device, dtype if tensor.is_floating_point() or not floating_only else None)
            if new is not tensor:
                rebind(tensor, new)
    for layer in self.sublayers(include_self=True) if include_sublayers else [self]:
        layer._dtype = layer._dtype if dtype is None else numpy_dtype(dtype).name
    return self
