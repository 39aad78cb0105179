"""Every op on tensors goes through `call`, which validates it and records, runs or builds it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from paddlejax._core import settings
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.lru import Lru
from paddlejax._core.subnormals import is_subnormal
from paddlejax._eager import bounded, placement, sharding
from paddlejax._eager.dtypes import numpy_dtype
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import modes
from paddlejax._eager.recording import is_pending, record, takes_new_sizes
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._eager.traced import TracedArray
from paddlejax._eager.typed import ONE_TENSOR, Counts, TypedOp, TypedTableOp, regrouped
from paddlejax._engine import devices, homes
from paddlejax._engine.arrays import ArrayType, elements_in
from paddlejax._engine.bound import TableOp
from paddlejax._engine.jax_compat import default_device
from paddlejax._engine.passes import CONVOLUTIONS
from paddlejax.ops import OPS
from paddlejax.ops.registry import REQUIRED

Edge = Tensor | tuple["TapeNode", int] | None  # A leaf tensor, a node's output, or nowhere.
Signature = tuple[Any, ...]  # The op's name, each operand's type, and each attribute's name and value.

_RUN_TIME_NUMBERS = {
    name: {p.name for p in op.attributes if p.kind in ("Scalar", "Double")} for name, op in OPS.items()
}
_NO_GRAD = {
    name: {n for n, p in enumerate(op.operands) if p.name in op.no_grad} for name, op in OPS.items() if op.no_grad
}
_NUMBER_TYPES: dict[type, ArrayType] = {kind: ((), np.dtype(kind)) for kind in (bool, int, float, complex)}
_SLICES = ("slice", "strided_slice")
_LARGEST_TABLE = 16 << 20  # Bytes.
_TENSOR = itertools.repeat(Tensor)
_GENERATION = 4096
# The young and the old. One that is used becomes young again.
_typed_ops: list[dict[Signature, TypedTableOp]] = [{}, {}]
_met: Lru[Hashable, bool] = Lru(_GENERATION)
_order = itertools.count()
# While debugging, each is called with every op's name and results.
watchers: dict[str, Callable[[str, list[Tensor]], None]] = {}


class TapeNode:
    """An op on the tape. Each edge leads to where an input came from."""

    __slots__ = ("edges", "hooks", "inputs", "order", "typed")

    def __init__(self, typed: Any, inputs: Sequence[LazyArray], edges: Sequence[Any]) -> None:
        self.typed, self.inputs, self.edges, self.order = typed, inputs, edges, next(_order)
        self.hooks: dict[int, Any] | None = None  # In the order of registration, each with the output that it is for.


class _Streak:
    """The small ops that have been new since anything was recorded.

    At a new size, a model's later layers repeat the ops of its first. Recording them would make a Graph for one run.
    """

    _MOST_CALLS, _MOST_ELEMENTS = 64, 1 << 16  # More calls without a new op may be a loop.

    def __init__(self) -> None:
        self.ops: set[TypedOp] = set()
        self._calls = 0

    def add(self, typed: TypedOp) -> None:
        if elements_in(typed.outputs) <= self._MOST_ELEMENTS:
            self.ops.add(typed)
            self._calls = 0

    def goes_on(self, typed: TypedOp, inputs: Sequence[LazyArray], edges: object) -> bool:
        self._calls += 1
        if (
            typed in self.ops
            and edges is None
            and self._calls <= self._MOST_CALLS
            and not (records_at_once() or is_pending())
            and all([type(lazy.data) is np.ndarray for lazy in inputs])
        ):
            return True
        self.ops.clear()
        return False


_streak = _Streak()


def edge_of(tensor: Tensor) -> Any:
    return None if tensor.stop_gradient else tensor if tensor._origin is None else tensor._origin


def call(name: str, /, *operands: Any, **attributes: Any) -> Any:
    """Apply an op of the table. Returns a Tensor, a list of them, or a tuple of those for an op with several outputs.

    Operands are Tensors, lists of them, or None. Attributes are plain values, in lists too; a Tensor among them is
    read at once, except for one declared `Scalar` or `Double`, which stays a run-time value as a number does. An
    operand declared `Known` is passed as an attribute.
    """
    if name in _NO_GRAD:
        operands = tuple([_constant(x) if n in _NO_GRAD[name] else x for n, x in enumerate(operands)])
    if modes.casts is not None:
        operands = modes.casts(name, operands)
    if modes.builder is not None:
        return modes.builder.call(name, operands, attributes)
    tensors: list[Tensor] = []
    key: list[Any] = [name]
    for operand in operands:
        if isinstance(operand, Tensor):
            tensors.append(operand)
            key.append(operand._lazy.type)
        elif operand is None:
            key.append(None)
        elif isinstance(operand, (list, tuple)) and all(map(isinstance, operand, _TENSOR)):
            tensors += operand
            key.append((None, *[each._lazy.type for each in operand]))
        else:
            raise InvalidType(f"{name} takes Tensors, got {type(operand).__name__}")
    if attributes:
        numbers = _RUN_TIME_NUMBERS.get(name, ())  # A user's op has none.
        for attribute, value in attributes.items():
            if attribute in numbers and value is not None:
                tensors.append(value := _as_number(value, name, attribute))
                key += attribute, value._lazy.type
            else:
                key += attribute, value if type(value) in _PLAIN else _plain(value)
    inputs = [tensor._lazy if tensor._view is None else tensor._value() for tensor in tensors]
    edges = None
    if modes.grad_enabled:
        for tensor in tensors:
            if not tensor.stop_gradient:
                edges = list(map(edge_of, tensors))
                break

    typed = _typed_ops[0].get(signature := tuple(key)) or _revive(signature)
    if typed is None:
        if OPS[name].bounded and edges is None and (kept := bounded.run(call, OPS[name], operands, attributes)):
            return kept[0] if len(kept) == 1 else kept
        typed, results = _first_call(name, signature, len(operands), inputs, edges)
    elif name in _SLICES and edges is None and _is_data_set(inputs[0]):
        # A batch cut from a data set: its position must not become part of the recording.
        results = _run_now(typed.run, typed, inputs)
    elif _streak.ops and _streak.goes_on(typed, inputs, edges):
        results = _run_now(typed.run, typed, inputs)
    else:
        results = record(typed, inputs, edges)
    outputs = taped(typed, inputs, edges, results)
    return outputs[0] if typed.counts == ONE_TENSOR else _regrouped(outputs, typed.counts)


def taped(
    typed: TypedOp, inputs: Sequence[LazyArray], edges: Sequence[Edge] | None, results: Sequence[LazyArray]
) -> list[Tensor]:
    """Tensors for an op's results, on the tape if there are `edges`."""
    outputs = list(map(wrap, results))
    if watchers and modes.capture is None:
        for watch in list(watchers.values()):
            watch(typed.name, outputs)
    if edges is not None:
        node = TapeNode(typed, inputs, edges) if modes.saving is None else modes.saving._node(typed, inputs, edges)
        for index, output in enumerate(outputs):
            if output._lazy.type[1].kind in "fcV":
                output.stop_gradient, output._origin = False, (node, index)
    return outputs


