"""`to_static` on layers and functions: what it caches, and that by default nothing tells it from eager code."""

import collections
import copy
import dataclasses
import math
import pickle
import sys

import numpy as np
import pytest
from converted import assert_same, define, floats

import paddlejax as paddle
from paddlejax import nn
from paddlejax.jit import to_static
from paddlejax.jit._options import options
from paddlejax.static import InputSpec

both_modes = pytest.mark.parametrize("full_graph", [False, True])


class Gate(nn.Layer):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else -x


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1D(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 2))
        self.scale = 2.0

    def forward(self, x):
        return self.body(x.reshape([x.shape[0], -1])) * math.sqrt(self.scale)


def train(convert):
    paddle.seed(0)
    net, seen = convert(Net()), []
    optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
    for step in range(8):
        net.train(step not in (4, 5, 6))
        seen.append(loss := net(paddle.randn([5, 3])).square().mean())
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
    return net, [seen, dict(net.state_dict())]


@both_modes
def test_training_gives_the_eager_losses_weights_statistics_and_random_numbers(full_graph, engine):
    net, results = train(lambda net: to_static(net, full_graph=full_graph))
    assert_same(results, train(lambda net: net)[1])
    assert net.forward.get_traced_count() == 2  # One for each mode.


def test_unknown_sizes_share_a_graph_and_python_values_do_not():
    static = to_static(lambda x, power=1: x**power / x.shape[0], [InputSpec([None])], full_graph=True)
    assert static(floats(2, 4)).tolist() == [1, 2] and static(x=np.float32([3])).tolist() == [3]
    assert static.get_traced_count() == 1
    assert static(floats(3), 2).tolist() == [9] and static(floats(3), power=3).tolist() == [27]
    with pytest.raises(ValueError, match="input_spec has 3 entries"):
        to_static(lambda x: x, [InputSpec([1])] * 3, full_graph=True)(floats(1))


@dataclasses.dataclass
class Pair:
    left: object
    right: object


@both_modes
def test_nests_go_in_and_out(full_graph):
    def function(batch, *, pair):
        return {"z": Pair(batch["a"][0] + pair.left, None), "a": (batch["n"], [pair.right * 2])}

    static = to_static(function, full_graph=full_graph)
    for value in (1, 2, 3):
        out = static({"a": [floats(value)], "n": "text"}, pair=Pair(floats(10), floats(value)))
        assert_same(
            [vars(out["z"]), out["a"]], [{"left": floats(value + 10), "right": None}, ("text", [floats(2 * value)])]
        )
    assert list(out) == ["z", "a"] and static.get_traced_count() == 1


class Output(collections.OrderedDict):
    def __init__(self, logits):
        super().__init__(logits=logits)
        self.logits = logits


def test_an_output_class_keeps_its_items_and_attributes():
    out = to_static(lambda x: Output(x * 2), full_graph=True)(floats(2))
    assert type(out) is Output and out.logits is out["logits"] and out.logits.item() == 4


STATEFUL = """
import logging, random, numpy as np, contextlib
log, scale, table, numbers, rng = [], 2, np.ones(1, "float32"), iter(range(100)), random.Random(0)
class Config:
    shift = 1
    @property
    def scale(self): return scale
class Twice(paddle.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, dy: dy * 5)
config, weight = Config(), paddle.ones([1])
def closure():
    count = 0
    def f(x):
        nonlocal count
        count += 1
        return x * count
    return f
counting = closure()
def appends(x): log.append(len(log)); return x * len(log)
def prints(x): print("once"); return x
def draws(x): return x * rng.random()
def consumes(x): return x * next(numbers)
def reads_globals(x): return x * scale + paddle.to_tensor(table) + weight
def reads_attributes(x): return x * config.scale + config.shift
def reads_a_tensor(x): return x * float(weight)
def branches(x): return (x, 1) if x.sum() > 2 else (-x, "other")
def catches(x):
    try: return x * x.item()
    except TypeError: return x
def masks(x): return x[x > 2].shape[0] + x
def writes_through_a_view(x):
    y = x * 1
    y.reshape([-1]).add_(x)
    return y
def custom_gradient(x): return Twice.apply(x)
def hooks(x):
    y = x * 1
    y.register_hook(lambda dy: dy * 3)
    return y
def differentiates(x):
    (x * x).backward()
    return x + x.grad
def disturb(step):
    global scale
    if step == 3: scale = 5
    if step == 4: table[0] = Config.shift = 7
    if step == 5: weight.fill_(3); config.shift = 9
"""
CAPTURED = ["reads_globals", "reads_attributes", "writes_through_a_view"]
EAGER = "counting appends prints draws consumes reads_a_tensor branches catches masks"


@pytest.mark.parametrize("name", [*CAPTURED, *EAGER.split(), "custom_gradient", "hooks", "differentiates"])
def test_by_default_results_and_side_effects_are_the_eager_ones(name, capsys):
    def history(convert):
        names, seen = define(STATEFUL), []
        function = convert(names[name])
        for step in range(7):
            names["disturb"](step)
            x = paddle.to_tensor([float(step)], stop_gradient=False)
            seen.append(result := function(x))
            (result[0] if isinstance(result, tuple) else result).backward()
            seen.append(x.grad)
        return function, [seen, names["log"], capsys.readouterr().out]

    static, results = history(to_static)
    assert_same(results, history(lambda function: function)[1])
    assert bool(static.get_traced_count()) == (name in CAPTURED)


