"""What would run on a TPU or a GPU lowers for them. Nothing here runs on one."""

import functools
import re
import types

import jax
import numpy as np
import pytest
from op_calls import TRACEABLE, as_function

import paddlejax
from paddlejax import nn
from paddlejax._core.lru import Lru
from paddlejax._eager import running
from paddlejax._engine import devices, runner
from paddlejax._engine.analysis import FLOAT64_INSIDE
from paddlejax._engine.arrays import DOUBLES
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.xla import lowering, tracing


@paddle_semantics
def lowered(function, *arguments, platforms=("tpu", "cuda")):
    return jax.export.export(jax.jit(function), platforms=platforms)(*arguments).mlir_module()


@pytest.mark.slow
def test_every_op_that_is_not_for_the_host_lowers():
    for name in TRACEABLE:
        function, operands = as_function(name)
        assert "func.func" in lowered(function, operands), name


@pytest.mark.slow
@pytest.mark.parametrize("kind, platform", [("tpu", "tpu"), ("gpu", "cuda")])
def test_a_training_step_lowers_without_the_forms_that_suit_a_cpu(monkeypatch, kind, platform):
    modules, compile_trace, trace = [], runner.compile_trace, tracing.trace

    def export(device, function, arguments, *options):
        modules.append(lowered(function, *arguments, platforms=[platform]))

    def for_both(flat, target, *rest):
        with monkeypatch.context() as patch:
            patch.setattr(devices, "locate", lambda _: (kind, 0))
            patch.setattr(lowering, "compile_for", export)
            compile_trace(flat, target._replace(device=types.SimpleNamespace(platform=kind)), *rest)
        return compile_trace(flat, target, *rest)

    convolutions = nn.Conv2D(4, 4, 3, groups=4), nn.BatchNorm2D(4), nn.MaxPool2D(2), nn.Conv2D(4, 4, 1), nn.Flatten(2)
    model = nn.Sequential(*convolutions, nn.TransformerEncoderLayer(4, 2, 8), nn.Flatten())
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddlejax.optimizer.AdamW(parameters=model.parameters(), grad_clip=clip)
    images, labels = paddlejax.to_tensor(np.ones((2, 4, 6, 6), "float32")), paddlejax.to_tensor([0, 1])
    paddlejax.device.synchronize()
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    monkeypatch.setattr(running, "_by_recording", Lru(4))
    monkeypatch.setattr(running, "_by_graph", Lru(4))
    monkeypatch.setattr(tracing, "trace", lambda graph, inputs, *_: trace(graph, inputs, None))
    monkeypatch.setattr(runner, "compile_trace", for_both)
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    (module,) = modules
    assert module.count("stablehlo.convolution") == 5  # Both forward and for their filters, and one for its input.
    assert "select_and_scatter" in module


def float64_arrays(jaxpr):
    """Those that it makes. Among its inputs may be Python's numbers, which travel as one array."""
    return set(re.findall(r"\b(?:f64|c128)\[(?!1?\])[\d,]+\]", str(jaxpr).partition(" let")[2]))


def in_float32(x):
    return x.astype({"float64": "float32", "complex128": "complex64"}.get(x.dtype.name, x.dtype)) if x.ndim else x


@pytest.mark.slow
@paddle_semantics
def test_no_kernel_or_gradient_of_float32_has_float64_arrays_that_a_tpu_is_not_spared():
    def with_gradient(function, operands):
        outputs, pull = jax.vjp(function, operands)
        seeds = jax.tree.map(lambda x: x if x.dtype.kind in "fcV" else np.zeros(x.shape, jax.float0), outputs)
        return outputs, pull(seeds)

    wasteful = {}
    for name in sorted(set(TRACEABLE) - FLOAT64_INSIDE):
        function, operands = as_function(name)
        operands = jax.tree.map(in_float32, operands)
        whole = function if name == "nextafter" else functools.partial(with_gradient, function)  # That has none.
        traced = jax.make_jaxpr(whole)(operands)
        is_for_the_host = any(each.shape and each.dtype in DOUBLES for each in traced.out_avals)
        if not is_for_the_host and (found := float64_arrays(traced)):
            wasteful[name] = found
    assert wasteful == {}


@pytest.mark.parametrize(
    "name", ["SGD", "Momentum", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSProp", "Lamb", "NAdam", "RAdam"]
)
def test_a_float32_step_is_one_executable_without_float64_arrays_on_a_tpu(monkeypatch, name):
    traces, compile_for = [], lowering.compile_for

    def watch(target, function, types, *options):
        traces.append(jax.make_jaxpr(function)(*types))
        return compile_for(target, function, types, *options)

    model, rate = nn.Linear(3, 2), paddlejax.optimizer.lr.StepDecay(0.1, 2)
    clip, x = nn.ClipGradByGlobalNorm(1.0), paddlejax.to_tensor(np.ones((2, 3), "float32"))
    optimizer = getattr(paddlejax.optimizer, name)(rate, parameters=model.parameters(), grad_clip=clip)
    paddlejax.device.synchronize()
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    monkeypatch.setattr(running, "_by_recording", Lru(4))
    monkeypatch.setattr(running, "_by_graph", Lru(4))
    monkeypatch.setattr(devices, "lacks_float64", lambda device=None: True)
    monkeypatch.setattr(lowering, "compile_for", watch)
    (model(x) * 0.5).mean().backward()
    optimizer.step()
    assert list(map(float64_arrays, traces)) == [set()]


def test_the_mean_of_integers_is_taken_in_float32_as_in_paddle(run):
    assert run(paddlejax.mean, paddlejax.to_tensor([2**24 + 1] * 2)).item() == 2**24
