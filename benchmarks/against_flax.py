"""Times a training step of a model written by hand in Flax, of its Layer's port, and of the Layer in `to_nnx`.

    python benchmarks/against_flax.py [MODEL ...]

All train with optax under `nnx.jit`, in one process, taking turns. It also shows how far the first losses of the port
and of the wrapped Layer are from those under the Paddle optimizer.
"""

import copy
import runpy
import statistics
import sys
import tempfile
import time

import numpy as np
import optax
from accelerator import flax_resnet50
from flax import nnx

import paddlejax as paddle
from paddlejax import interop, nn

RATE = 1e-3


def resnet50(rngs):
    head = nnx.Linear(2048, 10, rngs=rngs)
    native = nnx.Sequential(lambda x: x.transpose(0, 2, 3, 1), *flax_resnet50(6, True, rngs=rngs), head)
    return paddle.vision.models.resnet50(num_classes=10), native, np.random.rand(8, 3, 128, 128).astype("float32")


class Encoder(nnx.Module):
    def __init__(self, width, heads, rngs):
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs)
        self.up, self.down = nnx.Linear(width, 4 * width, rngs=rngs), nnx.Linear(4 * width, width, rngs=rngs)
        self.norm1, self.norm2 = nnx.LayerNorm(width, rngs=rngs), nnx.LayerNorm(width, rngs=rngs)

    def __call__(self, x):
        x = self.norm1(x + self.attention(x))
        return self.norm2(x + self.down(nnx.relu(self.up(x))))


class Mean(nn.Layer):
    def forward(self, x):
        return x.mean(1)


def transformer(rngs):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, 0.0), 4)
    layer = nn.Sequential(nn.Embedding(5000, 256), encoder, Mean(), nn.Linear(256, 10))
    encoders, head = [Encoder(256, 4, rngs) for _ in range(4)], nnx.Linear(256, 10, rngs=rngs)
    native = nnx.Sequential(nnx.Embed(5000, 256, rngs=rngs), *encoders, lambda x: x.mean(1), head)
    return layer, native, np.random.randint(5000, size=(8, 64))


@nnx.jit
def step(module, optimizer, x, labels):
    loss, gradients = nnx.value_and_grad(
        lambda module: optax.softmax_cross_entropy_with_integer_labels(module(x), labels).mean()
    )(module)
    optimizer.update(module, gradients)
    return loss


def paddle_losses(layer, x, labels):
    optimizer = paddle.optimizer.Momentum(RATE, 0.9, layer.parameters())
    while True:
        loss = nn.functional.cross_entropy(layer(paddle.to_tensor(x)), paddle.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield float(loss)


def optax_losses(module, x, labels):
    optimizer = nnx.Optimizer(module, optax.sgd(RATE, 0.9), wrt=nnx.Param)
    while True:
        yield float(step(module, optimizer, x, labels))


def seconds(losses):
    start = time.perf_counter()
    next(losses)
    return time.perf_counter() - start


def ported(layer, x):
    with tempfile.TemporaryDirectory() as folder:
        interop.export(layer, folder, to="flax", example=[x])
        return runpy.run_path(f"{folder}/model.py")["load"]()


def main(names):
    print("| Model | Flax, ms | Ported | Wrapped | Largest relative difference in 3 losses |\n" + "| --- " * 5 + "|")
    for name in names or ("resnet50", "transformer"):
        layer, native, x = globals()[name](nnx.Rngs(0))
        labels, modules = np.arange(len(x)) % 10, [native, ported(layer, x), interop.to_nnx(copy.deepcopy(layer))]
        runs = [optax_losses(each, x, labels) for each in modules]
        first = zip(range(3), paddle_losses(layer, x, labels), *runs)
        apart = max(abs(each / wanted - 1) for _, wanted, _, *ours in first for each in ours)
        flax, *ours = map(statistics.median, zip(*[[seconds(each) for each in runs] for _ in range(11)]))
        cells = [name, f"{1e3 * flax:.0f}", *[f"{1e3 * each:.0f} ({flax / each:.2f})" for each in ours], f"{apart:.0e}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
