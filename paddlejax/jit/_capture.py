"""One trace of a function, with what must hold for it to be used and what a call must do besides running it."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from paddlejax._builder.block import active_block
from paddlejax._builder.tracing import Trace
from paddlejax._core.errors import InvalidType, PaddleError
from paddlejax._eager.modes import grad_mode, modes
from paddlejax._eager.symbols import Symbol
from paddlejax._eager.tensor import Tensor
from paddlejax.jit import _layers, _lists, _nests, _runtime
from paddlejax.jit._arguments import Arguments
from paddlejax.jit._merging import ValueTree, common_tree
from paddlejax.jit._presence import NONE
from paddlejax.jit._session import GiveUp, session
from paddlejax.jit._snapshot import CONSTANTS, UNBOUND, Check, Location, Snapshot, is_library
from paddlejax.nn.layer.layers import Layer

_CHECKS_PER_OP = 150  # Comparing this many objects takes about as long as calling an op.


@contextlib.contextmanager
def _setting(state: Any, **values: Any) -> Iterator[None]:
    outer = {name: getattr(state, name) for name in values}
    try:
        vars(state).update(values)
        yield
    finally:
        vars(state).update(outer)


def inline(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the rewritten function, so that its ops go into the graph that is being built."""
    with _layers.converted():
        return _runtime.convert(function)(*args, **kwargs)


class Capture:
    """`specs` describes the tensors that a call takes. `trace` gives a flat list: results, then new Python state."""

    trace: Trace
    is_valid: Callable[[], bool]

    def __init__(self, function: Callable[..., Any], arguments: Arguments, exact: bool, saving: bool = False) -> None:
        self.specs, snapshot = arguments.specs(), Snapshot()
        self._writes: dict[Location, ValueTree] = {}
        self._fed: dict[Any, Location] = {}
        snapshot.watch(function)

        def run(*tensors: Tensor) -> list[Tensor]:
            active_block().is_for_a_file = saving
            given, taping = arguments.replacing(self.specs, tensors), modes.grad_enabled
            # The containers among the arguments are copies, so a whole graph's changes to them go nowhere.
            snapshot.watch(given if exact else tuple(x for x in _nests.leaves(given) if not isinstance(x, Tensor)))
            result = inline(function, *given)
            if exact:
                _require_exact(result, snapshot, taping)
            self._tree = _form_of(result)
            if saving:
                _drop_flags(self._tree)
            return self._tree.flatten(result) + ([] if exact else self._new_state(snapshot, saving))

        state = _setting(session, snapshot=snapshot, exact=exact, saving=saving, dropped={}, presences={}, negations={})
        with state, grad_mode(saving or modes.grad_enabled), _pointing_at_the_line(), _cleaning(snapshot, exact):
            self.trace = Trace(run, self.specs, exact)
        self.is_valid = self._exact_check(snapshot) if exact else self._loose_check(snapshot)

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        for value, place in self._fed.items():
            self.trace.outer[value] = place.get()
        results = iter(self.trace(*tensors))
        result = self._tree.fill(results)
        for place, tree in self._writes.items():
            place.set(tree.fill(results))
        return result

    def _new_state(self, snapshot: Snapshot, saving: bool) -> list[Tensor]:
        """Tensors that the function leaves in attributes and the like are results too, and each call stores them."""
        tensors = []
        for place, value in snapshot.changes().items():
            if not _is_traced(value):
                continue
            if not saving:
                self._writes[place] = common_tree([value, UNBOUND])
                tensors += self._writes[place].flatten(value)
            elif _is_like(old := snapshot.before(place), value) and id(old) in active_block().captures:
                old._store(value._value())
        return tensors

    def _exact_check(self, snapshot: Snapshot) -> Check:
        nodes, check = self.trace.graph.nodes, snapshot.checker()
        if any(value.type and -1 in value.type.shape for node in nodes for value in node.results):
            raise GiveUp("it has a shape that depends on a tensor's value")
        if check.cost() > _CHECKS_PER_OP * (len(nodes) + 5):
            raise GiveUp("checking the Python state that it can see would cost more than a graph saves")
        return check

    def _loose_check(self, snapshot: Snapshot) -> Callable[[], bool]:
        """A whole graph is traced again only for other members or modes of a layer, or other stored tensors."""
        read = {id(tensor): value for value, tensor in self.trace.outer.items()}
        stored = {place: old for place in self._writes if isinstance(old := place.get(), Tensor)}
        self._fed = {read[id(old)]: place for place, old in stored.items() if id(old) in read}
        fed = [(place, (x := place.get())._lazy.type, x.stop_gradient) for place in self._fed.values()]
        places = [
            place
            for place, old in snapshot.saved.items()
            if place.key == "training" or isinstance(old, Layer) or (isinstance(old, Tensor) and id(old) in read)
        ]
        check = Check(
            [place for place in {*places, *self._writes} if place not in stored],
            [tensor for value, tensor in self.trace.outer.items() if value not in self._fed],
        )
        if not stored:
            return check
        return lambda: (
            check()
            and all(isinstance(place.get(), Tensor) for place in stored)
            and all(((x := place.get())._lazy.type, x.stop_gradient) == (kind, stops) for place, kind, stops in fed)
        )


