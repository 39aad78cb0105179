"""What would run on a TPU or a GPU lowers for them. Nothing here runs on one."""

import dataclasses
import types

import jax
import numpy as np
import pytest
import snippets
from op_programs import program_and_feeds
from op_table import CASES

import paddlejax
from paddlejax import nn
from paddlejax.core.lru import Lru
from paddlejax.eager import dispatch, forms
from paddlejax.engine import devices, host, lowering
from paddlejax.engine.jax_compat import paddle_semantics
from paddlejax.ops import OPS

ONE = np.ones(1, "float32")
NOT_IN_A_TABLE = {
    "_rms_norm": {"x": ONE, "scale": ONE, "epsilon": 1e-5, "begin_norm_axis": 0},
    "rms_norm": {"x": ONE, "scale": ONE},
    "_same_shape": {"x": ONE, "target": ONE},
    "share_data": {"x": ONE},
    "assign_out": {"x": ONE, "output": None},
    "_unscale": {"grads": [ONE], "scale": ONE},
    "_next_loss_scale": {"scale": ONE, "counts": np.int32([0, 0]), "overflows": [np.True_], "settings": [ONE[0]] * 4},
}


@paddle_semantics
def lowered(function, *arguments, platforms=("tpu", "cuda")):
    return jax.export.export(jax.jit(function), platforms=platforms)(*arguments).mlir_module()


@pytest.mark.filterwarnings("ignore")
def test_every_op_that_is_not_for_the_host_lowers(monkeypatch):
    ops = {name: op for name, op in OPS.items() if not op.host and op.function.__module__.startswith("paddlejax.ops")}
    calls = dict(NOT_IN_A_TABLE)

    def watched(op):
        def function(*args, **named):
            result = op.function(*args, **named)
            if not args and op.name not in calls:
                calls[op.name] = {key: typed(value) if is_operand(op, key) else value for key, value in named.items()}
            return result

        return dataclasses.replace(op, function=function)

    with monkeypatch.context() as patch:
        patch.setenv("PADDLEJAX_ENGINE", "host")
        patch.setattr(dispatch, "_forms", [{}, {}])
        patch.setattr(host, "_traces", Lru(2048))
        for op in ops.values():
            patch.setitem(OPS, op.name, watched(op))
        for data, feeds in map(program_and_feeds, CASES):
            paddlejax.load_program(data)(*feeds)
        for path in snippets.HERE.glob("cases/*.txt"):
            for line in snippets.lines_of(path):
                snippets.outcome(paddlejax, line)
    assert sorted(ops.keys() - calls.keys()) == []
    for name, op in ops.items():
        arrays = {key: value for key, value in calls[name].items() if is_operand(op, key)}
        fixed = {key: concrete(value) for key, value in calls[name].items() if key not in (*arrays, "xp")}
        assert "func.func" in lowered(lambda arrays, op=op, fixed=fixed: op.function(**arrays, **fixed), arrays), name


def is_operand(op, name):
    return name != "xp" and op.parameters[name].kind in ("Array", "Arrays", "TensorArray", "Lod")


def typed(value):
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), value)


def concrete(value):
    return np.ones(value.shape, value.dtype) if isinstance(value, jax.core.Tracer) else value


@pytest.mark.parametrize("kind, platform", [("tpu", "tpu"), ("gpu", "cuda")])
def test_a_training_step_lowers_without_the_forms_that_suit_a_cpu(monkeypatch, kind, platform):
    modules, compile_function, device = [], lowering.compile_function, types.SimpleNamespace(platform=kind)

    def export(device, function, arguments, donate):
        modules.append(lowered(function, *arguments, platforms=[platform]))

    def for_both(function, *rest, **options):
        with monkeypatch.context() as patch:
            patch.setattr(forms, "default_device", lambda: device)
            patch.setattr(devices, "locate", lambda _: (kind, 0))
            patch.setattr(lowering, "compile_for", export)
            compile_function(lambda *arguments: function(*arguments), rest[0], device, **options)
        return compile_function(function, *rest, **options)

    convolutions = nn.Conv2D(4, 4, 3, groups=4), nn.BatchNorm2D(4), nn.MaxPool2D(2), nn.Conv2D(4, 4, 1), nn.Flatten(2)
    model = nn.Sequential(*convolutions, nn.TransformerEncoderLayer(4, 2, 8), nn.Flatten())
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddlejax.optimizer.AdamW(parameters=model.parameters(), grad_clip=clip)
    images, labels = paddlejax.to_tensor(np.ones((2, 4, 6, 6), "float32")), paddlejax.to_tensor([0, 1])
    paddlejax.device.synchronize()
    monkeypatch.setenv("PADDLEJAX_ENGINE", "xla")
    monkeypatch.setenv("PADDLEJAX_CACHE_DIR", "")
    monkeypatch.setattr(paddlejax.eager.steps, "_executables", Lru(4))
    monkeypatch.setattr(lowering, "compile_function", for_both)
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    (module,) = modules
    assert module.count("stablehlo.convolution") == 5  # Both forward and for their filters, and one for its input.
    assert "select_and_scatter" in module