_PLAIN = frozenset({int, float, bool, str, type(None)})


def _constant(operand: Any) -> Any:
    """The operand, cut off from the tape."""
    if isinstance(operand, (list, tuple)):
        return list(map(_constant, operand))
    return wrap(operand._value()) if isinstance(operand, Tensor) and not operand.stop_gradient else operand


def _plain(value: object) -> Any:
    """An attribute as something hashable."""
    if isinstance(value, (list, tuple, range)):
        return tuple([each if type(each) in _PLAIN else _plain(each) for each in value])
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        return _plain((value._value().numpy() if isinstance(value, Tensor) else value).tolist())
    return value


def _as_number(value: object, op: str, attribute: str) -> Tensor:
    if isinstance(value, Tensor):
        if np.prod(value._shape) != 1:
            raise InvalidArgument(f"{op}: {attribute} must be one number, got a tensor of shape {list(value._shape)}")
        return _constant(call("reshape", value, shape=()) if value._shape else value)
    value = value.item() if isinstance(value, (np.ndarray, np.generic)) else value
    if (kind := _NUMBER_TYPES.get(type(value))) is None:
        raise InvalidType(f"{op}: {attribute} must be a number, got {type(value).__name__}")
    return wrap(LazyArray(np.array(value, kind[1]), kind, True, is_subnormal(value)))


def _revive(signature: Signature) -> TypedTableOp | None:
    typed = _typed_ops[1].get(signature) if _typed_ops[1] else None
    return typed and _keep(signature, typed)


def _keep(signature: Signature, typed: TypedTableOp) -> TypedTableOp:
    if len(_typed_ops[0]) >= _GENERATION:
        _typed_ops[:] = {}, _typed_ops[0]
        _streak.ops.clear()
    _typed_ops[0][signature] = typed
    return typed


