"""Walks the tape backwards. Each gradient is recorded like any op, so it can be differentiated in turn."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import Fatal, InvalidArgument, PreconditionNotMet
from paddlejax._eager import rows, sharding
from paddlejax._eager.dispatch import TapeNode, call, edge_of, taped
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import casting, grad_mode, modes
from paddlejax._eager.recording import flush, record, updating
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.traced import TracedArray, array_of, is_traced, lazy_array_of, with_gradient
from paddlejax._eager.typed import TypedOp
from paddlejax._engine import devices, policy
from paddlejax._engine.arrays import ArrayType
from paddlejax._engine.jax_compat import default_device

Hook = Callable[[Tensor], Tensor | None]

_NOTHING: dict[int, Tensor] = {}
_hook_numbers = itertools.count()
# By owner, what is called at the end of `backward` with the ids of the leaves that it reached.
after_backward: dict[Any, Callable[[Collection[int]], None]] = {}
_running = threading.local()


class Zeros(LazyArray):
    """What `clear_grad` leaves. The next gradient replaces it, instead of being added to it."""

    __slots__ = ()


@functools.lru_cache(maxsize=1024)
def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _cleared(type: ArrayType) -> Zeros:
    return Zeros(_zeros(*type), type)


def clear_gradient(tensor: Tensor, set_to_zero: bool) -> None:
    if tensor._grad is not None and set_to_zero and tensor._grad._rows is None:  # A sparse one has no rows left.
        tensor._grad._store(_cleared(tensor._grad._lazy.type))
        tensor._grad._origin = None
    else:
        tensor._grad = None


def backward(outputs: Sequence[Tensor], seeds: Sequence[Tensor | None], retain: bool, create: bool = False) -> None:
    """Add the gradients of `outputs` to the `grad` of the leaves that they came from."""
    require_dynamic("backward")
    outer = getattr(_running, "reached", None)  # A PyLayer may run a pass inside this one.
    outermost, reached = outer is None, set[int]() if outer is None else outer
    try:
        _running.reached = reached
        with updating():
            (walk := _Pass(retain, create, reached)).run(outputs, seeds)
        _running.reached = outer
    except BaseException:  # Ctrl-C could cut into a `finally`.
        _running.reached = outer
        raise
    for callback in list(after_backward.values()) if outermost else ():
        callback(reached)
    # In one executable, all micro-batches would hold their activations at once.
    if outermost and not retain and (walk.is_micro_batch or _gains_a_head_start(len(reached))):
        flush()


def _gains_a_head_start(weights: int) -> bool:
    """Whether the gradients should be under way while Python records the update. On a mesh they overlap its traffic."""
    return weights >= policy.MANY_WEIGHTS and not sharding.in_use and not devices.is_cpu(default_device())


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
    partial = _PartialPass(retain, create, outputs, set(targets), {_key(edge_of(each)) for each in blocked})
    partial.run(outputs, seeds)
    with grad_mode(create), casting(None):
        return [call("assign", partial.found[key]) if key in partial.found else None for key in targets]


def accumulate(tensor: Tensor, gradient: Tensor, create: bool = False) -> None:
    """Add to `tensor.grad`, in place."""
    if tensor._grad_dtype is not None:
        gradient = rows.marked(call("cast", gradient, dtype=tensor._grad_dtype), gradient._rows)
    if tensor._grad is None or type(tensor._grad._value()) is Zeros:  # Whoever kept a cleared gradient keeps zeros.
        kept = tensor._grad if gradient._rows is None else None
        tensor._grad = wrap(_cleared(gradient._lazy.type) if kept is None else kept._lazy)
        tensor._grad.stop_gradient = False
    else:
        gradient, tensor._accumulates = rows.total(tensor._grad, gradient), True
    tensor._grad._store(gradient._value())
    tensor._grad._origin, tensor._grad._rows = gradient._origin if create else None, gradient._rows


class _Lookup(NamedTuple):
    """Stands on the tape for a sparse embedding. As in Paddle, its gradient does not leave out `padding_idx`."""

    ids: Tensor
    table: ArrayType
    name: str = "embedding"

    def pull(self, given: Tensor) -> Tensor:
        (height, _), dtype = self.table
        return rows.of_lookup(self.ids, given if given._dtype == dtype else call("cast", given, dtype=dtype), height)


def give_row_gradient(result: Tensor, ids: Tensor, table: Tensor) -> None:
    """Have the lookup that made `result` send rows to `table`, if that is a leaf on the tape."""
    if type(result._origin) is tuple and isinstance(leaf := edge_of(table), Tensor) and not is_traced(result):
        result._origin = TapeNode(_Lookup(wrap(ids._value()), table._lazy.type), (), [leaf]), 0


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self._hooks, self._number = hooks, next(_hook_numbers)
        hooks[self._number] = hook

    def remove(self) -> bool:
        """Take the hook off; False if it was off already."""
        return self._hooks.pop(self._number, None) is not None


def register_hook(tensor: Tensor, hook: Hook) -> HookHandle:
    """Call `hook` with the tensor's summed gradient in each backward pass. It may edit that, or return another."""
    require_dynamic("a gradient hook")
    if tensor.stop_gradient:
        raise PreconditionNotMet("a hook cannot be registered on a tensor that stops gradients")
    if type(tensor._origin) is not tuple:
        tensor._hooks = tensor._hooks or {}
        handle = HookHandle(tensor._hooks, hook)
    else:
        node, index = tensor._origin
        node.hooks = node.hooks or {}
        handle = HookHandle(node.hooks, (index, hook))
    if is_traced(tensor):
        hook_for_jax(tensor, lambda: [hook] if handle._number in handle._hooks else [])
    return handle


