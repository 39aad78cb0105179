"""Ops that users supply, so that a program with a custom op loads."""

from __future__ import annotations

import functools
import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from paddlejax._core.errors import AlreadyExists, InvalidArgument, InvalidType
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax._formats.legacy_rows import Row, Slot
from paddlejax.ops.registry import OPS, Op, Parameter

CUSTOM_OPS: dict[str, Op] = {}  # By their type in a file.


def register_op(
    name: str,
    function: Callable[..., Any] | None = None,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] = ("Out",),
    host: bool = False,
) -> Any:
    """Make a JAX function the op `name` of the programs that are loaded from now on. Without one, it is a decorator.

    Its positional parameters are the op's inputs, and its keyword-only ones the attributes. It returns an array, or a
    tuple if there are several `outputs`. `inputs` and `outputs` are the names in `PD_BUILD_OP`: by default the
    parameter `rois_num` is the input `RoisNum`, and a name that ends in `@VECTOR` is a list of arrays.

    It runs with 64-bit types on. With `host=True` it gets NumPy arrays, and its results may have any shape.
    """
    if not isinstance(name, str) or isinstance(inputs, str) or isinstance(outputs, str):
        raise InvalidType("register_op takes the op's name, and lists of names as `inputs` and `outputs`")
    if function is None:
        return functools.partial(register_op, name, inputs=inputs, outputs=outputs, host=host)
    if name in LEGACY_OPS and name not in CUSTOM_OPS:
        raise AlreadyExists(f"{name} is one of Paddle's own ops, and is supported already")
    given = inspect.signature(function).parameters.values()
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD, each.POSITIONAL_ONLY) for each in given):
        raise InvalidArgument(f"the function for {name} must name each input and attribute, without *args or **kwargs")
    positional = [each for each in given if each.kind is not each.KEYWORD_ONLY]
    slots = [each.name.title().replace("_", "") for each in positional] if inputs is None else inputs
    if len(slots) != len(positional):
        raise InvalidArgument(f"{name} has the inputs {list(slots)}, but its function takes {len(positional)}")
    operands = tuple(Parameter(each.name, _kind(slot), each.default) for each, slot in zip(positional, slots))
    attributes = tuple(Parameter(each.name, "Plain", each.default) for each in given if each not in positional)
    # Caches go by an op's name, so each registration has a new one.
    key, parameters = f"_{name}#{uuid.uuid4().hex[:12]}", {each.name: each for each in operands + attributes}
    op = Op(key, function, operands, attributes, tuple(map(_kind, outputs)), parameters, False, host=host)
    OPS[key] = CUSTOM_OPS[name] = op
    sources: dict[str, Any] = {each.name: Slot(slot) for each, slot in zip(operands, slots)}
    LEGACY_OPS[name] = Row(key, " ".join(outputs), **sources)
    return function


def _kind(slot: str) -> str:
    return "Arrays" if "@VECTOR" in slot else "Array"
