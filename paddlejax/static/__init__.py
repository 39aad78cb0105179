"""Paddle's `paddle.static`: programs as graphs."""

from paddlejax.static import attributes

__all__ = ["attributes"]