def hook_for_jax(tensor: Tensor, hooks: Callable[[], Iterable[Hook]]) -> None:
    """Have JAX call `hooks()` on the gradient from the later uses of a traced tensor."""
    lazy: Any = tensor._value()

    def pull(_: None, gradients: Sequence[Any]) -> list[Any]:
        with grad_mode(False):
            given = wrap(lazy_array_of(gradients[0].conj(), lazy.type[1]))
            result = functools.reduce(_Pass(False, False, set())._hooked, hooks(), given)
        return [array_of(result._value(), None).conj()]

    (tracer,) = with_gradient([lazy.tracer], [array_of(lazy, None)], None, pull)
    linked = TracedArray(tracer, lazy.type[1])
    linked.leaf = lazy.leaf
    tensor._store(linked)


def retain_grads(tensor: Tensor) -> None:
    """Have each backward pass leave its gradient in the `grad` of this intermediate result."""
    holder = weakref.ref(tensor)

    def keep(gradient: Tensor) -> None:
        if (alive := holder()) is not None:
            alive._grad = None
            accumulate(alive, gradient, create=True)

    if type(tensor._origin) is tuple:
        node, index = tensor._origin
        node.hooks = node.hooks or {}
        HookHandle(node.hooks, (index, keep))


def _key(edge: Any) -> Any:
    return id(edge) if isinstance(edge, Tensor) else edge


def _fitted(gradient: Any, type: Any, what: str) -> Tensor:
    if not isinstance(gradient, Tensor) or gradient._shape != type[0]:
        got = list(gradient._shape) if isinstance(gradient, Tensor) else gradient.__class__.__name__
        raise InvalidArgument(f"{what} must be a Tensor of shape {list(type[0])}, got {got}")
    return gradient if gradient._dtype == type[1] else call("cast", gradient, dtype=type[1])


