"""Attributes and Scalars to and from their protobuf messages. `paddlejax.static.attributes` is the public face."""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from paddlejax._core.errors import InvalidArgument, Unavailable, Unimplemented
from paddlejax._formats.schema import OpAttr, ScalarProto, VarAttr


class AttrType(enum.IntEnum):
    """The type of an attribute, with its number in a file."""

    INT = 0
    FLOAT = 1
    STRING = 2
    INTS = 3
    FLOATS = 4
    STRINGS = 5
    BOOLEAN = 6
    BOOLEANS = 7
    BLOCK = 8
    LONG = 9
    BLOCKS = 10
    LONGS = 11
    FLOAT64S = 12
    VAR = 13
    VARS = 14
    FLOAT64 = 15
    SCALAR = 16
    SCALARS = 17


class ScalarType(enum.IntEnum):
    """The type of a Scalar's message."""

    BOOLEAN = 1
    LONG = 2
    FLOAT64 = 3
    COMPLEX128 = 4


_TYPES = list(AttrType)
_FIELD_NAMES = """i f s ints floats strings b bools block_idx l blocks_idx longs float64s var_name vars_name float64
    scalar scalars"""
_FIELDS = dict(zip(AttrType, _FIELD_NAMES.split()))
_LIST_TYPES = frozenset(each for each in AttrType if each.name.endswith("S"))
_VARIABLE_TYPES = (AttrType.INT, AttrType.STRING, AttrType.INTS)
_NUMBER_DTYPES = {"BOOLEAN": "bool", "INT": "int32", "LONG": "int64", "FLOAT": "float32", "FLOAT64": "float64"}
_SCALAR_FAMILIES = {
    ScalarType.BOOLEAN: jnp.bool_,
    ScalarType.LONG: jnp.integer,
    ScalarType.FLOAT64: jnp.floating,
    ScalarType.COMPLEX128: jnp.complexfloating,
}


@dataclass(frozen=True, init=False)
class Scalar:
    """One number with a dtype: the given one, else the number's own, with 64-bit parts for a Python number."""

    value: bool | int | float | complex
    dtype: np.dtype

    def __init__(self, value: Any, dtype: Any = None) -> None:
        try:
            array = np.asarray(value)
            _scalar_type(array.dtype)
            array = np.asarray(value, array.dtype if dtype is None else jnp.dtype(dtype))
            _scalar_type(array.dtype)
            object.__setattr__(self, "value", array.item())
        except (TypeError, ValueError, OverflowError):
            wanted = "" if dtype is None else f" as {dtype}"
            raise InvalidArgument(
                f"a Scalar holds one bool, integer, float or complex, not {value!r}{wanted}"
            ) from None
        object.__setattr__(self, "dtype", array.dtype)

    def to_proto(self) -> Any:
        """The message: BOOLEAN, or LONG, FLOAT64 or COMPLEX128 for a number of any width."""
        kind, value = _scalar_type(self.dtype), self.value
        if isinstance(value, complex):
            return ScalarProto(type=kind, c={"r": value.real, "i": value.imag})
        if isinstance(value, int) and value >= 2**63:
            value -= 2**64  # A uint64 keeps its bits.
        return ScalarProto(type=kind, **{("b", "i", "r")[kind - 1]: value})

    @classmethod
    def from_proto(cls, message: Any) -> Scalar:
        """The bool, int64, float64 or complex128 Scalar that a message holds."""
        if not isinstance(message, ScalarProto) or message.type not in _SCALAR_FAMILIES:
            found = f"type {message.type}" if isinstance(message, ScalarProto) else type(message).__name__
            raise InvalidArgument(f"expected a BOOLEAN, LONG, FLOAT64 or COMPLEX128 Scalar message, got {found}")
        return cls([message.b, message.i, message.r, complex(message.c.r, message.c.i)][message.type - 1])


@functools.cache
def _scalar_type(dtype: np.dtype) -> ScalarType:
    for kind, family in _SCALAR_FAMILIES.items():
        if jnp.issubdtype(dtype, family) and dtype.kind != "m":
            return kind
    raise TypeError(dtype)


class Attribute(NamedTuple):
    """A decoded attribute. A list type's value is a list; a block is its index and a variable its name."""

    name: str
    type: AttrType
    value: Any


