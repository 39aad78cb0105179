"""Tensors that share storage. Values are immutable, so a view is its storage plus the ops that led to it.

While a graph is built, its block keeps track of views instead; see `_builder/views.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import paths
from paddlejax._eager.dispatch import _plain, call
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import casting, modes
from paddlejax._eager.paths import Path, Strides
from paddlejax._eager.recording import overwrite
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.traced import wrap_with_grad


class Storage:
    """The current value that several tensors share."""

    def __init__(self, lazy: LazyArray) -> None:
        self._lazy = lazy


class View:
    """One tensor's share of a storage. The tensor that came first has an empty path."""

    __slots__ = ("path", "seen", "storage")

    def __init__(self, storage: Storage, path: Path, seen: LazyArray) -> None:
        self.storage, self.path, self.seen = storage, path, seen  # The storage's value that the tensor has.

    def refresh(self, tensor: Tensor) -> LazyArray:
        if (lazy := self.storage._lazy) is not self.seen:
            tensor._lazy = paths.follow(wrap_with_grad(lazy), self.path)._lazy if self.path else lazy
            self.seen = lazy
        return tensor._lazy

    def write(self, tensor: Tensor, lazy: LazyArray) -> None:
        if lazy.type != tensor._lazy.type:  # As `cast_` does: it stops sharing.
            tensor._view, tensor._lazy = None, lazy
        elif not self.path:
            overwrite(self.storage, lazy)
            tensor._lazy, self.seen = lazy, lazy
        else:
            whole = paths.write_back(wrap_with_grad(self.storage._lazy), self.path, wrap_with_grad(lazy))._lazy
            overwrite(self.storage, whole)
            if not paths.may_overlap(self.path):
                tensor._lazy, self.seen = lazy, whole

    def layout(self) -> Strides:
        return paths.layout(self.seen.type, self.path)


def shared(x: Tensor) -> View:
    """`x`'s share of its storage. A tensor gets one only when it is needed."""
    if x._view is None:
        x._view = View(Storage(x._lazy), (), x._lazy)
    return x._view


def layout_of(x: Tensor) -> Strides:
    if modes.builder is not None and (found := modes.builder.views.layout(x)):
        return found
    return x._view.layout() if x._view else Strides(x._shape, paths.row_major(x._shape), 0)


def view(op: str, x: Tensor, /, **attributes: Any) -> Any:
    """Like `call`, for an op whose result shares `x`'s storage. `paths.py` must know how to undo it."""
    return _sharing(call(op, x, **attributes), op, x, attributes)


def reshaped(op: str, x: Tensor, /, **attributes: Any) -> Tensor:
    """A `view` if strides can describe the result, and otherwise a copy. As in Paddle, that of a 0-D tensor is one."""
    result: Tensor = call(op, x, **attributes)
    if not x._lazy.type[0]:
        return result
    if modes.builder is not None:
        is_view = modes.builder.views.can_reshape(x, result)
    else:
        own = x._view
        is_view = not own or not own.path or paths.keeps_order(own.path) or own.layout().can_become(result._shape)
    return _sharing(result, op, x, attributes) if is_view else result


def _sharing(result: Any, op: str, x: Tensor, attributes: dict[str, Any]) -> Any:
    results = list(enumerate(result)) if type(result) is list else [(None, result)]
    if modes.casts is not None and op not in paths.RETYPING and results[0][1]._dtype != x._dtype:
        return result  # `auto_cast` made a copy.
    if modes.builder is not None:
        for item, each in results:
            modes.builder.views.add(each, x, (op, tuple(attributes.items()), item))
        return result
    source = shared(x)
    fixed = tuple([(name, _plain(value)) for name, value in attributes.items()])  # The caller's lists may change.
    for item, each in results:
        each._view = View(source.storage, (*source.path, (op, fixed, item)), source.seen)
    return result


def detach(x: Tensor) -> Tensor:
    """A tensor that shares `x`'s storage and stops gradients."""
    return start_as(object.__new__(Tensor), x)


def start_as(new: Tensor, x: Tensor) -> Tensor:
    """Give a tensor that holds nothing yet all that `x` holds, to share."""
    new._lazy = x._value()
    if modes.builder is not None:
        new._lazy = modes.builder.operand(wrap(new._lazy))  # Gradients stop here, whatever `new` asks for later.
        modes.builder.views.add(new, x)
    else:
        source = shared(x)
        new._view = View(source.storage, source.path, source.seen)
    return new


def strided(x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    """A view of the whole storage that `x` is a part of. Gradients reach `x` for the elements that it has."""
    storage, path = storage_of(x)
    if not path:
        return view("as_strided", x, dims=shape, stride=strides, offset=offset)
    with casting(None):
        whole = storage
        if whole._dtype != x._dtype:
            whole = view("_reinterpret", view("reshape", whole, shape=(-1,)), dtype=x._dtype)
        result: Tensor = view("as_strided", whole, dims=shape, stride=strides, offset=offset)
        if modes.grad_enabled and not x.stop_gradient:
            taped = paths.write_back(storage, path, x)
            if taped._dtype != x._dtype:
                taped = call("as_real" if taped._dtype.kind == "c" else "as_complex", taped)
            taped = call("as_strided", taped, dims=shape, stride=strides, offset=offset)
            result._lazy, result.stop_gradient, result._origin = taped._lazy, False, taped._origin
        return result


def storage_of(x: Tensor) -> tuple[Tensor, Path]:
    """All of `x`'s storage, as a view that stops gradients, and the path from there to `x`."""
    if modes.builder is not None:
        root, path = modes.builder.views.origin(x)
        return detach(root), path
    source = shared(x)
    whole = wrap(source.storage._lazy)
    whole._view = View(source.storage, (), whole._lazy)
    return whole, source.path


def rebind(x: Tensor, source: Tensor) -> None:
    """Have `x` leave its storage, which keeps its elements, and share `source`'s, with its shape and dtype."""
    if modes.builder is not None:
        modes.builder.views.rebind(x, source)
        return
    twin = detach(source)
    x._view = None
    x._store(twin._lazy)
    if x._layout is None:  # A sharded tensor holds a copy in its own layout.
        x._view = twin._view


def unshare(x: Tensor) -> Tensor:
    """`x`, with a storage of its own from now on."""
    if modes.builder is not None:
        return modes.builder.views.unshare(x)
    x._lazy, x._view = x._value(), None
    return x


def assign_in_place(x: Tensor, result: Tensor, rebinds: bool = False) -> Tensor:
    """End an in-place op: `x` takes `result`'s place on the tape, and its value or, if it `rebinds`, its storage."""
    if modes.grad_enabled and not x.stop_gradient and x._origin is None and not in_static_mode():
        raise InvalidArgument("a leaf Tensor that needs a gradient cannot be changed in place; use paddle.no_grad()")
    if rebinds:
        rebind(x, result)
    else:
        x._store(result._value())
    x.inplace_version += 1
    if modes.builder is not None and x.persistable:
        return x
    if result._origin is not None:
        x.stop_gradient, x._origin = False, result._origin
    elif modes.grad_enabled:
        x.stop_gradient, x._origin = True, None
    return x
