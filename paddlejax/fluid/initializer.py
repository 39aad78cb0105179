"""Initializers under their old names."""

from __future__ import annotations

from typing import Any

from paddlejax.fluid._adapting import advice, renamed, renamed_class
from paddlejax.nn import initializer as modern

__getattr__ = advice(__name__)


def _seeded(initializer: modern.Initializer, seed: int) -> modern.Initializer:
    initializer._seed = seed
    return initializer


def _xavier(uniform: bool, seed: int, **fans: Any) -> Any:
    """Glorot's initializer."""
    return _seeded((modern.XavierUniform if uniform else modern.XavierNormal)(**fans), seed)


def _msra(uniform: bool, fan_in: Any, seed: int) -> Any:
    """He's initializer."""
    return _seeded((modern.KaimingUniform if uniform else modern.KaimingNormal)(fan_in), seed)


_NORMAL = "loc>mean=0.0 scale>std=1.0 seed>seed_=0"

Constant = ConstantInitializer = renamed_class("Constant", (modern.Constant,), "value=0.0 force_cpu>_=False")
Uniform = UniformInitializer = renamed_class("Uniform", (modern.Uniform,), "low=-1.0 high=1.0 seed>seed_=0")
Normal = NormalInitializer = renamed_class("Normal", (modern.Normal,), _NORMAL)
TruncatedNormal = TruncatedNormalInitializer = renamed_class("TruncatedNormal", (modern.TruncatedNormal,), _NORMAL)
Xavier = XavierInitializer = renamed("Xavier", _xavier, "uniform=True fan_in=None fan_out=None seed=0")
MSRA = MSRAInitializer = renamed("MSRA", _msra, "uniform=True fan_in=None seed=0")
Bilinear = BilinearInitializer = modern.Bilinear
Initializer, NumpyArrayInitializer = modern.Initializer, modern.Assign
