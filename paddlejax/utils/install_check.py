"""Whether this installation works, on each of its devices."""

from __future__ import annotations

import platform
from importlib.metadata import version

import jax
import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import Unavailable, printable
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.tensor import from_array
from paddlejax._engine import devices
from paddlejax._release import NEWEST_TESTED_JAX, PADDLE_RELEASE, RELEASE
from paddlejax.device._current import running_on


def run_check() -> None:
    """Print the versions and the devices, and train a compiled step on each. Raises if any device fails."""
    print(f"paddlejax {RELEASE} (follows Paddle {PADDLE_RELEASE}), Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in ("jax", "jaxlib", "numpy")))
    if jax.__version_info__ > tuple(map(int, NEWEST_TESTED_JAX.split("."))):
        print(f"this JAX is newer than {NEWEST_TESTED_JAX}, the newest that paddlejax was tested with")
    print(f"current device: {devices.name_of(devices.current())}")
    failed = []
    for kind, found in devices.by_kind().items():
        for index, device in enumerate(found):
            try:
                outcome = "a step took the loss from {:g} to {:g}".format(*_train(device))
            except Exception as error:  # One broken device must not hide the others.
                outcome = f"failed: {error}"
                failed.append(f"{kind}:{index}")
            print(printable(f"{kind}:{index} ({device.device_kind}): {outcome}"))
    if failed:
        raise Unavailable(f"training failed on {', '.join(failed)}")
    print("paddlejax is installed successfully.")


def _train(device: jax.Device) -> tuple[float, float]:
    builder, modes.builder = modes.builder, None
    try:
        with running_on(device), settings.compiling_everything(), grad_mode(True):
            x, weight = from_array(np.eye(2, dtype=np.float32)), from_array(np.ones((2, 2), np.float32))
            weight.stop_gradient = False
            before = (x @ weight).square().mean()
            before.backward()
            after = (x @ (weight - weight.grad)).square().mean()
            losses = float(before), float(after)
    finally:
        modes.builder = builder
    if not np.allclose(losses, (1, 0.25)):
        raise Unavailable(f"the losses should be 1 and 0.25, but are {losses}")
    return losses
