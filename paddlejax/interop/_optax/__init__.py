"""A Paddle optimizer as an optax transformation. It is written as source, which `to_optax` runs and a port keeps."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import optax

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax.interop._optax.by_path import pair_by_path
from paddlejax.interop._optax.by_value import pair_by_value
from paddlejax.interop._optax.helpers import dotted
from paddlejax.interop._optax.recipes import recipes_of
from paddlejax.interop._optax.source import OptimizerSource, preamble, written
from paddlejax.interop._optax.state import Leaf, progress_of
from paddlejax.interop._pairing import Place, check_names, layers_of
from paddlejax.nn import Layer
from paddlejax.optimizer import Optimizer


def to_optax(
    optimizer: Optimizer,
    layer: Layer | None = None,
    names: Mapping[str, str] | None = None,
    *,
    steps_per_epoch: int = 1,
) -> optax.GradientTransformation:
    """An optax transformation that takes the same steps as `optimizer`. Its `init` gives the optimizer's state of then.

    The arrays given to `init` pair with the parameters of `layer` by path and `names`, as in `copy_weights`. Without a
    layer they pair by their elements, and any doubt that matters is an error. A scheduler moves on once in
    `steps_per_epoch` updates. Arrays whose parameters the optimizer does not train stay as they are.
    """
    recipes_of(optimizer)  # These two refuse what has no counterpart, before `init` would.
    preamble(optimizer, steps_per_epoch)
    if layer is None and names:
        raise InvalidArgument("names are paths in a layer, so pass the layer too")
    if layer is not None:
        if not isinstance(layer, Layer):
            raise InvalidType(f"to_optax takes the Paddle Layer that the optimizer trains, got {type(layer).__name__}")
        check_names(names or {}, [*layers_of(layer), *layer.state_dict()])
    built: dict[frozenset[str], optax.GradientTransformation] = {}

    def source_for(arrays: dict[str, jax.Array]) -> OptimizerSource:
        recipes, progress = recipes_of(optimizer), progress_of(optimizer)
        if layer is None:
            parameters = {id(each): each for each in optimizer._parameters() if id(each) in recipes}
            pairs = pair_by_value(arrays, list(parameters.values()), recipes, progress)
        else:
            pairs = pair_by_path(arrays, layer, names or {}, recipes)
        moving = [Leaf(place, recipes[id(tensor)], progress[id(tensor)]) for tensor, place in pairs]
        source = written(optimizer, moving, list(arrays), steps_per_epoch)
        built[frozenset(arrays)] = source.build()
        return source

    def init(params: optax.Params) -> optax.OptState:
        source = source_for(arrays := _by_path(params))
        return source.resumed(built[frozenset(arrays)], params)

    def update(
        grads: optax.Updates, state: optax.OptState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, optax.OptState]:
        if (paths := frozenset(_by_path(grads))) not in built:  # The state came from a checkpoint.
            source_for(_by_path(grads if params is None else params))
        return built[paths].update(grads, state, params)

    return optax.GradientTransformation(init, update)


def _by_path(tree: optax.Params) -> dict[str, jax.Array]:
    return {dotted(path): array for path, array in jax.tree.leaves_with_path(tree)}


def optimizer_source(optimizer: Optimizer, places: Mapping[int, Place], steps_per_epoch: int = 1) -> OptimizerSource:
    """The optimizer for a port whose parameters are the `places`, which are keyed by the `id` of Paddle's.

    Those that the optimizer does not train stay as they are.
    """
    recipes, progress = recipes_of(optimizer), progress_of(optimizer)
    moving = [Leaf(place, recipes[key], progress[key]) for key, place in places.items() if key in recipes]
    return written(optimizer, moving, [place.path for place in places.values()], steps_per_epoch)
