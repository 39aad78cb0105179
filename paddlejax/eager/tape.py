"""Walks the tape backwards. Each gradient is recorded like any op, so it can be differentiated in turn."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from paddlejax.core.errors import Fatal, InvalidArgument, PreconditionNotMet
from paddlejax.eager.dispatch import Node, call, edge_of, taped
from paddlejax.eager.forms import Form
from paddlejax.eager.graph_mode import require_dynamic
from paddlejax.eager.modes import casting, grad_mode, modes
from paddlejax.eager.recording import Cell, record, updating
from paddlejax.eager.tensor import Tensor, from_array, wrap

_hook_numbers = itertools.count()
# By owner, what is called at the end of `backward` with the ids of the leaves that it reached.
after_backward: dict[Any, Callable[[Collection[int]], None]] = {}
_running = threading.local()


class Zeros(Cell):
    """What `clear_grad` leaves. The next gradient replaces it, instead of being added to it."""

    __slots__ = ()


@functools.lru_cache(maxsize=1024)
def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


def clear_gradient(tensor: Tensor, set_to_zero: bool) -> None:
    if tensor._grad is not None and set_to_zero:
        tensor._grad._store(Zeros(_zeros(*tensor._grad._cell.type), tensor._grad._cell.type))
        tensor._grad._origin = None
    else:
        tensor._grad = None


def backward(outputs: Sequence[Tensor], seeds: Sequence[Tensor | None], retain: bool, create: bool = False) -> None:
    """Add the gradients of `outputs` to the `grad` of the leaves that they came from."""
    require_dynamic("backward")
    outermost = not hasattr(_running, "reached")  # A PyLayer may run a pass inside this one.
    reached = vars(_running).setdefault("reached", set())
    try:
        with grad_mode(create), casting(None), updating():
            for leaf, gradient in _propagate(outputs, seeds, retain, create, None, ()).values():
                accumulate(leaf, _after_hooks(gradient, leaf._hooks), create)
                reached.add(id(leaf))
    finally:
        if outermost:
            del _running.reached
    for callback in list(after_backward.values()) if outermost else ():
        callback(reached)


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain: bool,
    create: bool,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """The gradients of `outputs` with respect to `inputs`, or None for one that they don't depend on."""
    if modes.builder is not None:
        return modes.builder.gradients(outputs, inputs, seeds, create, blocked)
    targets = [_key(edge_of(each)) for each in inputs]
    with grad_mode(create), casting(None):
        found = _propagate(outputs, seeds, retain, create, set(targets), {_key(edge_of(each)) for each in blocked})
        return [call("assign", found[key][1]) if key in found else None for key in targets]


