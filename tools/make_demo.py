"""Trains the model of `paddlejax demo` on generated digits, and saves it as a legacy program: make_demo.py [PREFIX]."""

from __future__ import annotations

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paddlejax import load_program
from paddlejax._cli.demo import MODEL
from paddlejax._cli.demo.strokes import SIZE, draw
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.saving import save
from paddlejax._formats.scopes import Scope
from paddlejax.inference._loaded import LoadedProgram

SHAPES = {
    "conv1.w": (8, 1, 3, 3),
    "conv1.b": (1, 8, 1, 1),
    "conv2.w": (16, 8, 3, 3),
    "conv2.b": (1, 16, 1, 1),
    "fc.w": (16 * (SIZE // 4) ** 2, 10),
    "fc.b": (10,),
}
EXAMPLES, BATCH, STEPS, RATE, MOMENTUM = 6000, 64, 1000, 0.02, 0.9


def build(weights: dict[str, Any]) -> SavedProgram:
    """Two rounds of convolution and pooling, then a linear layer."""
    scope, float32 = Scope(), np.dtype("float32")
    parameters = {name: Value(name, TensorType(float32, shape)) for name, shape in SHAPES.items()}

    def op(name: str, **args: Any) -> Value:
        return scope.emit(name, args, name)[0]

    x = image = Value("image", TensorType(float32, (-1, 1, SIZE, SIZE)))
    for layer in ("conv1", "conv2"):
        x = op("conv2d", input=x, filter=parameters[f"{layer}.w"], paddings=(1, 1))
        x = op("relu", x=op("add", x=x, y=parameters[f"{layer}.b"]))
        x = op("pool2d", x=x, kernel_size=(2, 2), strides=(2, 2))
    x = op("matmul", x=op("flatten", x=x, start_axis=1, stop_axis=3), y=parameters["fc.w"])
    scores = op("softmax", x=op("add", x=x, y=parameters["fc.b"]))
    constants = {value: np.asarray(weights[name], float32) for name, value in parameters.items()}
    return SavedProgram(Graph((image,), tuple(scope.nodes), (scores,), constants), ["scores"], parameters)


def train(rng: np.random.Generator) -> dict[str, Any]:
    """Stochastic gradient descent with momentum, through the program's own `apply`."""
    weights = {name: jnp.asarray(rng.normal(0, 0.1, shape)) for name, shape in SHAPES.items()}
    model = LoadedProgram(build(weights), "digits")

    def loss(weights: Any, pictures: Any, digits: Any) -> Any:
        return -jnp.log(model.apply(weights, pictures)[jnp.arange(BATCH), digits] + 1e-9).mean()

    @jax.jit
    def step(weights: Any, velocity: Any, *batch: Any) -> Any:
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(weights, *batch))
        return jax.tree.map(lambda w, v: w - RATE * v, weights, velocity), velocity

    digits = rng.integers(0, 10, EXAMPLES)
    pictures, velocity = draw(digits, rng), jax.tree.map(jnp.zeros_like, weights)
    for chosen in rng.integers(0, EXAMPLES, (STEPS, BATCH)):
        weights, velocity = step(weights, velocity, pictures[chosen], digits[chosen])
    return weights


def main(prefix: str = "") -> None:
    rng = np.random.default_rng(2016)
    path = save(build(train(rng)), prefix or MODEL.with_suffix(""), "pdmodel")
    digits = rng.integers(0, 10, 2000)
    print(f"{path}: {(load_program(path)(draw(digits, rng)).argmax(1) == digits).mean():.1%} right on new drawings")


if __name__ == "__main__":
    main(*sys.argv[1:])
