"""Each line of `unknown_sizes.txt` as a layer. This is a builder file for `tools/check_writers.py`."""

import functools
from pathlib import Path

import numpy as np

import paddlejax as paddle
from paddlejax import nn

TEXT = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
LINES = [line for line in TEXT.splitlines() if not line.startswith("#")]


def inputs(random, run):
    n, t, h, w = [(2, 5, 6, 8), (3, 7, 10, 6)][run]
    floats = {"x": (n, 4, h, w), "v": (n, t, 6), "m": (n, 6)}
    arrays = {name: random.normal(size=shape).astype("float32") for name, shape in floats.items()}
    return arrays | {"ids": random.randint(0, 5, (n, t)).astype("int64")}


def put(x, index, value):
    x = x.clone()
    x[index] = value
    return x


class Line(nn.Layer):
    def __init__(self, line):
        super().__init__()
        self.line, self.kernel, self.made = line, self.create_parameter([4, 4, 3, 3]), nn.LayerDict()
        self(*map(paddle.to_tensor, inputs(np.random.RandomState(0), 0).values()))  # Makes the sublayers.

    def layer(self, kind, *args, **kwargs):
        if kind.__name__ not in self.made:
            self.made[kind.__name__] = kind(*args, **kwargs)
        return self.made[kind.__name__]

    @paddle.jit.not_to_static
    def evaluate(self, x, v, m, ids):
        scope = {"paddle": paddle, "nn": nn, "F": nn.functional, "put": put, "layer": self.layer, "k": self.kernel}
        scope |= {"x": x, "v": v, "m": m, "ids": ids, "boxes": paddle.concat([-m[:, :2].exp(), m[:, 2:4].exp()], 1)}
        sizes = [paddle.shape(each)[axis] for each, axis in ((x, 0), (v, 1), (x, 2), (x, 3))]
        return eval(f"({self.line})", scope | dict(zip("nthw", sizes)))

    def forward(self, x, v, m, ids):
        return self.evaluate(x, v, m, ids)


MODELS = {line: (functools.partial(Line, line), inputs) for line in LINES}
