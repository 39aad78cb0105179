"""Compiles paddlejax's work for an A100 on a machine with no GPU, and reports each case's scratch memory. Nothing runs.

    pip install --target PLUGIN --no-deps jax-cuda12-pjrt==V jax-cuda12-plugin==V nvidia-cuda-nvcc-cu12
    PYTHONPATH=PLUGIN python tools/compile_for_cuda.py [-k PATTERN]

V is the release of JAX. The exit status is 1 if a case fails to compile or is over its budget.
"""

import argparse
import contextlib
import functools
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.extend(str(Path(__file__).resolve().parents[1] / "tests" / each) for each in ("", "ops", "eager"))
os.environ.update(JAX_PLATFORMS="cpu", PADDLEJAX_CACHE_DIR="", TF_CPP_MIN_LOG_LEVEL="2")

import jax
import jax.numpy as jnp
import numpy as np
import op_calls
from jax.experimental import topologies

import paddlejax as paddle
from paddlejax import nn, quantization
from paddlejax._engine import devices
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import lowering
from paddlejax.distributed.fleet.utils import recompute
from paddlejax.ops import OPS

MB = 10**6
# An A100 with 80 GB, in the fields of XLA's GpuDeviceInfoProto.
DEVICE_INFO = {
    "core_count": 108,
    "fpus_per_core": 64,
    "clock_rate_ghz": 1.41,
    "device_memory_size": 80 << 30,
    "memory_bandwidth": 2039 * 10**9,
    "l2_cache_size": 40 << 20,
    "shared_memory_per_core": 164 << 10,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 163 << 10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **dict.fromkeys(["registers_per_core_limit", "registers_per_block_limit"], 1 << 16),
    **{f"block_dim_limit_{axis}": (1 << bits) - 1 for axis, bits in zip("xyz", (31, 16, 16))},
}


@functools.cache
def a100():
    info = " ".join(f"{name}: {value}" for name, value in DEVICE_INFO.items())
    config = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } '
    config += f"gpu_device_info {{ {info} cuda_compute_capability {{ major: 8 }} }}"
    return topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


class Compiled(BaseException):
    """Ends a case where its executable would be launched. The engine would take an Exception for its own failure."""


def scratch_of(function):
    """The scratch memory of the first executable that `function` needs, as the engine compiles it for the A100."""
    device, compile_for = a100(), lowering.compile_for

    def stop(*args):
        raise Compiled(compile_for(*args).memory_analysis().temp_size_in_bytes)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PADDLEJAX_ENGINE="xla"))
        stack.enter_context(mock.patch.object(devices, "current", lambda: device))
        stack.enter_context(mock.patch.object(devices, "locate", lambda _: ("gpu", 0)))
        stack.enter_context(mock.patch.object(devices, "to_device", lambda array, _: array))
        stack.enter_context(mock.patch.object(lowering, "compile_for", stop))
        try:
            function()
        except Compiled as done:
            return done.args[0]
    raise RuntimeError("nothing was compiled")


@paddle_semantics
def op(name):
    """The op, and the gradients of its operands."""
    with contextlib.redirect_stdout(None):  # The first one runs the tests' snippets, of which some print.
        function, operands = op_calls.as_function(name)
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), np.asarray(x).dtype), operands)

    def floats_in(nest):
        return [x for x in jax.tree.leaves(nest) if jnp.issubdtype(x.dtype, jnp.inexact)]

    def with_gradients(given):
        def forward(varying):
            return floats_in(results := function(given | varying)), results

        varying = {key: each for key, each in given.items() if key not in OPS[name].no_grad}
        floats, pull, results = jax.vjp(forward, varying, has_aux=True)
        return results, floats_in(pull(floats))

    return scratch_of(lambda: lowering.compile_for(lowering.Target(a100()), with_gradients, [types]))


def normal(*shape, dtype="float32"):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape, "float32"), dtype, stop_gradient=False)


