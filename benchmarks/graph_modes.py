"""Times a training step in each of our modes against real Paddle's static Executor.

    python benchmarks/graph_modes.py PYTHON_WITH_PADDLE [MODEL ...]

Paddle runs on one thread and on all, and its faster time is used.
"""

import importlib
import os
import sys
from statistics import median

import numpy as np
from turns import Worker, serve

MODELS = ("mlp", "lenet", "transformer")
OURS = ("eager", "to_static", "full_graph", "static")


def model_and_data(paddle, name):
    nn, random = paddle.nn, np.random.default_rng(0)
    if name == "mlp":
        net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
        return net, paddle.optimizer.Adam(1e-3, parameters=net.parameters()), random.random((32, 64), "float32")
    if name == "lenet":
        net = paddle.vision.models.LeNet()
        rule = paddle.optimizer.Momentum(1e-4, parameters=net.parameters(), weight_decay=1e-4)
        return net, rule, random.random((64, 1, 28, 28), "float32")

    class Text(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(5000, 256), nn.Linear(256, 10)
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, 0.0), 4)

        def forward(self, tokens):
            return self.head(self.encoder(self.embed(tokens)).mean(axis=1))

    net = Text()
    rule = paddle.optimizer.AdamW(1e-4, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    return net, rule, random.integers(5000, size=(8, 64))


def step_of(paddle, name, mode):
    if mode == "static":
        paddle.enable_static()
    net, rule, x = model_and_data(paddle, name)
    labels, criterion = np.arange(len(x)) % 10, paddle.nn.functional.cross_entropy
    if mode == "static":
        inputs = paddle.static.data("x", [None, *x.shape[1:]], x.dtype.name)
        loss = criterion(net(inputs), paddle.static.data("y", [None], "int64"))
        rule.minimize(loss)
        executor = paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        return lambda: executor.run(feed={"x": x, "y": labels}, fetch_list=[loss])[0]
    if mode != "eager":
        net = paddle.jit.to_static(net, full_graph=mode == "full_graph")

    def step():
        loss = criterion(net(paddle.to_tensor(x)), paddle.to_tensor(labels))
        loss.backward()
        rule.step()
        rule.clear_grad()
        return float(loss)

    return step


def start(python, *arguments, **variables):
    worker = Worker(python, __file__, "--work", *arguments, **variables)
    worker.turn(12, 3)
    assert worker.values[-1] < worker.values[0], "it does not train"
    return worker


def main(real, *models):
    print("| Model | Paddle's Executor, ms |", " | ".join(OURS), "|\n|" + " --- |" * (2 + len(OURS)))
    for name in models or MODELS:
        workers = [start(real, "paddle", name, "static", OMP_NUM_THREADS=str(n)) for n in (1, os.cpu_count())]
        workers += [start(sys.executable, "paddlejax", name, mode) for mode in OURS]
        rounds = [[median(worker.turn(3, 0.3)) for worker in workers] for _ in range(5)]
        one, every, *ours = map(median, zip(*rounds))
        cells = [f"{1e3 * each:.2f} ({min(one, every) / each:.1f})" for each in ours]
        print(f"| {name} | {1e3 * min(one, every):.2f} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--work":
        serve(lambda: step_of(importlib.import_module(sys.argv[2]), *sys.argv[3:]))
    else:
        main(*sys.argv[1:])
