"""The initializers as functions, which fill a tensor in place and return it."""

from __future__ import annotations

from paddlejax import tensor as T
from paddlejax._eager.tensor import Tensor
from paddlejax.nn import initializer
from paddlejax.nn.initializer import calculate_gain

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def _filled(tensor: Tensor, fill: initializer.Initializer) -> Tensor:
    fill(tensor)
    return tensor


def _calculate_fan_in_and_fan_out(var: Tensor) -> tuple[int, int]:
    return initializer._fans(var._shape)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` everywhere."""
    return _filled(tensor, initializer.Constant(val))


def zeros_(tensor: Tensor) -> Tensor:
    """0 everywhere."""
    return constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> Tensor:
    """1 everywhere."""
    return constant_(tensor, 1.0)


def eye_(tensor: Tensor) -> Tensor:
    """Ones on the diagonal of a matrix, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise AssertionError(f"eye_ takes a matrix, got shape {list(tensor.shape)}")
    return _filled(tensor, initializer.Assign(T.eye(*tensor.shape)))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The kernel of a convolution that passes its input on."""
    return _filled(tensor, initializer.Dirac(groups))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Orthonormal rows or columns, times `gain`."""
    return _filled(tensor, initializer.Orthogonal(gain))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Uniform from `a` to `b`."""
    return _filled(tensor, initializer.Uniform(a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Normal."""
    return _filled(tensor, initializer.Normal(mean, std))


def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Normal, between `a` and `b`."""
    return _filled(tensor, initializer.TruncatedNormal(mean, std, a, b))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """As `initializer.XavierUniform`."""
    return _filled(tensor, initializer.XavierUniform(fan_in, fan_out, gain))


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """As `initializer.XavierNormal`."""
    return _filled(tensor, initializer.XavierNormal(fan_in, fan_out, gain))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """As `initializer.KaimingUniform`, where `a` is the negative slope."""
    return _filled(tensor, initializer.KaimingUniform(None, a, nonlinearity, mode))


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """As `initializer.KaimingNormal`, where `a` is the negative slope."""
    return _filled(tensor, initializer.KaimingNormal(None, a, nonlinearity, mode))
