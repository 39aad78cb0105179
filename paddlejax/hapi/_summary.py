"""Tables of a network's layers, from one forward pass."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax import nn
from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import no_grad
from paddlejax.static import InputSpec

Call = tuple[nn.Layer, tuple[Any, ...], Any]


def _calls(net: nn.Layer, layers: Sequence[nn.Layer], inputs: Any) -> list[Call]:
    """Each call of one of `layers`, with its inputs and outputs, when `net` runs in eval mode."""
    require_dynamic("a summary")
    calls: list[Call] = []
    hooks = [each.register_forward_post_hook(lambda *call: calls.append(call)) for each in layers]
    modes = [(each, each.training) for each in net.sublayers(include_self=True)]
    try:
        with no_grad():
            net.eval()
            net(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
        if modes[0][1]:
            net.train()  # A subclass's may undo what its `eval` did.
        for layer, training in modes:
            layer.training = training
    return calls


def _example(size: Any, dtypes: Any) -> Any:
    """Ones for a shape or an InputSpec, or a list of those for a list. An unknown size is 1."""
    if isinstance(size, InputSpec):
        size, dtypes = size.shape, dtypes or size.dtype
    if not isinstance(size := (size,) if isinstance(size, int) else size, (list, tuple)):
        raise InvalidArgument(f"input_size must be a shape, an InputSpec or a list of those, got {size!r}")
    if all(each is None or isinstance(each, int) for each in size):
        return T.ones([1 if each in (None, -1) else each for each in size], jax.tree.leaves([dtypes, "float32"])[0])
    return list(map(_example, size, dtypes if isinstance(dtypes, (list, tuple)) else [dtypes] * len(size)))


def _shapes(nest: Any) -> Any:
    return (
        list(nest.shape)
        if isinstance(nest, Tensor)
        else [_shapes(x) for x in jax.tree.leaves(nest) if isinstance(x, Tensor)]
    )


def _count(parameters: Sequence[Tensor]) -> int:
    return sum(each.size for each in parameters)


def _print_table(rows: Sequence[Sequence[Any]], totals: Mapping[str, Any]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    head, *body = ["   ".join(str(cell).ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]
    rule = "=" * (sum(widths) + 3 * len(widths) - 3)
    print(head, rule, *body, rule, *[f"{name}: {value:,}" for name, value in totals.items()], sep="\n")


def summary(net: nn.Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, Any]:
    """Print each layer's shapes and parameters for `input`, or for ones of `input_size`. Returns the totals."""
    if input is None and input_size is None:
        raise InvalidArgument("summary needs an input or an input_size")
    if input is None:
        input = given if isinstance(given := _example(input_size, dtypes), list) else [given]
    else:
        input = [input]
    containers = (nn.Sequential, nn.LayerList)
    layers, seen = [each for each in net.sublayers() if not isinstance(each, containers)] or [net], Counter[str]()
    rows: list[Sequence[Any]] = [("Layer (type)", "Input Shape", "Output Shape", "Param #")]
    for layer, inputs, outputs in _calls(net, layers, input):
        seen[kind := type(layer).__name__] += 1
        rows.append((f"{kind}-{seen[kind]}", _shapes(inputs), _shapes(outputs), f"{_count(layer.parameters(False)):,}"))
    total, trainable = _count(net.parameters()), _count([each for each in net.parameters() if each.trainable])
    _print_table(
        rows, {"Total params": total, "Trainable params": trainable, "Non-trainable params": total - trainable}
    )
    return {"total_params": np.int64(total), "trainable_params": np.int64(trainable)}


def _convolution(layer: Any, x: Tensor, y: Tensor) -> int:
    return y.size * (layer._in_channels // layer._groups * math.prod(layer.weight.shape[2:]) + (layer.bias is not None))


def _adaptive_pooling(layer: Any, x: Tensor, y: Tensor) -> int:
    return y.size * (math.prod(before // after for before, after in zip(x.shape[2:], y.shape[2:])) + 1)


# As in Paddle, a multiplication with its addition counts once, and any other class counts as nothing.
_COSTS: dict[type, Callable[[Any, Tensor, Tensor], int]] = {
    **{getattr(nn, f"Conv{n}D{kind}"): _convolution for n in (1, 2, 3) for kind in ("", "Transpose")},
    **{getattr(nn, f"AvgPool{n}D"): lambda layer, x, y: y.size for n in (1, 2, 3)},
    **{getattr(nn, f"AdaptiveAvgPool{n}D"): _adaptive_pooling for n in (1, 2, 3)},
    **dict.fromkeys([nn.BatchNorm, nn.BatchNorm2D], lambda layer, x, y: 2 * x.size),
    nn.LeakyReLU: lambda layer, x, y: x.size,
    nn.Linear: lambda layer, x, y: y.size * layer.weight.shape[0],
}


def flops(
    net: nn.Layer, input_size: Sequence[int], custom_ops: Mapping[type, Any] | None = None, print_detail: bool = False
) -> int:
    """The multiply-adds of one forward pass. `custom_ops[cls](layer, inputs, outputs)` adds to `layer.total_ops`."""
    if not isinstance(net, nn.Layer):
        raise InvalidType(f"flops takes a Layer, got {type(net).__name__}")
    leaves = [each for each in net.sublayers(include_self=True) if not each.sublayers()]
    rows: list[Sequence[Any]] = [("Layer Name", "Input Shape", "Output Shape", "Params", "Flops")]
    for layer, inputs, outputs in _calls(net, leaves, [_example(input_size, None)]):
        if count := (custom_ops or {}).get(type(layer)):
            layer.total_ops = T.zeros([1], "int64")
            count(layer, inputs, outputs)
            cost = int(layer.total_ops)
            del layer.total_ops
        else:
            cost = _COSTS[type(layer)](layer, inputs[0], outputs) if type(layer) in _COSTS else 0
        rows.append((layer.full_name(), _shapes(inputs[:1]), _shapes(outputs), _count(layer.parameters()), cost))
    total = sum(row[-1] for row in rows[1:])
    if print_detail:
        _print_table(rows, {})
    print(f"Total Flops: {total}     Total Params: {_count(net.parameters())}")
    return total
