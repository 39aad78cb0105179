"""`paddlejax.static.attributes`."""

import doctest
import math
import struct

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddlejax.errors import InvalidArgument, Unavailable, Unimplemented
from paddlejax.static import attributes
from paddlejax.static.attributes import (
    Attribute,
    AttrType,
    OpAttr,
    Scalar,
    ScalarProto,
    ScalarType,
    VarAttr,
    canonicalize,
    decode,
    encode,
    scalar_from,
    scalars_from,
    value_of,
)

INT32, INT64 = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1)
FLOAT64 = st.floats(allow_nan=False)
SINGLE = {
    "INT": INT32,
    "LONG": INT64,
    "FLOAT": st.floats(width=32, allow_nan=False),
    "FLOAT64": FLOAT64,
    "BOOLEAN": st.booleans(),
    "STRING": st.text("a/é模\0"),
    "VAR": st.text("a._0"),
    "BLOCK": INT32,
    "SCALAR": st.builds(Scalar, st.booleans() | INT64 | FLOAT64 | st.complex_numbers(allow_nan=False)),
}
VALUES = SINGLE | {f"{name}S": st.lists(each, max_size=4) for name, each in SINGLE.items()}
NUMBERS = {
    "BOOLEAN": (True, "bool"),
    "INT": (-3, "int32"),
    "LONG": (2**60 + 1, "int64"),
    "FLOAT": (0.5, "float32"),
    "FLOAT64": (0.1, "float64"),
}
SCALAR_VALUE = b"\x08\x02\x18\x07"  # LONG 7.


@pytest.mark.parametrize("kind", AttrType, ids=lambda kind: kind.name)
@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_every_type_survives_the_wire(kind, data):
    attribute = Attribute("a", kind, data.draw(VALUES[kind.name]))
    for message_class in (OpAttr, VarAttr) if kind.name in ("INT", "STRING", "INTS") else (OpAttr,):
        message = message_class.FromString(encode(attribute, message_class).SerializeToString())
        assert repr(decode(message)) == repr(attribute)  # The text also tells 1 from 1.0 and True.
        assert value_of(message) == value_of(attribute) == attribute.value


@pytest.mark.parametrize(
    "name, number, value, field",
    [
        ("INT", 0, -1, b"\x18" + b"\xff" * 9 + b"\x01"),
        ("FLOAT", 1, 0.5, b"\x25" + struct.pack("<f", 0.5)),
        ("STRING", 2, "s", b"\x2a\x01s"),
        ("INTS", 3, [1, 2], b"\x30\x01\x30\x02"),
        ("INTS", 3, [], b""),
        ("FLOATS", 4, [0.5], b"\x3d" + struct.pack("<f", 0.5)),
        ("STRINGS", 5, ["s"], b"\x42\x01s"),
        ("BOOLEAN", 6, False, b"\x50\x00"),
        ("BOOLEANS", 7, [True], b"\x58\x01"),
        ("BLOCK", 8, 1, b"\x60\x01"),
        ("LONG", 9, 7, b"\x68\x07"),
        ("BLOCKS", 10, [1], b"\x70\x01"),
        ("LONGS", 11, [7], b"\x78\x07"),
        ("FLOAT64S", 12, [0.1], b"\x81\x01" + struct.pack("<d", 0.1)),
        ("VAR", 13, "v", b"\x8a\x01\x01v"),
        ("VARS", 14, ["v"], b"\x92\x01\x01v"),
        ("FLOAT64", 15, 0.1, b"\x99\x01" + struct.pack("<d", 0.1)),
        ("SCALAR", 16, Scalar(7), b"\xa2\x01\x04" + SCALAR_VALUE),
        ("SCALARS", 17, [Scalar(7)], b"\xaa\x01\x04" + SCALAR_VALUE),
    ],
)
def test_the_bytes_are_those_of_paddles_schema(name, number, value, field):
    attribute, wire = Attribute("a", AttrType[name], value), b"\x0a\x01a\x10" + bytes([number]) + field
    assert encode(attribute).SerializeToString() == wire
    assert decode(OpAttr.FromString(wire)) == attribute


@pytest.mark.parametrize("kind", [kind for kind in AttrType if kind.name not in ("INT", "STRING", "INTS")])
def test_a_variable_holds_only_three_types(kind):
    with pytest.raises(Unavailable, match=f"'a' is {kind.name}"):
        encode(Attribute("a", kind, 1), VarAttr)
    with pytest.raises(Unavailable, match=f"'a' is {kind.name}"):
        decode(VarAttr(name="a", type=kind))


@pytest.mark.parametrize("number", [-1, 18])
def test_an_unknown_type_is_unavailable(number):
    with pytest.raises(Unavailable, match=f"type {number}"):
        decode(OpAttr(name="a", type=number))
    with pytest.raises(Unavailable, match=f"type {number}"):
        encode(Attribute("a", number, 1))


