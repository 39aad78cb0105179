"""For each layer and tensor, the expression that makes its counterpart, and where its weights go."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from paddlejax import nn
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.tensor import Tensor
from paddlejax.interop._port import leaves
from paddlejax.interop._port.context import Context
from paddlejax.interop._port.initialisers import initialiser
from paddlejax.interop._port.layouts import TO_FIRST, TO_LAST, Wish
from paddlejax.interop._port.lookup import with_fallback
from paddlejax.interop._port.simplifying import simplified
from paddlejax.interop._port.sites import Argument, Layout, Site, Spelling, bound, spelt
from paddlejax.interop._port.trees import Unportable, dtype_text, literal, parsed
from paddlejax.interop._port.values import has_tensors
from paddlejax.nn.layer.container import _Container, _Dict
from paddlejax.nn.layer.layers import Layer

Step = str | int  # In a path.


def function_term(context: Context, layer: Layer) -> ast.expr:
    """A layer that only calls a function, as a function."""
    calls, visits = context.function_calls(layer), context.observer.visits.get(id(layer))
    if not visits and not isinstance(layer, nn.Identity):
        return parsed(f"partial(unreached, {type(layer).__name__!r})")
    if not calls or not visits:
        return parsed("nnx.identity")
    inputs = [each for each in (*visits[0].args, *visits[0].kwargs.values()) if has_tensors(each)]
    names, owners, function = ["x", "y", "z", "w"][: len(inputs)], [0] * len(calls), calls[0].callee
    assert callable(function)

    def argument(values: Sequence[object]) -> Argument:
        if not has_tensors(values):
            return Argument(values, owners)
        return Argument(values, owners, True, lambda: parsed(names[inputs.index(values[0])]))

    def spell(spelling: Spelling, arguments: dict[str, Argument], defaults: dict[str, object]) -> ast.expr:
        site = Site(arguments, [call.result for call in calls], context.kernels.name_of)
        return spelt(spelling, site, defaults, context.layouts, lambda code: code)

    args = [argument(values) for values in zip(*[call.args for call in calls])]
    kwargs = {key: argument([call.kwargs[key] for call in calls]) for key in calls[0].kwargs}
    try:
        body = with_fallback(function, None, context.kernels.spelling, spell, bound(function, args, kwargs))
    except Unportable as error:
        context.observer.opaque[id(layer)] = str(error)
        raise
    return simplified(parsed(f"lambda {', '.join(names)}: body", body=body))


def leaf_term(context: Context, layer: Layer, leaf: leaves.Leaf) -> tuple[ast.expr, tuple[Step, ...]]:
    """The module, and the path to it from any changes of layout that had to go around it."""
    visits, layouts = context.observer.visits.get(id(layer), []), context.layouts
    inputs, outputs = [[*call.args, *call.kwargs.values()] for call in visits], [call.result for call in visits]
    if leaf.layout is Layout.ELEMENTWISE:
        for pair in zip(inputs, outputs):
            layouts.unite(pair)
        return parsed(leaf.text()), ()
    if leaf.layout is Layout.AXES:
        layouts.unite([inputs, outputs])
        is_last = layouts.is_last(outputs) or all(getattr(each, "ndim", 2) == 2 for each in outputs)
        return parsed(leaf.text(-1 if is_last else 1)), ()
    last = leaf.layout is Layout.IMAGE
    if leaf.module.startswith("Recurrent"):
        layouts.wish([inputs, outputs], Wish.MUST_STAY)
        return parsed(leaf.text()), ()
    layouts.wish([inputs, outputs], Wish.LAYER_TAKES_LAST if last else Wish.LAYER_TAKES_PLAIN)
    x = ast.Name("x", ast.Load())
    before = layouts.taken(x, [each[0] for each in inputs], last) is not x
    after = layouts.given(x, outputs, last) is not x
    changes = [f"lambda x: {each}" for each in ((TO_LAST, TO_FIRST) if last else (TO_FIRST, TO_LAST))]
    if not before and not after:
        return parsed(leaf.text()), ()
    parts = [changes[0]] * before + [leaf.text()] + [changes[1]] * after
    return parsed(f"nnx.Sequential({', '.join(parts)})"), ("layers", int(before))


def tensor_term(context: Context, name: str, tensor: Tensor) -> ast.expr:
    """A variable."""
    start = initialiser(tensor, tensor._shape) if isinstance(tensor, Parameter) else None
    dtype = "" if tensor._dtype.name == "float32" else f", dtype={dtype_text(tensor._dtype)}"
    if start in ("nnx.initializers.zeros", "nnx.initializers.ones"):
        value = f"jnp.{start.rpartition('.')[2]}(shape={literal(tensor._shape)}{dtype})"
    else:
        value = (
            f"{start}(rngs.params(), shape={literal(tensor._shape)}{dtype})" if start else context.array(name, tensor)
        )
    return parsed(f"{'nnx.Param' if is_trained(tensor) else 'Buffer'}({value})")


def is_trained(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) and not tensor.stop_gradient


def items_of(context: Context, value: object) -> dict[Step, object] | None:
    """What a list, a dict or one of Paddle's containers holds, if that is layers or tensors."""
    if isinstance(value, _Container):
        is_named = isinstance(value, _Dict)
        is_module = context.is_class(value) or context.leaf(value)
        return None if is_module else dict(value._table if is_named else enumerate(value._table.values()))
    if isinstance(value, list | tuple | dict) and any(True for _ in parts_in(value)):
        return dict(value if isinstance(value, dict) else enumerate(value))
    return None


def parts_in(value: object) -> Iterator[Layer | Tensor]:
    if isinstance(value, Layer | Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from parts_in(each)


def parameters_in(value: object) -> set[int]:
    """The ids of the parameters in or below it."""
    found = [x for each in parts_in(value) for x in (each.parameters() if isinstance(each, Layer) else [each])]
    return {id(each) for each in found if isinstance(each, Parameter)}
