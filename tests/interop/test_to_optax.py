import copy
import math
import subprocess

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import paddlejax as paddle
from paddlejax import interop, nn
from paddlejax import optimizer as O
from paddlejax.interop._optax import optimizer_source
from paddlejax.interop._optax.helpers import dotted
from paddlejax.interop._optax.patterns import mask_source
from paddlejax.interop._pairing import Place
from paddlejax.optimizer import lr
from paddlejax.regularizer import L1Decay, L2Decay

R = {"rngs": nnx.Rngs(0)}
# Large epsilons, so that one in the wrong place shows.
BETAS = {"beta1": 0.8, "beta2": 0.9, "epsilon": 0.1}
RULES = {
    "sgd": (O.SGD, {}),
    "momentum": (O.Momentum, {"rescale_grad": 0.5}),
    "nesterov": (O.Momentum, {"use_nesterov": True}),
    "adam": (O.Adam, BETAS),
    "amsgrad": (O.Adam, {**BETAS, "amsgrad": True}),
    "adamw": (O.AdamW, {**BETAS, "apply_decay_param_fun": lambda name: "w_" in name, "lr_ratio": lambda p: 1 / p.ndim}),
    "amsgradw": (O.AdamW, {**BETAS, "amsgrad": True, "apply_decay_param_fun": lambda name: "w_" in name}),
    "adamax": (O.Adamax, BETAS),
    "adagrad": (O.Adagrad, {"epsilon": 0.1, "initial_accumulator_value": 0.2}),
    "adadelta": (O.Adadelta, {"epsilon": 0.1}),
    "rmsprop": (O.RMSProp, {"epsilon": 0.1}),
    "centered": (O.RMSProp, {"epsilon": 0.1, "centered": True, "momentum": 0.7}),
    "lamb": (O.Lamb, {**BETAS, "lamb_weight_decay": 0.2, "exclude_from_weight_decay_fn": lambda p: p.ndim == 1}),
    "lamb_always": (O.Lamb, {**BETAS, "always_adapt": True, "exclude_from_weight_decay_fn": lambda p: p.ndim == 1}),
    "nadam": (O.NAdam, {**BETAS, "momentum_decay": 0.5}),
    "radam": (O.RAdam, BETAS),
    "rprop": (O.Rprop, {"learning_rate_range": (0.01, 0.12)}),
    "asgd": (O.ASGD, {"batch_num": 2}),
}


def warming_up(warmup, total):
    def factor(step):
        if step < warmup:
            return float(step) / max(1, warmup)
        return max(0.0, (total - step) / (total - warmup))

    return factor


class Waves(lr.LRScheduler):
    def get_lr(self):
        phase = math.pi * self.last_epoch
        phase /= 7
        return self.base_lr * (abs(math.cos(-phase)) if self.last_epoch > 2 and self.last_epoch != 9 else 1)


