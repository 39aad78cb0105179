"""A Paddle optimizer's accumulators, as the state of the optax transformation that stands for it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax.interop._optax.helpers import dotted
from paddlejax.interop._optax.recipes import Recipe, trained
from paddlejax.interop._pairing import Place, values_of
from paddlejax.optimizer import Optimizer

# The fields for Paddle's accumulators. Any other keeps its name.
_FIELDS = {
    **{"moment1": "mu", "moment2": "nu", "moment2_max": "nu_max", "velocity": "trace"},
    **{"mean_grad": "mu", "mean_square": "nu", "_avg_squared_grad": "e_g", "_avg_squared_update": "e_x"},
    **{"d": "total", "y": "recent"},
}
_HOLDERS = (
    *(dict, optax.ScaleByAdamState, optax.TraceState, optax.ScaleByAdaDeltaState),
    *(optax.ScaleByRmsState, optax.ScaleByRStdDevState, optax.ScaleByScheduleState),
)
_LONG_AGO = 2**30  # Once the powers of the betas have underflowed, any large count gives the same steps.


class Progress(NamedTuple):
    """One parameter's accumulators by field, and the number of its steps, if its rule counts them."""

    tensors: dict[str, Tensor]
    steps: int


class Leaf(NamedTuple):
    """An array of the port that the optimizer moves."""

    place: Place
    recipe: Recipe
    progress: Progress

    def field(self, name: str) -> np.ndarray | None:
        """An accumulator in the port's layout, if Paddle has made it."""
        tensors, convert = self.progress.tensors, self.place.convert
        if name == "trace" and "momentum" in tensors:  # RMSProp's includes the rate's factor, and has the other sign.
            return convert(values_of(tensors["momentum"])) / -(self.recipe.factor or 1)
        if name not in tensors:
            return None
        array = values_of(tensors[name])
        return np.stack([convert(each) for each in array]) if name == "recent" else convert(array)


def progress_of(optimizer: Optimizer) -> dict[int, Progress]:
    """The state of now, by the `id` of each parameter."""
    return {id(parameter): _progress(view, parameter) for parameter, view, _ in trained(optimizer)}


def _progress(optimizer: Optimizer, parameter: Tensor) -> Progress:
    if optimizer._loaded and parameter not in optimizer._states:  # A checkpoint waits for the next step to be read.
        with contextlib.suppress(AssertionError):  # It lacks a parameter that never had a gradient.
            optimizer._new_state(parameter)
    tensors = dict(zip(optimizer._initial_state(parameter._shape), optimizer._states.get(parameter, ())))
    if (master := optimizer._master_weights.get(parameter.name)) is not None:
        tensors["master"] = master
    count = _count(tensors, optimizer._settings(parameter))
    return Progress({_FIELDS.get(kind, kind): wrap(each._value()) for kind, each in tensors.items()}, count)


def _count(tensors: Mapping[str, Tensor], settings: tuple[float, ...]) -> int:
    """Paddle keeps powers of the betas in place of a count. The largest beta's is the last to underflow."""
    if "m" in tensors:
        return int(tensors["m"])
    kinds = [(beta, f"beta{n}_pow{end}") for n, beta in zip((1, 2), settings) for end in ("", "_acc")]
    beta, kind = max(((beta, kind) for beta, kind in kinds if kind in tensors), default=(0, ""))
    if not beta:
        return 0
    power = float(values_of(tensors[kind]).max(initial=0))
    is_ahead = kind.endswith("_acc")
    return max(round(math.log(power, beta)) - is_ahead, 0) if power > 1e-37 else _LONG_AGO


def resumed(state: optax.OptState, leaves: Mapping[str, Leaf], position: int) -> optax.OptState:
    """A fresh `state` with the accumulators of the `leaves`, and its schedules at the step `position`."""

    def filled(name: str, tree: optax.Params) -> optax.Params:
        def array(path: jax.tree_util.KeyPath, fresh: jax.Array) -> jax.Array:
            if dotted(path) not in leaves:
                raise InvalidArgument(f"{dotted(path)} stands for no parameter of the optimizer")
            if (saved := leaves[dotted(path)].field(name)) is None:
                return fresh
            if saved.shape != fresh.shape:
                raise InvalidArgument(f"{dotted(path)} has shape {fresh.shape}, but Paddle's gives {saved.shape}")
            return _like(fresh, saved)

        return jax.tree.map_with_path(array, tree)

    def holder(node: dict | optax.ScaleByAdamState) -> object:
        old = node if isinstance(node, dict) else node._asdict()
        new = {name: filled(name, tree) for name, tree in old.items() if name != "count"}
        if "count" in old:
            paths = [dotted(path) for tree in new.values() for path, _ in jax.tree.leaves_with_path(tree)]
            new["count"] = _like(old["count"], np.array(leaves[paths[0]].progress.steps if paths else position))
        return type(node)(**new)

    return jax.tree.map(holder, state, is_leaf=lambda node: isinstance(node, _HOLDERS))


def _like(fresh: jax.Array, values: np.ndarray) -> jax.Array:
    array = jnp.asarray(values, fresh.dtype)
    is_placed = not isinstance(fresh, jax.core.Tracer) and fresh.committed
    return jax.device_put(array, fresh.sharding) if is_placed else array
