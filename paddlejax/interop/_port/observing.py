"""Runs a Layer, and notes what each expression in the user's code gave."""

from __future__ import annotations

import ast
import contextlib
import functools
import graphlib
import inspect
import itertools
import operator
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType

from paddlejax import nn
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import PyLayer
from paddlejax.interop._port import leaves, stand_ins
from paddlejax.interop._port.sources import Source, is_inner
from paddlejax.interop._port.values import Seen, as_plain, home_of, is_api
from paddlejax.nn.layer.container import _Container
from paddlejax.nn.layer.layers import Layer, _tracers
from paddlejax.nn.layer.rnn import RNNBase

LIBRARIES = sys.stdlib_module_names | {"numpy"}  # A port calls these as the user did.
_IMPURE = ("random", "_random", "numpy.random", "time", "secrets", "datetime")
_AUGMENTS = {"Mult": "imul", "Div": "itruediv", "MatMult": "imatmul"}
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "scaled_dot_product_attention")


@dataclass(eq=False)
class Call:
    """One call, with snapshots of its arguments and result. `frame` is the callee's, if that was observed too."""

    callee: object
    args: Sequence[object]
    kwargs: Mapping[str, object]
    result: object = None
    frame: Frame | None = None
    is_pure: bool = True


@dataclass(eq=False)
class Frame:
    """One run of a function, for the layer `owner`."""

    observer: Observer
    source: Source
    owner: Layer
    is_method: bool
    values: dict[ast.AST, list[object]] = field(default_factory=lambda: defaultdict(list))
    calls: dict[ast.AST, list[Call]] = field(default_factory=lambda: defaultdict(list))
    truths: dict[ast.AST, set[bool]] = field(default_factory=lambda: defaultdict(set))
    arguments: dict[str, object] = field(default_factory=dict)
    result: object = None
    is_bound: bool = False  # Its first argument is `self`.
    stops_gradients: bool = False

    def see(self, number: int, value: object) -> object:
        node = self.source.nodes[number]
        self.values[node].append(self.observer.snapshot(value, is_made=_computes(node, self)))
        return value

    def test(self, number: int, value: object) -> bool:
        node = self.source.nodes[number]
        truth = self.observer.forced.get(node, bool(value))
        if isinstance(value, Tensor):
            self.observer.choices.add((node, truth))
        self.truths[node].add(truth)
        return truth

    def read(self, number: int, owner: object) -> object:
        name = vars(self.source.nodes[number])["attr"]
        value = getattr(owner, name)
        if isinstance(owner, Layer):
            self.observer.reads[id(owner), name].append(self.observer.snapshot(value))
        return value

    def augment(self, number: int, left: object, right: object) -> object:
        kind = type(vars(self.source.nodes[number])["op"]).__name__
        name = _AUGMENTS.get(kind, f"i{kind.lower().removeprefix('bit')}")
        return getattr(operator, f"__{name[isinstance(left, Tensor) :]}__")(left, right)

    def call(self, number: int, callee: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        result, call = self.observer.call(callee, args, kwargs, self.owner)
        self.calls[self.source.nodes[number]].append(call)
        return result


def _computes(node: ast.AST, frame: Frame) -> bool:
    """Whether a new tensor here comes from an expression that a change of layout can be put around."""
    if isinstance(node, ast.Subscript | ast.Attribute):
        return isinstance(frame.values[node.value][-1], Seen)
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)


