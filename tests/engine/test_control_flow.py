import jax
import numpy as np
import pytest
from nets import Net, randn

import paddlejax
from paddlejax._formats import schema
from paddlejax._formats.attributes import AttrType
from paddlejax.errors import InvalidArgument, OutOfRange, Unimplemented

ZERO = np.zeros(1, "int64")


def counted(net, limit, initial, body):
    """`body(net, i, *values)`, `limit` times."""

    def step(inner, i, *values):
        following = inner.increment(x=i)
        return inner.less_than(x=following, y=limit), following, *body(inner, i, *values)

    return net.loop(net.less_than(x=ZERO, y=limit), (ZERO, *initial), step)[1:]


def running_sum():
    """Reads and writes rows by the loop's counter."""
    net = Net()
    x, limit = net.input(4, 2), net.input(1, dtype="int64")

    def body(inner, i, total, rows):
        at = {"axes": (0,), "starts": i, "ends": inner.increment(x=i)}
        total = inner.add(x=total, y=inner.slice(input=x, decrease_axis=(0,), **at))
        return total, inner.set_value_with_tensor(x=rows, values=total, steps=(1,), decrease_axes=(0,), **at)

    return net.program(counted(net, limit, (np.zeros(2, "float32"), net.full_like(x=x)), body)[1])


def test_a_loop_that_indexes_by_its_counter_is_one_executable(engine, compiles):
    program, x = running_sum(), randn(4, 2)
    for limit in (4, 2, 0):
        np.testing.assert_allclose(program(x, [limit]), x.cumsum(0) * (np.arange(4) < limit)[:, None], atol=1e-6)
    assert len(compiles) == (engine == "xla")
    with pytest.raises(OutOfRange, match="index 4 is outside"):
        program(x, [5])


def test_a_loop_may_grow_its_values(engine):
    net = Net()
    x, limit = net.input(2), net.input(1, dtype="int64")
    program = net.program(*counted(net, limit, (x,), lambda inner, i, y: [inner.concat(x=(y, x))]))
    for limit in (2, 0, 1):
        np.testing.assert_array_equal(program(randn(2), [limit]), np.tile(randn(2), limit + 1))


def test_a_loop_may_append_to_a_tensor_array(engine):
    net = Net()
    limit = net.input(1, dtype="int64")
    (array,) = counted(net, limit, [net.create_array()], lambda n, i, a: [n.array_write(array=a, x=n.square(x=i), i=i)])
    np.testing.assert_array_equal(net.program(net.array_to_tensor(x=array))([4]), [0, 1, 4, 9])


def test_a_loop_value_that_starts_unwritten_takes_the_type_of_the_body(engine, compiles):
    net = Net()
    x, limit = net.input(2), net.input(1, dtype="int64")
    program = net.program(*counted(net, limit, (None,), lambda inner, i, _: [inner.scale(x=x, scale=i)]))
    np.testing.assert_allclose(program(randn(2), [3]), randn(2) * 2, strict=True)


def test_branches_may_differ_in_shape(engine):
    net = Net()
    x, flag = net.input(4), net.input(dtype="bool")
    program = net.program(net.exp(x=net.cond(flag, lambda n: n.sum(x=x), lambda n: x)))
    np.testing.assert_allclose(program(randn(4), True), np.exp(randn(4).sum()), 1e-6, strict=True)
    np.testing.assert_allclose(program(randn(4), False), np.exp(randn(4)), 1e-6, strict=True)


def test_a_branch_that_cannot_run_fails_only_when_taken(engine):
    net = Net()
    x, flag = net.input(4), net.input(dtype="bool")
    program = net.program(net.cond(flag, lambda n: n.reshape(x=x, shape=(3,)), lambda n: x))
    np.testing.assert_array_equal(program(randn(4), False), randn(4))
    with pytest.raises(InvalidArgument, match=r"op reshape on float32\[4\]"):
        program(randn(4), True)


def test_an_index_is_checked_only_in_the_branch_taken(engine):
    net = Net()
    index, flag = net.input(1, dtype="int64"), net.input(dtype="bool")
    program = net.program(net.cond(flag, lambda n: n.gather(x=np.arange(3), index=index), lambda n: index))
    assert program([7], False) == 7
    with pytest.raises(OutOfRange, match="op gather"):
        program([7], True)


def test_a_condition_on_sizes_is_resolved_while_tracing():
    net = Net()
    x = net.input(-1)
    is_long = net.greater_than(x=net.numel(x=x), y=net.full(shape=(), value=2, dtype=np.dtype("int64")))
    apply = jax.jit(net.program(net.cond(is_long, lambda n: n.sum(x=x), lambda n: x)).apply)
    assert [apply({}, randn(size)).shape for size in (2, 3)] == [(2,), ()]


def test_a_shape_that_depends_on_data_cuts_the_graph(engine, compiles):
    net = Net()
    x = net.exp(x=net.input(4))
    program = net.program(net.log(x=net.masked_select(x=x, mask=net.greater_than(x=x, y=np.ones(1, "float32")))))
    np.testing.assert_allclose(program(np.float32([1, -1, 2, -2])), [1, 2], 1e-6)
    assert len(compiles) == 2 * (engine == "xla")
    np.testing.assert_allclose(program.apply(program.params, np.float32([1, -1, 2, -2])), [1, 2], 1e-6)


def test_a_loop_has_forward_gradients_and_is_named_when_reverse_ones_are_asked():
    program = running_sum()

    def total(x):
        return program.apply(program.params, x, np.array([4])).sum()

    np.testing.assert_array_equal(jax.jit(jax.jacfwd(total))(randn(4, 2))[:, 0], [4, 3, 2, 1])
    with pytest.raises(Unimplemented, match="op while"):
        jax.grad(total)(randn(4, 2))


def test_a_tensor_array_is_sliced_and_popped(engine):
    net = Net()
    x, items = net.input(2), net.create_array()
    for number in range(4):
        items = net.array_write(array=items, x=net.scale(x=x, scale=float(number)), i=np.int64([number]))
    rest = net.array_pop(input=net.slice_array(input=items, starts=(1,), ends=(9,)), index=1)
    popped = net.scope.nodes[-1].outputs[1]
    program = net.program(popped, net.slice_array_dense(input=rest, starts=(-1,)), net.array_length(x=rest))
    for results in program(np.float32([1, 2])), program.apply(program.params, np.float32([1, 2])):
        assert [each.tolist() for each in results] == [[2, 4], [3, 6], [2]]


def test_the_legacy_slice_takes_an_item_of_a_tensor_array(tmp_path):
    def multiples(x):
        items = []
        for number in paddlejax.arange(x.sum().astype("int64")):
            items.append(x * number.astype("float32"))
        return items[0]

    paddlejax.jit.save(multiples, str(tmp_path / "saved"), [paddlejax.static.InputSpec([2])])
    paddlejax.load_program(tmp_path / "saved").save(tmp_path / "old.pdmodel")
    program = schema.ProgramDesc.FromString((tmp_path / "old.pdmodel").read_bytes())
    (op,) = (each for each in program.blocks[0].ops if each.type == "read_from_array")
    (array,) = (slot.arguments for slot in op.inputs if slot.parameter == "X")
    op.type, array = "slice", list(array)
    del op.inputs[:], op.attrs[:]
    op.inputs.add(parameter="Input", arguments=array)
    for name, number in ("axes", 0), ("starts", 2), ("ends", 3), ("decrease_axis", 0):
        op.attrs.add(name=name, type=AttrType.INTS, ints=[number])
    assert paddlejax.load_program(program.SerializeToString())(np.float32([1, 2])).tolist() == [2, 4]
