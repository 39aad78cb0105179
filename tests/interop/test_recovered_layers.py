"""A saved program becomes a Layer that gives its outputs, trains, and has the classes that a person would write."""

import ast
import inspect
import sys
from dataclasses import replace

import numpy as np
import pytest

import paddlejax as paddle
import paddlejax.nn.functional as F
from paddlejax import nn
from paddlejax._formats import loading
from paddlejax.interop._recover import layer_of
from paddlejax.static import InputSpec

IMAGES = [(1, 3, 8, 8), (2, 3, 12, 16)]
SEQUENCES = [(2, 5, 8), (3, 7, 8)]


class Around(nn.Layer):
    """Calls `function(x, *members)`."""

    def __init__(self, function, *members):
        super().__init__()
        self.function, self.members = function, nn.LayerList(members)

    def forward(self, x):
        return self.function(x, *self.members)


def unit(ins, outs, stride=1, **options):
    return nn.Sequential(nn.Conv2D(ins, outs, 3, stride, 1, **options), nn.BatchNorm2D(outs), nn.ReLU())


def residual(width):
    return Around(lambda x, a, b: x + b(a(x)), unit(width, width), unit(width, width))


def source_of(layer):
    return inspect.getsource(sys.modules[type(layer).__module__])


def classes_of(layer):
    return [node.name for node in ast.parse(source_of(layer)).body if isinstance(node, ast.ClassDef)]


def kinds_of(layer):
    return [type(each).__name__ for each in layer.children()]


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def assert_same(layer, model, shapes):
    for n, shape in enumerate(shapes):
        x = paddle.to_tensor(np.random.default_rng(n).normal(1 - 2 * n, 1, shape).astype("float32"))
        for got, want in zip(listed(layer(x)), listed(model(x)), strict=True):
            np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-4, 1e-5, strict=True)


@pytest.fixture(params=["json", "pdmodel"])
def save(request, tmp_path):
    def save(model, shapes):
        model.eval()
        spec = InputSpec([m if m == n else None for m, n in zip(*shapes)])
        paddle.jit.save(model, tmp_path / "model", [spec], format=request.param)
        return loading.with_info(loading.load(tmp_path / "model", None, None))

    return save


@pytest.fixture
def recover(save):
    def recover(model, shapes):
        layer = layer_of(save(model, shapes))
        assert_same(layer, model, shapes)
        return layer

    return recover


def test_repeated_blocks_share_a_class_and_a_list(recover):
    layer = recover(nn.Sequential(unit(3, 4), residual(4), unit(4, 8, 2), residual(8)), IMAGES)
    assert classes_of(layer) == ["ConvBNReLU", "ResidualBlock", "Model"]
    assert kinds_of(layer) == ["Sequential"]
    assert "return F.relu(self.bn(self.conv(x)))" in inspect.getsource(next(layer.children())[0].forward)
    assert not any(each.training for each in layer.sublayers(include_self=True))


def test_a_transformer_is_a_loop_over_layers_with_a_mask(recover):
    def masked(x, encoder):
        return encoder(x, (x[:, :, 0] > 0).astype("float32").unsqueeze([1, 2]) * -9)

    layer = recover(Around(masked, nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2)), SEQUENCES)
    assert classes_of(layer) == ["Attention", "FeedForward", "TransformerLayer", "Model"]
    assert kinds_of(layer) == ["LayerList"]
    assert "x = layer(x, mask)" in source_of(layer)
    assert "(x).reshape([*x.shape[:2], 2, 4])" in source_of(layer)
    assert ".transpose([0, 2, 1, 3]).flatten(2)" in source_of(layer)
    assert sum(isinstance(each, nn.Dropout) for each in layer.sublayers()) == 8


def test_the_short_side_of_a_sum_is_its_shortcut(recover):
    def projection(ins, outs):
        return Around(lambda x, a, b, c: b(a(x)) + c(x), unit(ins, outs), unit(outs, outs), unit(ins, outs))

    block = next(recover(nn.Sequential(projection(3, 4), projection(4, 8)), IMAGES).children())[0]
    assert block.shortcut.conv.weight.shape == [4, 3, 3, 3]


def test_classes_that_differ_in_an_activation_say_so(recover):
    def block(activation):
        return Around(lambda x, conv: x + conv(x), nn.Sequential(*unit(3, 3)[:2], activation()))

    layer = recover(nn.Sequential(*map(block, [nn.ReLU, nn.ReLU, nn.Silu, nn.Silu])), IMAGES)
    assert {"ResidualBlock", "ResidualBlockSilu"} < set(classes_of(layer))


