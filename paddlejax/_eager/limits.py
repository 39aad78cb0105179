"""What numbers each dtype can hold."""

from __future__ import annotations

import jax.numpy as jnp

from paddlejax._eager.dtypes import DTypeLike, numpy_dtype


class finfo:
    """The limits of a float dtype, or of the parts of a complex one."""

    def __init__(self, dtype: DTypeLike) -> None:
        info = jnp.finfo(numpy_dtype(dtype))
        self.min, self.max, self.eps = float(info.min), float(info.max), float(info.eps)
        self.tiny = self.smallest_normal = float(info.tiny)
        self.resolution, self.bits, self.dtype = 10.0 ** -int(info.precision), info.bits, info.dtype.name

    def __repr__(self) -> str:
        return f"paddle.finfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, dtype: DTypeLike) -> None:
        info = jnp.iinfo(numpy_dtype(dtype))
        self.min, self.max, self.bits, self.dtype = int(info.min), int(info.max), info.bits, info.dtype.name

    def __repr__(self) -> str:
        return f"paddle.iinfo(min={self.min}, max={self.max}, bits={self.bits}, dtype={self.dtype})"
