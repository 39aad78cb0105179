"""Runs two models on the same input, and finds the first layer at which they part."""

from __future__ import annotations

import functools
import os
import re
import zipfile
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from paddlejax._core.errors import InvalidArgument, InvalidType, printable
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._arrays import from_jax, to_jax
from paddlejax.interop._cells import in_paddles_order, last_runner, recurrent_layers, with_cells
from paddlejax.interop._gradients import Cotangents, Pair, Side, paired_gradients
from paddlejax.interop._pairing import check_names, layers_of, part_at, renamed, values_of
from paddlejax.nn.layer.layers import Layer

_Outputs = list[tuple[str, np.ndarray]]  # Each array that a layer returned, under the layer's path, in order.
_Axes = tuple[int, ...]
_ROWS_SHOWN = 12


@dataclass(frozen=True)
class Row:
    """One output of one layer, or the gradient of a parameter or input.

    `error` is the largest absolute difference, and infinite if the shapes differ.
    """

    path: str
    shape: tuple[int, ...]
    other_shape: tuple[int, ...]
    error: float
    agrees: bool
    is_gradient: bool = False

    @property
    def _label(self) -> str:
        return "gradient of " * self.is_gradient + _label(self.path)


@dataclass(frozen=True, repr=False)
class Comparison:
    """The `rows` in the order of a forward and a backward pass, and the paths of what is `unpaired`."""

    rows: list[Row]
    unpaired: list[str]

    @property
    def first(self) -> Row | None:
        """Where the models part, or None if all that was paired agrees."""
        return next((row for row in self.rows if not row.agrees), None)

    def __repr__(self) -> str:
        first = self.first
        end = self.rows.index(first) + 4 if first else len(self.rows)
        shown = self.rows[:end][-_ROWS_SHOWN:]
        table = [("layer", "shape", "other", "difference", "")]
        for row in shown:
            verdict = "ok" if row.agrees else "differs" + " <- first" * (row is first)
            table.append((row._label, str(row.shape), str(row.other_shape), f"{row.error:.1e}", verdict))
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        verdict = f"The first difference is at {first._label}" if first else "No difference"
        lines.append(f"{verdict}; {len(self.rows)} compared, {len(shown)} shown.")
        if self.unpaired:
            more = f" and {len(self.unpaired) - 6} more" * (len(self.unpaired) > 6)
            lines.append(f"Not paired: {', '.join(map(_label, self.unpaired[:6]))}{more}.")
        return "\n".join(lines)


def compare(
    layer: Layer,
    other: Layer | nnx.Module | str | os.PathLike[str],
    *inputs: Any,
    names: Mapping[str, str] | None = None,
    channels_last: bool = False,
    rtol: float = 1e-4,
    atol: float = 1e-6,
    gradients: bool = False,
) -> Comparison:
    """Compare each sublayer's output with that of an NNX port, another Layer, or an `.npz` of recorded activations.

    Both run in eval mode, and neither is changed. Layers pair as in `copy_weights`. With `channels_last`, `other` gets
    the inputs of 3 or more dimensions with axis 1 moved to the end; its outputs may have either layout. Floats agree
    within `atol` plus `rtol` times the output's largest magnitude. With `gradients`, rows follow for each trainable
    parameter and float input, given one random cotangent of the outputs; the nearest to the loss comes first.
    """
    if not isinstance(layer, Layer) or not isinstance(other, (Layer, nnx.Module, str, os.PathLike)):
        got = f"{type(layer).__name__} and {type(other).__name__}"
        raise InvalidType(f"compare takes a Layer, and a Layer, an nnx.Module or a path; got {got}")
    check_names(names := names or {}, [*layers_of(layer), *layer.state_dict()])
    if gradients and not isinstance(other, (Layer, nnx.Module)):
        raise InvalidArgument("recorded activations have no gradients to compare")
    tensors = moved = from_jax(inputs)
    ours = _run_layer(layer, tensors, {path: path for path in layers_of(layer)})
    homes = {path: renamed(path, names) for path, _ in ours}
    if channels_last:
        moved = jax.tree.map(lambda x: x.moveaxis(1, -1) if isinstance(x, Tensor) and x.ndim > 2 else x, tensors)
    if isinstance(other, Layer):
        theirs = _run_layer(other, moved, homes)
    elif isinstance(other, nnx.Module):
        names, moved = with_cells(layer, other, names), to_jax(moved)
        for path, cells in recurrent_layers(layer).items():  # A list of RNNs is never called, but its last is.
            if path in homes and not callable(part_at(other, homes[path])):
                homes[path] = last_runner(cells, names) or homes[path]
        theirs = _run_module(other, moved, homes)
    else:
        paths = {home: path for path, home in homes.items()}
        theirs = [(paths[home], array) for home, array in _read(other) if home in paths]
    expected, found = _numbered(ours), _numbered(theirs)
    rows = [_row(key[0], array, found[key], rtol, atol) for key, array in expected.items() if key in found]
    if not rows:
        raise InvalidArgument("no output of the two models could be paired; `names` pairs paths that differ")
    unpaired = [key[0] for key in expected | found if key not in expected or key not in found]
    if gradients and isinstance(other, (Layer, nnx.Module)):
        outputs = {n: (array, found[path, n]) for (path, n), array in expected.items() if not path and ("", n) in found}
        own, others = _cotangents(outputs)
        pairs = paired_gradients(layer, Side(tensors, own), other, Side(moved, others), names) if own else []
        if not own and all(row.agrees for row in rows):
            raise InvalidArgument("the two models share no float output, so they have no gradients to compare")
        rows += _gradient_rows(pairs, rtol, atol)
        unpaired += [pair.path for pair in pairs if pair.theirs is None]
    return Comparison(rows, list(dict.fromkeys(unpaired)))


