"""Ops whose forward and backward passes are the user's own Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddlejax._builder.block import active_block
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import views
from paddlejax._eager.dispatch import TapeNode, call, edge_of
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes, no_grad
from paddlejax._eager.tensor import Tensor, from_array, wrap
from paddlejax._eager.traced import TracedArray, array_of, entering, lazy_array_of, standing_in, with_gradient
from paddlejax._engine.arrays import is_differentiable


class PyLayerContext:
    """What `forward` hands on to `backward`. Any attribute may be set on it."""

    _saved: tuple[Any, ...] = ()
    _constant: tuple[Tensor, ...] = ()
    _not_in_place: tuple[Tensor, ...] = ()
    _materialize = True
    _unpack: Any = None

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these for `backward`, which sees any later change to them."""
        if modes.saving is not None:
            tensors, self._unpack = tuple(map(modes.saving.pack_hook, tensors)), modes.saving.unpack_hook
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` kept."""
        return self._saved if self._unpack is None else tuple(map(self._unpack, self._saved))

    saved_tensors = property(saved_tensor)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """These outputs stop gradients."""
        self._constant = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """These inputs, if `forward` returns them, come out as new tensors and keep their own place on the tape."""
        self._not_in_place = args

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """A hint to skip a cast, which does nothing: a gradient always has its tensor's dtype."""

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that was not used."""
        self._materialize = value


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` returns one gradient for each Tensor input. Written in tensor ops, it can be differentiated in turn. An
    input that `forward` returns counts as changed in place, so its later uses go through `backward` too.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """The outputs: a Tensor, or a tuple or list that holds some."""
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """The gradients of the Tensor inputs, from those of the Tensor outputs."""
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and put `backward` on the tape."""
        context, inputs = PyLayerContext(), _tensors_in([*args, *kwargs.values()])
        if modes.builder is not None and active_block().top.is_for_a_file:
            return cls.forward(context, *args, **kwargs)
        if modes.builder is not None and modes.grad_enabled and not all(each.stop_gradient for each in inputs):
            return _as_node(cls, args, kwargs, inputs)
        edges, lazy_arrays = list(map(edge_of, inputs)), [each._value() for each in inputs]
        with no_grad():
            result = cls.forward(context, *args, **kwargs)
        if not modes.grad_enabled or all(edge is None for edge in edges):
            return result
        made = _tensors_in([result])
        rule = _Rule(cls, context, [each._lazy.type for each in made], len(inputs))
        node, before, is_traced = (
            TapeNode(rule, lazy_arrays, edges),
            dict(zip(map(id, inputs), lazy_arrays)),
            TracedArray in map(type, lazy_arrays),
        )
        outputs: dict[int, Tensor] = {}
        for index, tensor in enumerate(made):
            varies = is_differentiable(tensor._dtype) and not _is_among(tensor, context._constant)
            if varies and id(tensor) in before and _is_in_place(tensor, before[id(tensor)], context, cls):
                outputs[id(tensor)] = output = tensor
                tensor.inplace_version += 1
            else:
                outputs[id(tensor)] = output = wrap(tensor._value()) if is_traced else views.detach(tensor)
            if varies:
                output.stop_gradient, output._origin = False, (node, index)
        # A saved result must lead back along the tape, for the derivative of `backward`.
        context._saved = tuple(x if id(x) in before else outputs.get(id(x), x) for x in context._saved)
        if is_traced:
            for tensor, lazy in zip(made, rule.for_jax(lazy_arrays, edges, [each._value() for each in made])):
                outputs[id(tensor)]._store(lazy)
        return _replaced(result, outputs)


def _is_among(tensor: Tensor, tensors: Sequence[Tensor]) -> bool:
    return any(tensor is each for each in tensors)


def _is_in_place(tensor: Tensor, before: LazyArray, context: PyLayerContext, layer: type[PyLayer]) -> bool:
    """Whether an input that `forward` returned takes the result's place on the tape. A leaf must have changed."""
    if _is_among(tensor, context._not_in_place):
        return False
    if not tensor.is_leaf:
        return True
    if tensor._value() is not before and not tensor.stop_gradient:
        raise InvalidArgument(f"{layer.__name__} changes and returns a leaf Tensor that needs a gradient")
    return tensor._value() is not before


