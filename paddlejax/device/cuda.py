"""Paddle's `paddle.device.cuda`: the GPUs that JAX has."""

from __future__ import annotations

from paddlejax.device import _jax

__all__ = ["device_count", "get_device_capability", "get_device_name"]


def device_count() -> int:
    """How many GPUs this process can use."""
    return len(_jax.devices("gpu"))


def get_device_name(device: int | str | None = None) -> str:
    """The product name of a GPU, given as `1` or `"gpu:1"`; by default the first."""
    return _jax.find("gpu", _index(device)).device_kind


def get_device_capability(device: int | str | None = None) -> tuple[int, int]:
    """The major and minor compute capability of a GPU, given as for `get_device_name`."""
    major, minor = _jax.find("gpu", _index(device)).compute_capability.split(".")
    return int(major), int(minor)


def _index(device: int | str | None) -> int:
    return int(str(device or 0).removeprefix("gpu:"))
