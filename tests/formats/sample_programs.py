"""Graphs of one input, float32[-1, 3], that try the writers. `tools/check_writers.py` gives them to real Paddle too."""

import numpy as np

from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.scopes import Scope

INPUTS = [np.arange(1, 7, dtype="float32").reshape(2, 3) / 4, -np.arange(1, 13, dtype="float32").reshape(4, 3)]
FLOAT32, INT64 = np.dtype("float32"), np.dtype("int64")


class Builder:
    """`op("add", x=a, y=b)` appends an op and returns its first output. A region may read any outer value."""

    def __init__(self):
        self.scope, self.constants, self.parameters = Scope(), {}, {}

    def __call__(self, name, count=3, **args):
        return self._own(self.scope.emit(name, {key: self._read(arg) for key, arg in args.items()}, name, count))[0]

    def _own(self, values):
        for value in values:
            self._own(value) if isinstance(value, tuple) else self.scope.write(value, value)
        return values

    def _read(self, arg):
        if isinstance(arg, tuple):
            return tuple(map(self._read, arg))
        return self.scope.read(arg) if isinstance(arg, Value) else arg

    def constant(self, array, name=""):
        self.constants[value := Value(name)] = np.asarray(array)
        self.parameters |= {name: value} if name else {}
        return self._own([value])[0]

    def number(self, value, dtype=INT64):
        return self("full", shape=(), value=value, dtype=dtype)

    def _region(self, body, arguments=()):
        self.scope = inner = Scope(self.scope)
        yielded = self._read(tuple(body(*self._own(arguments))))
        self.scope = inner.parent
        return inner, yielded

    def branch(self, cond, true, false):
        regions = [self._region(true), self._region(false)]
        return self._own(self.scope.emit_if(self._read(cond), regions, lambda key: False, "if"))

    def repeat(self, times, body, *initial):
        """Calls `body(i, *values)` for the next values, `times` times."""

        def step(i, *values):
            following = self("add", x=i, y=self.number(1))
            return self("less_than", x=following, y=times), following, *body(i, *values)

        zero, arguments = self.number(0), [Value() for _ in range(len(initial) + 1)]
        cond, (inner, yielded) = self("less_than", x=zero, y=times), self._region(step, arguments)
        start = self._read((zero, *initial))
        return self._own(self.scope.emit_while(cond, start, inner, arguments, yielded, lambda key: False, "while"))[1:]

    def rows(self, x):
        return self("slice", input=self("shape64", input=x), axes=(0,), starts=(0,), ends=(1,), decrease_axis=(0,))

    def row(self, x, i):
        end = self("add", x=i, y=self.number(1))
        return self("slice", input=x, axes=(0,), starts=(i,), ends=(end,), decrease_axis=(0,))

    def positive(self, x):
        return self("greater_than", x=self("sum", x=x), y=self.number(0, FLOAT32))


def program(build):
    """What `build(op, x)` returns. No value but `x` has a type."""
    op, x = Builder(), Value("x", TensorType(FLOAT32, (-1, 3)))
    op.scope.write(x, x)
    outputs = tuple(build(op, x))
    graph = Graph((x,), tuple(op.scope.nodes), outputs, op.constants)
    return SavedProgram(graph, [f"y{n}" for n in range(len(outputs))], op.parameters)


def network(op, x):
    def weight(*shape):
        return op.constant(
            np.linspace(0.1, 0.5, np.prod(shape), dtype="float32").reshape(shape), f"w{len(op.constants)}"
        )

    x = op("tile", x=op("unsqueeze", x=x, axis=(2, 3)), repeat_times=(1, 1, 4, 4))
    x = op("conv2d", input=x, filter=weight(4, 3, 3, 3), paddings=(1, 1))
    x = op("batch_norm", x=x, mean=weight(4), variance=weight(4), scale=weight(4), bias=weight(4), is_test=True)
    x = op("pool2d", x=op("leaky_relu", x=x, negative_slope=0.1), kernel_size=(2, 2), strides=(2, 2))
    left, right = op("split_with_num", x=x, num=2, axis=1, count=2)
    x = op("flatten", x=op("concat", x=(op("hardswish", x=right), left), axis=1), stop_axis=3)
    x = op("add", x=op("matmul", x=x, y=weight(5, 16), transpose_y=True), y=weight(5))
    return x, op("argmax", x=x, axis=-1, dtype=INT64)


def nested_branches(op, x):
    def inner():
        few = op("less_than", x=op.rows(x), y=op.number(3))
        (y,) = op.branch(few, lambda: [op("exp", x=x)], lambda: [op("concat", x=(x, x), axis=0)])
        return y, y

    return op.branch(op.positive(x), lambda: [x, op("scale", x=x, scale=2.0)], inner)


def loop_that_swaps(op, x):
    w = op.constant(np.float32([1, 2, 3]), "w")
    return *op.repeat(op.rows(x), lambda i, a, b, c, d: (b, a, op("add", x=c, y=w), x), x, op("exp", x=x), w, x), w


def loop_that_never_runs(op, x):
    return op.repeat(op.number(0), lambda i, y: [op("exp", x=y)], x)


def nested_loops_that_grow(op, x):
    def inner(j, y):
        return op.branch(op.positive(x), lambda: [op("concat", x=(y, op.row(x, j)), axis=0)], lambda: [y])

    return op.repeat(op.rows(x), lambda i, y: op.repeat(i, inner, y), op.constant(np.float32([7])))


def loop_variable_without_a_start(op, x):
    return op.repeat(op.rows(x), lambda i, last: [op("argmax", x=op.row(x, i), axis=0, dtype=INT64)], None)


