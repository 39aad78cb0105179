"""The arguments of an op that is being built: what its node holds, and what its validator is shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._eager.dispatch import _constant
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.symbols import Dim, Symbol
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.ops import Op
from paddlejax.ops.registry import REQUIRED

Read = Callable[[Tensor], Symbol]

_LISTS = frozenset({"Ints", "Longs", "Floats", "Scalars", "Shape", "IntArray"})
_INDEX = TensorType(np.dtype("int64"), ())
# Dynamic mode runs these, and Paddle's static mode does not.
_REFUSED_DTYPES = {"expand_as": ("int8",), "allclose": ("int8",), "isclose": ("int8", "int32")}


def bind(op: Op, operands: Sequence[Any], attributes: Mapping[str, Any], read: Read) -> tuple[dict[str, Any], ...]:
    """Every argument by name, twice: with Symbols for tensors, and with their types or known elements."""
    args: dict[str, Any] = {
        name: None if each.default is REQUIRED else each.default for name, each in op.parameters.items()
    }
    given = dict(zip([each.name for each in op.operands], operands)) | dict(attributes)
    for name, kind, default in op.operands:
        if given.get(name) is not None:
            args[name] = _operand(op, kind, given[name], read)
        elif default is REQUIRED:
            raise InvalidType(f"{op.name}: {name} must be a Tensor, got None")
    for name, kind, _ in op.attributes:
        if name in given:
            args[name] = _attribute(op, name, kind, given[name], read)
    if op.name in _REFUSED_DTYPES and (dtype := args["x"].type[1].name) in _REFUSED_DTYPES[op.name]:
        raise InvalidType(f"{op.name} does not take {dtype} in a static graph")
    is_read = op.must_be_known(args)
    return args, {name: _hint(op, name, arg) if name in is_read else _types(arg) for name, arg in args.items()}


def substituted(arg: Any, replace: Callable[[Symbol], Any]) -> Any:
    """An argument with each Symbol in it replaced."""
    if type(arg) is tuple:
        return tuple([substituted(each, replace) for each in arg])
    return replace(arg) if isinstance(arg, Symbol) else arg


def _types(arg: Any) -> Any:
    return substituted(arg, lambda each: each.value.type)


def _hint(op: Op, name: str, arg: Any) -> Any:
    if op.parameters[name].kind.startswith("Known"):
        return substituted(arg, lambda each: each.value.type if each.data is None else each.data)
    if isinstance(arg, Symbol) and arg.partly is not None:
        return tuple([_INDEX if each is None else each for each in arg.partly.ravel().tolist()])
    return _types(arg)


def _operand(op: Op, kind: str, given: Any, read: Read) -> Any:
    if isinstance(given, Tensor):
        return read(given)
    if kind == "Known":
        return read(given.tensor() if type(given) is Dim else from_array(np.asarray(given)))
    if kind == "KnownList" or (isinstance(given, (list, tuple)) and all(isinstance(each, Tensor) for each in given)):
        return tuple([_operand(op, kind.removesuffix("List"), each, read) for each in given])
    raise InvalidType(f"{op.name} takes Tensors, got {type(given).__name__}")


def _attribute(op: Op, name: str, kind: str, given: Any, read: Read) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, (list, tuple, range)):
            return tuple(map(convert, item))
        if type(item) is Dim:
            item = item.tensor()
        if not isinstance(item, Tensor):
            return item.tolist() if isinstance(item, (np.ndarray, np.generic)) else item
        symbol = read(_constant(item))
        return symbol if symbol.data is None else symbol.data.tolist()

    if kind == "DType":
        return None if given is None else numpy_dtype(given)
    arg = convert(given)
    leaves = jax.tree.leaves(arg)
    if any(isinstance(each, Symbol) for each in leaves):
        if kind not in _LISTS and (len(leaves) != 1 or {*leaves[0].value.type.shape} - {1, -1}):
            raise InvalidArgument(f"{op.name}: {name} must be one number, got {_types(arg)}")
        return tuple(leaves) if kind in _LISTS and type(arg) is not Symbol else leaves[0]
    if kind in ("Scalar", "Double") and not all(isinstance(each, (int, float, complex)) for each in leaves):
        raise InvalidType(f"{op.name}: {name} must be a number, got {type(given).__name__}")
    try:
        return op.normalise(name, arg)
    except (TypeError, ValueError) as error:
        raise InvalidType(f"{op.name}: {name} cannot be {given!r}: {error}") from None
