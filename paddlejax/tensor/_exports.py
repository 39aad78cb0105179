"""The rules that every public tensor function follows: argument aliases, `out=`, in-place twins and methods."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.dispatch import call
from paddlejax._eager.symbols import is_open, sizes_differ
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place

Function = TypeVar("Function", bound=Callable[..., Any])

# Paddle 3.3 also takes PyTorch's names. Each stands for the first of these parameters that the function has.
_ALIASES = {
    "input": ("x", "arr"),
    "tensor": ("x", "arr"),
    "tensors": ("x",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "dim": ("axis",),
    "dims": ("axis", "perm", "repeat_times"),
    "keepdims": ("keepdim",),
    "size": ("shape",),
    "index": ("indices",),
    "src": ("values", "value"),
    "axis0": ("dim0",),
    "axis1": ("dim1",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "split_size_or_sections": ("num_or_sections",),
}
_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)


def with_aliases(function: Function) -> Function:
    """`function`, also taking the usual aliases of its parameters and, unless it has its own, `out=`."""
    own = (signature := inspect.signature(function)).parameters
    targets = {alias: next((name for name in names if name in own), None) for alias, names in _ALIASES.items()}
    renames = {alias: name for alias, name in targets.items() if name and alias not in own}

    @functools.wraps(function)
    def aliased(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        for alias in kwargs.keys() & renames.keys():
            if renames[alias] in kwargs:
                raise InvalidArgument(f"{function.__name__} got both {renames[alias]} and its alias {alias}")
            kwargs[renames[alias]] = kwargs.pop(alias)
        out = None if "out" in own else kwargs.pop("out", None)
        return write_out(function(*args, **kwargs), out)

    if "out" not in own:
        shown = sorted([*own.values(), _OUT], key=lambda each: each.kind)
        aliased.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return aliased  # type: ignore[return-value]


def write_out(result: Any, out: Any) -> Any:
    """Put a result, or each of several, into the tensors given as `out=`."""
    if out is None:
        return result
    if isinstance(result, Tensor):
        if not isinstance(out, Tensor):
            raise InvalidType(f"out must be a Tensor, got {type(out).__name__}")
        out._store(result._value())
        out.stop_gradient, out._origin = result.stop_gradient, result._origin
        return out
    if not isinstance(out, (list, tuple)) or len(out) != len(result) or not all(isinstance(o, Tensor) for o in out):
        got = [type(each).__name__ for each in out] if isinstance(out, (list, tuple)) else type(out).__name__
        raise InvalidType(f"out must be a list or tuple of {len(result)} Tensors, got {got}")
    return getattr(type(result), "_make", type(result))(map(write_out, result, out))


def in_place(function: Function, reshapes: bool = False) -> Function:
    """The twin of `function` that writes into its first argument, which must keep its shape unless it `reshapes`."""
    first = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def twin(*args: Any, **kwargs: Any) -> Tensor:
        x, result = args[0] if args else kwargs[first], function(*args, **kwargs)
        if not reshapes and sizes_differ(result._shape, x._shape):
            raise InvalidArgument(
                f"{twin.__name__}: the result has shape {list(result._shape)}, but its target {list(x._shape)}"
            )
        if not reshapes and is_open(x._shape, result._shape):  # This checks the sizes once they are known.
            result = call("_same_shape", result, x) if result is not x else x
        return x if result is x else assign_in_place(x, result)

    twin.__name__ = twin.__qualname__ = f"{function.__name__}_"
    twin.__doc__ = f"`{function.__name__}`, written into `{first}`."
    return twin  # type: ignore[return-value]


def export(namespace: dict[str, Any], in_place_twins: str = "") -> list[str]:
    """Add the named functions' in-place twins to a module's `globals()`, and return its `__all__`."""
    namespace.update({f"{name}_": in_place(namespace[name]) for name in in_place_twins.split()})
    return [
        name
        for name, each in namespace.items()
        if name[0] != "_" and inspect.isfunction(each) and each.__module__ == namespace["__name__"]
    ]


def named(function: Function, name: str, doc: str) -> Function:
    """Give a member of a family its own name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def method(function: Any) -> Any:
    """Attach a function, or a property, to Tensor under its own name."""
    setattr(Tensor, getattr(function, "fget", function).__name__, function)
    return function


def call_as(module: Any, function: Callable[..., Any]) -> None:
    """Let a module be called, as `function`."""
    module.__class__ = type("module", (type(module),), {"__call__": staticmethod(function)})


class LazyMethod:
    """A method whose module is imported on first use."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def __get__(self, tensor: Tensor | None, owner: type) -> object:
        return getattr(importlib.import_module(self._module), self._name).__get__(tensor, owner)
