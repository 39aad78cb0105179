import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nets import Net, attention, detector, randn

from paddlejax import TensorSpec
from paddlejax.errors import InvalidArgument


def linear():
    net = Net()
    return net.program(net.subtract(x=net.matmul(x=net.input(-1, 3), y=randn(3, 2)), y=net.input(2)))


def test_inputs_are_listed_and_taken_in_order_or_by_name(engine):
    program, x, bias = linear(), randn(4, 3), randn(2)
    assert program.inputs == [TensorSpec("x0", np.float32, (-1, 3)), TensorSpec("x1", np.float32, (2,))]
    for out in (program(x, bias), program(x1=bias, x0=jnp.asarray(x)), program(x, x1=bias)):
        np.testing.assert_allclose(out, x @ randn(3, 2) - bias, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "feeds, message",
    [
        ({"x0": randn(4, 3), "y": randn(2)}, r"inputs are \['x0', 'x1'\].*'y'"),
        ({"x0": np.ones((4, 3)), "x1": randn(2)}, "'x0' must have dtype float32, got float64"),
        ({"x0": randn(3), "x1": randn(2)}, r"'x0' must have shape \[-1, 3\], got \[3\]"),
        ({"x0": randn(4, 3), "x1": randn(1)}, r"'x1' must have shape \[2\], got \[1\]"),
    ],
)
def test_a_wrong_feed_is_refused(feeds, message):
    with pytest.raises(InvalidArgument, match=f"net: .*{message}"):
        linear()(**feeds)


def test_outputs_share_no_memory_with_inputs_or_weights(engine):
    net = Net()
    program, x = net.program(net.reshape(x=net.input(6), shape=(2, 3)), net.assign(x=randn(9))), randn(6)
    for output in program(x):
        output[...] = 0
    np.testing.assert_equal(program(x), (randn(6).reshape(2, 3), randn(9)))


def test_int64_is_exact_and_the_callers_settings_are_left_alone(engine):
    net = Net()
    program = net.program(net.increment(x=net.input(1, dtype="int64")))
    with jax.numpy_rank_promotion("raise"):
        np.testing.assert_array_equal(program([2**60]), np.int64([2**60 + 1]), strict=True)
    assert jnp.arange(1).dtype == np.int32


def test_an_empty_batch_gives_an_empty_result(engine):
    assert linear()(randn(0, 3), randn(2)).shape == (0, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x64", [False, True])
def test_apply_works_under_jit_and_vmap(x64):
    program, ids = attention(), np.arange(12).reshape(2, 2, 3) % 11
    with jax.enable_x64(x64):
        got = jax.jit(jax.vmap(program.apply, (None, 0)))(program.params, ids)
    assert [each.dtype for each in got] == ["float32", "float32", "int64" if x64 else "int32"]
    for a, b in zip(got, program(ids[1])):
        np.testing.assert_allclose(np.asarray(a)[1], b, atol=1e-5)


def test_gradients_reach_every_parameter_as_it_was_saved():
    program, x = detector(), randn(1, 3, 8, 8)
    norms = [node.args for node in program._saved.graph.nodes if node.op == "batch_norm"]
    fixed = {args[role].name for args in norms for role in ("mean", "variance")}  # They get no gradient.
    direction = {name: randn(*array.shape) * (name not in fixed) for name, array in program.params.items()}

    @jax.jit
    def loss(params):
        return (program.apply(params, x) ** 2).mean()

    def moved(step):
        return loss({name: array + step * direction[name] for name, array in program.params.items()})

    slope = sum((grad * direction[name]).sum() for name, grad in jax.grad(loss)(program.params).items())
    np.testing.assert_allclose(slope, (moved(1e-3) - moved(-1e-3)) / 2e-3, 2e-2)


def test_the_program_itself_can_be_jitted():
    np.testing.assert_allclose(jax.jit(linear())(randn(4, 3), randn(2)), linear()(randn(4, 3), randn(2)), atol=1e-6)


@pytest.mark.parametrize("params, message", [({}, "lacks 'w0'"), ({"w0": randn(2, 3)}, "'w0' must have shape")])
def test_apply_refuses_other_params(params, message):
    with pytest.raises(InvalidArgument, match=message):
        linear().apply(params, randn(4, 3), randn(2))


def test_one_int64_array_serves_both_a_call_and_a_narrowed_jit(engine):
    net, ids = Net(), np.arange(2)
    program = net.program(net.add(x=net.input(2, dtype="int64"), y=np.array([5, 6])))
    params, apply = program.params, jax.jit(lambda: program.apply(params, ids))
    for _ in range(2):
        np.testing.assert_array_equal(program(ids), np.int64([5, 7]), strict=True)
        np.testing.assert_array_equal(np.asarray(apply()), np.int32([5, 7]), strict=True)
