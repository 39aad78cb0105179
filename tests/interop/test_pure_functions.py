"""Paddle code under JAX's own transforms gives what the tape gives."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paddlejax as paddle
from paddlejax import nn
from paddlejax.interop import Functional, as_jax_function, as_paddle_function, from_jax, to_jax

F = nn.functional
X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.factor = x.sign()
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0] * ctx.factor  # Not the true gradient, so that its use shows.


def in_place(x):
    y = x * 1
    y[0] = 5
    y[1:, 1] += x[1:, 0]
    return F.relu_(y.reshape([2, 6]))


def new_leaf(x):
    y = x.detach()
    y.stop_gradient = False
    return x * y


def inner_gradient(x):
    return paddle.grad((x.sin() * x).sum(), x, create_graph=True)[0] * paddle.grad(x.exp().sum(), x)[0]


def quiet(x):
    with paddle.no_grad():
        y = x * 2
    return x * y


@paddle.jit.to_static(full_graph=True)
def branching(x):
    return x * x.detach() if x.sum() > 0 else x.exp()


FUNCTIONS = {
    "integers": lambda x: x[x.argmax(1)] * paddle.arange(3) + x.argsort(0).astype("int64") // 2,
    "loss": lambda x: F.cross_entropy(x, paddle.to_tensor([0, 2, 1, 1])),
    "detach": lambda x: x * x.detach(),
    "list": lambda x: x * paddle.to_tensor([x[0, 0], x[1, 1], x[2, 2]]),
    "py_layer": lambda x: Cube.apply(x * 2) * x,
    "branch": lambda x: branching(x) + branching(-x),
    "jax inside": lambda x: as_paddle_function(jnp.sin)(x * 2),
    **{each.__name__: each for each in (in_place, new_leaf, inner_gradient, quiet)},
}


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_the_tapes(name, transform):
    x = paddle.to_tensor(X, stop_gradient=False)
    y = FUNCTIONS[name](x).square().sum()
    y.backward()
    pure = as_jax_function(lambda x: FUNCTIONS[name](x).square().sum())
    # A PyLayer's context holds on to tracers that are never read again.
    with warnings.catch_warnings(action="error"), jax.check_tracer_leaks(name != "py_layer"):
        value, gradient = transform(jax.value_and_grad(pure))(X)
    assert_allclose(value, y.numpy(), rtol=1e-5)
    assert_allclose(gradient, x.grad.numpy(), rtol=1e-4, atol=1e-5)


def test_vmap_scan_and_forward_mode():
    step = as_jax_function(lambda total, row: (total + F.softmax(row), row.argmax()))
    total, places = jax.lax.scan(step, jnp.zeros(3), X)
    assert_allclose(total, jax.nn.softmax(X).sum(0), rtol=1e-6)
    assert_array_equal(places, jax.vmap(step, (None, 0))(total, X)[1])
    assert_allclose(jax.jacfwd(as_jax_function(paddle.tanh))(X[0]), np.diag(1 - np.tanh(X[0]) ** 2), rtol=1e-5)


def test_a_loop_on_a_tensor_is_traced():
    @paddle.jit.to_static(full_graph=True)
    def doubled(x):
        while x.sum() < 100:
            x = x * 2
        return x

    assert jax.jit(as_jax_function(doubled))(np.float32([1, 2])).tolist() == [64, 128]


def test_elements_can_be_read_only_where_jax_has_them():
    pure = as_jax_function(lambda x: (x * 2 if x.sum() > 0 else x).sum())
    assert jax.grad(pure)(jnp.ones(2)).tolist() == [2, 2]
    with pytest.raises(TypeError, match="JAX is tracing it"):
        jax.jit(pure)(X)
    with pytest.raises(TypeError, match="from_jax"):
        jax.jit(paddle.to_tensor)(X)


def test_arrays_are_shared_and_outlive_writes(engine):
    array = jnp.arange(1 << 16, dtype="float32")
    tensor = from_jax(array)
    assert to_jax(tensor).unsafe_buffer_pointer() == array.unsafe_buffer_pointer()
    before = to_jax(tensor.add_(paddle.ones([1])))
    assert before.unsafe_buffer_pointer() == to_jax(tensor).unsafe_buffer_pointer()
    assert (tensor.scale_(2)[1].item(), before[1], array[1]) == (4, 2, 1)
    assert to_jax({"ids": paddle.arange(2), "n": 3})["ids"].dtype == np.int32
    with jax.enable_x64():
        assert to_jax(paddle.to_tensor([2**40])).tolist() == [2**40]


def small_net():
    return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1D(5), nn.Dropout(0.5), nn.Linear(5, 2))


def test_a_layer_is_pure_and_is_left_as_it_was():
    layer = small_net()
    model, key = Functional(layer), jax.random.key(0)
    assert list(model.buffers) == ["1._mean", "1._variance"]
    apply = jax.jit(lambda key: model.apply_with_buffers(model.params, model.buffers, X, rng=key))
    (y, buffers), other = apply(key), apply(jax.random.key(1))[0]
    assert_allclose(y, model.apply(model.params, X, rng=key), rtol=1e-4, atol=1e-6)
    assert not np.allclose(y, other)
    assert not layer[1]._mean.numpy().any()
    layer(paddle.to_tensor(X))
    assert_allclose(buffers["1._mean"], layer[1]._mean.numpy(), rtol=1e-5)
    evaluated = model.apply(model.params, X, training=False)
    assert layer.training
    assert_allclose(evaluated, layer.eval()(paddle.to_tensor(X)).numpy(), rtol=1e-5)


def test_what_forward_assigns_is_returned_or_forgotten():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", paddle.zeros([], "int64"))

        def forward(self, x):
            self.calls, self.last, self.seen = self.calls + 1, x, [x]
            return x

    model = Functional(layer := Counter())
    with jax.checking_leaks():
        assert jax.jit(model.apply_with_buffers)({}, model.buffers, X)[1] == {"calls": 1}
    assert (layer.calls.item(), hasattr(layer, "last"), hasattr(layer, "seen")) == (0, False, False)
    model.load({}, {"calls": jnp.array(7)})
    assert (layer.calls.item(), layer.calls.dtype) == (7, paddle.int64)


def test_bad_weights_and_a_missing_key_are_named():
    model = Functional(small_net())
    with pytest.raises(RuntimeError, match="pass a key as `rng`"):
        model.apply(model.params, X)
    with pytest.raises(ValueError, match="params has an unknown 'extra'"):
        model.apply(model.params | {"extra": X}, X)
    with pytest.raises(ValueError, match=r"'0.bias' must have shape \[5\]"):
        model.apply(model.params | {"0.bias": X}, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_jax_function_has_gradients_of_any_order(engine, dtype):
    function = as_paddle_function(lambda pair, power: {"y": pair[0] ** power * pair[1], "n": jnp.arange(2)})
    x = paddle.to_tensor([2.0, 3.0], dtype, stop_gradient=False)
    result = function((x, np.float32(2)[None]), power=3)
    (first,) = paddle.grad(result["y"].sum(), x, create_graph=True)
    first.sum().backward()
    assert (first.tolist(), x.grad.tolist(), x.grad.dtype) == ([24, 54], [24, 36], x.dtype)
    assert result["n"].dtype == paddle.int32


def test_a_jax_function_keeps_its_random_numbers(engine):
    def noise(x):
        return x + jax.random.normal(jax.random.key(3), x.shape)

    assert_allclose((as_paddle_function(noise)(paddle.to_tensor(X)) * 1).numpy(), noise(X), atol=1e-6)


def test_a_jax_function_goes_into_a_graph():
    rows = as_paddle_function(lambda x: jnp.square(x).sum(1))
    static = paddle.jit.to_static(lambda x: rows(x) * 2, [paddle.static.InputSpec([None, 3])], full_graph=True)
    x = paddle.to_tensor(X, stop_gradient=False)
    static(x).sum().backward()
    assert_allclose(x.grad.numpy(), 4 * X, rtol=1e-6)
