"""Times a training step of a Layer wrapped by `to_nnx` against the same model written directly in Flax.

    python benchmarks/against_flax.py [MODEL ...]

Both train with optax under `nnx.jit`, in one process, taking turns. It also shows how far the wrapped model's first
losses are from those under the Paddle optimizer.
"""

import copy
import itertools
import statistics
import sys
import time

import numpy as np
import optax
from flax import nnx

import paddlejax as paddle
from paddlejax import nn
from paddlejax.interop import to_nnx

RATE = 1e-3


class Block(nnx.Module):
    def __init__(self, inputs, outputs, stride, rngs):
        def unit(inputs, size, stride):
            conv = nnx.Conv(inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs)
            return nnx.Sequential(conv, nnx.BatchNorm(outputs, momentum=0.9, rngs=rngs))

        self.first, self.second = unit(inputs, 3, stride), unit(outputs, 3, 1)
        self.shortcut = unit(inputs, 1, stride) if stride > 1 else lambda x: x

    def __call__(self, x):
        return nnx.relu(self.second(nnx.relu(self.first(x))) + self.shortcut(x))


def resnet18(rngs):
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    native = nnx.Sequential(
        lambda x: x.transpose(0, 2, 3, 1),
        nnx.Conv(3, 64, (7, 7), 2, padding=3, use_bias=False, rngs=rngs),
        nnx.BatchNorm(64, momentum=0.9, rngs=rngs),
        lambda x: nnx.max_pool(nnx.relu(x), (3, 3), (2, 2), [(1, 1)] * 2),
        *[Block(a, b, b // a, rngs) for a, b in itertools.pairwise(widths)],
        lambda x: x.mean((1, 2)),
        nnx.Linear(512, 10, rngs=rngs),
    )
    return paddle.vision.models.resnet18(num_classes=10), native, np.random.rand(16, 3, 64, 64).astype("float32")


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


def main(names):
    print(
        "| Model | Wrapped, ms | Flax, ms | Speed-up | Largest relative difference in 3 losses |\n" + "| --- " * 5 + "|"
    )
    for name in names or ("resnet18", "transformer"):
        layer, native, x = globals()[name](nnx.Rngs(0))
        labels = np.arange(len(x)) % 10
        wrapped, flax = optax_losses(to_nnx(copy.deepcopy(layer)), x, labels), optax_losses(native, x, labels)
        apart = max(abs(a / b - 1) for _, a, b, _ in zip(range(3), wrapped, paddle_losses(layer, x, labels), flax))
        ours, theirs = map(statistics.median, zip(*[(seconds(wrapped), seconds(flax)) for _ in range(11)]))
        print(f"| {name} | {1e3 * ours:.0f} | {1e3 * theirs:.0f} | {theirs / ours:.2f} | {apart:.0e} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