def test_by_default_changes_to_a_layer_and_to_arguments_are_seen():
    def extend(x, cache):
        cache.append(x)
        return x

    net, x = to_static(Net()).eval(), paddle.ones([2, 3])
    before = [net(x) for _ in range(3)][-1]
    net.scale = 8.0
    assert_same(net(x), before * 2)
    net.body.append(nn.Tanh())
    assert_same(net(x), (before / math.sqrt(2)).tanh() * math.sqrt(8))
    static, caches = to_static(extend), [[], [], []]
    assert [len(cache) for cache in caches if static(x, cache) is x] == [1, 1, 1]
    same = to_static(lambda a, b: a * (a is b))
    assert [same(x, y).sum().item() for y in (x, x, x, x + 0, x + 0)] == [6, 6, 6, 0, 0]


class Remembering(nn.Layer):
    def __init__(self):
        super().__init__()
        self.total, self.notes = paddle.zeros([1]), {}

    def forward(self, x):
        if x > 0:
            self.total = self.total + x
        self.notes["last"] = x * 2
        return self.total


def test_a_whole_graph_keeps_tensors_in_attributes_from_call_to_call():
    net = to_static(Remembering(), full_graph=True)
    assert [net(floats(value)).item() for value in (1, -5, 2, 3)] == [1, 1, 3, 6]
    assert net.notes["last"].item() == 6 and net.forward.get_traced_count() == 2
    net.total = floats(100)
    assert net(floats(1)).item() == 101


def test_sublayers_and_hooks_are_converted_inside_our_containers():
    inner = Gate()
    inner.register_forward_post_hook(lambda layer, inputs, y: y + 100 if layer is inner and y.sum() > 5 else y)
    net = to_static(nn.Sequential(nn.Identity(), inner), full_graph=True)
    assert [net(floats(value)).item() for value in (1, -2, 3)] == [2, 2, 106]


class Decorated(nn.Layer):
    def __init__(self, value):
        super().__init__()
        self.value, self.gate = floats(value), to_static(Gate())

    @to_static(full_graph=True)
    def forward(self, x):
        return self.gate(x) + self.value


def test_methods_belong_to_their_instance_through_copies_and_rollback():
    first, second = Decorated(10), Decorated(20)
    assert [each(floats(1)).item() for each in (first, second)] == [12, 22]
    converted = to_static(Remembering(), full_graph=True)
    for twin in copy.deepcopy(converted), pickle.loads(pickle.dumps(converted)):
        assert twin(floats(4)).item() == 4 and converted.total.item() == 0
    twin = copy.deepcopy(first)
    twin.value.fill_(30)
    assert [each(floats(-1)).item() for each in (first, twin)] == [11, 31]
    assert "_jit_.convert(self.gate)(x)" in first.forward.code
    assert first.forward.rollback() == first.forward and first.gate.forward.__func__ is Gate.forward


def test_the_main_program_runs_in_an_executor():
    net = to_static(nn.Sequential(nn.Linear(3, 2), Gate()), [InputSpec([None, 3], name="rows")])
    concrete, x = net.forward.concrete_program, np.ones((4, 3), "float32")
    assert [each.name for each in concrete.inputs] == ["rows"] and len(concrete.parameters) == 2
    assert "if" in [op.type for op in concrete.main_program.global_block().ops]
    (got,) = paddle.static.Executor().run(concrete.main_program, {"rows": x}, concrete.outputs)
    assert_same(paddle.to_tensor(got), net(paddle.to_tensor(x)))


def test_the_old_paths_give_the_same_objects():
    from paddlejax.jit import api, marker
    from paddlejax.jit.dy2static import program_translator

    assert api.to_static is to_static and marker.not_to_static is paddle.jit.not_to_static
    assert isinstance(to_static(abs), program_translator.StaticFunction)


def test_code_can_be_left_unconverted(monkeypatch, capsys):
    monkeypatch.setattr(paddle.jit._options.options, "ignored_modules", set())
    marked = paddle.jit.not_to_static(define("def f(x): return x if x > 0 else -x")["f"])
    paddle.jit.ignore_module([sys.modules[__name__]])
    for inner in marked, Gate():
        static = to_static(define("def f(x): return inner(x)", inner=inner)["f"], full_graph=True)
        with pytest.raises(TypeError, match="has no elements"):
            static(floats(-1))
    monkeypatch.setattr(options, "enabled", True)
    paddle.jit.enable_to_static(False)
    assert static(floats(-1)).item() == 1


def test_verbosity_says_why_a_function_runs_eagerly(capsys):
    static = to_static(lambda x: print(x))
    paddle.jit.set_verbosity(1, also_to_stdout=True)
    try:
        static(floats(1)), static(floats(1))
    finally:
        paddle.jit.set_verbosity(0)
    assert "runs eagerly: it has a call of print" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments, error",
    [({"backend": "x"}, ValueError), ({"build_strategy": 1}, TypeError), ({"input_spec": InputSpec([1])}, TypeError)],
)
def test_bad_options_are_refused_by_name(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        to_static(Gate(), **arguments)
