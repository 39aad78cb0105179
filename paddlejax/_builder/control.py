"""Branches and loops that depend on tensors. In dynamic mode they are Python's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._builder.block import Block, active_block, is_array
from paddlejax._builder.merging import common_type
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import building, is_symbolic
from paddlejax._eager.modes import modes
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import as_tensor, cast, common_dtype

_NUMBERS = (bool, int, float, np.generic)


def _flatten(nest: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(nest, is_leaf=lambda each: each is None)


def _condition(pred: Any) -> Value:
    pred = as_tensor(pred)
    if any(type(size) is int and size != 1 for size in pred._shape):
        raise InvalidArgument(f"a condition must be one element, got shape {list(pred._shape)}")
    return active_block().operand(cast(pred, np.dtype(bool))).value


def _require_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise InvalidType(f"{name} must be callable, got {type(function).__name__}")


def _result(block: Block, name: str, *paths: Symbol | None) -> Tensor:
    """A new variable for what these paths end with."""
    given = [each for each in paths if each is not None]
    kind = functools.reduce(lambda a, b: common_type(a, b, f"a result of {name}"), [s.value.type for s in given])
    return block.tensor(block.fresh(name, kind, type(given[0])), any(each.carries_gradient for each in given))


def _write_back(targets: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    for target, result in zip(targets, results):
        target._store(result._lazy)
        if not result.stop_gradient and not target.persistable:
            target.stop_gradient, target._origin = False, result._origin


def _captured(block: Block, region: Block) -> tuple[Value, ...]:
    return tuple([block.exported(tensor) for tensor, _ in region.captures.values()])


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
    """`true_fn()` if `pred` holds, and else `false_fn()`. Both must return the same nest. `return_names` is a label."""
    functions = [(lambda: None) if each is None else each for each in (true_fn, false_fn)]
    _require_callable(true_fn=functions[0], false_fn=functions[1])
    if not is_symbolic(pred):
        return functions[0 if pred else 1]()
    sides, returned = [Block(active_block()), Block(active_block())], []
    for side, function in zip(sides, functions):
        with building(side):
            returned.append(function())
    return join_branches(pred, sides, returned)


def join_branches(pred: Tensor, sides: Sequence[Block], returned: Sequence[Any]) -> Any:
    """Appends the `if` whose regions have been built, and gives one nest for the two that they returned."""
    block, flag = active_block(), _condition(pred)
    (firsts, structure), (seconds, other) = map(_flatten, returned)
    if structure != other:
        raise InvalidArgument(f"the branches of cond must return the same nest, got {structure} and {other}")
    differing = [n for n, pair in enumerate(zip(firsts, seconds)) if not _are_same(*pair)]
    rows = [_alike(sides, firsts[n], seconds[n]) for n in differing]
    written = list((sides[0].written | sides[1].written).values())
    rows += [[side.current(each) for side in sides] for each in written]
    results = [_result(block, "cond", *row) for row in rows]
    regions = []
    for number, side in enumerate(sides):
        outputs = [None if (own := row[number]) is None else side.value(own) for row in rows]
        regions.append(side.graph([own for _, own in side.captures.values()], outputs))
    args = {"cond": flag, "true": _captured(block, sides[0]), "false": _captured(block, sides[1])}
    block.append("if", args, [block.exported(each) for each in results], regions)
    for side in sides:
        block.views.absorb(side.views)
    for n, result in zip(differing, results):
        block.views.merge(result, [firsts[n], seconds[n]])
    _write_back(written, results[len(differing) :])
    merged = dict(zip(differing, results))
    return jax.tree.unflatten(structure, [merged.get(n, each) for n, each in enumerate(firsts)])


def _are_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and isinstance(first, (*_NUMBERS, str)) and first == second)


def _alike(sides: Sequence[Block], *pair: Any) -> list[Symbol | None]:
    """What the branches give for one result, as tensors of one dtype and rank. None is a path that gives nothing."""
    if not all(each is None or isinstance(each, (Tensor, *_NUMBERS)) for each in pair):
        raise InvalidArgument(f"the branches of cond give {pair[0]!r} and {pair[1]!r}, which no tensor can hold")
    tensors = []
    for side, each in zip(sides, pair):
        with building(side):
            tensors.append(None if each is None else as_tensor(each))
    given = [each for each in tensors if each is not None]
    dtype, rank = common_dtype(given[0], given[-1]), max(each.ndim for each in given)
    symbols = []
    for side, each in zip(sides, tensors):
        with building(side):
            symbols.append(None if each is None else side.operand(_fitted(each, dtype, rank)))
    return symbols


def _fitted(x: Tensor, dtype: np.dtype, rank: int) -> Tensor:
    """`x` in `dtype`. One element passes for a tensor of shape [] or [1], as Paddle's versions mix the two."""
    if is_array(x):
        return x
    return cast(call("reshape", x, shape=[1] * rank) if x.ndim != rank and x._shape in ((), (1,)) else x, dtype)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` with `body(*loop_vars)` while `cond(*loop_vars)` holds. `is_test` is a hint, and unused."""
    _require_callable(cond=cond, body=body)
    if not isinstance(loop_vars, (list, tuple)):
        raise InvalidType(f"loop_vars must be a list or tuple, got {type(loop_vars).__name__}")
    if not loop_vars:
        raise InvalidArgument("loop_vars is empty")

    def turn(values: Sequence[Any]) -> list[Any]:
        following = body(*values)
        following = list(following) if isinstance(following, (list, tuple)) else [following]
        if len(following) != len(values):
            raise InvalidArgument(f"body must return {len(values)} values, one for each of loop_vars")
        return following

    values = list(loop_vars)
    if modes.builder is None:
        while cond(*values):
            values = turn(values)
        return values
    return _loop(active_block(), cond, turn, values)


def _loop(block: Block, cond: Callable[..., Any], turn: Callable[..., Any], values: list[Any]) -> Any:
    leaves, structure = _flatten(values)
    places = [n for n, each in enumerate(leaves) if isinstance(each, (Tensor, *_NUMBERS))]
    initial = [as_tensor(leaves[n]) for n in places]

    def nest(tensors: Sequence[Tensor]) -> Any:
        return jax.tree.unflatten(structure, [dict(zip(places, tensors)).get(n, x) for n, x in enumerate(leaves)])

    flag, starts = _condition(cond(*nest(initial))), list(map(block.operand, initial))
    types: dict[Hashable, TensorType | None] = {("own", n): each.value.type for n, each in enumerate(starts)}
    needs_gradient = [each.carries_gradient for each in starts]
    outdated: dict[int, Tensor] = {}
    while True:  # The body is built again if it changes a size that it took to be fixed, or what a view shows.
        region = Block(block, is_loop=True)
        region.loosened = types
        region.views.outdate(outdated.values())
        own = [region.fresh("loop", types["own", n], type(each)) for n, each in enumerate(starts)]
        with building(region):
            variables = list(map(region.tensor, own, needs_gradient))
            following, other = _flatten(turn(nest(variables)))
            if other != structure or any(
                not _are_same(x, following[n]) for n, x in enumerate(leaves) if n not in places
            ):
                raise InvalidArgument("body must return the same nest as loop_vars, in which only tensors may change")
            ends = [_fitted(as_tensor(following[n]), x._dtype, x.ndim) for n, x in zip(places, initial)]
            again = _condition(cond(*nest(ends)))
            last = [*map(region.operand, ends), *map(region.current, region.written.values())]
        keys = [*[("own", n) for n in range(len(own))], *region.written]
        before = [*[each.value.type for each in own], *[_entry(block, region, key) for key in region.written]]
        after = [common_type(a, b.value.type, "a variable of a loop") for a, b in zip(before, last)]
        gained = [each.carries_gradient or old for each, old in zip(last, needs_gradient)]
        roots = outdated | {id(each): each for each in region.views.outdated_roots()}
        is_settled = gained == needs_gradient and len(roots) == len(outdated)
        if is_settled and all(a is None or a == b for a, b in zip(before, after)):
            break
        types, needs_gradient, outdated = types | dict(zip(keys, after)), gained, roots
    written = list(region.written.values())
    entries = [region.captures.pop(key, (None, Value()))[1] for key in region.written]
    inputs = [*[each.value for each in own], *entries, *[value for _, value in region.captures.values()]]
    for value, kind in zip(inputs, after):
        value.type = kind
    starts += map(block.current, written)
    results = [_result(block, "while", *pair) for pair in zip(starts, last)]
    graph: Graph = region.graph(inputs, [again, *map(region.value, last)])
    args = {"cond": flag, "carried": tuple(map(block.value, starts)), "captured": _captured(block, region)}
    block.append("while", args, [block.exported(each) for each in results], [graph])
    for variable, result, *sources in zip(variables, results, initial, ends):
        region.views.carry(variable, sources)
        block.views.merge(result, sources)
    block.views.absorb(region.views)
    _write_back(written, results[len(own) :])
    return nest(results)


def _entry(block: Block, region: Block, key: Hashable) -> TensorType | None:
    """The type that the body took an outer tensor to have."""
    return region.loosened.get(key) or block.current(region.written[key]).value.type


def case(pred_fn_pairs: Sequence[Any], default: Callable[[], Any] | None = None, name: str | None = None) -> Any:
    """The function of the first `(pred, function)` that holds, or else `default`, or else the last function."""
    if not isinstance(pred_fn_pairs, (list, tuple)) or not all(type(p) is tuple and len(p) == 2 for p in pred_fn_pairs):
        raise InvalidType("pred_fn_pairs must be a list of (pred, function) tuples")
    pairs = list(pred_fn_pairs)
    otherwise = pairs.pop()[1] if default is None else default
    _require_callable(default=otherwise)
    for pred, function in reversed(pairs):
        if not isinstance(pred, Tensor):
            raise InvalidType(f"a pred must be a Tensor, got {type(pred).__name__}")
        otherwise = functools.partial(cond, pred, function, otherwise)
    return otherwise()


def switch_case(branch_index: Tensor, branch_fns: Any, default: Any = None, name: str | None = None) -> Any:
    """The function under `branch_index`, or else `default`, or else the one with the highest index."""
    if not isinstance(branch_index, Tensor) or branch_index._dtype.kind not in "iu":
        raise InvalidType("branch_index must be an integer Tensor")
    if not isinstance(branch_fns, (Mapping, list, tuple)):
        raise InvalidType(f"branch_fns must be a list, tuple or dict, got {type(branch_fns).__name__}")
    if isinstance(branch_fns, Mapping):
        branch_fns = list(branch_fns.items())
    pairs = list(enumerate(branch_fns) if all(map(callable, branch_fns)) else branch_fns)
    if not all(type(pair) is tuple and len(pair) == 2 and type(pair[0]) is int for pair in pairs):
        raise InvalidType("branch_fns must hold functions, or (index, function) tuples")
    if len(dict(pairs)) < len(pairs):
        raise InvalidArgument("branch_fns has an index twice")
    return case([(branch_index == index, function) for index, function in sorted(dict(pairs).items())], default)
