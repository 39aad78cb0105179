"""Decompositions of ops that are other names for older ones, or that only Paddle 3 has."""

from __future__ import annotations

import math
from typing import Any

from paddlejax._formats.decompositions.formulas import Formula, formula
from paddlejax._formats.decompositions.table import rank_of


@formula("masked_fill")
def _masked_fill(f: Formula, x: Any, mask: Any, value: Any) -> Any:
    return f.where(mask, f.cast(value, x.type.dtype), x)


@formula("take_along_axis")
def _take_along_axis(f: Formula, arr: Any, indices: Any, axis: int) -> Any:
    """Paddle's op misreads an axis that counts from the end."""
    return f.take_along_axis(arr, indices, axis=axis + rank_of(arr) if axis < 0 else axis)


@formula("memcpy")
def _memcpy(f: Formula, x: Any, dst_place_type: int) -> Any:
    return f.assign(x)


@formula("trunc_divide")
def _trunc_divide(f: Formula, x: Any, y: Any) -> Any:
    return f.divide(x, y) if x.type.dtype.kind in "iu" else f.trunc(f.divide(x, y))


@formula("empty_like", "pdmodel")
def _empty_like(f: Formula, x: Any, dtype: Any) -> Any:
    return f.full_like(x, value=0, dtype=dtype)


@formula("mean_all", "pdmodel")
def _mean_all(f: Formula, x: Any) -> Any:
    return f.mean(x)


@formula("slogdet_v2")
def _slogdet_v2(f: Formula, x: Any) -> Any:
    return f.op("_slogdet", x=x)


@formula("_rank_as_int32", "json")
def _rank_as_int32(f: Formula, x: Any, tol_tensor: Any, tol: float, **args: Any) -> Any:
    return f.cast(
        f.matrix_rank_tol(x, tol_tensor, **args) if tol_tensor else f.matrix_rank(x, tol=tol, **args), "int32"
    )


@formula("matrix_rank", "pdmodel")
@formula("matrix_rank_tol", "pdmodel")
def _matrix_rank(f: Formula, x: Any, atol_tensor: Any = None, **args: Any) -> Any:
    return f.cast(f.op("_rank_as_int32", x=x, tol_tensor=atol_tensor, **args), "int64")


@formula("median")
def _median(f: Formula, x: Any, axis: Any, keepdim: bool, mode: str, skip_nan: bool = False) -> Any:
    values, low = f.op("_median", x=x, axis=axis, keepdim=keepdim, average=mode == "avg", skip_nan=skip_nan)
    if mode != "avg":
        return values, low
    _, high = f.op("_median", x=f.scale(x, scale=-1.0), axis=axis, keepdim=keepdim, average=False, skip_nan=skip_nan)
    return values, f.stack((low, high), axis=rank_of(low))


@formula("nanmedian", "pdmodel")
def _nanmedian(f: Formula, x: Any, **args: Any) -> Any:
    return _median(f, x, **args, skip_nan=True)


@formula("lp_pool2d", "pdmodel")
def _lp_pool2d(f: Formula, x: Any, norm_type: float, **window: Any) -> Any:
    if norm_type == math.inf:
        return f.pool2d(x, **window | {"pooling_type": "max"})
    if window["ceil_mode"]:
        raise NotImplementedError("a ProgramDesc has no sum over windows with ceil_mode")
    means = f.pool2d(f.pow(x, y=norm_type), **window | {"pooling_type": "avg", "exclusive": False})
    return f.pow(f.scale(means, scale=float(math.prod(window["kernel_size"]))), y=1 / norm_type)
