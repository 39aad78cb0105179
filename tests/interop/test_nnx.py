"""Layers as NNX modules, and the reverse."""

import copy

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import paddlejax as paddle
from paddlejax import nn
from paddlejax.interop import from_nnx, to_nnx
from paddlejax.vision.models.resnet import BasicBlock

RANDOM = np.random.default_rng(0)
IMAGES, TOKENS = RANDOM.normal(size=(6, 3, 8, 8)).astype("float32"), RANDOM.integers(20, size=(6, 5))
LABELS = np.arange(6) % 3


def residual():
    pool = nn.AdaptiveAvgPool2D(1)
    return nn.Sequential(nn.Conv2D(3, 4, 3), nn.MaxPool2D(2), BasicBlock(4, 4), pool, nn.Flatten(), nn.Linear(4, 3))


def transformer():
    return nn.Sequential(nn.Embedding(20, 8), nn.TransformerEncoderLayer(8, 2, 16, 0.0), nn.Flatten(), nn.Linear(40, 3))


@nnx.jit
def step(module, optimizer, x):
    def loss_of(module):
        return optax.softmax_cross_entropy_with_integer_labels(module(x), LABELS).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(module)
    optimizer.update(module, gradients)
    return loss


def losses_in_optax(module, x):
    optimizer = nnx.Optimizer(module, optax.sgd(0.05, 0.9), wrt=nnx.Param)
    return [step(module, optimizer, x) for _ in range(4)]


def losses_in_paddle(layer, x):
    optimizer, losses = paddle.optimizer.Momentum(0.05, 0.9, layer.parameters()), []
    for _ in range(4):
        loss = nn.functional.cross_entropy(layer(paddle.to_tensor(x)), paddle.to_tensor(LABELS))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("build, x", [(residual, IMAGES), (transformer, TOKENS)])
def test_optax_follows_the_paddle_optimizer(build, x):
    paddle.seed(0)
    layer = build()
    module = to_nnx(copy.deepcopy(layer))
    assert_allclose(losses_in_optax(module, x), losses_in_paddle(layer, x), rtol=1e-4)
    module.eval()
    expected = layer.eval()(paddle.to_tensor(x)).numpy()
    assert_allclose(module(x), expected, atol=1e-4)
    assert_allclose(module.to_layer().eval()(paddle.to_tensor(x)).numpy(), expected, atol=1e-4)


def test_a_saved_program_trains_as_its_layer_did(tmp_path):
    paddle.seed(0)
    paddle.jit.save(layer := residual(), tmp_path / "net", [paddle.static.InputSpec([None, 3, 8, 8])])
    module = to_nnx(tmp_path / "net")
    assert len(nnx.to_flat_state(nnx.state(module, nnx.BatchStat))) == 4
    module.train()
    assert_allclose(losses_in_optax(module, IMAGES), losses_in_paddle(layer.train(), IMAGES), rtol=1e-4)


def test_variables_and_modes_mirror_the_layers():
    layer = nn.Sequential(("fc", nn.Linear(8, 8)), ("norm", nn.BatchNorm2D(3)), ("drop", nn.Dropout(0.5)))
    layer.fc.bias.stop_gradient = True
    layer.norm.eval()
    module = to_nnx(layer, rngs=nnx.Rngs(0))
    kinds = [type(each) for each in (module.fc.weight, module.fc.bias, module.norm._mean)]
    assert kinds == [nnx.Param, nnx.Variable, nnx.BatchStat]
    call = nnx.jit(lambda module: module(IMAGES))
    assert not np.array_equal(call(module), call(module))
    assert np.array_equal(module(IMAGES, rngs=nnx.Rngs(1)), module(IMAGES, rngs=nnx.Rngs(1)))
    assert not module.norm._mean[...].any()
    assert call(nnx.view(module, deterministic=True, use_running_average=False)).all()
    assert module.norm._mean[...].all()


def test_orbax_restores_a_module(tmp_path):
    first, second = (to_nnx(residual(), rngs=nnx.Rngs(seed)) for seed in range(2))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", nnx.state(first))
        checkpointer.wait_until_finished()
        nnx.update(second, checkpointer.restore(tmp_path / "state", nnx.state(second)))
    assert_allclose(second(IMAGES), first(IMAGES))


class Native(nnx.Module):
    def __init__(self, rate):
        rngs = nnx.Rngs(0)
        self.dense, self.norm = nnx.Linear(192, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
        self.drop = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, x):
        return self.drop(self.norm(self.dense(x.reshape(len(x), -1))))


def test_a_paddle_optimizer_trains_a_module_as_optax_does(engine):
    module = Native(0.25)
    model = nn.Sequential(nn.Identity(), from_nnx(module))
    assert {"1.dense/kernel", "1.norm/mean"} <= model.state_dict().keys()
    assert_allclose(losses_in_paddle(model, IMAGES), losses_in_optax(module, IMAGES), rtol=1e-4)
    module.eval()
    assert_allclose(model.eval()(paddle.to_tensor(IMAGES)).numpy(), module(IMAGES), rtol=1e-3, atol=1e-4)
    assert_allclose(model[1].to_module()(IMAGES), module(IMAGES), rtol=1e-3, atol=1e-4)


def test_a_module_survives_a_paddle_checkpoint(tmp_path):
    first, second, x = from_nnx(Native(0.5)), from_nnx(Native(0.5)), paddle.to_tensor(IMAGES)
    losses_in_paddle(first, IMAGES)
    paddle.save(first.state_dict(), str(tmp_path / "net.pdparams"))
    second.set_state_dict(paddle.load(str(tmp_path / "net.pdparams")))
    assert_allclose(second(x).numpy(), first(x).numpy(), rtol=1e-5)
    assert not jax.config.jax_enable_x64
