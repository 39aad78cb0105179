"""`train.py`: the optimizer and a training step."""

from __future__ import annotations

from collections.abc import Sequence

import jax
from flax import nnx

from paddlejax._eager.tensor import Tensor
from paddlejax.interop._optax import optimizer_source
from paddlejax.interop._pairing import Place
from paddlejax.interop._port.terms import is_trained
from paddlejax.optimizer import Optimizer


def with_optimizer(
    optimizer: Optimizer, steps_per_epoch: int, module: nnx.Module, places: Sequence[tuple[Tensor, Place]]
) -> tuple[str, object]:
    raise NotImplementedError