@pytest.mark.parametrize("form", ["NCHW", "NHWC", "NCL", "NLC"])
def test_padding_keeps_the_rank_of_its_input(recover, form):
    pads, shapes = ([1, 2, 0, 1], IMAGES) if len(form) == 4 else ([1, 2], SEQUENCES)
    source = source_of(recover(Around(lambda x: F.pad(x, pads, "reflect", data_format=form)), shapes))
    assert f"return F.pad(x, {pads}, mode='reflect', data_format='{form}')" in source


def test_no_class_has_the_name_of_a_layer(recover):
    heads = [Around(lambda x, conv: conv(x).transpose([0, 2, 3, 1]).flatten(1), nn.Conv2D(3, 3, 1)) for _ in range(2)]
    assert classes_of(recover(Around(lambda x, a, b: (a(x), b(x)), *heads), IMAGES)) == ["ConvBlock", "Model"]


def test_a_setting_in_which_instances_differ_is_an_attribute(recover):
    def gate(slope):
        return Around(lambda x, conv: x * F.hardsigmoid(conv(F.adaptive_avg_pool2d(x, 1)), slope), nn.Conv2D(3, 3, 1))

    layer = recover(nn.Sequential(gate(0.2), gate(0.3)), IMAGES)
    assert classes_of(layer) == ["SqueezeExcite", "Model"]
    assert [each.slope for each in next(layer.children())] == [0.2, 0.3]


@pytest.mark.parametrize(
    "make, shapes",
    [
        (lambda: nn.Conv1D(8, 4, 3, 2, [1, 2], data_format="NLC"), SEQUENCES),
        (lambda: nn.Conv1DTranspose(3, 4, 3, 2, 1), [(1, 3, 5), (2, 3, 8)]),
        (lambda: nn.Conv2D(3, 6, (3, 2), padding="SAME", groups=3), IMAGES),
        (lambda: nn.Conv2DTranspose(3, 4, 3, 2, 1, output_padding=1), IMAGES),
        (lambda: nn.Conv3D(2, 2, 2, bias_attr=False), [(1, 2, 3, 3, 3), (2, 2, 4, 3, 3)]),
        (lambda: nn.Linear(8, 3), SEQUENCES),
        (lambda: nn.BatchNorm1D(8, data_format="NLC"), SEQUENCES),
        (lambda: nn.LayerNorm(8, 1e-3), SEQUENCES),
        (lambda: nn.GroupNorm(1, 3), IMAGES),
        (lambda: nn.InstanceNorm2D(3), IMAGES),
        (lambda: nn.PReLU(3), IMAGES),
        (lambda: nn.Dropout(0.3, mode="downscale_in_infer"), IMAGES),
        (lambda: nn.LSTM(8, 4, 2, "bidirect"), SEQUENCES),
        (lambda: nn.GRU(8, 4, time_major=True), SEQUENCES),
        (lambda: nn.SimpleRNN(8, 4, activation="relu"), SEQUENCES),
    ],
)
def test_an_op_with_weights_is_the_layer_that_it_came_from(recover, make, shapes):
    leaf = make()
    layer = recover(Around(lambda x, leaf: listed(leaf(x))[0], leaf), shapes)
    assert kinds_of(layer) == [type(leaf).__name__]
    assert len(inspect.getsource(layer.forward).splitlines()) == 2
    assert [p.shape for p in layer.parameters()] == [p.shape for p in leaf.parameters()]


def test_it_trains_as_the_model_does(recover):
    model = nn.Sequential(unit(3, 4, bias_attr=False), residual(4), nn.Conv2D(4, 2, 1))
    model[2].weight.trainable = False
    layer, x = recover(model, IMAGES), paddle.rand(IMAGES[1])
    for each in (model, layer):
        each.train()
        each(x).square().mean().backward()
        paddle.optimizer.SGD(0.1, each.parameters()).step()
        each.eval()
    assert_same(layer, model, IMAGES)


def test_tied_weights_stay_one_parameter(recover):
    def tied(x, words):
        return paddle.matmul(words(x.argmax(-1)), words.weight, transpose_y=True)

    layer = recover(Around(tied, nn.Embedding(8, 4)), SEQUENCES)
    assert kinds_of(layer) == ["Embedding"]
    assert not layer._parameters


