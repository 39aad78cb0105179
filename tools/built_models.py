"""For `check_writers.py`: the layers of a builder file, made with paddlejax and given weights worth checking."""

from __future__ import annotations

import math
import runpy
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import paddlejax as paddle

Inputs = dict[str, np.ndarray]


def read_builder(file: Path) -> dict[str, Any]:
    """Its `MODELS`. It is run as each Paddle that we write for, since it may hold a model for only one of them."""
    paddle.install_as_paddle()
    models: dict[str, Any] = {}
    for release in (paddle.__version__, "2.6.2", paddle.__version__):
        paddle.__version__ = release
        models |= runpy.run_path(str(file))["MODELS"]
    return models


def build(name: str, factory: Callable[[], Any], make: Callable[..., Inputs]) -> tuple[Any, list[Any], list[Inputs]]:
    """The layer in eval mode, its input spec, and the inputs of two runs. Sizes in which those differ are unknown."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    layer, runs = factory(), [make(random, 0), make(random, 1)]
    layer.eval()
    for part in layer.sublayers(include_self=True):
        for weight in part.parameters(include_sublayers=False):
            if weight.trainable:
                weight.set_value(_drawn(part, weight.shape, random).astype("float32"))
    _fit_statistics(layer, make(random, 1))
    sizes = {key: [m if m == n else None for m, n in zip(runs[0][key].shape, x.shape)] for key, x in runs[1].items()}
    return layer, [paddle.static.InputSpec(sizes[key], x.dtype.name, key) for key, x in runs[0].items()], runs


def answers(layer: Any, inputs: Inputs) -> list[np.ndarray]:
    """What the layer gives in dynamic mode."""
    with paddle.no_grad():
        outputs = layer(*map(paddle.to_tensor, inputs.values()))
    return [each.numpy() for each in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def _drawn(part: Any, shape: list[int], random: np.random.RandomState) -> np.ndarray:
    """Initial biases are zero, which would hide a lost one. These weights keep the signal's size."""
    if len(shape) < 2:
        return random.normal(0.7 * ("Norm" in type(part).__name__), 0.1, shape)
    inputs = shape[0] if isinstance(part, paddle.nn.Linear) else math.prod(shape[1:])
    return random.normal(0, 1 if isinstance(part, paddle.nn.Embedding) else inputs**-0.5, shape)


def _fit_statistics(layer: Any, inputs: Inputs) -> None:
    """Without this, the answer of a deep stack of BatchNorms hardly depends on its input."""

    def fit(norm: Any, args: Any) -> None:
        x = args[0].numpy()
        others = (0, *range(2, x.ndim))
        norm._mean.set_value(x.mean(others))
        norm._variance.set_value(x.var(others) + x.var() / 10)

    hooks = [part.register_forward_pre_hook(fit) for part in layer.sublayers() if "BatchNorm" in type(part).__name__]
    answers(layer, inputs)
    for hook in hooks:
        hook.remove()
