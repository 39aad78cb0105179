"""ResNet-50 and transformers, against hand-written jitted Flax and PyTorch eager, on the best device.

    python benchmarks/accelerator.py [-k PATTERN] [--jobs N] [--small] [--torch PYTHON]

Each contender runs each case in a process of its own. Several warm up at once, and then each is timed while the others
wait. Data starts on the device. Matrix products use full float32 and convolutions TF32, which is the default of Paddle
and of PyTorch. In bfloat16, weights stay float32.

Inference reads every result. Training is timed twice: reading each step's loss, and reading one in ten. `varied` trains
on lengths from 65 to 128, which Flax pads to 128 and masks. `decode` generates 60 tokens after a prompt of one, and its
time is for a token. Flax has a cache of fixed size there, and the others append to theirs.
"""

import argparse
import functools
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time

import numpy as np

WORK = ["resnet50 inference", "resnet50 training", "bert inference", "bert training"]
CASES = [f"{work} {dtype}" for dtype in ("float32", "bfloat16") for work in WORK]
CASES += ["varied training bfloat16", "decode inference bfloat16"]
CONTENDERS = {"paddlejax": "paddlejax", "flax": "Flax", "torch": "PyTorch"}
STAGES = [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]  # Width, blocks and the first one's stride.
VOCABULARY, WIDTH, HEADS, CLASSES, RATE = 30522, 768, 12, 1000, 1e-4
STEPS, TOKENS = 10, 60  # In a round of steps, and in a generated text.