@pytest.mark.parametrize("thing", [None, 3, "axis", ScalarProto(type=1)])
def test_what_is_no_attribute_has_no_value(thing):
    with pytest.raises(Unimplemented, match="not an attribute"):
        value_of(thing)


@pytest.mark.parametrize(
    "name, value", [("INT", 2**31), ("INT", "1"), ("INT", None), ("INTS", 1), ("STRINGS", "ab"), ("SCALAR", 1)]
)
def test_a_value_must_fit_its_type(name, value):
    with pytest.raises(InvalidArgument, match=f"of type {name} cannot hold"):
        encode(Attribute("a", AttrType[name], value))


@pytest.mark.parametrize(
    "dtypes, value, kind, widest",
    [
        ("bool", True, "BOOLEAN", "bool"),
        ("int8 int16 int32 int64 uint8 uint16 uint32 uint64", 100, "LONG", "int64"),
        ("float16 bfloat16 float32 float64", -1.5, "FLOAT64", "float64"),
        ("complex64 complex128", 1 - 2j, "COMPLEX128", "complex128"),
    ],
)
def test_scalars_widen_in_their_message(dtypes, value, kind, widest):
    for dtype in dtypes.split():
        for scalar in (Scalar(value, dtype), Scalar(np.asarray(value, jnp.dtype(dtype)))):
            assert (scalar.dtype, scalar.to_proto().type) == (jnp.dtype(dtype), ScalarType[kind])
            assert Scalar.from_proto(scalar.to_proto()) == Scalar(value, widest)


def test_extreme_scalars():
    assert Scalar(2**64 - 1, "uint64").to_proto().i == -1
    assert Scalar(0.1, "bfloat16").to_proto().r == 0.10009765625
    assert math.isnan(Scalar.from_proto(Scalar(math.nan).to_proto()).value)


@pytest.mark.parametrize(
    "arguments", [("1",), (None,), ([1, 2],), (2**64,), (1, "U1"), (300, "int8"), (np.timedelta64(1, "s"),)]
)
def test_anything_else_is_no_scalar(arguments):
    with pytest.raises(InvalidArgument, match="a Scalar holds"):
        Scalar(*arguments)


@pytest.mark.parametrize("message", [ScalarProto(type=0), ScalarProto(type=5), 1.0])
def test_anything_else_is_no_scalar_message(message):
    with pytest.raises(InvalidArgument, match="Scalar message"):
        Scalar.from_proto(message)


@pytest.mark.parametrize("name", [*NUMBERS, "SCALAR"])
def test_numbers_convert_to_scalars_of_their_width(name):
    expected = Scalar(*NUMBERS.get(name, (1j,)))
    value = expected if name == "SCALAR" else expected.value
    assert scalar_from(Attribute("a", AttrType[name], value)) == expected
    assert scalars_from(Attribute("a", AttrType[f"{name}S"], [value] * 2)) == [expected] * 2
    assert scalars_from(Attribute("a", AttrType[f"{name}S"], [])) == []


@pytest.mark.parametrize("convert, suffix", [(scalar_from, ""), (scalars_from, "S")])
def test_other_attributes_do_not_convert(convert, suffix):
    for name in VALUES.keys() - {each + suffix for each in [*NUMBERS, "SCALAR"]}:
        with pytest.raises(InvalidArgument, match=f"'a' is {name},"):
            convert(Attribute("a", AttrType[name], []))
    with pytest.raises(InvalidArgument, match="only an Attribute"):
        convert(1.0)


def test_canonicalize_converts_only_what_is_declared_as_scalars():
    def by_name(*rows):
        return {name: Attribute(name, AttrType[kind], value) for name, kind, value in rows}

    kept = by_name(
        ("matching", "SCALAR", Scalar(1)),
        ("var", "VAR", "v"),
        ("vars", "VARS", ["v"]),
        ("other", "INT", 1),
        ("undeclared", "INT", 1),
    )
    given = kept | by_name(("one", "FLOAT", 0.5), ("many", "INTS", [1, 2]))
    declaration = dict.fromkeys(["one", "absent", "matching", "var"], AttrType.SCALAR)
    declaration |= {"many": AttrType.SCALARS, "vars": AttrType.SCALARS, "other": AttrType.LONG}
    converted = by_name(
        ("one", "SCALAR", Scalar(0.5, "float32")), ("many", "SCALARS", [Scalar(1, "int32"), Scalar(2, "int32")])
    )
    assert canonicalize(given, declaration) == kept | converted
    assert given["one"].type is AttrType.FLOAT
    with pytest.raises(InvalidArgument, match="'many' is INTS"):
        canonicalize(given, {"many": AttrType.SCALAR})


def test_the_documented_examples():
    results = doctest.testmod(attributes)
    assert results.attempted and not results.failed