def _field(message: Any, name: str, number: int) -> str:
    if not 0 <= number < len(_TYPES):
        raise Unavailable(f"attribute {name!r} has type {number}, which is no AttrType")
    if isinstance(message, VarAttr) and number not in _VARIABLE_TYPES:
        raise Unavailable(f"attribute {name!r} is {_TYPES[number].name}; a variable's is INT, STRING or INTS")
    return _FIELDS[_TYPES[number]]


def decode(message: Any) -> Attribute:
    """The attribute in an `OpAttr` or `VarAttr` message."""
    if not isinstance(message, (OpAttr, VarAttr)):
        raise Unimplemented(f"a {type(message).__name__} is not an attribute, so it has no value")
    value = getattr(message, _field(message, message.name, message.type))
    kind = _TYPES[message.type]
    if kind is AttrType.SCALAR:
        value = Scalar.from_proto(value)
    elif kind in _LIST_TYPES:
        value = [Scalar.from_proto(each) for each in value] if kind is AttrType.SCALARS else list(value)
    return Attribute(message.name, kind, value)


def encode(attribute: Attribute, message_class: Any = OpAttr) -> Any:
    """`attribute` as a new `OpAttr` message, or as a `VarAttr` one."""
    name, kind, value = attribute
    field = _field(message_class(), name, kind)
    try:
        if kind == AttrType.SCALAR:
            value = value.to_proto()
        elif kind == AttrType.SCALARS:
            value = [each.to_proto() for each in value]
        if value is None or (kind in _LIST_TYPES and isinstance(value, (str, bytes))):
            raise TypeError
        return message_class(name=name, type=kind, **{field: value})
    except (AttributeError, TypeError, ValueError):
        raise InvalidArgument(f"attribute {name!r} of type {_TYPES[kind].name} cannot hold {value!r}") from None


def value_of(attribute: Any) -> Any:
    """The value of an `Attribute`, or of an `OpAttr` or `VarAttr` message."""
    return (attribute if isinstance(attribute, Attribute) else decode(attribute)).value


def _name_and_type(attribute: Any) -> tuple[str, str]:
    if not isinstance(attribute, Attribute) or attribute.type not in _FIELDS:
        raise InvalidArgument(f"only an Attribute converts to Scalars, not {attribute!r}")
    return attribute.name, _TYPES[attribute.type].name


def scalar_from(attribute: Attribute) -> Scalar:
    """The Scalar for a SCALAR, BOOLEAN, INT, LONG, FLOAT or FLOAT64 attribute."""
    name, kind = _name_and_type(attribute)
    if kind != "SCALAR" and kind not in _NUMBER_DTYPES:
        raise InvalidArgument(f"attribute {name!r} is {kind}, which does not convert to a Scalar")
    return attribute.value if kind == "SCALAR" else Scalar(attribute.value, _NUMBER_DTYPES[kind])


def scalars_from(attribute: Attribute) -> list[Scalar]:
    """The Scalars for a SCALARS, BOOLEANS, INTS, LONGS, FLOATS or FLOAT64S attribute."""
    name, kind = _name_and_type(attribute)
    if not kind.endswith("S") or kind[:-1] not in ("SCALAR", *_NUMBER_DTYPES):
        raise InvalidArgument(f"attribute {name!r} is {kind}, which does not convert to a list of Scalars")
    return [scalar_from(Attribute(name, AttrType[kind[:-1]], each)) for each in attribute.value]


def canonicalize(attributes: Mapping[str, Attribute], declaration: Mapping[str, AttrType]) -> dict[str, Attribute]:
    """`attributes`, with those that the op declares SCALAR or SCALARS converted to that type.

    One that is absent, has the declared type already, or is VAR or VARS stays as it is.
    """
    result = dict(attributes)
    for name, declared in declaration.items():
        attribute = result.get(name)
        if attribute is None or attribute.type in (declared, AttrType.VAR, AttrType.VARS):
            continue
        if declared == AttrType.SCALAR:
            result[name] = Attribute(name, AttrType.SCALAR, scalar_from(attribute))
        elif declared == AttrType.SCALARS:
            result[name] = Attribute(name, AttrType.SCALARS, scalars_from(attribute))
    return result
