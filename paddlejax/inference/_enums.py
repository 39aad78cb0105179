"""The enumerations of `paddle.inference`, with Paddle's numbers."""

from __future__ import annotations

from enum import IntEnum

from paddlejax._core import dtypes


class DataType(IntEnum):
    """The element type of a handle."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(IntEnum):
    """A kind of device."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(IntEnum):
    """The precision of convolutions and matrix products. `Int8` is for a program that has been quantised."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


PRECISION_NAMES = {PrecisionType.Int8: "int8", PrecisionType.Half: "float16", PrecisionType.Bfloat16: "bfloat16"}


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return dtypes.BY_NAME[DataType(dtype).name.lower()].itemsize