class _Pass:
    """One walk in Paddle's order: breadth first, with a leaf served the moment that its gradient is complete."""

    is_micro_batch = False

    def __init__(self, retain: bool, create: bool, reached: set[int]) -> None:
        self.retain, self.create, self.reached = retain, create, reached
        self.hook_mode = grad_mode(modes.grad_enabled or create)

    def wanted(self, edges: Sequence[Any]) -> tuple[int, ...]:
        """Which of these edges need a gradient."""
        return tuple([index for index, edge in enumerate(edges) if edge is not None])

    def reach_leaf(self, leaf: Tensor, gradient: Tensor) -> None:
        if leaf._hooks:
            gradient = functools.reduce(self._hooked, list(leaf._hooks.values()), gradient)
        accumulate(leaf, gradient, self.create)
        self.reached.add(id(leaf))
        self.is_micro_batch |= leaf._accumulates

    def run(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
        with grad_mode(self.create), casting(None):
            self._walk(outputs, seeds)

    def _walk(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> None:
        starts = list(map(edge_of, outputs))
        arrived: dict[TapeNode | Tensor, dict[int, Tensor]] = {}  # By node or leaf, and then by output.
        for index in self.wanted(starts):
            outputs[index]._lazy.raise_if_failed()
            seed, kind = seeds[index], outputs[index]._lazy.type
            gradient: Any = from_array(np.ones(*kind)) if seed is None else _fitted(seed, kind, "an output's gradient")
            source, output = starts[index] if type(starts[index]) is tuple else (starts[index], 0)
            sums = arrived.setdefault(source, {})
            sums[output] = rows.total(sums[output], gradient) if output in sums else gradient
        routes, waiting = self._survey(arrived)
        ready = deque([each for each in arrived if not waiting[each]])
        while ready:
            node: Any = ready.popleft()
            sums = arrived.pop(node, _NOTHING)
            if type(node) is not TapeNode:
                if sums:
                    self.reach_leaf(node, sums[0])
                continue
            if node.hooks and sums:
                self._call_hooks(node, sums)
            edges, wanted = node.edges, routes.pop(node)
            for index, gradient in zip(wanted, self.pull(node, sums, wanted) if sums else itertools.repeat(None)):
                source, output = edge if type(edge := edges[index]) is tuple else (edge, 0)
                if gradient is not None and source not in arrived:
                    arrived[source] = {output: gradient}
                elif gradient is not None:
                    sums = arrived[source]
                    sums[output] = rows.total(sums[output], gradient) if output in sums else gradient
                if waiting[source] > 1:
                    waiting[source] -= 1
                elif source is edge or not routes[source]:  # The walk ends there.
                    ready.appendleft(source)
                else:
                    ready.append(source)

    def _survey(
        self, starts: Iterable[TapeNode | Tensor]
    ) -> tuple[dict[TapeNode, tuple[int, ...]], dict[TapeNode | Tensor, int]]:
        """The edges to follow from each node, and how many of them lead to each node and leaf."""
        routes, waiting = {}, dict.fromkeys(starts, 0)
        pending = [each for each in waiting if type(each) is TapeNode]
        for node in pending:
            edges = node.edges
            routes[node] = wanted = self.wanted(edges)
            for index in wanted:
                source = edge[0] if type(edge := edges[index]) is tuple else edge
                if source in waiting:
                    waiting[source] += 1
                    continue
                waiting[source] = 1
                if source is not edge:
                    pending.append(source)
        return routes, waiting

    def pull(self, node: TapeNode, sums: dict[int, Tensor], wanted: tuple[int, ...]) -> Sequence[Tensor | None]:
        """The gradients of the node's `wanted` inputs, from those of its outputs."""
        typed, inputs, edges = node.typed, node.inputs, node.edges
        if not edges:
            raise Fatal(f"{typed.name} was freed by an earlier backward pass; pass retain_graph=True")
        results: Sequence[Tensor | None]
        if isinstance(typed, TypedOp):
            sums = dict(sorted(sums.items())) if len(sums) > 1 else sums
            typed, lazy_arrays = typed.backward(wanted, tuple(sums)), [*inputs, *map(Tensor._value, sums.values())]
            onward = [*edges, *map(edge_of, sums.values())] if self.create else None
            results = taped(typed, lazy_arrays, onward, record(typed, lazy_arrays, onward))
            if typed.unreached:
                results = [None if n in typed.unreached else each for n, each in enumerate(results)]
        elif type(typed) is _Lookup:
            results = [typed.pull(sums[0])]
        else:  # A PyLayer.
            given, name = typed.pull(sums), f"a gradient from {typed.name}.backward"
            results = [None if given[n] is None else _fitted(given[n], inputs[n].type, name) for n in wanted]
        if not self.retain:
            node.inputs = node.edges = ()
        return results

    def _call_hooks(self, node: TapeNode, sums: dict[int, Tensor]) -> None:
        for index, hook in list((node.hooks or {}).values()):
            gradient = sums[index] if index in sums else from_array(_zeros(*node.typed.outputs[index]))
            sums[index] = self._hooked(gradient, hook)

    def _hooked(self, gradient: Tensor, hook: Hook) -> Tensor:
        own = rows.marked(call("assign", gradient), gradient._rows)  # Others may share the gradient.
        with self.hook_mode:
            result = hook(own)
        result = _fitted(own if result is None else result, gradient._lazy.type, "a hook's result")
        return result if gradient._rows is None else rows.marked(call("assign", result), gradient._rows)


class _PartialPass(_Pass):
    """Walks only towards the `targets`, and leaves their gradients in `found`. A leaf's hooks are not called."""

    def __init__(
        self, retain: bool, create: bool, outputs: Sequence[Tensor], targets: set[Any], blocked: set[Any]
    ) -> None:
        super().__init__(retain, create, set())
        self.targets, self.blocked = targets, blocked
        self.found: dict[Any, Tensor] = {}
        self.useful: set[TapeNode] = set()
        for node in _nodes_behind(list(map(edge_of, outputs))):
            if not node.edges or self.wanted(node.edges):
                self.useful.add(node)

    def wanted(self, edges: Sequence[Any]) -> tuple[int, ...]:
        return tuple([index for index, edge in enumerate(edges) if edge is not None and self._leads_on(edge)])

    def _leads_on(self, edge: Any) -> bool:
        key = _key(edge)
        return key not in self.blocked and (key in self.targets or (type(edge) is tuple and edge[0] in self.useful))

    def reach_leaf(self, leaf: Tensor, gradient: Tensor) -> None:
        self.found[id(leaf)] = rows.dense(gradient)

    def pull(self, node: TapeNode, sums: dict[int, Tensor], wanted: tuple[int, ...]) -> Sequence[Tensor | None]:
        self.found.update({(node, index): each for index, each in sums.items() if (node, index) in self.targets})
        return super().pull(node, sums, wanted) if node in self.useful else ()


def _nodes_behind(edges: Sequence[Any]) -> list[TapeNode]:
    """Earliest first, which puts every node before all that read its results."""
    pending = [edge[0] for edge in edges if type(edge) is tuple]
    nodes = set(pending)
    while pending:
        for edge in pending.pop().edges:
            if type(edge) is tuple and edge[0] not in nodes:
                nodes.add(edge[0])
                pending.append(edge[0])
    return sorted(nodes, key=lambda node: node.order)
