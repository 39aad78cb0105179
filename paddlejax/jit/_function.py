"""`to_static`, and the function that it gives: a cache of graphs, by the types and values of the arguments."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from paddlejax._builder.tracing import Overlap
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet
from paddlejax._core.lru import Lru
from paddlejax._eager.modes import modes
from paddlejax.jit import _arguments
from paddlejax.jit._arguments import Arguments
from paddlejax.jit._capture import Capture, inline
from paddlejax.jit._concrete import ConcreteProgram
from paddlejax.jit._options import log, options
from paddlejax.jit._session import GiveUp
from paddlejax.jit._source import rewritten_text
from paddlejax.nn.layer.layers import Layer

_MOST_KEYS = 32
_MOST_STATES = 4  # Graphs for one key, such as one for training and one for evaluation.
_MOST_TRACES = 24  # Where tracing is optional. A function whose shapes keep changing is faster without.


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    property: bool = False,
) -> Any:
    """Make a function, a method or a Layer's `forward` run as a graph. Without `function`, it gives a decorator.

    By default the results and side effects are those of eager code, which runs wherever a graph would differ. With
    `full_graph=True`, control flow on tensors goes into the graph, and code that it cannot hold is an error.
    `build_strategy` and `backend` are tuning hints that do nothing: XLA compiles the graph.

    >>> net = paddle.jit.to_static(nn.Linear(3, 4))
    >>> net(paddle.ones([5, 3])).shape
    paddle.Size([5, 4])
    """
    if backend not in ("CINN", None):
        raise InvalidArgument(f"backend must be 'CINN' or None, got {backend!r}")
    if build_strategy is not None and type(build_strategy).__name__ != "BuildStrategy":
        raise InvalidType(f"build_strategy must be a paddle.static.BuildStrategy, got {type(build_strategy).__name__}")
    if not isinstance(input_spec, list | tuple | None):
        raise InvalidType(f"input_spec must be a list or a tuple, got {type(input_spec).__name__}")

    def convert(target: Any) -> Any:
        if isinstance(target, Layer):
            target.forward = convert(target.forward)  # type: ignore[method-assign]
            return target
        if isinstance(target, (staticmethod, classmethod)):
            return type(target)(convert(target.__func__))
        if not callable(target):
            raise InvalidType(f"to_static takes a function or a Layer, got {type(target).__name__}")
        return StaticFunction(target, input_spec, bool(full_graph), property)

    return convert if function is None else convert(function)


@dataclasses.dataclass
class _Entry:
    """What is known about calls with one key."""

    arguments: Arguments
    captures: list[Capture] = dataclasses.field(default_factory=list)
    is_eager: bool = False


class StaticFunction:
    """What `to_static` makes of a function. Each instance of a class has its own for a method."""

    __name__: str
    dygraph_function: Any = None

    def __init__(
        self,
        function: Any,
        input_spec: Sequence[Any] | None = None,
        full_graph: bool = False,
        is_property: bool = False,
    ) -> None:
        self.dygraph_function = function = getattr(function, "dygraph_function", function)
        functools.update_wrapper(self, function, updated=())
        self.class_instance, self.is_property = getattr(function, "__self__", None), is_property
        self._input_spec, self._full_graph = None if input_spec is None else _arguments.as_specs(input_spec), full_graph
        self._entries: Lru[Any, _Entry] = Lru(_MOST_KEYS)
        self._last: _Entry | None = None
        self._traces = 0

    def __get__(self, instance: Any, owner: type | None = None) -> StaticFunction:
        if instance is None or self.class_instance is not None:
            return self
        own, name = getattr(instance, "__dict__", {}), f"_static {self._name}"
        if name not in own or own[name].class_instance is not instance:
            own[name] = StaticFunction(MethodType(self.dygraph_function, instance), *self._settings())
        return own[name]

    def __reduce__(self) -> Any:
        return StaticFunction, (self.dygraph_function, *self._settings())

    def _settings(self) -> tuple[Any, ...]:
        return self._input_spec, self._full_graph, self.is_property

    @property
    def _name(self) -> str:
        return getattr(self, "__qualname__", type(self.dygraph_function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not options.enabled:
            return self.dygraph_function(*args, **kwargs)
        if modes.builder is not None:
            return inline(self.dygraph_function, args, kwargs)
        return self._call_graph(args, kwargs) if self._full_graph else self._call_exactly(args, kwargs)

    def _call_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = _arguments.by_position(self.dygraph_function, Arguments(args, kwargs), len(self._input_spec or ()))
        call = _arguments.GraphCall(arguments, self._input_spec)
        self._last = entry = self._entries.get(call.key) or self._entries.put(call.key, _Entry(call.template()))
        return self._capture(entry)(call.tensors)

    def _capture(self, entry: _Entry) -> Capture:
        if (capture := next((each for each in entry.captures if each.is_valid()), None)) is None:
            capture = self._trace(entry)
            del entry.captures[_MOST_STATES:]
        return capture

    def _call_exactly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key, tensors = _arguments.exact_key(args, kwargs)
        if key is None:
            return self.dygraph_function(*args, **kwargs)
        if (entry := self._entries.get(key)) is None:  # It may never come again, and first calls often set things up.
            template = Arguments(args, kwargs).replacing(tensors, list(map(_arguments.spec_of, tensors)))
            self._last = self._entries.put(key, _Entry(template))
            return self.dygraph_function(*args, **kwargs)
        self._last = entry
        capture = next((each for each in entry.captures if each.is_valid()), None)
        if capture or (not entry.is_eager and (capture := self._try_tracing(entry))):
            with contextlib.suppress(Overlap):  # It is raised before anything has run.
                return capture(tensors)
        return self.dygraph_function(*args, **kwargs)

    def _try_tracing(self, entry: _Entry) -> Capture | None:
        try:
            if len(entry.captures) >= _MOST_STATES or self._traces >= _MOST_TRACES:
                entry.captures.clear()
                raise GiveUp("its arguments, or the Python state that it can see, keep changing")
            return self._trace(entry)
        except (GiveUp, Exception) as reason:  # If the fault is the user's, eager mode will raise it again.
            entry.is_eager = True
            log(f"{self._name} runs eagerly: {reason}")
            return None

    def _trace(self, entry: _Entry) -> Capture:
        self._traces += 1
        log(f"tracing {self._name} for {entry.arguments.specs()}")
        entry.captures.insert(0, capture := Capture(self.dygraph_function, entry.arguments, not self._full_graph))
        return capture

    def _arguments_for(self, input_spec: Sequence[Any] | None) -> Arguments:
        """Those of `input_spec`, else of its own, else of its last call."""
        specs = self._input_spec if input_spec is None else _arguments.as_specs(input_spec)
        if specs is not None:
            return Arguments(tuple(specs), {})
        if self._last is not None:
            return self._last.arguments
        try:
            inspect.signature(self.dygraph_function).bind()
        except TypeError:
            raise InvalidArgument(f"{self._name} has no graph yet: give it an input_spec, or call it once") from None
        return Arguments((), {})

    def get_traced_count(self) -> int:
        """How many graphs it holds."""
        return sum(len(entry.captures) for _, entry in self._entries.items())

    @property
    def code(self) -> str:
        """The rewritten source."""
        code = getattr(inspect.unwrap(self.dygraph_function), "__code__", None)
        if (text := code and rewritten_text(code)) is None:
            raise PreconditionNotMet(f"the source of {self._name} is not available")
        return text

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The whole graph for its `input_spec`, or else for its last call, as a Program."""
        return self.concrete_program_specify_input_spec()

    def concrete_program_specify_input_spec(self, input_spec: Sequence[Any] | None = None) -> ConcreteProgram:
        """`concrete_program` for other inputs."""
        return ConcreteProgram(capture_whole(self, input_spec))

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[ConcreteProgram, StaticFunction]:
        """`concrete_program` for these tensors or InputSpecs, and the function that runs it."""
        arguments = _arguments.named(Arguments(*_arguments.as_specs([args, kwargs])), self.dygraph_function)
        return ConcreteProgram(Capture(self.dygraph_function, arguments, exact=False, saving=True)), self

    main_program = property(lambda self: self.concrete_program.main_program)
    inputs = property(lambda self: self.concrete_program.inputs)
    outputs = property(lambda self: self.concrete_program.outputs)

    def rollback(self) -> Callable[..., Any]:
        """Give the original function. A Layer and those below it go back to their original methods."""
        if isinstance(owner := self.class_instance, Layer):
            for layer, name in [(owner, self.__name__), *[(each, "forward") for each in owner.sublayers()]]:
                if isinstance(method := getattr(layer, name, None), StaticFunction):
                    setattr(layer, name, method.dygraph_function)
        return self.dygraph_function


def capture_whole(target: Any, input_spec: Sequence[Any] | None = None) -> Capture:
    """One graph for a Layer with its hooks, or for a function, converted or not. It is traced afresh."""
    function = target.forward if isinstance(target, Layer) else target
    static = function if isinstance(function, StaticFunction) else StaticFunction(function)
    arguments = _arguments.named(static._arguments_for(input_spec), static.dygraph_function)
    return Capture(
        target if isinstance(target, Layer) else static.dygraph_function, arguments, exact=False, saving=True
    )