def _append(op, array, x):
    return op("array_write", array=array, x=x, i=op("array_length", x=array))


def array_filled_by_a_loop(op, x):
    def step(i, array):
        array = _append(op, array, row := op.row(x, i))
        return op.branch(op.positive(row), lambda: [_append(op, array, op("exp", x=row))], lambda: [array])

    (array,) = op.repeat(op.rows(x), step, op("create_array"))
    return (
        op("array_to_tensor", x=array, use_stack=True),
        op("array_read", array=array, i=1),
        op("array_length", x=array),
    )


def two_arrays(op, x):
    def step(i, a, b):
        return _append(op, a, op.row(x, i)), _append(op, _append(op, b, op("exp", x=op.row(x, i))), op.row(x, i))

    return [
        op("array_to_tensor", x=each) for each in op.repeat(op.rows(x), step, op("create_array"), op("create_array"))
    ]


def array_made_in_each_turn(op, x):
    def step(i, total):
        (array,) = op.repeat(
            op("add", x=i, y=op.number(1)), lambda j, a: [_append(op, a, op.row(x, j))], op("create_array")
        )
        return [op("add", x=total, y=op("sum", x=op("array_to_tensor", x=array)))]

    return op.repeat(op.rows(x), step, op.number(0, FLOAT32))


def array_made_in_a_branch(op, x):
    def made(*items):
        array = op("create_array")
        for item in items:
            array = _append(op, array, item)
        return [array]

    (array,) = op.branch(op.positive(x), lambda: made(x), lambda: made(x, x))
    return [op("array_to_tensor", x=array)]


def tensors_as_attributes(op, x):
    rows, one = op.rows(x), op("sign", x=op.rows(x))
    return (
        op("reshape", x=x, shape=(3, rows)),
        op("expand", x=op("sum", x=x, axis=(0,)), shape=(rows, 3)),
        op("tile", x=x, repeat_times=(rows, 1)),
        op("full_with_tensor", value=op("sum", x=x), shape=(rows, 2), dtype=FLOAT32),
        op("slice", input=x, axes=(0, 1), starts=(one, 0), ends=(rows, 2**63 - 1)),
        op("scale", x=x, scale=op("max", x=x)),
        op("clip", x=x, min=op("mean", x=x), max=1.0),
        op("arange", start=op.number(0), end=rows, step=one, dtype=FLOAT32),
        op("topk", x=x, k=one),
        op("concat", x=(x, x), axis=one),
    )


def constants(op, x):
    arrays = [
        np.float32(0.1),
        np.float64([0.1, 0.2]),
        np.int64([2**60 + 1]),
        np.int32([[1, 2]]),
        np.array([True, False]),
    ]
    arrays += [np.float32([np.nan, -np.inf]), np.float64(0.1), np.arange(999, dtype="float32"), np.array(True)]
    return [x, x, *map(op.constant, arrays)]


def backward_slices(op, x):
    bounds = {"axes": (0, 1), "starts": (-1, 2), "ends": (-(2**31), 0)}
    values = op("strided_slice", x=x, strides=(-1, -1), **bounds)
    return (
        values,
        op("strided_slice", x=x, axes=(0,), starts=(op.rows(x),), ends=(-99,), strides=(-2,)),
        op("set_value_with_tensor", x=x, values=op("exp", x=values), steps=(-1, -1), **bounds),
        op("set_value", x=x, values=(5.0, 6.0), shape=(2,), steps=(-1, -1), **bounds),
    )


def legacy_meanings(op, x):
    image = op("tile", x=op("unsqueeze", x=x, axis=(1, 3)), repeat_times=(1, 2, 1, 4))
    sizes = op("_scaled_sizes", x=image, scale=1.5, data_format="NCHW")
    bounds = {"axes": (0, 1), "starts": (1, 0), "ends": (2, 3), "strides": (1, 2)}
    return (
        op("_align_at_axis", x=op.constant(np.float32([1, 2])), y=image, axis=1),
        *(op("_flatten_to_matrix", x=image, axis=axis) for axis in (0, 2, 4)),
        op("nearest_interp", x=image, out_size=sizes, interp_method="nearest", align_corners=False),
        op("_pad2d", x=image, paddings=(1, 0, 2, 1), mode="edge"),
        op("_pad2d", x=image, paddings=op("shape", input=image), pad_value=2.0, data_format="NHWC"),
        op("_strided_slice_and_drop", x=x, decrease_axes=(0,), **bounds),
    )


def unique_in_order_of_occurrence(op, x):
    numbers = op.constant(np.int64([3, 1, 3, 2, 1, 3]), "numbers")
    outputs = op.scope.emit("unique", {"x": numbers, "dtype": np.dtype("int32")}, "unique")
    return [*outputs, op("round", x=op("scale", x=x, scale=2.0))]


def quantised(op, x):
    scale, zero = op.constant(np.float32([2]), "scale"), op.constant(np.float32([0]), "zero")
    levels = op("quantize_linear", x=x, scale=scale, zero_point=zero, quant_axis=-1)
    return [op("dequantize_linear", x=levels, scale=scale, zero_point=zero, quant_axis=-1)]


SAMPLES = {
    each.__name__: each
    for each in (
        network,
        nested_branches,
        loop_that_swaps,
        loop_that_never_runs,
        nested_loops_that_grow,
        loop_variable_without_a_start,
        array_filled_by_a_loop,
        two_arrays,
        array_made_in_each_turn,
        array_made_in_a_branch,
        tensors_as_attributes,
        constants,
        backward_slices,
        legacy_meanings,
        unique_in_order_of_occurrence,
        quantised,
    )
}