class Observer:
    """Dropout keeps everything here, so that a run in training mode can be compared with a port's."""

    def __init__(self, root: Layer, plain_shapes: bool) -> None:
        self.root, self.plain_shapes = root, plain_shapes  # With plain shapes, `paddle.shape` gives Python's integers.
        self.frames: list[Frame] = []
        self.visits: dict[int, list[Call]] = defaultdict(list)  # By the id of the layer.
        self.reads: dict[tuple[int, str], list[object]] = defaultdict(list)
        self.opaque: dict[object, str] = {}  # The functions that could not be observed, and why.
        self.forced: Mapping[ast.AST, bool] = {}
        self.choices: set[tuple[ast.AST, bool]] = set()  # Of the branches on tensors, in the last run.
        self.strays: list[Seen] = []  # Tensors that no expression made, such as weights.
        self.on_return: Callable[[Layer, object], None] | None = None
        self._sources: dict[tuple[object, type | None], Source] = {}
        self._seen: dict[int, tuple[Tensor, Seen]] = {}
        self.has_dropped = False  # Dropout would have dropped something.
        self._impure_calls = 0

    def run(self, args: Sequence[object], forced: Mapping[ast.AST, bool] = {}) -> object:
        """The root's result. The branches on tensors that are `forced` go that way."""
        self.forced, self.choices = forced, set()
        with self._watching():
            return self.call(self.root, args, {}, self.root)[0]

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        _tracers[threading.get_ident()] = lambda layer, args, kwargs: self.call(layer, args, kwargs, layer)[0]
        try:
            yield
        finally:
            del _tracers[threading.get_ident()]
            self._seen.clear()

    def snapshot(self, value: object, is_made: bool = True) -> object:
        """`value` as it is now, with a `Seen` for each tensor."""
        if isinstance(value, Tensor):
            if id(value) not in self._seen:
                self._seen[id(value)] = value, (seen := Seen(value._shape, value._dtype, not value.stop_gradient))
                self.strays += [] if is_made else [seen]
            return self._seen[id(value)][1]
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(self.snapshot(each, is_made) for each in value)
        if isinstance(value := as_plain(value), dict):
            return {key: self.snapshot(each, is_made) for key, each in value.items()}
        return value

    def call(
        self, callee: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object], owner: Layer
    ) -> tuple[object, Call]:
        """Make a call, looking into it if it is the user's."""
        if isinstance(callee, functools.partial) and is_api(callee.func) and not callee.args:
            kwargs, callee = {**callee.keywords, **kwargs}, callee.func
        if isinstance(callee, MethodType):
            subject, function = callee.__self__, callee.__func__
            if isinstance(subject, Tensor):
                callee, args = function, (subject, *args)
            elif isinstance(subject, Layer) and function is Layer.__call__:
                callee = subject.forward
            elif isinstance(subject, Layer) and function.__name__ == "forward" and leaves.is_native(subject):
                callee = subject
        call = Call(callee, [*map(self.snapshot, args)], {key: self.snapshot(each) for key, each in kwargs.items()})
        impure_calls = self._impure_calls
        if isinstance(callee, Layer):
            result = self._call_layer(call, callee, args, kwargs)
        elif is_api(callee):
            result = self._call_api(callee, args, kwargs)
        else:
            result = self._call_function(call, callee, args, kwargs, owner)
        self._impure_calls += home_of(callee).startswith(_IMPURE) and home_of(callee).partition(".")[0] in LIBRARIES
        is_made = is_api(callee) or callee is sum or isinstance(callee, Layer)
        call.result, call.is_pure = self.snapshot(result, is_made), impure_calls == self._impure_calls
        if isinstance(callee, Layer):
            self.visits[id(callee)].append(call)
            if self.on_return:
                self.on_return(callee, result)
        return result, call

    def _call_layer(self, call: Call, layer: Layer, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        if leaves.is_native(layer):
            training = layer.training
            try:
                layer.training = training and not isinstance(layer, (*leaves.DROPOUTS, RNNBase))
                result = layer._call_with_hooks(tuple(args), dict(kwargs))
            finally:
                layer.training = training
            return result if isinstance(layer, nn.Sequential) else self._fresh(result)
        if layer._forward_pre_hooks or layer._forward_post_hooks:
            self.opaque[id(layer)] = "it has forward hooks"
            return layer._call_with_hooks(tuple(args), dict(kwargs))
        return self._call_function(call, entry_of(layer), args, kwargs, layer)

    def _call_api(self, callee: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        name = getattr(callee, "__name__", "")
        if name == "shape" and self.plain_shapes:
            return list(operator.attrgetter("_shape")(*args, *kwargs.values()))
        if name in _DROPOUTS:
            bound = inspect.signature(callee).bind(*args, **kwargs)
            self.has_dropped |= bool(bound.arguments.get("training", True))
            bound.arguments["training"] = False
            args, kwargs = bound.args, bound.kwargs
        return self._fresh(callee(*args, **kwargs))

    def _fresh(self, result: object) -> object:
        """A function may give back its argument, but in the port that is another value, with a layout of its own."""
        return result.clone() if isinstance(result, Tensor) and id(result) in self._seen else result

    def _call_function(
        self, call: Call, callee: object, args: Sequence[object], kwargs: Mapping[str, object], owner: Layer
    ) -> object:
        assert callable(callee)
        function, given, stops_gradients = _unwrapped(callee)
        is_method = bool(given) and isinstance(given[0], Layer)
        is_library = not is_method and home_of(function).partition(".")[0] in LIBRARIES
        if not isinstance(function, FunctionType) or is_inner(function) or is_library:
            return callee(*args, **kwargs)
        if given and isinstance(given[0], type) and issubclass(given[0], PyLayer):
            self.opaque[callee] = "a PyLayer's own gradient needs jax.custom_vjp"
            return callee(*args, **kwargs)
        if given and _is_built_in(function, given[0]):
            return callee(*args, **kwargs)
        owner = given[0] if given and isinstance(given[0], Layer) else owner
        try:
            source = self._source(stand_ins.of(function), type(owner) if is_method else None)
        except (OSError, SyntaxError, ValueError) as error:
            self.opaque[id(owner) if call.callee is owner else function] = str(error)
            return callee(*args, **kwargs)
        frame = call.frame = Frame(
            self, source, owner, is_method, is_bound=bool(given), stops_gradients=stops_gradients
        )
        twin = source.reporting(frame)
        bound = inspect.signature(twin).bind(*given, *args, **kwargs)
        bound.apply_defaults()
        frame.arguments = {name: self.snapshot(each) for name, each in bound.arguments.items()}
        result = twin(*given, *args, **kwargs)
        result = _detached(result) if stops_gradients else result
        frame.result = self.snapshot(result, is_made=False)
        self.frames.append(frame)
        return result

    def _source(self, function: FunctionType, kind: type | None) -> Source:
        cells = [each.cell_contents for each in function.__closure__ or ()]
        key = function if cells else function.__code__, kind
        if key not in self._sources:
            self._sources[key] = Source(function, _members(self.root, kind))
        return self._sources[key]


def _members(root: Layer, kind: type | None) -> list[str] | None:
    """The names of the sublayers of all layers of a class, in an order that suits each, if they have names and one."""
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for layer in root.sublayers(include_self=True):
        for earlier, name in itertools.pairwise(["", *layer._sub_layers] if type(layer) is kind else ()):
            order.add(name, earlier)
    with contextlib.suppress(graphlib.CycleError):
        return list(order.static_order())[1:] if kind and not issubclass(kind, nn.Sequential | nn.LayerList) else None
    return None


def _is_built_in(method: FunctionType, subject: object) -> bool:
    """Whether it is a method of one of our containers, or of an object of ours that is no layer."""
    is_ours = home_of(method).startswith("paddlejax.") and method.__name__ != "forward"
    return is_ours and (isinstance(subject, _Container) or not isinstance(subject, Layer))


def entry_of(layer: Layer) -> Callable[..., object]:
    """What a call of the layer runs."""
    return layer.forward if type(layer).__call__ is Layer.__call__ else layer.__call__


def _unwrapped(callee: object) -> tuple[object, tuple[object, ...], bool]:
    """The function without its decorators, any `self`, and whether one of the decorators was `no_grad`."""
    given: tuple[object, ...] = ()
    stops_gradients = False
    while True:
        if isinstance(callee, MethodType):
            given, callee = (callee.__self__,), callee.__func__
        elif home_of(type(callee)).startswith("paddlejax.jit") and hasattr(callee, "dygraph_function"):
            callee = callee.dygraph_function
        elif isinstance(callee, FunctionType) and hasattr(callee, "__wrapped__"):
            cells = [each.cell_contents for each in callee.__closure__ or ()]
            stops_gradients |= any(type(each).__name__ == "no_grad" for each in cells)
            callee = callee.__wrapped__
        else:
            return callee, given, stops_gradients


def _detached(result: object) -> object:
    if isinstance(result, Tensor):
        result.stop_gradient = True
    for each in result if isinstance(result, list | tuple) else ():
        _detached(each)
    return result
