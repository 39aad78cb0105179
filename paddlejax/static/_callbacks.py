"""Ops that call Python while a program runs. A program that has one is driven from the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import TensorType
from paddlejax._eager.dispatch import call
from paddlejax._eager.modes import modes
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import PyLayer
from paddlejax.static._printing import spelt
from paddlejax.tensor._operands import new_tensor


def _listed(given: Any, name: str) -> list[Tensor]:
    tensors = [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(each, Tensor) for each in tensors):
        raise InvalidType(f"{name} must be a Variable, a list of them or None")
    return tensors


def _returned(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, (list, tuple)) else [result]


def _append(function: Any, inputs: Sequence[Tensor], like: Sequence[Tensor], has_effect: bool) -> Sequence[Tensor]:
    if modes.builder is None:
        return function(*inputs)
    types = [TensorType(x._dtype, tuple([size if type(size) is int else -1 for size in x._shape])) for x in like]
    return active_block().python(function, inputs, types, has_effect)


def py_func(
    func: Callable[..., Any], x: Any, out: Any, backward_func: Any = None, skip_vars_in_backward_input: Any = None
) -> Any:
    """Have `func` compute the variables `out` from the arrays of `x` at each run.

    `backward_func` gets the inputs and outputs, but for the skipped ones, and then the outputs' gradients. It returns
    the inputs' gradients.
    """
    inputs, outputs = _listed(x, "x"), _listed(out, "out")
    skipped = set(map(id, _listed(skip_vars_in_backward_input, "skip_vars_in_backward_input")))
    kept, dtypes = [id(each) not in skipped for each in inputs + outputs], [each._dtype for each in outputs]

    class Call(PyLayer):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> list[Tensor]:
            arrays = [each.numpy() for each in tensors]
            results = _returned(func(*arrays)) if outputs else func(*arrays) and []
            if len(results or ()) != len(outputs):
                raise InvalidArgument(f"the function of py_func must return {len(outputs)} arrays, got {len(results)}")
            results = [np.asarray(each, dtype) for each, dtype in zip(results or (), dtypes)]
            ctx.arrays, ctx.count = list(itertools.compress(arrays + results, kept)), len(tensors)
            return list(map(new_tensor, results))

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> list[Tensor | None]:
            if backward_func is None:
                return [None] * ctx.count
            results = _returned(backward_func(*ctx.arrays, *[each.numpy() for each in grads]))
            return [None if each is None else new_tensor(np.asarray(each)) for each in results]

    for target, result in zip(outputs, _append(Call.apply, inputs, outputs, has_effect=True)):
        target._store(result._value())
        target.stop_gradient = result.stop_gradient or backward_func is None
    return out


def static_pylayer(
    forward_fn: Callable[..., Any], inputs: Sequence[Tensor], backward_fn: Any = None, name: str | None = None
) -> Any:
    """`forward_fn(*inputs)`, whose gradients `backward_fn` gives from those of its results. Without one they stop."""

    class Call(PyLayer):
        forward = staticmethod(lambda ctx, *tensors: forward_fn(*tensors))
        backward = staticmethod(lambda ctx, *grads: backward_fn(*grads) if backward_fn else [None] * len(inputs))

    return Call.apply(*_listed(inputs, "inputs"))


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """`input` itself, which prints `summarize` of its elements, and of its gradient's, in the `first_n` runs."""
    (input,) = _listed([input], "input")
    if (phase := print_phase.lower()) not in ("forward", "backward", "both"):
        raise InvalidArgument(f"print_phase must be forward, backward or both, got {print_phase!r}")

    def printer(name: str) -> Callable[[Tensor], None]:
        runs = itertools.count()

        def show(x: Tensor) -> None:
            if 0 < first_n <= next(runs):
                return
            elements = x._value().numpy().ravel()
            facts = {
                "lod": print_tensor_lod and "{}",
                "message": message,
                "place": str(x.place),
                "shape": print_tensor_shape and str(list(x._shape)),
                "layout": print_tensor_layout and "NCHW",
                "dtype": print_tensor_type and x._dtype.name,
                "data": f"[{spelt(elements if summarize < 0 else elements[:summarize])}]",
            }
            lines = [f"Variable: {name}"] * print_tensor_name + [f"  - {k}: {v}" for k, v in facts.items() if v]
            print("\n".join(lines), flush=True)

        return show

    show_value, show_gradient = printer(input.name), printer(f"{input.name}@GRAD")

    def run(x: Tensor) -> list[Tensor]:
        if phase != "backward":
            show_value(x)
        x = call("assign", x)
        if phase != "forward" and not x.stop_gradient:
            x.register_hook(show_gradient)
        return [x]

    return _append(run, [input], [input], has_effect=True)[0]