def sizes(model, small):
    """The batches of a round, and how many blocks a stage or the encoder has at most."""
    random = np.random.default_rng(0)
    if model == "resnet50":
        return [random.random((2, 3, 32, 32) if small else (64, 3, 224, 224), "float32")], 1 if small else 6
    batch, lengths = {"bert": (32, [128]), "varied": (32, range(128, 64, -7)), "decode": (8, [1])}[model]
    batches = [random.integers(VOCABULARY, size=(2, -(-n // 8)) if small else (batch, n)) for n in lengths]
    return batches, 1 if small else 12 if model == "bert" else 6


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


def eager_decoder(library, depth, casting, prompt):
    nn, length_axis = library.nn, 2 if library.__name__ == "torch" else 1

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

        def forward(self, x, cache):
            heads = [HEADS, 1] if length_axis == 2 else [1, HEADS]
            query, *new = self.mix(x).reshape([len(x), 3, *heads, -1]).unbind(1)
            cache[:] = [library.cat(pair, length_axis) for pair in zip(cache, new)] or new
            x = self.norm1(x + self.out(nn.functional.scaled_dot_product_attention(query, *cache).reshape(x.shape)))
            return self.norm2(x + self.mlp(x))

    embed, head, layers = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY), [Block() for _ in range(depth)]

    def generate():
        token, caches = prompt, [[] for _ in layers]
        for _ in range(TOKENS):
            with casting(), library.no_grad():
                x = embed(token)
                for layer, cache in zip(layers, caches):
                    x = layer(x, cache)
                token = head(x).argmax(-1)
            yield token.sum()

    return generate


def eager_rounds(library, tensor, optimizer_of, casting, model, depth, batches, training):
    """A function that runs a round of steps, and yields what each gives."""
    labels, batches = tensor(np.arange(len(batches[0]))), list(map(tensor, batches))
    if model == "decode":
        return eager_decoder(library, depth, casting, batches[0])
    net = eager_model(library.nn, model, depth)
    net.train(training)
    optimizer = optimizer_of(net.parameters())

    def step(x):
        with casting(), library.set_grad_enabled(training):
            loss = library.nn.functional.cross_entropy(net(x), labels)
        if training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss

    return lambda: map(step, itertools.islice(itertools.cycle(batches), STEPS))


def with_paddlejax(dtype, *case):
    import paddlejax as paddle

    casting = functools.partial(paddle.amp.auto_cast, dtype == "bfloat16", dtype="bfloat16")
    return eager_rounds(paddle, paddle.to_tensor, lambda x: paddle.optimizer.AdamW(RATE, parameters=x), casting, *case)


def with_torch(dtype, *case):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    casting = functools.partial(torch.autocast, device, torch.bfloat16, dtype == "bfloat16")
    with torch.device(device):
        return eager_rounds(torch, torch.tensor, lambda x: torch.optim.AdamW(x, RATE), casting, *case)


def flax_resnet50(depth, training, **shared):
    """Its layers, up to the features."""
    from flax import nnx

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

    stem = unit(3, 64, 7, 2), nnx.relu, lambda x: nnx.max_pool(x, (3, 3), (2, 2), "SAME")
    return [*stem, *itertools.starmap(Bottleneck, blocks(depth)), lambda x: x.mean((1, 2))]


def with_flax(dtype, model, depth, batches, training):
    import jax
    import optax
    from flax import nnx

    shared = {"dtype": dtype, "rngs": nnx.Rngs(0)}
    exact = shared | {"precision": "highest" if dtype == "float32" else None}

    class Encoder(nnx.Module):
        def __init__(self):
            self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=model == "decode", **exact)
            self.up, self.down = nnx.Linear(WIDTH, 4 * WIDTH, **exact), nnx.Linear(4 * WIDTH, WIDTH, **exact)
            self.norm1, self.norm2 = nnx.LayerNorm(WIDTH, **shared), nnx.LayerNorm(WIDTH, **shared)

            if model == "decode":
                self.attention.init_cache((len(batches[0]), TOKENS, WIDTH), dtype)

        def __call__(self, x, mask):
            x = self.norm1(x + self.attention(x, mask=mask))
            return self.norm2(x + self.down(nnx.gelu(self.up(x), False)))

    class Transformer(nnx.Module):
        def __init__(self):
            self.embed, self.layers = nnx.Embed(VOCABULARY, WIDTH, **shared), nnx.List(Encoder() for _ in range(depth))

        def __call__(self, tokens):
            x, real = self.embed(tokens), tokens >= 0 if model == "varied" else None
            for layer in self.layers:
                x = layer(x, None if real is None else real[:, None, None])
            return x.mean(1, where=None if real is None else real[..., None])

    if model == "resnet50":
        batches = [x.transpose(0, 2, 3, 1) for x in batches]
        body = flax_resnet50(depth, training, **shared)
    else:
        batches = [np.pad(x, [(0, 0), (0, batches[0].shape[1] - x.shape[1])], constant_values=-1) for x in batches]
        body = [Transformer()]
    head = nnx.Linear(2048 if model == "resnet50" else WIDTH, VOCABULARY if model == "decode" else CLASSES, **exact)
    net = nnx.Sequential(*body, head)
    graph, state = nnx.split((net, nnx.Optimizer(net, optax.adamw(RATE), wrt=nnx.Param) if training else None))
    (leaves, structure), (labels, batches) = (
        jax.tree.flatten(state),
        jax.device_put((np.arange(len(batches[0])), batches)),
    )

    def loss_of(net, x, labels):
        return optax.softmax_cross_entropy_with_integer_labels(net(x).astype("float32"), labels).mean()

    def merged(leaves):
        return nnx.merge(graph, jax.tree.unflatten(structure, leaves))

    @functools.partial(jax.jit, donate_argnums=0)
    def train(leaves, x, labels):
        net, optimizer = merged(leaves)
        loss, gradients = nnx.value_and_grad(loss_of)(net, x, labels)
        optimizer.update(net, gradients)
        return loss, jax.tree.leaves(nnx.state((net, optimizer)))

    @jax.jit
    def infer(leaves, x, labels):
        return loss_of(merged(leaves)[0], x, labels)

    @jax.jit
    def next_token(leaves, cache, token):
        net = merged(leaves)[0]
        nnx.update(net, jax.tree.unflatten(cache_structure, cache))
        token = net(token).argmax(-1)[:, None]
        return token.sum(), jax.tree.leaves(nnx.state(net, nnx.Cache)), token

    empty_cache, cache_structure = jax.tree.flatten(nnx.state(net, nnx.Cache))

    def generate():
        cache, token = empty_cache, batches[0]
        for _ in range(TOKENS):
            total, cache, token = next_token(leaves, cache, token)
            yield total

    def step(x):
        if not training:
            return infer(leaves, x, labels)
        loss, leaves[:] = train(leaves, x, labels)
        return loss

    return generate if model == "decode" else lambda: map(step, itertools.islice(itertools.cycle(batches), STEPS))


def rounds_of(contender, case, small=False):
    model, work, dtype = case.split()
    batches, depth = sizes(model, small)
    return globals()[f"with_{contender}"](dtype, model, depth, batches, work == "training")


def step_time(run_round, stride):
    """In ms, with every `stride`-th result read."""
    start = time.perf_counter()
    for count, result in enumerate(run_round(), 1):
        assert count % stride or np.isfinite(result.item())
    return 1e3 * (time.perf_counter() - start) / count


def work(contender, case, small):
    """Warm up, wait for a line on stdin, and then measure."""
    run_round, strides = rounds_of(contender, case, small), (1, STEPS) if "training" in case else (1,)
    start = time.perf_counter()
    for stride in 3 * strides:
        step_time(run_round, stride)
    print(time.perf_counter() - start, flush=True)
    input()
    print(json.dumps([statistics.median(step_time(run_round, stride) for _ in range(3)) for stride in strides]))


def measure(cases, options):
    """For each case and contender, the seconds of warming up and the times of a step."""
    variables = os.environ | {"PADDLEJAX_CPU_AMP": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    workers = {
        (case, name): subprocess.Popen(
            [options.torch if name == "torch" else sys.executable, __file__, *sys.argv[1:], "--work", name, case],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for case in cases
        for name in options.contenders
    }
    warm_ups = {key: worker.stdout.readline() for key, worker in workers.items()}
    times = {key: worker.communicate("\n")[0] for key, worker in workers.items()}
    return {key: (float(warm_ups[key]), json.loads(text)) for key, text in times.items() if text}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the cases that match")
    parser.add_argument("--jobs", type=int, default=1, help="cases that warm up at once; 5 need a GPU of 80 GB")
    parser.add_argument("--small", action="store_true", help="few layers and tiny batches, to try it on a CPU")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="an interpreter that has PyTorch")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work, options.small)
    names, cases = options.contenders, [each for each in CASES if re.search(options.k, each)]
    columns = [f"{CONTENDERS[name]}, ms{' (speed-up)' * (name != names[0])}" for name in names]
    print("| Work |", *[f"{each} |" for each in columns], "Warm-ups, s |\n" + "| --- " * (len(names) + 2) + "|")
    groups, failed = -(-len(cases) // options.jobs), []
    for group in (cases[start::groups] for start in range(groups)):
        results = measure(group, options)
        for case in group:
            if lost := [f"{name} in {case}" for name in names if (case, name) not in results]:
                failed += lost
                continue
            warm_ups, times = zip(*[results[case, name] for name in names])
            for reads, (first, *others) in zip(("", ", one read in ten"), zip(*times)):
                cells = [f"{first:.1f}", *[f"{each:.1f} ({each / first:.2f})" for each in others]]
                cells.append("" if reads else ", ".join(f"{each:.0f}" for each in warm_ups))
                print(f"| {case}{reads} |", *[f"{each} |" for each in cells], flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
