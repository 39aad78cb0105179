"""Groups what was observed into the port's classes and functions, and finds what in them depends on the input."""

from __future__ import annotations

import ast
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from paddlejax._builder.rewriting import syntax
from paddlejax.interop._port import leaves, stand_ins
from paddlejax.interop._port.observing import Call, Frame, Observer, entry_of
from paddlejax.interop._port.sources import Source
from paddlejax.interop._port.trees import Unportable, identifier
from paddlejax.interop._port.values import Seen, has_tensors
from paddlejax.nn.layer.layers import Layer

Item = TypeVar("Item")
Variants = dict[tuple[object, int], Hashable]  # By a function's source or by Layer, and the id of an instance.
# What stays the same for all inputs of one signature.
_FIXED_ATTRIBUTES = {"ndim", "dtype", "_dtype", "place", "stop_gradient", "dim", "ndimension", "is_floating_point"}
_FIXED_FUNCTIONS = {"isinstance", "type", "hasattr", "callable", "is_tensor", "is_floating_point", "is_complex"}


@dataclass(eq=False)
class Kind:
    """One class of the port."""

    name: str
    instances: list[Layer] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    attributes: dict[str, None] = field(default_factory=dict)  # Those that the port reads.
    settings: dict[str, Mapping[int, object]] = field(default_factory=dict)  # New ones, by the id of the instance.


@dataclass(eq=False)
class Unit:
    """One function or method of the port."""

    name: str
    source: Source
    kind: Kind | None
    frames: list[Frame] = field(default_factory=list)
    varying: set[str] = field(default_factory=set)  # The variables that depend on the input's sizes or elements.
    counted: set[str] = field(default_factory=set)  # The lists whose lengths may.
    result_varies: bool = False
    keeps_signature: bool = False
    fault: Unportable | None = None  # What checking found.

    @functools.cached_property
    def values(self) -> dict[ast.AST, list[object]]:
        return self._gathered(lambda frame: frame.values)

    @functools.cached_property
    def calls(self) -> dict[ast.AST, list[Call]]:
        return self._gathered(lambda frame: frame.calls)

    @functools.cached_property
    def truths(self) -> dict[ast.AST, list[bool]]:
        return self._gathered(lambda frame: frame.truths)

    @functools.cached_property
    def owners(self) -> dict[ast.AST, list[int]]:
        """For each of `values`, the id of its layer."""
        return self._gathered(lambda frame: {node: [id(frame.owner)] * len(x) for node, x in frame.values.items()})

    def _gathered(self, table: Callable[[Frame], Mapping[ast.AST, Iterable[Item]]]) -> dict[ast.AST, list[Item]]:
        gathered: dict[ast.AST, list[Item]] = defaultdict(list)
        for frame in self.frames:
            for node, items in table(frame).items():
                gathered[node] += items
        return gathered


