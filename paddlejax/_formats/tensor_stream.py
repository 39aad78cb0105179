"""The tensor records of `.pdiparams` and per-variable files."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Container, Iterable
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from paddlejax._core import dtypes
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.graph import TensorType, Value
from paddlejax._core.memory import aligned_empty
from paddlejax._formats.limits import MAX_RANK
from paddlejax._formats.schema import TensorDesc

_MAX_LOD_LEVELS, _MAX_DESCRIPTOR_BYTES = 16, 1024


def read_tensors(
    file: BinaryIO, wanted: Iterable[Value], used: Container[Value], quantised: Container[Value] = ()
) -> dict[Value, np.ndarray]:
    """One record for each of `wanted`, in order, with nothing left over.

    Those in `used` must be of the declared type. The others need not: an RNN's dropout state, for one, never is.
    Those in `quantised` may be short integers instead, and a list of scales may be a matrix of one row.
    """
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    arrays = {}
    for value in wanted:
        if file.tell() == end:
            raise InvalidArgument(f"it ends before parameter {value.name!r}: it is truncated, or of another model")
        stored = _read_header(file, end, value.name)
        if value in used and not _fits(stored, value.type, value in quantised):
            raise InvalidArgument(
                f"it does not match the program: parameter {value.name!r} is {value.type}, but the file has {stored}"
            )
        _require(file, end, math.prod(stored.shape) * stored.dtype.itemsize, value.name)
        arrays[value] = array = aligned_empty(stored.shape, stored.dtype)
        file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        array.flags.writeable = False
    if left := end - file.tell():
        raise InvalidArgument(f"{left} extra bytes are left over after the last parameter: it is of another model")
    return arrays


def write_tensor(file: BinaryIO, array: np.ndarray) -> None:
    """Append one record, without LoD."""
    descriptor = TensorDesc(data_type=dtypes.SPELLING_OF[array.dtype].code, dims=array.shape).SerializeToString()
    file.write(struct.pack("<IQIi", 0, 0, 0, len(descriptor)) + descriptor)
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _fits(stored: TensorType, declared: TensorType | None, is_quantised: bool) -> bool:
    if declared is None:
        return True
    want, got = declared.shape or (1,), stored.shape or (1,)  # Releases disagree about 0-D.
    if is_quantised and got == (1, *want):
        got = want
    are_levels = is_quantised and stored.dtype in (np.int8, np.int16) and declared.dtype.kind == "f"
    return (
        (are_levels or stored.dtype == declared.dtype)
        and len(want) == len(got)
        and all(a in (-1, b) for a, b in zip(want, got))
    )


def _require(file: BinaryIO, end: int, size: int, name: str) -> None:
    if size > end - file.tell():
        raise InvalidArgument(f"it is truncated: parameter {name!r} needs {size} more bytes, of {end - file.tell()}")


def _read_header(file: BinaryIO, end: int, name: str) -> TensorType:
    def unpack(layout: str) -> tuple[int, ...]:
        _require(file, end, struct.calcsize(layout), name)
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    damaged = InvalidArgument(f"it is damaged, or no parameter file: there is no tensor where {name!r} should be")
    version, levels = unpack("<IQ")
    if version or levels > _MAX_LOD_LEVELS:
        raise damaged
    for _ in range(levels):  # A parameter's LoD has no effect.
        (size,) = unpack("<Q")
        _require(file, end, size, name)
        file.seek(size, io.SEEK_CUR)
    version, size = unpack("<Ii")
    if version or not 0 < size <= _MAX_DESCRIPTOR_BYTES:
        raise damaged
    _require(file, end, size, name)
    try:
        descriptor = TensorDesc.FromString(file.read(size))
    except DecodeError:
        raise damaged from None
    dims = tuple(descriptor.dims)
    if descriptor.data_type not in dtypes.BY_CODE or len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise damaged
    return TensorType(dtypes.BY_CODE[descriptor.data_type], dims)
