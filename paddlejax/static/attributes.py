"""The attributes of ops and variables in a ProgramDesc, and Paddle's Scalar. See `docs/formats.md`.

>>> message = encode(Attribute("axes", AttrType.INTS, [0, 2]))
>>> decode(message).value
[0, 2]
"""

from paddlejax._formats.attributes import (
    Attribute,
    AttrType,
    Scalar,
    ScalarType,
    canonicalize,
    decode,
    encode,
    scalar_from,
    scalars_from,
    value_of,
)
from paddlejax._formats.schema import OpAttr, ScalarProto, VarAttr

__all__ = [
    "AttrType",
    "Attribute",
    "OpAttr",
    "Scalar",
    "ScalarProto",
    "ScalarType",
    "VarAttr",
    "canonicalize",
    "decode",
    "encode",
    "scalar_from",
    "scalars_from",
    "value_of",
]
