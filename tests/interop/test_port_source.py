"""What the translation makes of many kinds of model. Drafts are checked here without gradients, which is quicker."""

import functools
import shutil
import subprocess

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from port_models import MODELS

import paddlejax as paddle
from paddlejax import nn
from paddlejax.interop._pairing import part_at
from paddlejax.interop._port import _written, printing, samples, stand_ins, writing
from paddlejax.interop._port.trees import statement
from paddlejax.static import InputSpec


def drafted(layer, specs):
    root = stand_ins.as_class(layer)
    inputs = samples.samples_for(root, specs, None)
    return writing.drafted(samples.observed(root, inputs, True), {}), inputs


@functools.cache
def draft_of(name):
    paddle.seed(0)
    kind, specs = MODELS[name]
    return drafted(kind(), specs)


def assert_same(draft, inputs, folder):
    assert not draft.holes + draft.unreached
    assert _written(draft, folder, 1e-4).difference_in_outputs(inputs[-1:], is_jitted=True) is None


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_ported_whole(name, tmp_path):
    assert_same(*draft_of(name), tmp_path)


@pytest.mark.parametrize("name", ["Reparametrised", "OwnWeights"])
def test_helpers_with_state_train_as_paddle_does(name, tmp_path):
    draft, inputs = draft_of(name)
    assert _written(draft, tmp_path, 1e-3).difference_in_training(inputs[0], True, True) is None


@pytest.mark.skipif(not shutil.which("ruff"), reason="ruff is not installed")
def test_ports_pass_ruff(tmp_path):
    for name in MODELS:
        (tmp_path / f"{name.lower()}.py").write_text(draft_of(name)[0].text)
    command = [
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--extend-select=I,B,UP,E501",
        "--line-length=120",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stdout


def test_common_functions_need_no_kernels():
    assert not [name for name in MODELS if draft_of(name)[0].context.kernels.module.definitions]


def test_channels_stay_last_through_reshapes_and_indices():
    assert draft_of("ChannelsLast")[0].text.count("moveaxis") == 1


def test_a_list_of_like_layers_is_built_by_a_loop():
    text = draft_of("Stages")[0].text
    assert "nnx.List([Dense(each_in_features, rngs=rngs) for each_in_features in in_features])" in text
    assert "class Stages(" in text


def test_a_class_builds_the_layers_that_only_some_of_its_instances_have():
    assert draft_of("OptionalLayers")[0].text.count("LayerNorm(") == 1


def test_like_layers_in_two_attributes_stay_two(tmp_path):
    stage = _written(draft_of("Stages")[0], tmp_path, 0).module().layers[0]
    assert stage.before is not stage.after


def test_a_fresh_module_is_initialised_as_in_paddle(tmp_path):
    cut = paddle.ParamAttr(initializer=nn.initializer.TruncatedNormal(0.5, 0.1, 0.4, 0.7))
    layer = nn.Sequential(nn.Conv1D(24, 32, 3), nn.BatchNorm1D(32), nn.Linear(64, 32), nn.Linear(32, 64, cut))
    draft, _ = drafted(layer, [InputSpec([1, 24, 66])])
    fresh = _written(draft, tmp_path, 0).scope["Sequential"](rngs=nnx.Rngs(jax.random.key(0, impl="rbg")))
    for tensor, (path, _) in draft.constructors.places:
        got, wanted = np.asarray(part_at(fresh, path)[...]), tensor.numpy()
        np.testing.assert_allclose([got.mean(), got.std()], [wanted.mean(), wanted.std()], atol=0.15 * wanted.std())


LAYERS = [
    lambda: nn.Conv2D(4, 4, 3, padding="SAME", groups=2),
    lambda: nn.Conv2D(4, 4, (1, 2), (2, 1), [0, 1, 1, 0]),
    lambda: nn.Conv2DTranspose(4, 4, 2, 2),
    lambda: nn.BatchNorm2D(4),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.PReLU(4),
    lambda: nn.Softmax(1),
    lambda: nn.Softmax(-1),
    lambda: nn.AvgPool2D(3, 2, 1),
    lambda: nn.MaxPool2D(2, 1, 1),
    lambda: nn.AdaptiveAvgPool2D((3, 2)),
    lambda: nn.Pad2D([1, 0, 2, 1]),
    lambda: nn.Upsample((5, 4), mode="bilinear"),
    lambda: nn.ChannelShuffle(2),
    lambda: nn.Sequential(nn.AdaptiveMaxPool2D(4), nn.Linear(4, 4)),
]


@settings(max_examples=4)
@given(st.lists(st.sampled_from(LAYERS), min_size=3, max_size=6))
def test_any_stack_of_layers_is_ported(tmp_path_factory, makers):
    layer = nn.Sequential(*[make() for make in makers])
    assert_same(*drafted(layer, [InputSpec([None, 4, 6, 5])]), tmp_path_factory.mktemp("stack"))


@pytest.mark.parametrize(
    "source",
    [
        "y = x[: n + 1, 1:-1] * a.b**2 + f(x) ** 2 + n**-0.5",
        'y = g("a ** b", x**2)',
        "def f(x):\n    def g(y):\n        return y\n\n    return g(x)",
        f"y = (\n    {'a' * 70}(x, y)\n    + {'b' * 70} * 2\n)",
    ],
)
def test_source_is_printed_as_a_formatter_would(source):
    assert printing.text_of(statement(source)) == source
