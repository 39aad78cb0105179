"""Linear maps and embeddings."""

from __future__ import annotations

from paddlejax.eager.dispatch import call
from paddlejax.eager.tensor import Tensor

__all__ = ["linear"]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, where `weight` is [in, out]."""
    return call("linear_v2", x, weight, bias)