def _as_node(layer: type[PyLayer], args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
    """In a graph, a node that calls `apply` when it runs. Tracing `forward` shows its results and what it changes."""
    operands, context = list(map(_frozen, inputs)), PyLayerContext()
    with no_grad():
        result = layer.forward(context, *args, **kwargs)
    made, keys = _tensors_in([result]), list(map(id, inputs))
    changed = {
        id(x): x
        for x, old in zip(inputs, operands)
        if x._value() is not old._lazy or (_is_among(x, made) and _is_in_place(x, old._lazy, context, layer))
    }

    def apply(*tensors: Tensor) -> list[Tensor]:
        given = {key: call("assign", each) if key in changed else each for key, each in zip(keys, tensors)}
        result = layer.apply(*_replaced(args, given), **{k: _replaced(v, given) for k, v in kwargs.items()})
        return _tensors_in([result]) + [given[key] for key in changed]

    outputs = active_block().python(apply, operands, [x._value().value.type for x in (*made, *changed.values())], False)
    for target, output in zip(changed.values(), outputs[len(made) :]):
        if target.is_leaf and not (target.stop_gradient and _is_among(target, made)):
            target._store(output._value())
        else:
            views.assign_in_place(target, output)
    return _replaced(result, dict(zip(map(id, made), outputs)) | changed)


class _Rule:
    """Stands on the tape where an op's form would."""

    def __init__(self, layer: type[PyLayer], context: PyLayerContext, outputs: Sequence[Any], count: int) -> None:
        self.name, self._layer, self._context, self.outputs, self._count = (
            layer.__name__,
            layer,
            context,
            outputs,
            count,
        )

    def pull(self, given: dict[int, Tensor]) -> list[Tensor | None]:
        def gradient(index: int) -> Tensor | None:
            if index in given:
                return _frozen(given[index])
            return from_array(np.zeros(*self.outputs[index])) if self._context._materialize else None

        result = self._layer.backward(self._context, *map(gradient, range(len(self.outputs))))
        parts = result if isinstance(result, (list, tuple)) else [result]
        results = [each for part in parts for each in (part if isinstance(part, (list, tuple)) else [part])]
        if len(results) != self._count:
            raise InvalidArgument(f"{self.name}.backward must return {self._count} gradients, got {len(results)}")
        return results

    def for_jax(
        self, inputs: Sequence[LazyArray], edges: Sequence[Any], outputs: Sequence[LazyArray]
    ) -> list[LazyArray]:
        """The outputs, with `backward` as their gradient under the user's own transforms."""
        kept = [each for each in _tensors_in(list(vars(self._context).values())) if type(each._value()) is TracedArray]
        types = [each.type for each in inputs]

        def pull(saved: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
            given = {
                index: entering(gradient.conj(), dtype)
                for index, (gradient, (_, dtype)) in enumerate(zip(gradients, self.outputs))
                if is_differentiable(dtype)
            }
            with standing_in(kept, saved), no_grad():  # The tracers that `forward` saw are gone by now.
                results = self.pull(given)
            return [
                None
                if each is None or not is_differentiable(dtype)
                else array_of(call("cast", each, dtype=dtype)._lazy, None).conj()
                for each, (_, dtype) in zip(results, types)
            ]

        arrays, saved = [array_of(each, None) for each in outputs], [array_of(each._lazy, None) for each in kept]
        linked = with_gradient(list(map(array_of, inputs, edges)), arrays, saved, pull)
        return [lazy_array_of(array, dtype) for array, (_, dtype) in zip(linked, self.outputs)]


def _frozen(tensor: Tensor) -> Tensor:
    copy = wrap(tensor._value())
    copy.stop_gradient, copy._origin = tensor.stop_gradient, edge_of(tensor)
    return copy


def _tensors_in(items: Sequence[Any]) -> list[Tensor]:
    nested = (
        [item] if isinstance(item, Tensor) else _tensors_in(item) if isinstance(item, (list, tuple)) else []
        for item in items
    )
    return [tensor for part in nested for tensor in part]


def _replaced(item: Any, outputs: dict[int, Tensor]) -> Any:
    if isinstance(item, (list, tuple)):
        return getattr(type(item), "_make", type(item))(_replaced(each, outputs) for each in item)
    return outputs.get(id(item), item)
