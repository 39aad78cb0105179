"""A Paddle optimizer as an optax transformation. It is written as source, which `to_optax` runs and a port keeps."""

from __future__ import annotations

from collections.abc import Mapping

from paddlejax.interop._optax.recipes import recipes_of
from paddlejax.interop._optax.source import OptimizerSource, written
from paddlejax.interop._optax.state import Leaf, progress_of
from paddlejax.interop._pairing import Place
from paddlejax.optimizer import Optimizer


def optimizer_source(optimizer: Optimizer, places: Mapping[int, Place], steps_per_epoch: int = 1) -> OptimizerSource:
    """The optimizer for a port whose parameters are the `places`, which are keyed by the `id` of Paddle's.

    Those that the optimizer does not train stay as they are.
    """
    recipes, progress = recipes_of(optimizer), progress_of(optimizer)
    moving = [Leaf(place, recipes[key], progress[key]) for key, place in places.items() if key in recipes]
    return written(optimizer, moving, [place.path for place in places.values()], steps_per_epoch)
