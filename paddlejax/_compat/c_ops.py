"""`paddle._C_ops` and `paddle._legacy_C_ops`: the ops of the table, called as Paddle's C++ bindings are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from paddlejax._core.dtypes import SPELLING_OF
from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.dtypes import dtype
from paddlejax._eager.tensor import Tensor
from paddlejax._eager.views import assign_in_place
from paddlejax._formats.legacy_ops import LEGACY_OPS
from paddlejax._formats.legacy_rows import HINTS, LegacyOp, Slot
from paddlejax.device._place import Place
from paddlejax.ops import OPS

# Outputs that only a gradient needs stay inside the binding. These ops return just their first.
_FIRST_OUTPUT_ONLY = ("dropout", "group_norm", "huber_loss", "instance_norm", "layer_norm", "rrelu")
# Where a legacy op's outputs are not in the order of its PHI op.
_LEGACY_ORDER = {"distribute_fpn_proposals": (0, 2, 1)}


def _run(name: str, args: dict[str, Any]) -> Any:
    op = OPS[name]
    # A tensor that decides a shape goes as an attribute.
    known = [each.name for each in op.operands if "Known" in each.kind and args.get(each.name) is not None]
    operands = [None if each.name in known else args.get(each.name) for each in op.operands]
    named = [*known, *(each.name for each in op.attributes if each.name in args)]
    return call(name, *operands, **{each: args[each] for each in named})


@functools.cache
def phi_op(name: str) -> Callable[..., Any]:
    """The op of that name, which takes its operands and attributes by position. A last `_` makes it work in place."""
    if name.startswith("_") or (op := OPS.get(name) or OPS.get(name.removesuffix("_"))) is None:
        raise AttributeError(f"there is no op {name!r}; call the public function, or add it with paddlejax.register_op")
    parameters = [each.name for each in op.parameters.values() if each.kind != "Lod"]

    def run(*values: Any) -> Any:
        values = tuple(each for each in values if not isinstance(each, Place))  # Ops run on the current device.
        if len(values) > len(parameters):
            raise InvalidType(f"_C_ops.{name} takes {', '.join(parameters)}; got {len(values)} arguments")
        result = _run(op.name, dict(zip(parameters, values)))
        if op.name in _FIRST_OUTPUT_ONLY:
            result = result[0]
        elif len(op.outputs) > 1:
            result = tuple(each for each, kind in zip(result, op.outputs) if kind != "Lod")
        if op.name == "batch_norm":
            return _with_statistics(result, dict(zip(parameters, values)))
        return result if name == op.name else assign_in_place(values[0], result)

    run.__name__ = name
    return run


def _with_statistics(results: tuple[Tensor, ...], args: dict[str, Any]) -> tuple[Tensor | None, ...]:
    """Paddle's `batch_norm` updates the running statistics, and gives the batch's mean and inverse deviation."""
    if args["use_global_stats"] or (args["is_test"] and not args["trainable_statistics"]):
        return results
    x, (y, mean, variance, *_) = args["x"].detach(), results
    args["mean"]._store(mean._value())
    args["variance"]._store(variance._value())
    rows = x.moveaxis(1 if args["data_format"].startswith("NC") else -1, 0).flatten(1)
    return y, mean, variance, rows.mean(1), (rows.var(1, unbiased=False) + args["epsilon"]).rsqrt(), None


class _RunsAtOnce(LegacyOp):
    """Runs what a row would append to a graph. Tensors have no LoD, so none is computed."""

    def emit(self, name: str, /, **args: Any) -> Any:
        return None if OPS[name].outputs == ("Lod",) else _run(name, args)


@functools.cache
def legacy_op(name: str) -> Callable[..., Any]:
    """The legacy op of that name. It takes its inputs, the lengths of outputs that are lists, then names and values.

    Tensors after the inputs take the outputs' values.
    """
    if (row := LEGACY_OPS.get(name)) is None:
        raise AttributeError(f"there is no legacy op {name!r}; call the public function")
    slots = [leaf.name for leaf in row.leaves if isinstance(leaf, Slot)]

    def run(*values: Any) -> Any:
        split = next((index for index, each in enumerate(values) if isinstance(each, str)), len(values))
        given = [each for each in values[:split] if not isinstance(each, int)]
        if len(given[len(slots) :]) not in (0, len(row.outputs)) or len(values[split:]) % 2:
            raise InvalidArgument(f"_legacy_C_ops.{name} takes {', '.join(slots)}, then pairs of a name and a value")
        inputs: Any = {
            slot: (x,) if isinstance(x, Tensor) else tuple(x) for slot, x in zip(slots, given) if x is not None
        }
        attributes = {key: _as_stored(value) for key, value in zip(values[split::2], values[split + 1 :: 2])}
        for key in attributes.keys() - row.used - row.ignored:
            if attributes[key] and not HINTS.fullmatch(key):
                raise Unimplemented(f"_legacy_C_ops.{name}'s attribute {key}")
        results = row.translate(_RunsAtOnce(inputs, attributes, lambda *_: None, None, name))  # type: ignore[arg-type]
        results = tuple(results[index] for index in _LEGACY_ORDER.get(name, range(len(row.outputs))))
        for target, result in zip(given[len(slots) :], results):
            target._store(result._value())
        return results[0] if len(results) == 1 else results

    run.__name__ = name
    return run


def _as_stored(value: Any) -> Any:
    if isinstance(value, dtype):
        return SPELLING_OF[value._numpy].code
    return tuple(value) if isinstance(value, list) else value