def _is_like(old: Any, new: Any) -> bool:
    return isinstance(old, Tensor) and isinstance(new, Tensor) and old._lazy.type == new._lazy.type


def _is_traced(value: Any) -> bool:
    return any(
        type(each) is _lists.Items or (isinstance(each, Tensor) and isinstance(each._lazy, Symbol))
        for each in _nests.leaves(value)
    )


def _form_of(result: Any) -> ValueTree:
    tree, others = common_tree([result, UNBOUND]), Snapshot()
    for part in tree.walk():
        if part.slot is None and part.parts is None:
            others.watch(part.value)
            if _is_traced([each[0] for each in others.tensors]):
                raise InvalidType(
                    f"the result has tensors inside a {type(part.value).__name__}; "
                    "a graph can return them in lists, tuples, dicts and dataclasses"
                )
    return tree


def _drop_flags(tree: ValueTree) -> None:
    """A saved graph gives only tensors, and checks nothing."""
    for part in tree.walk():
        if part.otherwise == NONE:
            raise InvalidType("a saved model cannot return a value that is None on some paths; give it a tensor there")
        part.otherwise = None


def _require_exact(result: Any, snapshot: Snapshot, taping: bool) -> None:
    if snapshot.blind_spot:
        raise GiveUp(f"it has access to {snapshot.blind_spot}")
    if changes := snapshot.changes():
        raise GiveUp(f"it changes {next(iter(changes))}")
    if modes.grad_enabled != taping or any(x.stop_gradient != stops for x, stops, _ in snapshot.tensors):
        raise GiveUp("it changes what needs gradients")
    if snapshot.has(result) and not isinstance(result, Tensor):
        raise GiveUp("it returns an object that it did not make")
    if not all(isinstance(each, (Tensor, *CONSTANTS)) for each in _nests.leaves(result)):
        raise GiveUp("it returns more than tensors and constants")


@contextlib.contextmanager
def _cleaning(snapshot: Snapshot, exact: bool) -> Iterator[None]:
    """Nothing of a graph may stay behind in the user's objects, and an exact trace leaves no sign at all."""
    try:
        yield
    finally:
        for place, value in snapshot.changes().items():
            if exact or _is_traced(value):
                place.set(snapshot.before(place))
        for tensor, stops, origin in snapshot.tensors:
            if exact or tensor._origin is not origin:
                tensor.stop_gradient, tensor._origin = stops, origin


@contextlib.contextmanager
def _pointing_at_the_line() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [
            each for each in traceback.walk_tb(error.__traceback__) if not is_library(each[0].f_globals.get("__name__"))
        ]
        place = "".join(traceback.StackSummary.extract(iter(frames[-1:])).format()).rstrip()
        if isinstance(error, NameError) and (
            reason := session.dropped.get(str(error).partition("'")[2].partition("'")[0])
        ):
            raise InvalidType(f"{reason}\n{place}") from error
        if isinstance(error, PaddleError) and place:
            error.args = (f"{error.cause}\n{place}",)
        raise