def test_arithmetic_on_shapes_is_plain_python(recover):
    def folded(x):
        batch, _, height, width = x.shape
        half = x.reshape([batch, 3, height * width // 2, 2])[:, 1:, : width - 1]
        return F.interpolate(half, [height + 1, width], mode="bilinear") / 6

    source = source_of(recover(Around(folded), IMAGES))
    assert "x.shape[2] * x.shape[3] // 2" in source
    assert "to_tensor" not in source and "call(" not in source


def test_an_op_without_a_spelling_is_called_by_name(recover):
    assert "call('celu', x, alpha=2.0)" in source_of(recover(Around(lambda x: F.celu(x, 2)), IMAGES))


def test_an_op_that_has_no_port_is_a_class_of_its_own(recover):
    layer = recover(Around(lambda x: [each * 2 for each in paddle.unique(x.floor(), return_counts=True)]), IMAGES)
    assert classes_of(layer) == ["Unique", "Model"]
    assert "call(" not in inspect.getsource(layer.forward)


def test_a_random_draw_is_not_made_a_constant(save):
    layer, x = layer_of(save(Around(lambda x: x + paddle.rand([8])), SEQUENCES)), paddle.zeros(SEQUENCES[0])
    assert not paddle.equal_all(layer(x), layer(x))


def test_control_flow_is_pythons(recover):
    def branches(x, left, right):
        if x.mean() > 0:
            y, z = left(x), x
        else:
            y, z = right(x), x * 2
        while z.abs().max() < 50:
            z = z * 3
        return y, z

    layer = recover(Around(branches, nn.Linear(8, 2), nn.Linear(8, 2)), SEQUENCES)
    assert kinds_of(layer) == ["Linear", "Linear"]
    assert [source_of(layer).count(word) for word in ("if ", "while ", "None")] == [1, 1, 0]


def test_a_tensor_array_is_refused_by_its_op(save):
    def collected(x):
        found = []
        while x.abs().max() < 50:
            found.append(x := x * 3)
        return paddle.concat(found)

    with pytest.raises(NotImplementedError, match=r"the op \w*array\w* works on a tensor array"):
        layer_of(save(Around(collected), SEQUENCES))


def renamed(saved, names):
    """As a static program would have named its weights."""
    return replace(saved, parameters=dict(zip(names, saved.parameters.values(), strict=True)), info={})


def chain(count):
    return nn.Sequential(*[nn.Linear(8, 8, bias_attr=False) for _ in range(count)])


def test_names_come_from_the_weights_unless_paddle_made_them_up(save):
    saved = save(chain(4), SEQUENCES)
    layer = layer_of(renamed(saved, ["net_query_fc.w_0", "net/out/weights", "linear_7.w_0", "net_fc4_2.w_0"]))
    assert {name for name, _ in layer.named_children()} == {"query_fc", "out", "linear", "fc4_2"}


HOSTILE = ["x); raise SystemExit(\n", "'''\"\\", "__class__", "forward", "lambda", "self", "t0", "{x}", "\uff45val"]


@pytest.mark.parametrize("text", HOSTILE)
def test_text_from_the_file_never_becomes_code(save, text):
    model = Around(lambda x, layers: paddle.einsum("abc->acb", layers(x)), chain(2))
    saved = renamed(save(model, SEQUENCES), [text, "other"])
    saved.graph.inputs[0].name = text
    assert_same(layer_of(saved), model, SEQUENCES)

    nodes = [replace(n, args=n.args | {"equation": text}) if n.op == "einsum" else n for n in saved.graph.nodes]
    tree = ast.parse(source_of(layer_of(replace(saved, graph=replace(saved.graph, nodes=tuple(nodes))))))
    assert text in [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert sum(isinstance(node, ast.Call) for node in ast.walk(tree)) == 3


def test_a_fresh_port_would_start_as_paddles_layers_do(recover):
    model = Around(lambda x, conv: conv(x), nn.Conv2D(3, 4, 3))
    assert next(recover(model, IMAGES).children()).weight._distribution == model.members[0].weight._distribution


@pytest.mark.slow
def test_a_saved_program_is_ported_to_modules(tmp_path):
    pytest.importorskip("flax")
    model = nn.Sequential(*[Around(lambda x, mlp: x + mlp(x), chain(2)) for _ in range(2)])
    paddle.jit.save(model, tmp_path / "model", [InputSpec([None, 8])])
    paddle.interop.export(tmp_path / "model", tmp_path / "port", to="flax")
    assert (tmp_path / "port/model.py").read_text(encoding="utf-8").count("class FeedForwardBlock(nnx.Module)") == 1