def _cotangents(outputs: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> tuple[Cotangents, Cotangents]:
    """The same random numbers for both models' float outputs, in the layout of each."""
    rng, own, others = np.random.default_rng(0), {}, {}
    for number, (ours, theirs) in outputs.items():
        if jnp.issubdtype(ours.dtype, jnp.floating) and (errors := _errors(ours, theirs)):
            source, destination = min(errors, key=errors.__getitem__)
            own[number] = np.asarray(rng.standard_normal(ours.shape), "float32")
            others[number] = np.moveaxis(own[number], destination, source)
    return own, others


def _gradient_rows(pairs: list[Pair], rtol: float, atol: float) -> list[Row]:
    """A gradient that cancels, as a bias's does before a norm, is all rounding. So its layer's largest is the scale."""
    scales: dict[str, float] = {}
    owners = [path if path.startswith("input ") else path.rpartition(".")[0] for path, _, _ in pairs]
    for owner, pair in zip(owners, pairs):
        scales[owner] = max(scales.get(owner, 0), _magnitude(pair.ours))
    return [
        replace(_row(path, ours, theirs, 0, atol + rtol * scales[owner]), is_gradient=True)
        for owner, (path, ours, theirs) in zip(owners, pairs)
        if theirs is not None
    ]


def _run_layer(root: Layer, inputs: Any, homes: Mapping[str, str]) -> _Outputs:
    outputs: _Outputs = []
    layers = layers_of(root)

    def record(path: str, layer: Layer, inputs: Any, result: Any) -> None:
        outputs.extend((path, values_of(x)) for x in jax.tree.leaves(result) if isinstance(x, Tensor))

    with ExitStack() as undo, no_grad():
        for layer in root.sublayers(include_self=True):
            undo.callback(setattr, layer, "training", layer.training)
        for path, home in homes.items():
            if home in layers:
                undo.callback(layers[home].register_forward_post_hook(functools.partial(record, path)).remove)
        root.eval()
        root(*jax.tree.map(lambda x: x.clone() if isinstance(x, Tensor) else x, inputs))  # It may write into them.
    return outputs


def _run_module(root: Any, inputs: Any, homes: Mapping[str, str]) -> _Outputs:
    outputs: _Outputs = []

    def record(path: str, arrays: list[jax.Array]) -> None:
        outputs.extend((path, np.asarray(x)) for x in arrays if not isinstance(x, jax.core.Tracer))

    root = nnx.clone(root)
    root.eval()
    # Where several layers pair with one module, the last to finish is compared with it.
    for path, home in homes.items():
        if isinstance(module := part_at(root, home), nnx.Module) and callable(module):
            if "_record" not in vars(module):
                object.__setattr__(module, "__class__", _recording(type(module)))
            vars(module)["_record"] = functools.partial(record, path)
    with jax.default_matmul_precision("highest"):
        root(*inputs)
    return outputs


@functools.cache
def _recording(kind: Any) -> type:
    """A subclass that reports its results, since NNX has no hooks."""

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = kind.__call__(self, *args, **kwargs)
        self._record(in_paddles_order(self, result))
        return result

    return type(kind)(kind.__name__, (kind,), {"__call__": __call__})


def _read(file: str | os.PathLike[str]) -> _Outputs:
    """Keys are paths, after a number and a colon that keep repeated calls apart."""
    try:
        with open(file, "rb") as stream, np.lib.npyio.NpzFile(stream) as saved:
            return [(re.sub(r"^\d+:", "", key), np.asarray(saved[key])) for key in saved.files]
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidArgument(f"{file} is not an .npz file of activations: {error}") from None


def _numbered(outputs: _Outputs) -> dict[tuple[str, int], np.ndarray]:
    counts: Counter[str] = Counter()
    numbered = {}
    for path, array in outputs:
        numbered[path, counts[path]] = array
        counts[path] += 1
    return numbered


def _row(path: str, ours: np.ndarray, theirs: np.ndarray, rtol: float, atol: float) -> Row:
    error = min(_errors(ours, theirs).values(), default=np.inf)
    limit = atol + rtol * _magnitude(ours) if jnp.issubdtype(ours.dtype, jnp.inexact) else 0
    return Row(path, ours.shape, theirs.shape, error, error <= limit)


def _errors(ours: np.ndarray, theirs: np.ndarray) -> dict[tuple[_Axes, _Axes], float]:
    """The difference after each move of the channels that gives `theirs` our shape."""
    moves: list[tuple[_Axes, _Axes]] = [((), ()), ((-1,), (1,)), ((1,), (-1,))]
    layouts = {move: np.moveaxis(theirs, *move) for move in (moves if theirs.ndim > 2 else moves[:1])}
    return {move: _difference(ours, each) for move, each in layouts.items() if each.shape == ours.shape}


def _magnitude(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """A NaN or an infinity equals its like, and is infinitely far from anything else."""
    unequal = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    gaps = np.abs(ours[unequal].astype(complex) - theirs[unequal].astype(complex))
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _label(path: str) -> str:
    return printable(path).replace("\n", r"\n") or "(model)"
