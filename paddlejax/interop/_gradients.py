"""The gradients of a Layer and of its port, for one random cotangent of their outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from paddlejax._eager import tape
from paddlejax._eager.dispatch import edge_of
from paddlejax._eager.modes import grad_mode
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.interop._cells import in_paddles_order
from paddlejax.interop._counterparts import Link, links
from paddlejax.interop._pairing import Place, part_at, renamed, values_of
from paddlejax.nn.layer.layers import Layer

Cotangents = Mapping[int, np.ndarray]  # By the number of an output.
Gradients = dict[str, np.ndarray]  # By a parameter's path, or an input's label.


class Pair(NamedTuple):
    """Two gradients in the port's layout. `theirs` is None if the port has no counterpart."""

    path: str
    ours: np.ndarray
    theirs: np.ndarray | None


class Side(NamedTuple):
    """What one of the models is given."""

    inputs: Sequence[object]
    cotangents: Cotangents


def paired_gradients(
    layer: Layer, ours: Side, other: Layer | nnx.Module, theirs: Side, names: Mapping[str, str]
) -> list[Pair]:
    """The gradients of the trainable parameters and of the float inputs, the nearest to the loss first."""
    expected, state = _of_layer(layer, *ours), layer.state_dict()
    lookup: Callable[[str], np.ndarray | None]
    if isinstance(other, Layer):
        found = _of_layer(other, *theirs)
        pairing = [Link((path,), Place(renamed(path, names), np.asarray)) for path in state]
        lookup = found.get
    else:
        found, holder = _of_module(other, *theirs)
        pairing = list(links(layer, other, names, []))

        def lookup(path: str) -> np.ndarray | None:
            return np.asarray(part[...]) if isinstance(part := part_at(holder, path), nnx.Param) else None

    pairs: dict[int, list[Pair]] = {}
    for (source, *summed), (path, convert) in pairing:
        if source in expected and (gradient := lookup(path)) is not None:
            pairs.setdefault(id(state[source]), []).append(Pair(source, convert(expected[source]), gradient))
            pairs |= {id(state[name]): [] for name in summed}  # A sum has the gradient of its first term.
    ordered, seen = [], set()
    for path, gradient in expected.items():
        if path not in state:
            ordered.append(Pair(path, gradient, found.get(path)))
        elif (key := id(state[path])) not in seen:
            ordered += pairs.get(key, [Pair(path, gradient, None)])
            seen.add(key)
    return ordered


def _of_layer(root: Layer, inputs: Sequence[object], cotangents: Cotangents) -> Gradients:
    """In the order in which a backward pass completes them. The parameters' own `grad` is left alone."""
    leaves, structure = jax.tree.flatten(inputs)
    leaves = [x.detach() if isinstance(x, Tensor) else x for x in leaves]
    wanted = {f"input {n}": x for n, x in enumerate(leaves) if isinstance(x, Tensor) and x.is_floating_point()}
    for x in wanted.values():
        x.stop_gradient = False
    wanted |= {path: each for path, each in root.state_dict().items() if not each.stop_gradient}
    with ExitStack() as undo, grad_mode(True):
        for layer in root.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
        root.eval()
        result = root(*jax.tree.unflatten(structure, [x.clone() if isinstance(x, Tensor) else x for x in leaves]))
        outputs = dict(enumerate(x for x in jax.tree.leaves(result) if isinstance(x, Tensor)))
        outputs = {n: outputs[n] for n in cotangents if not outputs[n].stop_gradient}
        nodes = tape._nodes_behind(list(map(edge_of, outputs.values())))
        first_use = {id(edge): node.order for node in reversed(nodes) for edge in node.edges}
        seeds = [from_array(cotangents[n]) for n in outputs]
        found = tape.gradients(list(outputs.values()), list(wanted.values()), seeds, retain=False, create=False)
    gradients = {
        path: np.zeros(wanted[path]._shape, "float32") if each is None else values_of(each)
        for path, each in zip(wanted, found)
    }
    order = sorted(wanted, key=lambda path: first_use.get(id(wanted[path]), -1))
    return {path: gradients[path] for path in reversed(order)}


def _of_module(root: nnx.Module, inputs: Sequence[object], cotangents: Cotangents) -> tuple[Gradients, nnx.Module]:
    """The gradients of the inputs, and a copy of the module in which each parameter holds its gradient."""
    root = nnx.clone(root)
    root.eval()
    graph, params, *rest = nnx.split(root, nnx.Param, ...)
    leaves, structure = jax.tree.flatten(inputs)
    floats = {n: x for n, x in enumerate(leaves) if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating)}

    def loss(params: nnx.State, floats: dict[int, jax.Array]) -> jax.Array:
        module = nnx.merge(graph, params, *rest, copy=True)
        result = module(*jax.tree.unflatten(structure, [floats.get(n, x) for n, x in enumerate(leaves)]))
        outputs = in_paddles_order(module, result)
        return jnp.asarray(sum(jnp.vdot(outputs[n], cotangent) for n, cotangent in cotangents.items()))

    with jax.default_matmul_precision("highest"):
        of_params, of_floats = jax.grad(loss, (0, 1))(params, floats)
    nnx.update(root, of_params)
    return {f"input {n}": np.asarray(gradient) for n, gradient in of_floats.items()}, root
