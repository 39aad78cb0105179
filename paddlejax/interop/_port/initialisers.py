"""The Flax initialiser that draws a weight as Paddle did."""

from __future__ import annotations

import math
from collections.abc import Sequence

from paddlejax._eager.tensor import Tensor
from paddlejax.interop._pairing import values_of
from paddlejax.interop._port.trees import literal

# Each one's distribution, its variance times a fan, and the share of the outputs in that fan.
_SCALED = {
    "he_normal": ("normal", 2, 0),
    "he_normal_out": ("normal", 2, 1),
    "xavier_normal": ("normal", 1, 0.5),
    "he_uniform": ("uniform", 2, 0),
    "xavier_uniform": ("uniform", 1, 0.5),
    "fan_in_uniform": ("uniform", 1 / 3, 0),
}


def initialiser(weight: Tensor, shape: Sequence[int]) -> str | None:
    """Its source, for a weight that has this shape in the port. None if the values were given and not drawn."""
    values = values_of(weight)
    if values.size > 1 and (values == values.flat[0]).all():
        return _constant(values.flat[0].item())
    match weight._distribution:
        case "constant", value:
            return _constant(value)
        case "orthogonal", gain:
            return f"nnx.initializers.orthogonal({gain})"
        case "normal", 0, std:
            return _scaled("normal", std**2, shape) or f"nnx.initializers.normal({std:.4g})"
        case "uniform", low, high:
            is_centred = low == -high
            return (is_centred and _scaled("uniform", high**2 / 3, shape)) or f"uniform_between({low:.4g}, {high:.4g})"
        case "normal", 0, std, low, high if min(-low, high) > 6 * std:
            return f"nnx.initializers.normal({std:.4g})"
        case "normal", *numbers:
            return f"normal_between({', '.join(f'{each:.4g}' for each in numbers)})"
    return None


def _constant(value: float) -> str:
    name = "zeros" if value == 0 else "ones" if value == 1 else f"constant({literal(round(value, 7))})"
    return f"nnx.initializers.{name}"


def _scaled(kind: str, variance: float, shape: Sequence[int]) -> str | None:
    for name, (distribution, scale, share) in _SCALED.items() if len(shape) > 1 else ():
        fan = math.prod(shape[:-2]) * (shape[-2] * (1 - share) + shape[-1] * share)
        if distribution == kind and math.isclose(variance * fan, scale, rel_tol=1e-6):
            return name
    return None
