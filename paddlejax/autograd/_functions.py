"""The functional ways to take gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager import tape
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._gradients import refuse_dump

Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: Any, name: str) -> list[Tensor]:
    found = list(tensors) if isinstance(tensors, (list, tuple, set)) else [tensors]
    if not found or not all(isinstance(each, Tensor) for each in found):
        raise AssertionError(f"{name} must be a Tensor or a list of at least one")
    return found


def _seeds(given: Any, outputs: list[Tensor], name: str) -> list[Tensor | None]:
    seeds = [None] * len(outputs) if given is None else list(given) if isinstance(given, (list, tuple)) else [given]
    if len(seeds) != len(outputs):
        raise AssertionError(f"{name} must have one entry for each of the {len(outputs)} outputs, got {len(seeds)}")
    return seeds


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    *,
    dump_backward_graph_path: Any = None,
) -> None:
    """`Tensor.backward` for several tensors at once."""
    refuse_dump(dump_backward_graph_path)
    outputs = _listed(tensors, "tensors")
    tape.backward(outputs, _seeds(grad_tensors, outputs, "grad_tensors"), retain_graph or create_graph, create_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    *,
    dump_backward_graph_path: Any = None,
) -> list[Tensor | None]:
    """The gradients of the sum of `outputs` for each of `inputs`, leaving every `grad` alone.

    With `create_graph` they can be differentiated in turn. Nothing flows back through `no_grad_vars`.

    >>> x = paddle.to_tensor(3.0, stop_gradient=False)
    >>> paddle.grad(x * x, x)[0].item()
    6.0
    """
    refuse_dump(dump_backward_graph_path)
    if not only_inputs:
        raise Unimplemented("grad with only_inputs=False; call backward instead")
    ends, starts = _listed(outputs, "outputs"), _listed(inputs, "inputs")
    blocked = (
        []
        if no_grad_vars is None or (isinstance(no_grad_vars, (list, tuple, set)) and not no_grad_vars)
        else _listed(no_grad_vars, "no_grad_vars")
    )
    retain = create_graph if retain_graph is None else retain_graph
    results = tape.gradients(ends, starts, _seeds(grad_outputs, ends, "grad_outputs"), retain, create_graph, blocked)
    for index, result in enumerate(results):
        if result is None and not allow_unused:
            raise InvalidArgument(f"the outputs do not depend on input {index}; pass allow_unused=True to get None")
    return results
