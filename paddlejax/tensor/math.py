"""Arithmetic."""

from __future__ import annotations

from typing import Any

from paddlejax.eager.dispatch import call
from paddlejax.eager.tensor import Tensor
from paddlejax.tensor._exports import in_place
from paddlejax.tensor._operands import promote

__all__ = ["add", "add_"]


def add(x: Tensor, y: Any, name: str | None = None) -> Tensor:
    """`x + y`, with broadcasting."""
    return call("add", *promote(x, y))


add_ = in_place(add)
