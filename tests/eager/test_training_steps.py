"""Which weights a step moves, in every mode, and what an optimizer's subclasses and copies do."""

import copy
import pickle
import runpy

import jax
import numpy as np
import pytest

import paddlejax as paddle
from paddlejax import interop, nn
from paddlejax._compat import optimizer_ops
from paddlejax.nn import functional as F
from paddlejax.optimizer import SGD, Adam, AdamW, Momentum, Optimizer


def leaf(*values):
    return paddle.to_tensor(values, stop_gradient=False)


def train(optimizer, weight, *gradients):
    for gradient in gradients:
        (weight * paddle.to_tensor(gradient)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return weight.numpy()


def test_a_converted_function_sends_no_gradient_to_a_label(engine):
    loss = paddle.jit.to_static(lambda x, label: (F.kl_div(x, label), F.kl_div(x.detach(), label)), full_graph=True)
    for _ in range(3):  # Later calls are captured.
        x, label = leaf(0.5, 1.0), leaf(0.2, 0.8)
        both, label_only = loss(x, label)
        both.backward()
        assert label.grad is None
        assert label_only.stop_gradient
        np.testing.assert_allclose(x.grad.numpy(), [-0.1, -0.4])


def test_a_program_does_not_train_what_makes_its_labels():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            x, student, teacher = paddle.static.data("x", [2, 2]), nn.Linear(2, 2), nn.Linear(2, 2)
            _, pairs = SGD(0.1).minimize(F.cross_entropy(student(x), F.softmax(teacher(x)), soft_label=True))
    finally:
        paddle.disable_static()
    assert {parameter.name for parameter, _ in pairs} == {student.weight.name, student.bias.name}


def test_running_statistics_get_no_gradient_from_jax(tmp_path):
    net, spec = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2)), [paddle.static.InputSpec([None, 3], "float32", "x")]
    interop.export(net, tmp_path / "out", input_spec=spec)
    paddle.jit.save(net, tmp_path / "net", spec)
    source, program = runpy.run_path(tmp_path / "out" / "model.py"), paddle.load_program(tmp_path / "net")
    for apply, params, statistics in [
        (source["apply"], source["load_params"](), {"1._mean", "1._variance"}),
        (program.apply, program.params, {net[1]._mean.name, net[1]._variance.name}),
    ]:
        grads = jax.grad(lambda params, apply=apply: apply(params, np.ones((4, 3), "float32")).sum())(params)
        assert {name for name, grad in grads.items() if not grad.any()} == statistics


