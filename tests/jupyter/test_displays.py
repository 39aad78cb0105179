"""The HTML displays and the signatures, which need no extension."""

import inspect
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from hypothesis.strategies import sampled_from

import paddlejax as paddle
from paddlejax import interop, nn, static
from paddlejax._cli.demo import MODEL

MARKUP = '<script>"&\x1b'


def parsed(thing):
    return ElementTree.fromstring(thing._repr_html_().replace("<details open>", "<details>"))


def words(thing):
    return " ".join(" ".join(parsed(thing).itertext()).split())


@pytest.fixture
def program():
    paddle.enable_static()
    with static.program_guard(main := static.Program(), static.Program()):
        yield main
    paddle.disable_static()


def test_a_tensor_shows_its_values():
    assert words(paddle.to_tensor([[1, -2], [4, float("nan")]])) == (
        "Tensor float32[2, 2] · stop_gradient=True 1 -2 4 nan min -2 · mean 1 · max 4 · 1 not finite"
    )
    assert words(paddle.to_tensor(2**60)).endswith(str(2**60))
    assert "1.5 1.5" in words(paddle.full([2], 1.5, "bfloat16"))
    assert "bfloat16[]" in words(paddle.full([], 1.5, "bfloat16"))


@given(
    arrays.arrays(
        sampled_from(["bool", "uint8", "int64", "float16", "float64", "complex64"]),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=12),
    )
)
def test_any_tensor_has_a_small_display(array):
    tensor = paddle.to_tensor(array)
    assert f"{array.dtype}{list(array.shape)}" in words(tensor) and len(tensor._repr_html_()) < 25_000


def test_a_tensor_without_elements_is_left_to_its_text(program):
    tensors = [static.data("x", [None, 2]), nn.Linear(2, 2).weight]
    paddle.disable_static()
    assert [each._repr_html_() for each in tensors] == [None, None]
    jax.jit(interop.as_jax_function(lambda x: tensors.append(x._repr_html_()) or x))(np.ones(2))
    assert tensors[2] is None


def test_a_layer_counts_shared_parameters_once_and_escapes_names():
    shared = nn.Linear(30, 40)
    shared.bias.stop_gradient = True
    shown = words(nn.Sequential((MARKUP, shared), ("again", shared)))
    assert shown.startswith('Sequential 1,240 parameters · 40 frozen · train <script>"&\\x1b Linear')
    assert shown.count("weight float32[30, 40]") == 1


def test_a_long_layer_is_cut_short():
    assert words(nn.Sequential(*[nn.ReLU() for _ in range(1000)])).endswith("299 ReLU 700 more not shown")


def test_a_program_is_drawn_with_its_edges_escaped_and_cut_short(program):
    assert words(program) == "Program 0 ops · 0 parameters"
    x = static.data(MARKUP, [None, 2])
    x = x + x.exp()
    assert parsed(program).find(".//path").get("d").count("M") == 3
    assert '<script>"&\\x1b exp add float32[-1, 2]' in words(program)
    for _ in range(297):
        x = x.exp()
    assert words(program).endswith("100 more not shown") and len(parsed(program).findall(".//circle")) == 200


def test_a_saved_program_is_drawn():
    shown = words(paddle.load_program(MODEL))
    assert "12 ops · 3,818 parameters image conv2d add relu" in shown and "conv1.w" in shown


@pytest.mark.parametrize(
    "home",
    [paddle, paddle.Tensor, paddle.linalg, nn, nn.functional, nn.initializer, paddle.optimizer, static, static.nn],
)
def test_public_functions_have_real_signatures_and_docstrings(home):
    members = {name: each for name, each in vars(home).items() if name[0] != "_" and callable(each)}
    ours = {name: each for name, each in members.items() if each.__module__.startswith("paddlejax")}
    ours = {name: each for name, each in ours.items() if each.__module__ != "paddlejax._core.errors"}
    opaque = {name for name, each in ours.items() if {"args", "kwargs"} <= inspect.signature(each).parameters.keys()}
    assert len(ours) > 10 and opaque <= {"to", "Identity"}  # These take anything in Paddle too.
    assert [name for name, each in ours.items() if not inspect.getdoc(each)] == []
