"""ResNet-50 and a BERT-base-sized transformer, against hand-written jitted Flax and PyTorch eager, on the best device.

    python benchmarks/accelerator.py [--small] [--torch PYTHON]

Each contender runs in a process of its own, one after the other, so that they never share the device's memory. Data
starts on the device, and a result is read at every step. Matrix products use full float32 and convolutions TF32, which
is the default of Paddle and of PyTorch. In bfloat16, weights stay float32.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

CASES = list(itertools.product(("resnet50", "bert"), ("inference", "training"), ("float32", "bfloat16")))
STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]  # Width, blocks and the first one's stride.
VOCABULARY, WIDTH, HEADS, CLASSES, RATE = 30522, 768, 12, 1000, 1e-4


def sizes(model, small):
    """The batch, and how many blocks a stage or the encoder has at most."""
    random = np.random.default_rng(0)
    if model == "resnet50":
        return random.random((2, 3, 32, 32) if small else (64, 3, 224, 224), "float32"), 1 if small else 6
    return random.integers(VOCABULARY, size=(2, 16) if small else (32, 128)), 1 if small else 12


def eager_model(nn, model, depth):
    """Paddle's and PyTorch's layers differ only in spelling."""
    is_torch = nn.__name__.startswith("torch")
    conv, norm = (nn.Conv2d, nn.BatchNorm2d) if is_torch else (nn.Conv2D, nn.BatchNorm2D)

    def unit(inputs, outputs, size, stride=1):
        plain = {"bias" if is_torch else "bias_attr": False}
        return nn.Sequential(conv(inputs, outputs, size, stride, size // 2, **plain), norm(outputs))

    class Bottleneck(nn.Module):
        def __init__(self, inputs, width, stride):
            super().__init__()
            first, second = unit(inputs, width, 1), unit(width, width, 3, stride)
            self.body = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), unit(width, 4 * width, 1))
            self.shortcut = nn.Identity() if inputs == 4 * width else unit(inputs, 4 * width, 1, stride)

        def forward(self, x):
            return nn.functional.relu(self.body(x) + self.shortcut(x))

    class Mean(nn.Module):
        def forward(self, x):
            return x.mean((2, 3) if x.ndim == 4 else 1)

    if model == "resnet50":
        stem = unit(3, 64, 7, 2), nn.ReLU(), (nn.MaxPool2d if is_torch else nn.MaxPool2D)(3, 2, 1)
        return nn.Sequential(*stem, *itertools.starmap(Bottleneck, blocks(depth)), Mean(), nn.Linear(2048, CLASSES))
    order = {"batch_first": True} if is_torch else {}
    layers = [nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", **order) for _ in range(depth)]
    return nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, Mean(), nn.Linear(WIDTH, CLASSES))


def blocks(depth):
    inputs = 64
    for width, count, stride in STAGES:
        for number in range(min(count, depth)):
            yield inputs, width, 1 if number else stride
            inputs = 4 * width


def eager_step(library, net, optimizer, casting, x, labels, training):
    net.train(training)

    def step():
        with casting(), library.set_grad_enabled(training):
            loss = library.nn.functional.cross_entropy(net(x), labels)
        if training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    return step


def with_paddlejax(model, depth, x, labels, training, dtype):
    import paddlejax as paddle

    net = eager_model(paddle.nn, model, depth)
    optimizer = paddle.optimizer.AdamW(RATE, parameters=net.parameters())
    casting = functools.partial(paddle.amp.auto_cast, dtype == "bfloat16", dtype="bfloat16")
    return eager_step(paddle, net, optimizer, casting, paddle.to_tensor(x), paddle.to_tensor(labels), training)


def with_torch(model, depth, x, labels, training, dtype):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = eager_model(torch.nn, model, depth).to(device)
    casting = functools.partial(torch.autocast, device, torch.bfloat16, dtype == "bfloat16")
    x, labels = (torch.tensor(each, device=device) for each in (x, labels))
    return eager_step(torch, net, torch.optim.AdamW(net.parameters(), RATE), casting, x, labels, training)


def with_flax(model, depth, x, labels, training, dtype):
    import jax
    import optax
    from flax import nnx

    shared = {"dtype": dtype, "rngs": nnx.Rngs(0)}
    exact = shared | {"precision": "highest" if dtype == "float32" else None}

    def unit(inputs, outputs, size, stride=1):
        conv = nnx.Conv(inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, **shared)
        return nnx.Sequential(conv, nnx.BatchNorm(outputs, use_running_average=not training, **shared))

    class Bottleneck(nnx.Module):
        def __init__(self, inputs, width, stride):
            first, second = unit(inputs, width, 1), unit(width, width, 3, stride)
            self.body = nnx.Sequential(first, nnx.relu, second, nnx.relu, unit(width, 4 * width, 1))
            self.shortcut = (lambda x: x) if inputs == 4 * width else unit(inputs, 4 * width, 1, stride)

        def __call__(self, x):
            return nnx.relu(self.body(x) + self.shortcut(x))

    class Encoder(nnx.Module):
        def __init__(self):
            self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, **exact)
            self.up, self.down = nnx.Linear(WIDTH, 4 * WIDTH, **exact), nnx.Linear(4 * WIDTH, WIDTH, **exact)
            self.norm1, self.norm2 = nnx.LayerNorm(WIDTH, **shared), nnx.LayerNorm(WIDTH, **shared)

        def __call__(self, x):
            x = self.norm1(x + self.attention(x))
            return self.norm2(x + self.down(nnx.gelu(self.up(x), False)))

    if model == "resnet50":
        x, stem = (
            x.transpose(0, 2, 3, 1),
            [unit(3, 64, 7, 2), nnx.relu, lambda x: nnx.max_pool(x, (3, 3), (2, 2), "SAME")],
        )
        body = [*stem, *itertools.starmap(Bottleneck, blocks(depth)), lambda x: x.mean((1, 2))]
    else:
        body = [nnx.Embed(VOCABULARY, WIDTH, **shared), *[Encoder() for _ in range(depth)], lambda x: x.mean(1)]
    net = nnx.Sequential(*body, nnx.Linear(2048 if model == "resnet50" else WIDTH, CLASSES, **exact))
    graph, state = nnx.split((net, nnx.Optimizer(net, optax.adamw(RATE), wrt=nnx.Param) if training else None))
    (leaves, structure), batch = jax.tree.flatten(state), jax.device_put((x, labels))

    @functools.partial(jax.jit, donate_argnums=0)
    def compiled(leaves, x, labels):
        def loss_of(net):
            return optax.softmax_cross_entropy_with_integer_labels(net(x).astype("float32"), labels).mean()

        net, optimizer = nnx.merge(graph, jax.tree.unflatten(structure, leaves))
        if not training:
            return loss_of(net), leaves
        loss, gradients = nnx.value_and_grad(loss_of)(net)
        optimizer.update(net, gradients)
        return loss, jax.tree.leaves(nnx.state((net, optimizer)))

    def step():
        loss, leaves[:] = compiled(leaves, *batch)
        return loss.item()

    return step


def measure(contender, small):
    for model, work, dtype in CASES:
        x, depth = sizes(model, small)
        step, times = globals()[f"with_{contender}"](model, depth, x, np.arange(len(x)), work == "training", dtype), []
        for _ in range(6 if small else 30):
            start = time.perf_counter()
            assert np.isfinite(step())
            times.append(time.perf_counter() - start)
        yield 1e3 * statistics.median(times[len(times) // 2 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="few layers and tiny batches, to try it on a CPU")
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(list(measure(options.only, options.small))))
    variables = os.environ | {"PADDLEJAX_CPU_AMP": "1", "PADDLEJAX_ENGINE": "xla"}
    columns = [
        json.loads(subprocess.check_output([python, __file__, *sys.argv[1:], "--only", name], env=variables))
        for name, python in [("paddlejax", sys.executable), ("flax", sys.executable), ("torch", options.torch)]
    ]
    print("| Work | paddlejax, ms | Flax, ms (speed-up) | PyTorch, ms (speed-up) |\n" + "| --- " * 4 + "|")
    for case, ours, *others in zip(CASES, *columns):
        print(f"| {', '.join(case)} | {ours:.1f} |", *[f"{each:.1f} ({each / ours:.2f}) |" for each in others])


if __name__ == "__main__":
    main()