def accumulate(tensor: Tensor, gradient: Tensor, create: bool = False) -> None:
    """Add to `tensor.grad`, in place."""
    if tensor._grad_dtype is not None:
        gradient = call("cast", gradient, dtype=tensor._grad_dtype)
    if tensor._grad is None or type(tensor._grad._value()) is Zeros:  # Whoever kept a cleared gradient keeps zeros.
        tensor._grad = wrap(gradient._value())
        tensor._grad.stop_gradient = False
    else:
        gradient = call("add", tensor._grad, gradient)
        tensor._grad._store(gradient._value())
    tensor._grad._origin = gradient._origin if create else None


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self._number = hooks, next(_hook_numbers)
        hooks[self._number] = hook

    def remove(self) -> bool:
        """Take the hook off; False if it was off already."""
        return self._hooks.pop(self._number, None) is not None


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` with the tensor's summed gradient in each backward pass; what it returns replaces that."""
    require_dynamic("a gradient hook")
    if tensor.stop_gradient:
        raise PreconditionNotMet("a hook cannot be registered on a tensor that stops gradients")
    if type(tensor._origin) is not tuple:
        tensor._hooks = tensor._hooks or {}
        return HookHandle(tensor._hooks, hook)
    node, index = tensor._origin
    node.hooks = node.hooks or {}
    return HookHandle(node.hooks.setdefault(index, {}), hook)


def retain_grads(tensor: Tensor) -> None:
    """Have `backward` fill in `grad` for this intermediate result too."""
    if type(tensor._origin) is tuple:
        node, index = tensor._origin
        node.hooks = node.hooks or {}
        node.hooks[~index] = weakref.ref(tensor)


def _key(edge: Any) -> Any:
    return id(edge) if isinstance(edge, Tensor) else edge


def _after_hooks(gradient: Tensor, hooks: dict[int, Any] | None) -> Tensor:
    for hook in list(hooks.values()) if hooks else ():
        if (changed := hook(call("assign", gradient))) is not None:  # A copy, since others may share the gradient.
            gradient = _fitted(changed, gradient._cell.type, "a hook's result")
    return gradient


def _fitted(gradient: Any, type: Any, what: str) -> Tensor:
    if not isinstance(gradient, Tensor) or gradient._shape != type[0]:
        got = list(gradient._shape) if isinstance(gradient, Tensor) else gradient.__class__.__name__
        raise InvalidArgument(f"{what} must be a Tensor of shape {list(type[0])}, got {got}")
    return gradient if gradient._dtype == type[1] else call("cast", gradient, dtype=type[1])


def _nodes_behind(edges: Sequence[Any]) -> list[Node]:
    """Latest first, which puts every node after all that read its results."""
    pending = [edge[0] for edge in edges if type(edge) is tuple]
    nodes = set(pending)
    while pending:
        for edge in pending.pop().edges:
            if type(edge) is tuple and edge[0] not in nodes:
                nodes.add(edge[0])
                pending.append(edge[0])
    return sorted(nodes, key=lambda node: -node.order)


def _propagate(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain: bool,
    create: bool,
    targets: Collection[Any] | None,
    blocked: Collection[Any],
) -> dict[Any, tuple[Any, Tensor]]:
    """By key, each target's edge and gradient. Without `targets`, every leaf is one."""
    nodes = _nodes_behind(list(map(edge_of, outputs)))
    useful: set[Node] = set()

    def leads_on(edge: Any) -> bool:
        if edge is None or targets is None:
            return edge is not None
        return _key(edge) not in blocked and (_key(edge) in targets or (type(edge) is tuple and edge[0] in useful))

    for node in reversed(nodes) if targets is not None else ():
        if not node.edges or any(map(leads_on, node.edges)):
            useful.add(node)
    arrived: dict[Node, dict[int, Tensor]] = {}
    leaves: dict[Any, tuple[Any, Tensor]] = {}

    def send(edge: Any, gradient: Tensor) -> None:
        if type(edge) is tuple:
            sums = arrived.setdefault(edge[0], {})
            sums[edge[1]] = call("add", sums[edge[1]], gradient) if edge[1] in sums else gradient
        else:
            leaves[id(edge)] = edge, call("add", leaves[id(edge)][1], gradient) if id(edge) in leaves else gradient

    for output, seed in zip(outputs, seeds):
        if leads_on(edge := edge_of(output)):
            kind = output._cell.type
            send(edge, from_array(np.ones(*kind)) if seed is None else _fitted(seed, kind, "an output's gradient"))
    found = {}
    for node in nodes:
        if not (sums := arrived.pop(node, None)):
            continue
        for index in sums if node.hooks or targets else ():
            sums[index] = _after_hooks(sums[index], (node.hooks or {}).get(index))
            if targets and (node, index) in targets:
                found[node, index] = (node, index), sums[index]
            elif not targets and node.hooks and ~index in node.hooks and (holder := node.hooks[~index]()) is not None:
                accumulate(holder, sums[index], create)
        if targets is not None and node not in useful:
            continue
        if not node.edges:
            raise Fatal(f"{node.form.name} was freed by an earlier backward pass; pass retain_graph=True")
        wanted = tuple([index for index, edge in enumerate(node.edges) if leads_on(edge)])
        for index, gradient in zip(wanted, _pull(node, sums, wanted, create)):
            if gradient is not None:
                send(node.edges[index], gradient)
        if not retain:
            node.inputs = node.edges = ()
    return found | leaves


def _pull(node: Node, sums: dict[int, Tensor], wanted: tuple[int, ...], create: bool) -> Sequence[Tensor | None]:
    if not isinstance(node.form, Form):  # A PyLayer.
        results, name = node.form.pull(sums), f"a gradient from {node.form.name}.backward"
        return [None if results[n] is None else _fitted(results[n], node.inputs[n].type, name) for n in wanted]
    given = tuple(sorted(sums))
    form, cells = node.form.backward(wanted, given), [*node.inputs, *[sums[index]._value() for index in given]]
    edges = [*node.edges, *[edge_of(sums[index]) for index in given]] if create else None
    results = taped(form, cells, edges, record(form, cells, edges))
    return [None if n in form.unreached else each for n, each in enumerate(results)] if form.unreached else results
