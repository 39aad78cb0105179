"""Paddle's `paddle.vision`: some of its models and ops."""

from paddlejax.vision import models, ops

__all__ = ["models", "ops"]