SCHEDULES = {
    "noam": lambda: lr.NoamDecay(16, 4),
    "piecewise": lambda: lr.PiecewiseDecay([2, 5], [0.1, 0.0, 0.03]),
    "natural": lambda: lr.NaturalExpDecay(0.1, 0.2),
    "inverse": lambda: lr.InverseTimeDecay(0.1, 0.2),
    "exponential": lambda: lr.ExponentialDecay(0.1, 0.9),
    "step": lambda: lr.StepDecay(0.1, 41, 0.5),
    "multistep": lambda: lr.MultiStepDecay(0.1, [2, 5]),
    "polynomial": lambda: lr.PolynomialDecay(0.1, 7, power=2.0),
    "cycle": lambda: lr.PolynomialDecay(0.1, 7, power=0.5, cycle=True),
    "warmup": lambda: lr.LinearWarmup(0.05, 3, 0.0, 0.1),
    "cosine": lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 7, 0.01), 3, 0.0, 0.1),
    "restarts": lambda: lr.CosineAnnealingWarmRestarts(0.1, 3),
    "growing": lambda: lr.LinearWarmup(lr.CosineAnnealingWarmRestarts(0.1, 3, 2, 0.01), 2, 0.0, 0.1),
    "linear": lambda: lr.LinearLR(0.1, 7),
    "one_cycle": lambda: lr.OneCycleLR(0.1, 50),
    "three_phase": lambda: lr.OneCycleLR(0.1, 50, anneal_strategy="linear", three_phase=True),
    "cyclic": lambda: lr.CyclicLR(0.01, 0.1, 3, 4, "triangular2"),
    "exp_range": lambda: lr.CyclicLR(0.01, 0.1, 3, mode="exp_range", exp_gamma=0.9),
    "lambda": lambda: lr.LinearWarmup(lr.LambdaDecay(0.1, lambda epoch: 0.9 ** (epoch // 3)), 2, 0.0, 0.1),
    "branches": lambda: lr.LambdaDecay(0.1, warming_up(5, 30)),
    "own": lambda: Waves(0.1),
}
CLIPS = [None, nn.ClipGradByValue(0.5), nn.ClipGradByValue(0.5, -0.1), nn.ClipGradByNorm(1), nn.ClipGradByGlobalNorm(1)]


def mlp(**attrs):
    paddle.seed(0)
    return nn.Sequential(nn.Linear(2, 2, paddle.ParamAttr(**attrs)), nn.Linear(2, 2), nn.Linear(2, 2))


def paddle_step(layer, optimizer, seed):
    """Steps with random gradients, which it returns."""
    rng, grads = np.random.default_rng(seed), {}
    for name, parameter in layer.named_parameters():
        if not parameter.stop_gradient:
            grads[name] = rng.normal(size=parameter.shape).astype("float32")
            parameter.grad = paddle.to_tensor(grads[name]).astype(parameter.dtype)
    optimizer.step()
    if isinstance(optimizer._learning_rate, lr.LRScheduler):
        optimizer._learning_rate.step()
    return grads


def assert_follows(layer, optimizer, before, by_path=False):
    for seed in range(before):
        paddle_step(layer, optimizer, seed)
    tx, params = interop.to_optax(optimizer, layer if by_path else None), interop.Functional(layer).params
    state = tx.init(params)
    for seed in range(before, before + 4):
        updates, state = tx.update(paddle_step(layer, optimizer, seed), state, params)
        params = optax.apply_updates(params, updates)
    for name, expected in interop.Functional(layer).params.items():
        np.testing.assert_allclose(params[name], expected, atol=1e-5, err_msg=name)


def source_of(layer, optimizer, steps_per_epoch=1):
    places = {id(each): Place(name, np.asarray) for name, each in layer.named_parameters()}
    return optimizer_source(optimizer, places, steps_per_epoch)


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_resumes_on_the_same_curve(rule):
    layer, (kind, options) = mlp(learning_rate=0.5), RULES[rule]
    assert_follows(layer, kind(lr.ExponentialDecay(0.1, 0.9), parameters=layer.parameters(), **options), before=3)


@settings(max_examples=40)
@given(st.data())
def test_any_configuration_is_followed(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    kind, options = RULES[pick(*RULES)]
    layer = mlp(learning_rate=pick(1.0, 0.3), regularizer=pick(None, L1Decay(0.2)), need_clip=pick(True, False))
    layer[1].bias.stop_gradient = pick(False, True)
    decays = [0.0, 0.2] if kind is O.AdamW else [None, 0.2, L1Decay(0.1), L2Decay(0.3)]
    options = {**options, "grad_clip": pick(*CLIPS)}
    options |= {} if kind in (O.Lamb, O.Rprop) else {"weight_decay": pick(*decays)}
    own = {"learning_rate": 0.5, "weight_decay": 0.1, "grad_clip": pick(*CLIPS), "beta1": 0.5, "momentum": 0.5}
    groups = [{"params": layer[0].parameters(), **own}, {"params": layer[1:].parameters()}]
    rate = 0.1 if kind is O.Rprop else pick(lambda: 0.1, *SCHEDULES.values())()
    optimizer = kind(rate, parameters=pick(layer.parameters(), layer[:2].parameters(), groups), **options)
    assert_follows(layer, optimizer, pick(0, 3), by_path=pick(False, True))


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_gives_paddles_rates(name):
    layer, scheduler, expected = nn.Linear(1, 1, bias_attr=False), SCHEDULES[name](), []
    tx, params = interop.to_optax(O.SGD(scheduler, layer.parameters()), steps_per_epoch=2), {"w": np.ones(1, "float32")}
    _, rates = jax.lax.scan(lambda state, _: tx.update(params, state)[::-1], tx.init(params), length=100)
    for _ in range(50):
        expected += [scheduler()] * 2
        scheduler.step()
    np.testing.assert_allclose(-rates["w"][:, 0], expected, rtol=1e-5, atol=1e-7)


def test_a_count_tells_how_far_the_epoch_has_come():
    layer, scheduler = mlp(), lr.StepDecay(0.1, 1)
    optimizer = O.Adam(scheduler, parameters=layer.parameters())
    for seed in range(5):
        paddle_step(layer, optimizer, seed)
    scheduler.step(1)
    params = interop.Functional(layer).params
    for steps_per_epoch, position in (3, 5), (10, 10):
        moments, schedule = interop.to_optax(optimizer, steps_per_epoch=steps_per_epoch).init(params)
        assert (moments.count, schedule.count) == (5, position)


def test_a_loaded_checkpoint_and_a_thawed_layer_resume():
    def build():
        with paddle.utils.unique_name.guard():
            return (layer := mlp()), O.Adam(0.1, parameters=layer.parameters())

    layer, optimizer = build()
    layer[0].weight.stop_gradient = True
    paddle_step(layer, optimizer, 9)
    layer[0].weight.stop_gradient = False
    assert_follows(layer, optimizer, before=1)
    saved = optimizer.state_dict()
    with paddle.utils.unique_name.guard():
        optimizer = O.Adam(0.1, parameters=layer.parameters())
        optimizer.set_state_dict(saved)
        assert_follows(layer, optimizer, before=0)


def test_master_weights_keep_small_steps():
    layer = mlp().to(dtype="bfloat16")
    optimizer = O.AdamW(1e-3, parameters=layer.parameters(), multi_precision=True)
    assert_follows(layer, optimizer, before=2)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1D(2, 2, 2), nn.BatchNorm1D(2), nn.Conv1DTranspose(2, 2, 2))
        self.attention, self.rnn = nn.MultiHeadAttention(2, 2), nn.LSTM(2, 2, direction="bidirect")
        self.out = nn.Linear(2, 2)


def lstm_cell():
    cell = nnx.OptimizedLSTMCell(2, 2, **R)
    cell.dense_i = nnx.Linear(2, 8, **R)
    return cell


class Port(nnx.Module):
    def __init__(self):
        transposed = nnx.ConvTranspose(2, 2, 2, **R)
        self.stem = nnx.Sequential(nnx.Conv(2, 2, 2, **R), nnx.BatchNorm(2, **R), transposed)
        self.attention, self.head = nnx.MultiHeadAttention(2, 2, **R), nnx.Linear(2, 2, **R)
        self.there, self.again = nnx.RNN(lstm_cell()), nnx.RNN(lstm_cell(), reverse=True)


@pytest.mark.parametrize("by_path", [False, True])
def test_moments_change_layout_with_their_weights(by_path):
    layer, port, grads, names = Net(), Port(), Port(), {"out": "head"}
    optimizer = O.Momentum(0.1, parameters=layer.parameters()[2:], grad_clip=nn.ClipGradByGlobalNorm(1))
    paddle_step(layer, optimizer, 0)
    interop.copy_weights(layer, port, names)
    tx = interop.to_optax(optimizer, layer, names) if by_path else interop.to_optax(optimizer)
    theirs, holder = nnx.Optimizer(port, tx, wrt=nnx.Param), copy.deepcopy(layer)
    interop.Functional(holder).load(paddle_step(layer, optimizer, 1))
    interop.copy_weights(holder, grads, names)
    theirs.update(port, nnx.state(grads, nnx.Param))
    interop.copy_weights(layer, expected := Port(), names)
    for got, wanted in zip(*(jax.tree.leaves(nnx.state(each, nnx.Param)) for each in (port, expected))):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_a_wrapped_layer_trains_under_jit():
    layer, x = mlp(), np.ones((3, 2), "float32")
    optimizer = O.AdamW(0.1, parameters=layer.parameters(), apply_decay_param_fun=lambda name: "w_" in name)
    paddle_step(layer, optimizer, 0)
    module = interop.to_nnx(layer)
    theirs = nnx.jit(lambda module: nnx.Optimizer(module, interop.to_optax(optimizer, layer), wrt=nnx.Param))(module)
    nnx.jit(lambda module, theirs: theirs.update(module, nnx.grad(lambda m: m(x).sum())(module)))(module, theirs)
    optimizer.clear_grad()
    layer(paddle.to_tensor(x)).sum().backward()
    optimizer.step()
    np.testing.assert_allclose(getattr(module, "0").weight[...], layer[0].weight.numpy(), atol=1e-5)


def test_doubt_about_the_pairing_is_an_error():
    layer = nn.Sequential(nn.LayerNorm(2), nn.LayerNorm(2))
    optimizer = O.SGD(0.1, [{"params": layer[0].parameters(), "learning_rate": 0.1}, {"params": layer[1].parameters()}])
    params = interop.Functional(layer).params
    with pytest.raises(ValueError, match=r"look the same.*to_optax\(optimizer, layer\)"):
        interop.to_optax(optimizer).init(params)
    with pytest.raises(ValueError, match="not copies"):
        interop.to_optax(optimizer).init({"other": np.ones(3)})
    with pytest.raises(ValueError, match="other stands for nothing"):
        interop.to_optax(optimizer, layer).init({**params, "other": np.ones(3)})
    with pytest.raises(ValueError, match=r"1\.bias has no place"):
        interop.to_optax(optimizer, layer).init({name: x for name, x in params.items() if name != "1.bias"})
    with pytest.raises(ValueError, match="pass the layer"):
        interop.to_optax(optimizer, names={"0": "1"})


def test_a_cell_with_one_bias_would_train_otherwise():
    layer, port = nn.LSTM(2, 2), nnx.RNN(nnx.OptimizedLSTMCell(2, 2, **R))
    interop.copy_weights(layer, port)
    with pytest.raises(ValueError, match="give the cell both biases"):
        nnx.Optimizer(port, interop.to_optax(O.SGD(0.1, layer.parameters()), layer), wrt=nnx.Param)


class OwnStep(O.SGD):
    def step(self): ...


class OwnRate(lr.StepDecay):
    def get_lr(self):
        return self.last_lr / 2


class OwnClip(nn.ClipGradByNorm): ...


@pytest.mark.parametrize(
    "kind, options, name",
    [
        (O.LBFGS, {}, "LBFGS"),
        (OwnStep, {}, "OwnStep.*its own step"),
        (O.Adam, {"lazy_mode": True}, "lazy_mode"),
        (O.SGD, {"learning_rate": lr.ReduceOnPlateau(0.1)}, "ReduceOnPlateau"),
        (
            O.SGD,
            {"learning_rate": lr.LambdaDecay(0.1, lambda epoch: [1, 2][epoch % 2])},
            "LambdaDecay",
        ),
        (O.SGD, {"learning_rate": OwnRate(0.1, 2)}, "OwnRate"),
        (O.SGD, {"grad_clip": OwnClip(1)}, "OwnClip"),
        (O.SGD, {"weight_decay": paddle.regularizer.WeightDecayRegularizer()}, "WeightDecayRegularizer"),
    ],
)
def test_what_has_no_counterpart_is_named(kind, options, name):
    with pytest.raises(NotImplementedError, match=name):
        interop.to_optax(kind(parameters=mlp().parameters(), **options))


def test_the_source_starts_afresh_and_leaves_other_parameters_alone():
    layer = mlp()
    optimizer = O.AdamW(SCHEDULES["cosine"](), parameters=layer[1:].parameters())
    paddle_step(layer, optimizer, 0)
    source, scope, params = source_of(layer, optimizer), {}, interop.Functional(layer).params
    assert "paddle" not in source.text and "optax.adamw(" in source.text
    exec(source.text, scope)
    tx = scope["make_optimizer"]()
    assert not any(np.any(each) for each in jax.tree.leaves(tx.init(params)))
    updates, _ = tx.update(params, source.resumed(tx, params), params)
    assert [name for name in updates if updates[name].any()] == ["1.bias", "1.weight", "2.bias", "2.weight"]


def test_the_source_passes_ruff(tmp_path):
    ruff, layer = pytest.importorskip("ruff").find_ruff_bin(), mlp(learning_rate=0.5, regularizer=L1Decay(0.1))
    for number, ((kind, options), schedule) in enumerate(zip(RULES.values(), SCHEDULES.values())):
        rate = 0.1 if kind is O.Rprop else schedule()
        optimizer = kind(rate, parameters=layer.parameters()[:-1], grad_clip=CLIPS[number % 5], **options)
        (tmp_path / f"source_{number}.py").write_text(source_of(layer, optimizer, 1 + number % 2).text)
    for command in ["check", "--select=B,E,F,I,RUF,SIM,UP,W"], ["format", "--diff"]:
        subprocess.run([ruff, *command, "--isolated", "--no-cache", "--line-length=120", tmp_path], check=True)


def test_patterns_are_short():
    parts = ["norm1.scale", "norm1.bias", "norm2.scale", "fc.kernel", "fc.bias"]
    paths = [f"blocks.{n}.{part}" for n in range(12) for part in parts] + ["head.kernel", "odd[0].x"]
    assert mask_source([path for path in paths if "kernel" in path], paths) == 'only("*.kernel")'
    assert mask_source([path for path in paths if "norm" not in path], paths) == 'all_but("*norm*")'
    assert mask_source([path for path in paths if ".1." in path], paths) == 'only("blocks.1.*")'
    assert mask_source(paths[-1:], paths) == 'only("*.x")'
    assert dotted(jax.tree.leaves_with_path({"a": {"value": nnx.Param(1.0)}})[0][0]) == "a.value"
