"""Compiles a training step of Llama 2 7B, fully sharded over eight virtual devices, and prints XLA's memory figures.

    python tools/compile_llama.py [--layers 32] [--length 2048]

The model is made under `LazyGuard`, and its weights and AdamW's state reach the engine as shapes with shardings.
Nothing of their size is allocated, and nothing runs.
"""

import argparse
import math
import os
import resource
import time
from unittest import mock

os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8", PADDLEJAX_CACHE_DIR="")

import numpy as np

import paddlejax as paddle
from paddlejax import distributed as dist
from paddlejax import nn
from paddlejax._eager import sharding
from paddlejax._eager.lazy import LazyArray
from paddlejax._engine.arrays import ShapeOnly
from paddlejax._engine.xla import lowering
from paddlejax.distributed.fleet.utils import recompute
from paddlejax.nn import functional as F

WORDS, WIDTH, HIDDEN, HEADS = 32000, 4096, 11008, 32
MESH = dist.ProcessMesh(list(range(8)), ["data"])


def by_rows(x):
    """Left to itself, XLA may split activations as the weights are, and give each device the whole batch."""
    return dist.reshard(x, MESH, [dist.Shard(0)])


class Norm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1.0))

    def forward(self, x):
        return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * self.weight


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.before, self.between = Norm(), Norm()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias_attr=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias_attr=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias_attr=False)

    def forward(self, x, cos, sin):
        def rotated(heads):
            first, second = heads.chunk(2, axis=-1)
            return heads * cos + paddle.concat([-second, first], axis=-1) * sin

        y = self.before(x)
        q, k, v = (each(y).reshape([0, 0, HEADS, -1]) for each in (self.q, self.k, self.v))
        x = x + self.out(F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True).flatten(2))
        y = self.between(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Layer):
    def __init__(self, layers):
        super().__init__()
        self.embedding, self.blocks = nn.Embedding(WORDS, WIDTH), nn.LayerList([Block() for _ in range(layers)])
        self.norm, self.head = Norm(), nn.Linear(WIDTH, WORDS, bias_attr=False)

    def forward(self, tokens):
        angles = np.outer(range(tokens.shape[1]), 1e4 ** -np.linspace(0, 1, WIDTH // HEADS // 2, endpoint=False))
        cos, sin = (paddle.to_tensor(np.tile(each(angles), 2)[:, None], "float32") for each in (np.cos, np.sin))
        x = self.embedding(tokens)
        for block in self.blocks:
            x = recompute(block, by_rows(x), cos, sin)
        return self.head(self.norm(by_rows(x)))


class Unallocated(ShapeOnly):
    def __init__(self, lazy, sharding):
        super().__init__(*lazy.type)
        self.sharding, self.nbytes = sharding, self.size * self.dtype.itemsize


class Compiled(BaseException):
    """Ends the step where it would be launched. The engine would take an Exception for its own failure."""


def compiled_step(model, length):
    tokens = dist.shard_tensor(np.zeros((8, length), "int64"), MESH, [dist.Shard(0)])
    compile_for = lowering.compile_for

    def stop(*args):
        raise Compiled(compile_for(*args))

    with (
        mock.patch.object(sharding, "spread", lambda *args: LazyArray.of(Unallocated(*args))),
        mock.patch.object(lowering, "compile_for", stop),
    ):
        optimizer = paddle.optimizer.AdamW(parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
        dist.shard_optimizer(optimizer, dist.ShardingStage3("data", MESH))
        loss = F.cross_entropy(model(tokens), tokens)
        loss.backward()
        try:
            optimizer.step()
        except Compiled as stopped:
            return stopped.args[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--length", type=int, default=2048, help="of the one sequence that each device gets")
    args, start = parser.parse_args(), time.perf_counter()
    with paddle.LazyGuard():
        model = Llama(args.layers)
    print(f"{sum(math.prod(each.shape) for each in model.parameters()):,} parameters")
    memory = compiled_step(model, args.length).memory_analysis()
    sizes = {name: getattr(memory, f"{name}_size_in_bytes") for name in ("argument", "output", "alias", "temp")}
    sizes["total"] = sizes["argument"] + sizes["output"] - sizes["alias"] + sizes["temp"]
    print("GB per device:", ", ".join(f"{name} {size / 1e9:.2f}" for name, size in sizes.items()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"This took {time.perf_counter() - start:.0f} s and at most {peak:.1f} GB")


if __name__ == "__main__":
    main()