class Units:
    """Instances of a class share their code, unless `variants` gives them different keys."""

    def __init__(self, observer: Observer, variants: Variants, taken: set[str]) -> None:
        self.observer, self._variants, self._taken = observer, dict(variants), taken
        self.wanted = dict(variants)  # With the splits that have been asked for.
        self.kinds: dict[object, Kind] = {}
        self.units: dict[Hashable, Unit] = {}
        self._entries = {call.frame for calls in observer.visits.values() for call in calls}
        for frame in observer.frames:
            self.of(frame).frames.append(frame)
        self._spread()

    def kind_of(self, layer: Layer) -> Kind:
        entry = getattr(entry := entry_of(layer), "__func__", entry)
        traits = id(layer) in self.observer.opaque, layer is self.observer.root, layer.training
        key = type(layer), entry, traits, self._variants.get((Layer, id(layer)))
        if key not in self.kinds:
            self.kinds[key] = Kind(self._claim(type(layer).__name__))
        if not any(each is layer for each in self.kinds[key].instances):
            self.kinds[key].instances.append(layer)
        return self.kinds[key]

    def of(self, frame: Frame) -> Unit:
        kind = self.kind_of(frame.owner) if frame.is_method and not leaves.is_native(frame.owner) else None
        key = frame.source, kind or self._variants.get((frame.source, id(frame.owner)))
        if key not in self.units:
            name = frame.source.tree.name
            name = name.lstrip("_") if frame.source.function.__module__ == stand_ins.__name__ else name
            name = identifier(name, {each.name for each in kind.units}) if kind else self._claim(name)
            self.units[key] = Unit(name, frame.source, kind)
            (kind.units if kind else []).append(self.units[key])
        if kind and frame in self._entries:
            self.units[key].name = "__call__"
        return self.units[key]

    def split(self, unit: Unit, groups: Mapping[int, Hashable]) -> None:
        """Ask for a version of the function, or of its class, for each group."""
        subject = Layer if unit.kind else unit.source
        for owner, group in groups.items() if len(set(groups.values())) > 1 else ():
            self.wanted[subject, owner] = self._variants.get((subject, owner)), group

    def _claim(self, wish: str) -> str:
        self._taken.add(name := identifier(wish, self._taken))
        return name

    def varies(self, unit: Unit, node: ast.AST) -> bool:
        """Whether its value may be another for other sizes or elements of the input."""
        values = unit.values.get(node, [])
        if isinstance(node, ast.expr) and not values and not isinstance(node, ast.Starred | ast.Slice | ast.Tuple):
            return False
        if has_tensors(values[:1] and [values[0], values[-1]]):
            return True
        match node:
            case ast.Name(name):
                return name in unit.varying
            case ast.Compare(_, [ast.Is() | ast.IsNot()]):
                return False
            case ast.Attribute(_, name) if name in _FIXED_ATTRIBUTES:
                return False
            case ast.Attribute(owner, name) if isinstance(unit.values[owner][0], Layer):
                return name in self.stored
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in _FIXED_FUNCTIONS:
                return False
            case ast.Call(ast.Name("len"), [items]):
                return self._length_varies(unit, items)
            case ast.UnaryOp(ast.Not(), operand):
                return self.truth_varies(unit, operand)
            case ast.Call() if not all(call.is_pure for call in unit.calls[node]):
                return True
            case ast.Call() if all(call.frame for call in unit.calls[node]):
                return any(self.of(call.frame).result_varies for call in unit.calls[node] if call.frame)
        return any(self.varies(unit, child) for child in ast.iter_child_nodes(node))

    def truth_varies(self, unit: Unit, node: ast.expr) -> bool:
        if isinstance(node, ast.BoolOp):
            return any(self.truth_varies(unit, each) for each in node.values)
        if all(isinstance(each, list | tuple | dict | None) for each in unit.values[node]):
            return self._length_varies(unit, node)
        return self.varies(unit, node)

    def _length_varies(self, unit: Unit, node: ast.expr) -> bool:
        values = unit.values[node]
        return any(isinstance(each, Seen | range) for each in values) or not unit.counted.isdisjoint(
            syntax.read([node])
        )

    def _spread(self) -> None:
        self.stored: set[str] = set()  # The attributes of layers that are given such values.
        known = None
        while known != (known := self._progress()):
            for unit in self.units.values():
                self._visit(unit, unit.source.tree.body, False)
                for node, calls in list(unit.calls.items()):
                    for callee, call in {self.of(call.frame): call for call in calls if call.frame}.items():
                        assert isinstance(node, ast.Call)
                        for name, arguments in passed(node, call, unit).items():
                            if any(self.varies(unit, each) for each in arguments):
                                callee.varying.add(name)
                            if any(unit.counted & syntax.read([each]) for each in arguments):
                                callee.counted.add(name)

    def _progress(self) -> int:
        return len(self.stored) + sum(len(x.varying) + len(x.counted) + x.result_varies for x in self.units.values())

    def _visit(self, unit: Unit, nodes: Iterable[ast.AST], is_chosen: bool) -> None:
        """Code `is_chosen` if the input decides whether it runs, or how often."""
        for node in nodes:
            below = is_chosen
            match node:
                case ast.Assign(targets, value) if unit.values[value] and (is_chosen or self.varies(unit, value)):
                    self._mark(unit, targets, is_chosen or not unit.counted.isdisjoint(syntax.read([value])))
                case ast.NamedExpr(target, value) if self.varies(unit, value):
                    self._mark(unit, [target], False)
                case ast.Expr(ast.Call(ast.Attribute(ast.Name() as items)) as call) if unit.values[call]:
                    if isinstance(unit.values[items][0], list | dict | set) and (is_chosen or self.varies(unit, call)):
                        self._mark(unit, [items], is_chosen)
                case ast.For(target, items) | ast.comprehension(target, items) if self.varies(unit, items):
                    below |= self._length_varies(unit, items)
                    self._mark(unit, [target], False)
                case ast.If(test) | ast.While(test) if self.truth_varies(unit, test):
                    below = True
                case ast.Return(ast.expr() as value) if unit.values[value]:
                    unit.result_varies |= is_chosen or self.varies(unit, value)
                case ast.arg(name):
                    unit.varying.add(name)
            self._visit(unit, ast.iter_child_nodes(node), below)

    def _mark(self, unit: Unit, targets: Sequence[ast.expr], is_counted: bool) -> None:
        for target in _leaves_of(targets):
            if isinstance(target, ast.Attribute):
                self.stored.add(target.attr)
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Name):
                unit.varying.add(target.id)
                unit.counted |= {target.id} if is_counted else set()


def _leaves_of(targets: Sequence[ast.expr]) -> Iterator[ast.expr]:
    for each in targets:
        if isinstance(each, ast.Tuple | ast.List | ast.Starred):
            yield from _leaves_of([each.value] if isinstance(each, ast.Starred) else each.elts)
        else:
            yield each


def passed(node: ast.Call, call: Call, unit: Unit) -> dict[str, list[ast.expr]]:
    """For each parameter of an observed callee, the expressions that it may have come from."""
    assert call.frame
    names, arguments = list(call.frame.arguments), [*node.args, *[each.value for each in node.keywords]]
    spread = [x.value for x in node.args if isinstance(x, ast.Starred)] + [x.value for x in node.keywords if not x.arg]
    if any(value not in ((), [], {}) for each in spread for value in unit.values[each]):
        return dict.fromkeys(names, arguments)
    own = call.frame.source.tree.args
    places = [each.arg for each in own.posonlyargs + own.args][call.frame.is_bound :]
    given = {name: [each] for name, each in zip(places, node.args)} | {str(x.arg): [x.value] for x in node.keywords}
    return given | {each.arg: arguments for each in (own.vararg, own.kwarg) if each}
