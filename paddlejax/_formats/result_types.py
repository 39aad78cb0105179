"""The types of a node's results, for a writer: derived from the kernel where a declaration is absent or stale."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from paddlejax._core.graph import Node, TensorType, Value, substitute, values_in
from paddlejax.ops.registry import OPS

_STAND_INS = (1008, 7920)  # For -1: so far apart that no stride or pooling maps them to one size.


def common_type(a: TensorType | None, b: TensorType | None) -> TensorType | None:
    """The type that covers both. If they differ in dtype or rank there is none, and it is the first."""
    if a is None or b is None or not alike(a, b):
        return a or b
    return TensorType(a.dtype, tuple(m if m == n else -1 for m, n in zip(a.shape, b.shape)))


def alike(a: TensorType, b: TensorType) -> bool:
    """Whether two types have one dtype and rank."""
    return a.dtype == b.dtype and len(a.shape) == len(b.shape)


def derived_types(node: Node) -> list[TensorType | None]:
    """For each result, its type if the types of the inputs tell it. That of a tensor array is its elements'."""
    if node.op == "array_write":
        return [common_type(node.args["x"].type, node.args["array"].type)]
    if node.op == "array_read":
        return [node.args["array"].type]
    if node.op == "array_length":
        return [TensorType(np.dtype("int64"), (1,))]
    if node.op != "create_array" and not OPS[node.op].host and all(value.type for value in node.inputs):
        described = {value: value.type for value in node.inputs}
        args = tuple((name, substitute(arg, described)) for name, arg in node.args.items())
        if types := _evaluated(node.op, args, tuple(map(bool, node.outputs))):
            return list(types)
    if node.op == "reshape" and (x := node.args["x"]).type:  # No stand-in suits it, but its rank is plain.
        sizes = node.args["shape"]
        sizes = sizes if type(sizes) is tuple else [-1] * sizes.type.shape[0] if sizes.type and sizes.type.shape else ()
        if sizes:
            return [TensorType(x.type.dtype, tuple(size if type(size) is int and size else -1 for size in sizes))]
    return [None] * len(node.results)


@functools.lru_cache(maxsize=512)
def _evaluated(name: str, described: tuple[Any, ...], computed: tuple[bool, ...]) -> tuple[Any, ...]:
    """Evaluates shapes with each stand-in for the unknown sizes; a size that differs between the two is unknown."""
    op = OPS[name]

    def as_value(item: Any) -> Any:
        return Value(type=item) if isinstance(item, TensorType) else item

    args = {key: tuple(map(as_value, arg)) if type(arg) is tuple else as_value(arg) for key, arg in described}
    known: Any = values_in(args[key] for key in op.must_be_known(args))
    traced: Any = [value for value in values_in(args.values()) if value not in known]
    ones = {value: np.ones([abs(n) for n in value.type.shape], value.type.dtype) for value in known}

    def evaluate(size: int, length: int) -> list[TensorType]:
        def results(*arrays: Any) -> list[Any]:
            table = dict(zip(traced, arrays)) | ones
            given = {key: op.normalise(key, substitute(arg, table)) for key, arg in args.items()}
            given |= {p.name: (given[p.name],) * length for p in op.operands if p.kind == "TensorArray"}
            outputs = op.function(**given)
            return jax.tree.leaves(
                [each for each, kept in zip([outputs] if len(op.outputs) == 1 else outputs, computed) if kept]
            )

        specs = [jax.ShapeDtypeStruct([size if n < 0 else n for n in v.type.shape], v.type.dtype) for v in traced]
        with jax.enable_x64(True):
            return [TensorType(each.dtype, each.shape) for each in jax.eval_shape(results, *specs)]

    try:
        types: Any = tuple(map(common_type, *map(evaluate, _STAND_INS, (2, 3))))
    except (ArithmeticError, AttributeError, LookupError, NotImplementedError, TypeError, ValueError):
        return ()  # The stand-ins don't suit it, as when an unknown size meets a known one.
    return tuple(TensorType(each.dtype, (-1,) * len(each.shape)) if known else each for each in types)