def training(model, loss_of):
    optimizer = paddle.optimizer.AdamW(parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    paddle.device.synchronize()

    def step():
        loss_of().backward()
        optimizer.step()

    return scratch_of(step)


def training_step():
    model, images, labels = paddle.vision.models.resnet18(), normal(32, 3, 224, 224).detach(), paddle.arange(32)
    return training(model, lambda: nn.functional.cross_entropy(model(images), labels))


def saved_program():
    with tempfile.TemporaryDirectory() as folder:
        model = paddle.vision.models.mobilenet_v2()
        model.eval()
        paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec([None, 3, 224, 224])])
        return scratch_of(lambda: paddle.load_program(f"{folder}/model")(np.ones((8, 3, 224, 224), "float32")))


def in_precision(precision):
    model, images = paddle.vision.models.resnet18(), np.ones((8, 3, 224, 224), "float32")
    model.eval()
    if precision == "int8":
        observer, config = quantization.observers.AbsmaxObserver(), quantization.QuantConfig(None, None)
        config.add_type_config([nn.Conv2D, nn.Linear], observer, observer)
        model = (method := quantization.PTQ(config)).quantize(model)
        model(paddle.to_tensor(images[:1]))
        model = method.convert(model)
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec([None, 3, 224, 224])])
        return scratch_of(lambda: paddle.load_program(f"{folder}/model", precision=precision)(images))


def attention(dtype):
    """Causal, at 8,192 tokens and 16 heads, with its gradient."""
    inputs = [normal(1, 8192, 16, 64, dtype=dtype) for _ in range(3)]
    paddle.device.synchronize()

    def step():
        result = nn.functional.flash_attention.flash_attention(*inputs, causal=True)[0]
        gradients = paddle.grad(result.square().sum(), inputs)
        gradients[0].numpy()

    return scratch_of(step)


@functools.cache
def transformer(recomputed):
    """A training step of 12 layers."""
    layers, tokens = nn.LayerList([nn.TransformerEncoderLayer(256, 4, 1024) for _ in range(12)]), normal(16, 512, 256)
    apply = recompute if recomputed else lambda layer, x: layer(x)
    return training(layers, lambda: functools.reduce(lambda x, layer: apply(layer, x), layers, tokens).square().mean())


CASES = {
    "training_step": training_step,
    "saved_program": saved_program,
    **{f"saved_{each}": functools.partial(in_precision, each) for each in ("int8", "bfloat16", "float16")},
    **{f"attention_{dtype}": functools.partial(attention, dtype) for dtype in ("float32", "bfloat16")},
    "transformer_plain": functools.partial(transformer, False),
    "transformer_recomputed": functools.partial(transformer, True),
    **{f"op:{name}": functools.partial(op, name) for name in op_calls.TRACEABLE},
}
BUDGETS = {
    **dict.fromkeys(["attention_float32", "attention_bfloat16"], lambda: 500 * MB),
    "transformer_recomputed": lambda: transformer(False) / 2,
}


def passes(name):
    try:
        scratch, budget = CASES[name](), BUDGETS[name]() if name in BUDGETS else None
    except Exception as error:
        print(f"{name:40} FAILED: {type(error).__name__}: {str(error).splitlines()[0][:200]}", flush=True)
        return False
    is_over = budget is not None and scratch > budget
    verdict = "" if budget is None else f", {'OVER' if is_over else 'within'} its budget of {budget / MB:.0f} MB"
    print(f"{name:40} {scratch / MB:9.1f} MB{verdict}", flush=True)
    return not is_over


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the cases whose names match it, as op:conv")
    if not (names := list(filter(re.compile(parser.parse_args().k).search, CASES))):
        parser.error("no case matches")
    try:
        a100()
    except RuntimeError as error:
        parser.error(f"JAX's CUDA plug-in is needed; see --help ({error})")
    passed = sum(map(passes, names))
    print(f"{passed} of {len(names)} cases passed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
