"""Evaluates the lines of `cases/*.txt` with either paddlejax or real Paddle.

A line is Python statements that end in an expression. Besides `paddle`, `nn`, `F` and `np`, it may use `Inputs`'
public methods. `tools/record_snippets.py` stores what real Paddle gives in `answers/`.
"""

import ast
import math
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def lines_of(path):
    return [line for line in path.read_text(encoding="utf-8").splitlines() if line and not line.startswith("#")]


class Inputs:
    def __init__(self, paddle):
        self._paddle, self._random = paddle, np.random.RandomState(7)

    def t(self, data, dtype=None):
        """These values."""
        return self._paddle.to_tensor(data, dtype)

    def f(self, *shape, low=-2, high=2, dtype="float32"):
        """Floats, no two of them close."""
        count = math.prod(shape)
        steps = (self._random.permutation(count) + self._random.uniform(0.2, 0.8, count)) / max(count, 1)
        return self.t((low + (high - low) * steps).reshape(shape).astype("float32")).astype(dtype)

    def u(self, *shape):
        """Floats between 0 and 1."""
        return self.f(*shape, low=0.05, high=0.95)

    def i(self, *shape, low=0, high=5, dtype="int64"):
        """Integers, or bools."""
        return self.t(self._random.randint(low, high, shape).astype(dtype))

    def set(self, layer):
        """The layer, with its trainable parameters drawn here."""
        for parameter in layer.parameters():
            if not parameter.stop_gradient:
                parameter.set_value(self.f(*parameter.shape, low=-1, high=1).astype(parameter.dtype))
        return layer

    def d(self, function, *inputs):
        """The function's result, and the gradients of a weighted sum of it for each input."""
        for each in inputs:
            each.stop_gradient = False
        result = function(*inputs)
        first = result[0] if isinstance(result, (list, tuple)) else result
        (first * self.u(*first.shape).astype(first.dtype)).sum().backward()
        return result, [each.grad.detach() for each in inputs]


def evaluate(paddle, line, inputs=None):
    """The line's value."""
    inputs = inputs or Inputs(paddle)
    scope = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": np}
    scope |= {name: getattr(inputs, name) for name in dir(type(inputs)) if not name.startswith("_")}
    *statements, last = ast.parse(line).body
    with paddle.utils.unique_name.guard():
        exec(compile(ast.Module(statements, []), "<case>", "exec"), scope)
        return eval(compile(ast.Expression(last.value), "<case>", "eval"), scope)


def outcome(paddle, line, evaluate=evaluate):
    """The line's value as plain data, or the built-in class of its error."""
    try:
        return _plain(evaluate(paddle, line), paddle)
    except Exception as error:
        kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        return {"raises": kind.__name__, "error": error}


def _plain(value, paddle):
    if isinstance(value, paddle.Tensor):
        array = (value.astype("float32") if value.dtype == paddle.bfloat16 else value).numpy()
        return {f"{value.dtype}{list(value.shape)}{'' if value.stop_gradient else ' with gradient'}": _flat(array)}
    if isinstance(value, (np.ndarray, np.generic)):
        return {f"{value.dtype}{list(value.shape)}": _flat(value)}
    if isinstance(value, dict):
        return {str(key): _plain(each, paddle) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(each, paddle) for each in value]
    return value if value is None or isinstance(value, (int, float, str)) else str(value)


def _flat(array):
    flat = np.ravel([array.real, array.imag] if array.dtype.kind == "c" else array).tolist()
    return [float(f"{each:.7g}") if isinstance(each, float) else each for each in flat]
