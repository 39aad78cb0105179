"""Puts a Python block into the graph as a branch or a loop. Whatever the block changes becomes a result of that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

from paddlejax._builder import control
from paddlejax._builder.block import Block, active_block
from paddlejax._core.errors import user_line
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _nests
from paddlejax.jit._merging import ValueTree, common_tree
from paddlejax.jit._presence import NONE, UNSET, Presence, mark, narrowed, presence_of, twin_of
from paddlejax.jit._session import session
from paddlejax.jit._slots import Conflict, as_tensor
from paddlejax.jit._snapshot import UNBOUND, Location, Snapshot

Dead = Any  # None, or a function whose closure holds the variables that nothing reads afterwards.
RESULT = "the result"  # The key under which a function's or an expression's value waits.
_NOTE = "This was raised in a branch or loop that depends on a tensor. Those are traced whether or not they will run."
_MOST_PASSES = 20


def crossed_a_region(error: BaseException | None) -> bool:
    return _NOTE in getattr(error, "__notes__", ())


def snapshot_of(*blocks: Any) -> Snapshot:
    snapshot = Snapshot(for_block=True)
    snapshot.watch(blocks)
    return snapshot


@contextlib.contextmanager
def _undoing(snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not crossed_a_region(error):
            error.add_note(_NOTE)
        raise
    finally:
        snapshot.restore()


def _frozen(value: Any) -> Any:
    return _nests.mapped(lambda leaf: leaf, value)


def _live_changes(snapshot: Snapshot, dead: Dead) -> dict[Location, Any]:
    cells = set(map(id, dead.__closure__ if dead else ()))
    return {place: value for place, value in snapshot.changes().items() if id(place.holder) not in cells}


def _tree(place: Location, values: list[Any]) -> ValueTree:
    """A variable that cannot be merged is unbound, so that it is an error only if it is read."""
    try:
        tree = common_tree(values)
        if place.key == RESULT and tree.hides_none():
            raise Conflict("it is None on one path and not on another")
        return tree
    except Conflict as conflict:
        reason = f"{place} cannot come out of the branch or loop at {user_line()}: {conflict.cause}"
        if type(place.holder) is not CellType:
            raise Conflict(reason) from None
        session.dropped[place.key] = reason
        return ValueTree(UNBOUND)


def _flag(tree: ValueTree, place: Location, values: list[Any], changes: list[dict[Location, Any]]) -> None:
    is_variable = type(place.holder) is CellType
    if is_variable and any(_jumps(side, "returning") for side in changes):
        return  # Only the other side's value is read.
    is_unset = any(value is UNBOUND and not _jumps(side, "skipping") for value, side in zip(values, changes))
    if is_variable and is_unset and (tree.slot or tree.parts):
        tree.otherwise = tree.otherwise or UNSET
    tree.flag_nones()


def _jumps(changes: dict[Location, Any], how: str) -> bool:
    """Whether a side ends with that flag of its `Flow` set."""
    return any(place.key == how and value is True for place, value in changes.items())


def _flatten(trees: dict[Location, ValueTree], value_at: Callable[[Location], Any]) -> list[Tensor]:
    return [tensor for place, tree in trees.items() for tensor in tree.flatten(value_at(place))]


def _assign(trees: dict[Location, ValueTree], tensors: Any) -> None:
    rest = iter(tensors)
    for place, tree in trees.items():
        place.set(tree.fill(rest))


def branch(
    test: Tensor, if_body: Callable[[], Any], else_body: Callable[[], Any], dead: Dead, flags: bool = True
) -> Any:
    """Both bodies run, each from the same state. Gives what they give.

    With `flags`, a variable that is None or unbound on one side stays so. Otherwise it is zeros there.
    """
    snapshot, sides = snapshot_of(if_body, else_body), [Block(active_block()), Block(active_block())]
    result, changes, copies = Location({}, RESULT), [], []
    truths = test, session.negations.get(id(test), (None, None))[1]
    for side, body, truth in zip(sides, (if_body, else_body), truths):
        side.truths += [] if truth is None else [truth]
        with building(side), _undoing(snapshot):
            changes.append({result: body()} | _live_changes(snapshot, dead))
            copies.append(_frozen(changes[-1]))  # The lists in it are about to be restored.
    trees = {}
    for place in changes[0] | changes[1]:
        first, second = (each.get(place, snapshot.before(place)) for each in changes)
        for side, each in zip(sides, copies):
            with building(side):
                each[place] = narrowed(each.get(place, snapshot.before(place)))
        values = [each[place] for each in copies]
        trees[place] = ValueTree(first) if first is second else _tree(place, values)
        if flags:
            _flag(trees[place], place, values, changes)
    returned = []
    for side, values_by_place in zip(sides, copies):
        with building(side):
            returned.append(_flatten(trees, values_by_place.__getitem__))
    _assign(trees, control.join_branches(test, sides, returned))
    return result.get()


class _Unsettled(BaseException):
    """The body changed something that the loop did not carry yet."""


def loop(going: Any, step: Callable[[], Any], dead: Dead, may_peel: bool = True) -> None:
    """`step` runs the body once and gives the next condition. It is traced again until the variables are known."""
    snapshot, history, trees = snapshot_of(step), dict[Location, list[Any]](), dict[Location, ValueTree]()

    def body(_: Tensor, *carried: Tensor) -> list[Tensor]:
        with _undoing(snapshot):
            _assign(trees, carried)
            going = as_tensor(step())
            ends = {place: _frozen(place.get()) for place in trees | _live_changes(snapshot, dead)}
        old = {place: tree.outline() for place, tree in trees.items()}
        for place, value in ends.items():
            history.setdefault(place, [_frozen(place.get())]).append(value)
            trees[place] = _tree(place, history[place])
        if old != {place: tree.outline() for place, tree in trees.items()}:
            raise _Unsettled
        return [going, *_flatten(trees, ends.__getitem__)]

    for _ in range(_MOST_PASSES):
        if may_peel and any(tree.hides_none() for tree in trees.values()):
            return _peeled(as_tensor(going), step, dead, [place for place in trees if place.get() is None])
        with contextlib.suppress(_Unsettled):
            _, *results = control.while_loop(lambda going, *_: going, body, [going, *_flatten(trees, Location.get)])
            return _assign(trees, results)
    raise Conflict(f"the variables of the loop at {user_line()} change their form on every pass")


def _peeled(going: Tensor, step: Callable[[], Any], dead: Dead, nones: list[Location]) -> None:
    """The first pass sees None, as in `state = cell(x, state)`, so it cannot share a body with the others."""
    loop(branch(going, step, lambda: False, dead, flags=False), step, dead, may_peel=False)
    for place in nones if not session.saving else ():
        if not presence_of(value := place.get()):
            place.set(value := _nests.mapped(twin_of, value))
            mark(value, Presence(going, NONE))