def _first_call(
    name: str, signature: Signature, count: int, inputs: list[LazyArray], edges: Sequence[object] | None
) -> tuple[TypedTableOp, list[LazyArray]]:
    """A call that has not been seen before runs at once on the host, which costs less than finding its shapes.

    The exception is a model that meets images or texts of another size. That is recorded, to run in a bucket.
    """
    operands = tuple([None if x is None else len(x) - 1 if x[0] is None else -1 for x in signature[1 : 1 + count]])
    op = _bound(name, operands, *signature[1 + count :])
    typed = TypedTableOp(op, [lazy.type for lazy in inputs])
    weights = [lazy.type for lazy in inputs if lazy.is_weight] if edges or name in CONVOLUTIONS else ()
    is_resized = op.is_bucketed or (0 < len(weights) < len(inputs) and _has_met(op.cache_key, *weights))
    is_batch = name in _SLICES and edges is None and _is_data_set(inputs[0]) and settings.engine() == "auto"
    if (
        op.op.host
        or (is_batch and modes.capture is None)
        or not (takes_new_sizes(is_resized) or records_at_once() or TracedArray in map(type, inputs))
    ):
        results = _run_now(typed.run_first, typed, inputs)
        if not op.op.host:
            _streak.add(_keep(signature, typed))
        return typed, results
    typed.infer()
    return _keep(signature, typed), record(typed, inputs, edges)


def _is_data_set(lazy: LazyArray) -> bool:
    """Whether to cut it on the host. A table that is cut in the middle of a step belongs on the accelerator."""
    if type(data := lazy.data) is not np.ndarray:
        return False
    is_table = data.ndim > 1 and data.dtype.kind in "fV" and data.nbytes <= _LARGEST_TABLE
    return not (is_table and is_pending() and records_at_once())


def _has_met(*op_and_weights: Hashable) -> bool:
    """Whether it has been called with such weights before, and so on an input of another size."""
    return bool(_met.get(op_and_weights)) or not _met.put(op_and_weights, True)


@functools.lru_cache(_GENERATION, typed=True)
def _bound(name: str, operands: Counts, *named: object) -> TableOp:
    """The op for calls at any sizes. `named` has the name of each attribute, and then its value."""
    op, position = OPS[name], 0
    places: dict[str, int | slice] = {}
    attributes = _defaults(name).copy()
    for parameter, count in zip(op.operands, operands):
        if count is None:
            if parameter.default is REQUIRED and parameter.name not in named[::2]:
                raise InvalidType(f"{name}: {parameter.name} must be a Tensor, got None")
        else:
            places[parameter.name] = position if count < 0 else slice(position, position + count)
            position += abs(count)
    for attribute, value in zip(map(str, named[::2]), named[1::2]):
        if value is not None and attribute in _RUN_TIME_NUMBERS.get(name, ()):
            places[attribute], position = position, position + 1
        elif value is not None and op.parameters[attribute].kind == "DType":
            attributes[attribute] = numpy_dtype(value)
        else:
            try:
                attributes[attribute] = op.normalise(attribute, value)
            except (TypeError, ValueError) as error:
                raise InvalidType(f"{name}: {attribute} cannot be {value!r}: {error}") from None
    return TableOp(op, attributes, places)


@functools.cache
def _defaults(name: str) -> dict[str, object]:
    return {each.name: each.default for each in OPS[name].parameters.values() if each.default is not REQUIRED}


def records_at_once() -> bool:
    """Whether work that has not been seen before is recorded too, instead of running on the host."""
    if modes.capture is not None or sharding.in_use:
        return True
    engine = settings.engine()
    return engine == "xla" or (engine == "auto" and (not homes.sole or devices.platform(default_device()) != "cpu"))


def _run_now(
    run: Callable[[Sequence[np.ndarray]], list[np.ndarray]], typed: TypedOp, inputs: Sequence[LazyArray]
) -> list[LazyArray]:
    results = run([lazy.numpy() for lazy in inputs])
    may_be_subnormal = typed.has_subnormal or any([x.subnormal is not False and x.needs_host() for x in inputs])
    lazy_arrays = [LazyArray.of(each, None if may_be_subnormal else False) for each in results]
    return lazy_arrays if homes.sole else placement.settled(lazy_arrays, placement.home_of_op(inputs))


def _regrouped(outputs: list[Tensor], counts: Counts) -> Any:
    groups = regrouped(outputs, counts)
    return groups[0] if len(groups) == 1 else tuple(groups)
