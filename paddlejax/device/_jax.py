"""JAX's devices under Paddle's names. Asking starts JAX's backends, so nothing here runs at import."""

from __future__ import annotations

from typing import Any

import jax

from paddlejax.core.errors import Unavailable


def devices(platform: str) -> list[Any]:
    """This process's devices of a platform, such as `gpu` or `cuda`; none if JAX lacks it."""
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


def name_of(device: Any) -> str:
    """`cpu`, `gpu:0` or `tpu:0`."""
    return "cpu" if device.platform == "cpu" else f"{device.platform}:{devices(device.platform).index(device)}"


def find(platform: str, index: int = 0) -> Any:
    """One device, or an error that says what there is."""
    if 0 <= index < len(found := devices(platform)):
        return found[index]
    present = ", ".join(dict.fromkeys(map(name_of, jax.local_devices())))
    advice = "; for an NVIDIA GPU, install paddlejax[cuda]" if platform == "gpu" and not found else ""
    raise Unavailable(f"there is no {platform}:{index}: JAX has {present}{advice}")