def test_jax_calls_gradient_hooks():
    class Net(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y.register_hook(lambda gradient: gradient * 3)
            y.register_hook(lambda gradient: gradient * 100).remove()
            return y

    net = Net(1, 1)
    net.bias.register_hook(lambda gradient: gradient.scale_(-1.0))
    model = interop.Functional(net)
    grads = jax.jit(jax.grad(lambda params: model.apply(params, np.float32([2])).sum()))(model.params)
    assert (grads["weight"].item(), grads["bias"].item()) == (6, -3)


def test_a_converted_py_layer_changes_its_input_once():
    class Double(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x.scale_(2.0))
        backward = staticmethod(lambda ctx, gradient: gradient * 7)

    @paddle.jit.to_static(full_graph=True)
    def function(x):
        hidden = x * 1
        return Double.apply(hidden) + hidden

    for _ in range(3):
        (y := function(x := leaf(1.0))).backward()
        assert (y.item(), x.grad.item()) == (4, 14)


@pytest.mark.parametrize(
    "label, steps, length", [([1, 3], 2, 2), ([-1, 1], 2, 1), ([1, 2], 3, 2), ([1, 2], 2, 3), ([1, 2], 2, -1)]
)
def test_alignment_losses_check_labels_and_lengths(label, steps, length):
    given = [paddle.to_tensor([each], "int32") for each in (label, steps, length)]
    for loss, shape in (F.ctc_loss, [2, 1, 3]), (F.rnnt_loss, [1, 2, 3, 3]):
        with pytest.raises(ValueError, match=r"is outside|out of range"):
            loss(paddle.zeros(shape), *given).item()


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize("sparse, lazy, moved", [(True, True, [1, 2]), (True, False, None), (False, True, None)])
def test_lazy_mode_moves_only_the_rows_looked_up(kind, sparse, lazy, moved):
    table = nn.Embedding(4, 2, sparse=sparse)
    optimizer = kind(0.1, parameters=table.parameters(), lazy_mode=lazy, grad_clip=nn.ClipGradByGlobalNorm(1.0))
    table(paddle.arange(4)).sum().backward()
    optimizer.step()
    optimizer.clear_grad()
    before = table.weight.numpy()
    for row, factor in (1, 1.0), (2, 0.0):  # A row with a gradient of zero still counts.
        (table(paddle.to_tensor([row])) * factor).sum().backward()
    optimizer.step()
    assert np.flatnonzero((table.weight.numpy() != before).any(1)).tolist() == (moved or [0, 1, 2, 3])
    optimizer.clear_grad()
    assert (table.weight.grad is None) == sparse


@pytest.mark.parametrize("grouped", [False, True])
def test_an_override_sees_the_gradient_before_momentums_decay(grouped):
    class Centred(Momentum):
        def _append_optimize_op(self, block, pair):
            weight, gradient = self._update_param_group(pair) if isinstance(pair, dict) else pair
            super()._append_optimize_op(block, (weight, gradient - gradient.mean()))

    weight = leaf(1.0, 1.0)
    settings = {"momentum": 0.5, "weight_decay": 0.25}
    optimizer = Centred(1.0, parameters=[{"params": [weight], **settings}]) if grouped else None
    optimizer = optimizer or Centred(1.0, parameters=[weight], **settings)
    np.testing.assert_allclose(train(optimizer, weight, [1.0, 3.0], [0.0, 0.0]), [1.6875, -0.8125])


class Signs(Optimizer):
    finished = 0

    def _create_accumulators(self, block, parameters):
        for each in parameters:
            self._add_accumulator("total", each)

    def _append_optimize_op(self, block, pair):
        total = self._get_accumulator("total", pair[0]).add_(pair[1])
        optimizer_ops.sgd_(pair[0], self._create_param_lr(pair), total.sign(), None, False)

    def _finish_update(self, block, pairs):
        self.finished += 1


def test_a_direct_subclass_with_its_own_clip_and_regularizer():
    class Halved(nn.clip.ClipGradBase):
        def _dygraph_clip(self, pairs):
            return [(weight, gradient / 2) for weight, gradient in pairs]

    class Cubic(paddle.regularizer.WeightDecayRegularizer):
        def __call__(self, param, grad, block):
            return param**3

    optimizer = Signs(0.5, [weight := leaf(2.0)], Cubic(), Halved())
    assert train(optimizer, weight, [2.0], [-40.0]).item() == 2
    assert optimizer.state_dict()[f"{weight.name}_total_0"].item() == 1 + 8 - 20 + 1.5**3
    assert optimizer.finished == 2


def test_a_scaler_skips_a_subclasss_update(monkeypatch):
    monkeypatch.setenv("PADDLEJAX_CPU_AMP", "1")
    optimizer, scaler = Signs(0.5, [weight := leaf(2.0)]), paddle.amp.GradScaler()
    scaler.scale(weight * np.inf).backward()
    scaler.step(optimizer)
    assert weight.item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", [Adam, Signs, paddle.incubate.LookAhead])
def test_a_copied_optimizer_trains_on_alike(duplicate, make):
    weight = leaf(1.0, 2.0)
    optimizer = make(0.1, parameters=[weight]) if make in (Adam, Signs) else make(Adam(0.1, parameters=[weight]), k=2)
    train(optimizer, weight, [3.0, -2.0])
    twin = duplicate((optimizer, weight))
    np.testing.assert_array_equal(train(*twin, [-1.0, 1.0]), train(optimizer, weight, [-1.0, 1.0]))
    assert twin[0].state_dict().keys() == optimizer.state_dict().keys()


def test_parameters_of_one_name_keep_their_own_state():
    first, second = leaf(0.0), leaf(0.0)
    second.name = first.name
    optimizer = Momentum(1.0, 0.5, [first, second])
    for _ in range(2):
        (first + 2 * second).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert (first.item(), second.item()) == (-2.5, -5)


RULES = "SGD Momentum Adam AdamW Adamax Adagrad Adadelta RMSProp Lamb NAdam RAdam ASGD Rprop"


@pytest.mark.parametrize("name", RULES.split())
def test_each_rule_trains_a_program_as_it_does_in_dygraph(name):
    def loss_and_rule():
        weight = paddle.create_parameter([3], "float32", default_initializer=nn.initializer.Assign([1, -2, 3]))
        return lambda: (weight**4).sum(), getattr(paddle.optimizer, name)(0.01, parameters=[weight])

    (loss, rule), expected = loss_and_rule(), []
    for _ in range(7):
        expected.append(loss())
        expected[-1].backward()
        rule.step()
        rule.clear_grad()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(main := paddle.static.Program(), startup := paddle.static.Program()):
            loss, rule = loss_and_rule()
            rule.minimize(fetched := loss())
        (executor := paddle.static.Executor()).run(startup, scope=(scope := paddle.static.Scope()))
        got = [executor.run(main, fetch_list=[fetched], scope=scope)[0] for _ in expected]
    finally:
        paddle.disable_static()
    np.testing.assert_allclose(got, list(map(float, expected)), rtol=1e-6)
