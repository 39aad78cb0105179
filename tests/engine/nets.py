"""Small graphs for the engine's tests."""

import numpy as np

from paddlejax import LoadedProgram
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._formats.saved import SavedProgram
from paddlejax._formats.scopes import Scope


def randn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


class Net:
    """`net.relu(x=value)` appends that op. Arrays among the arguments become parameters."""

    def __init__(self, parent=None):
        self.scope = Scope(parent and parent.scope)
        self.inputs, self.constants = [], parent.constants if parent else {}
        self.root = parent.root if parent else self.scope

    def input(self, *shape, dtype="float32"):
        self.inputs.append(Value(f"x{len(self.inputs)}", TensorType(np.dtype(dtype), shape)))
        self.scope.write(self.inputs[-1], self.inputs[-1])
        return self.inputs[-1]

    def weight(self, *shape):
        return randn(*shape, seed=len(self.constants) + 1) / np.float32(np.prod(shape[1:]) ** 0.5)

    def read(self, arg):
        if isinstance(arg, np.ndarray):
            value = Value(f"w{len(self.constants)}", TensorType(arg.dtype, arg.shape))
            self.constants[value] = arg
            self.root.write(value, arg := value)
        if isinstance(arg, tuple):
            return tuple(map(self.read, arg))
        return self.scope.read(arg) if isinstance(arg, Value) else arg

    def _bound(self, values):
        for value in values:
            if value:
                self.scope.write(value, value)
        return values

    def __getattr__(self, op):
        def emit(count=0, **args):
            first = self.scope.emit(op, {name: self.read(arg) for name, arg in args.items()}, f"op {op}", count)[0]
            return self._bound(first) if isinstance(first, tuple) else self._bound([first])[0]

        return emit

    def conv(self, x, cin, cout, k=3, stride=1, groups=1, **args):
        args = {"paddings": (k // 2, k // 2), "strides": (stride, stride), "groups": groups} | args
        return self.conv2d(input=x, filter=self.weight(cout, cin // groups, k, k), **args)

    def norm(self, x, channels):
        mean, variance, scale, bias = (self.weight(channels) for _ in range(4))
        return self.batch_norm(x=x, mean=mean, variance=abs(variance) + 0.5, scale=scale, bias=bias, is_test=True)

    def cond(self, condition, true, false):
        branches = [(inner.scope, [inner.read(body(inner))]) for inner, body in ((Net(self), true), (Net(self), false))]
        return self._bound(self.scope.emit_if(self.read(condition), branches, lambda key: False, "op if"))[0]

    def loop(self, condition, initial, body):
        inner = Net(self)
        arguments = inner._bound([Value() for _ in initial])
        yielded = inner.read(tuple(body(inner, *arguments)))
        start = self.read(condition), self.read(tuple(initial))
        return self._bound(self.scope.emit_while(*start, inner.scope, arguments, yielded, lambda _: False, "op while"))

    def graph(self, *outputs):
        return Graph(tuple(self.inputs), tuple(self.scope.nodes), outputs, self.constants)

    def program(self, *outputs, fuse=True):
        names, parameters = [f"y{n}" for n in range(len(outputs))], {value.name: value for value in self.constants}
        return LoadedProgram(SavedProgram(self.graph(*outputs), names, parameters, format="PIR"), "net", fuse=fuse)


def detector(**options):
    """Strides, depthwise and transposed convolutions, pooling, squeeze-and-excite and upsampling."""
    net = Net()
    fine = net.hardswish(x=net.norm(net.conv(net.input(-1, 3, -1, -1), 3, 8, stride=2), 8))
    x = net.multiply(x=net.weight(1), y=net.add(x=net.conv(fine, 8, 8, 5, groups=8), y=net.weight(8, 1, 1)))
    x = net.pool2d(x=net.conv(x, 8, 8, 1), kernel_size=(3, 3), strides=(2, 2), paddings=(1, 1))
    gate = net.pool2d(x=x, kernel_size=(1, 1), adaptive=True, pooling_type="avg")
    x = net.multiply(x=x, y=net.sigmoid(x=net.conv(gate, 8, 8, 1)))
    x = net.pool2d(x=x, kernel_size=(3, 3), paddings=(1, 1), pooling_type="avg")
    x = net.concat(x=(fine, net.nearest_interp(x=x, scale=(2.0, 2.0), align_corners=False)), axis=1)
    return net.program(net.conv2d_transpose(x=x, filter=net.weight(16, 2, 2, 2), strides=(2, 2)), **options)


def attention():
    """Embeddings, shape arithmetic, and products and a softmax along the length."""
    net = Net()
    x = net.layer_norm(x=net.embedding(x=net.input(-1, -1, dtype="int64"), weight=net.weight(11, 8)), begin_norm_axis=2)
    length = net.slice(input=net.shape(input=x), axes=(0,), starts=(1,), ends=(2,))
    heads = net.transpose(x=net.reshape(x=x, shape=(0, length, 2, 4)), perm=(0, 2, 1, 3))
    mixed = net.matmul(x=net.softmax(x=net.matmul(x=heads, y=heads, transpose_y=True)), y=heads)
    return net.program(mixed, net.mean(x=x, axis=(1,)), net.argmax(x=x, axis=1))
