"""The many ways to spell sizes, paddings and layouts."""

from __future__ import annotations

from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.symbols import Dim, elements_of
from paddlejax._eager.tensor import Tensor

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def check_format(data_format: str, rank: int) -> bool:
    """Whether the channels come last, for an input with `rank` spatial axes."""
    if data_format not in FORMATS[rank]:
        raise InvalidArgument(f"data_format must be {' or '.join(FORMATS[rank])}, got {data_format!r}")
    return data_format[-1] == "C"


def integers(value: Any) -> list[Any]:
    """A flat list from a number, a Tensor, or nested lists of both. In a graph, any element may be a Dim."""
    if isinstance(value, (list, tuple)):
        return [n for each in value for n in ([each] if type(each) is int else integers(each))]
    found = elements_of(value) if isinstance(value, Tensor) else [value] if type(value) is Dim else np.ravel(value)
    return [each if type(each) is Dim else int(each) for each in found]


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> list[int]:
    """One integer for each spatial axis, from one for all or from a list."""
    if isinstance(value, (int, np.integer)):
        sizes = [int(value)] * rank
    else:
        sizes = [] if value is None or isinstance(value, (float, str)) else integers(value)
    if len(sizes) != rank or any(type(size) is int and size < least for size in sizes):
        raise InvalidArgument(f"{name} must be an integer of at least {least}, or {rank} of them; got {value!r}")
    return sizes


def padding_of(padding: Any, rank: int, channels_last: bool) -> tuple[list[int], str]:
    """The `paddings` and `padding_algorithm` of a convolution or a pooling."""
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise InvalidArgument(f"a named padding must be SAME or VALID, got {padding!r}")
        return [0] * rank, padding.upper()
    if isinstance(padding, (list, tuple)):
        if len(padding) == rank + 2 and isinstance(padding[0], (list, tuple)):
            if any(padding[0]) or any(padding[-1 if channels_last else 1]):
                raise InvalidArgument(f"the batch and the channels cannot be padded, got {padding}")
            padding = padding[1:-1] if channels_last else padding[2:]
        padding = integers(padding)
        rank *= 1 + (len(padding) == 2 * rank)
    return per_axis(padding, rank, "padding", 0), "EXPLICIT"
