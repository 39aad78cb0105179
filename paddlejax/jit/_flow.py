"""Runs rewritten branches and loops: as Python does while conditions are known, and after that into the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from paddlejax._core.errors import Unimplemented
from paddlejax._eager.graph_mode import is_symbolic
from paddlejax.jit import _regions
from paddlejax.jit._regions import Dead
from paddlejax.jit._sequences import Indexed, indexed, truth
from paddlejax.jit._slots import as_tensor

Block = Callable[..., Any]
_SHORT = 24  # Passes. Such a loop is unrolled, since it often picks a layer by its index.
_MOST_UNROLLED = 1000


def _nothing() -> None:
    pass


def branch(test: Any, if_body: Block, else_body: Block, dead: Dead = None) -> Any:
    if is_symbolic(test := truth(test)) and test._value().data is None:
        return _regions.branch(test, if_body, else_body, dead)
    return if_body() if test else else_body()


class Flow:
    """The jump that is under way in one call of a function. Its flags become tensors as any variable does."""

    def __init__(self) -> None:
        self.resume()

    def resume(self) -> None:
        self.skipping: Any = False  # The rest of this pass through a loop, or of the function.
        self.leaving: Any = False  # The innermost loop.
        self.returning: Any = False

    def continue_(self) -> None:
        self.skipping = True

    def break_(self) -> None:
        self.skipping = self.leaving = True

    def return_(self, value: Any) -> None:
        self.skipping = self.leaving = self.returning = True
        vars(self)[_regions.RESULT] = value

    def result(self) -> Any:
        return None if self.returning is False else vars(self)[_regions.RESULT]

    def unless_jumped(self, block: Block, dead: Dead) -> None:
        def skip() -> None:
            self.skipping = True

        branch(self.skipping, skip, self.resumed(block), dead)

    def resumed(self, block: Block) -> Block:
        """`block`, for a path on which no jump is under way. It need not look at flags that have become tensors."""

        def run(*item: Any) -> None:
            self.resume()
            block(*item)

        return run

    def end_loop(self, else_body: Block | None, dead: Dead) -> None:
        left, self.skipping, self.leaving = self.leaving, self.returning, self.returning
        if else_body:
            branch(left, _nothing, self.resumed(else_body), dead)


def while_(flow: Flow, test: Block, body: Block, else_body: Block | None, dead: Dead) -> None:
    def step() -> Any:
        flow.resumed(body)()
        return branch(flow.leaving, lambda: False, lambda: truth(test()), dead)

    going = truth(test())
    while not is_symbolic(going) and going:
        going = step()
    if is_symbolic(going):
        _regions.loop(going, step, dead)
    flow.end_loop(else_body, dead)


def for_(flow: Flow, items: Iterable[Any], body: Block, else_body: Block | None, dead: Dead) -> None:
    step = flow.resumed(body)
    if (sequence := indexed(items)) and is_symbolic(sequence.length):
        _count(flow, sequence, 0, step, dead)
    else:
        for done, item in enumerate(rest := iter(items), 1):
            step(item)
            if is_symbolic(flow.leaving):
                if not (sequence and sequence.length > _SHORT and _try_to_count(flow, sequence, done, step, dead)):
                    _unroll(flow, rest, step, dead)
                break
            if flow.leaving:
                break
    flow.end_loop(else_body, dead)


def _count(flow: Flow, sequence: Indexed, index: Any, step: Block, dead: Dead) -> None:
    def going() -> Any:
        more = index < sequence.length
        return more if flow.leaving is False else as_tensor(more) & ~as_tensor(flow.leaving)

    def advance() -> Any:
        nonlocal index
        step(sequence.item(index))
        index = index + 1
        return going()

    index = as_tensor(index)
    _regions.loop(going(), advance, dead)


def _try_to_count(flow: Flow, sequence: Indexed, index: int, step: Block, dead: Dead) -> bool:
    """A long loop that a tensor may end is best kept as a loop, unless its body needs the index as a Python number."""
    snapshot = _regions.snapshot_of(step)
    try:
        _count(flow, sequence, index, step, dead)
    except Exception:
        snapshot.restore()
        return False
    return True


def _unroll(flow: Flow, items: Iterable[Any], step: Block, dead: Dead) -> None:
    for done, item in enumerate(items):
        if done == _MOST_UNROLLED:
            raise Unimplemented(f"a tensor ends this loop over Python objects, and it has over {done} more passes")
        branch(flow.leaving, _nothing, lambda item=item: step(item), dead)
