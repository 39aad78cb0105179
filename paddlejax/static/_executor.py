"""Runs a Program as one step, whose state stays on the device."""

from __future__ import annotations

import enum
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from paddlejax._builder.replay import GraphFunction
from paddlejax._core.errors import InvalidArgument, InvalidType, PreconditionNotMet, Unimplemented
from paddlejax._core.graph import Value
from paddlejax._eager import recording
from paddlejax._eager.modes import modes
from paddlejax._eager.random import seed
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._engine.passes.simplify import free_values, prune
from paddlejax.device._current import running_on
from paddlejax.device._place import as_place, device_of, place_of
from paddlejax.inference._feeds import check_feed
from paddlejax.static._program import Program, ProgramBlock, default_main_program
from paddlejax.static._scope import Scope, global_scope
from paddlejax.tensor._dense import DenseTensor
from paddlejax.tensor._operands import new_tensor


class BuildStrategy:
    """Paddle's choices of fusions and memory reuse. They are tuning hints: any can be set, and XLA decides."""

    ReduceStrategy = enum.Enum("ReduceStrategy", "Reduce AllReduce", start=0)


class ExecutionStrategy:
    """Paddle's choices of threads. They are tuning hints: any can be set, and XLA decides."""


class CompiledProgram:
    """Runs just as its program does, since every program is compiled."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise InvalidType(f"expected a Program, got {type(program_or_graph).__name__}")
        self._program = program_or_graph

    def with_data_parallel(self, loss_name: str | None = None, places: Any = None, **hints: Any) -> CompiledProgram:
        """The whole batch runs on the executor's device, which gives the same results."""
        if isinstance(places, (list, tuple)) and len(set(map(as_place, places))) > 1:
            raise NotImplementedError("with_data_parallel over several devices")
        return self


@runtime_checkable
class _Dataset(Protocol):
    def _feeds(self) -> Iterator[Mapping[str, np.ndarray]]: ...


class Executor:
    """Runs programs on `place`, by default the current device.

    >>> paddle.enable_static()
    >>> with paddle.static.program_guard(main := paddle.static.Program()):
    ...     y = paddle.static.data("x", [None]) * 2
    >>> paddle.static.Executor().run(main, feed={"x": np.ones(2, "float32")}, fetch_list=[y])
    [array([2., 2.], dtype=float32)]
    >>> paddle.disable_static()
    """

    def __init__(self, place: Any = None) -> None:
        self._device = device_of(place)
        self.place = place_of(self._device)

    def close(self) -> None:
        """Does nothing: an executor holds no resources."""

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """The fetched variables, as arrays or else as DenseTensors. Persistable variables are updated in `scope`.

        With `use_prune`, they are not. The two names and `use_program_cache` are hints, and do nothing.
        """
        program = default_main_program() if program is None else getattr(program, "_program", program)
        if not isinstance(program, Program):
            raise InvalidType(f"expected a Program, got {type(program).__name__}")
        outer = modes.builder, modes.grad_enabled
        try:
            modes.builder, modes.grad_enabled = None, False
            with running_on(self._device, is_binding=True):
                results = _run(program, _feeds(feed), _fetches(program, fetch_list), scope or global_scope(), use_prune)
            return [_returned(each, return_numpy) for each in results]
        finally:
            modes.builder, modes.grad_enabled = outer

    def train_from_dataset(
        self,
        program: Program | CompiledProgram | None = None,
        dataset: _Dataset | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool = False,
        fetch_list: Sequence[Tensor] | None = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: None = None,
    ) -> None:
        """Run the program on each batch of a `QueueDataset` or an `InMemoryDataset`.

        Every `print_period` batches it prints the fetches, under the names in `fetch_info`. The batches run in turn, so
        `thread` is a hint and does nothing; so is `debug`, which in Paddle times each op.
        """
        if not isinstance(dataset, _Dataset):
            raise PreconditionNotMet(f"expected a QueueDataset or an InMemoryDataset, got {type(dataset).__name__}")
        if fetch_handler is not None:
            raise Unimplemented("a fetch_handler; pass fetch_list and print_period")
        fetches = list(fetch_list or ())
        labels = fetch_info or [each.name for each in fetches]
        if len(labels) != len(fetches):
            raise InvalidArgument(f"there are {len(fetches)} fetches, but {len(labels)} names in fetch_info")
        for number, feed in enumerate(dataset._feeds(), 1):
            results = self.run(program, feed, fetches, scope=scope, return_numpy=False)
            if fetches and number % print_period == 0:
                shown = ", ".join(map(_shown, labels, map(np.asarray, results)))
                print(f"time: [{time.strftime('%Y-%m-%d %H:%M:%S')}], batch: [{number}], {shown}", flush=True)

    infer_from_dataset = train_from_dataset  # They differ only in what they send to parameter servers.


def _shown(label: str, array: np.ndarray) -> str:
    elements = [format(each, "g" if array.dtype.kind == "f" else "") for each in array.ravel().tolist()]
    return f"{label}[{array.size}]:[{' '.join(elements)}]"


def _feeds(feed: Any) -> Mapping[str, Any]:
    if isinstance(feed, (list, tuple)) and len(feed) == 1:  # One for each device.
        feed = feed[0]
    if feed is not None and not isinstance(feed, Mapping):
        raise InvalidType(f"feed must be a dict from names to arrays, got {type(feed).__name__}")
    return feed or {}


def _fetches(program: Program, fetch_list: Any) -> list[Any]:
    if not isinstance(fetch_list, (list, tuple)):
        fetch_list = [] if fetch_list is None else [fetch_list]
    return [each for item in fetch_list for each in (item if isinstance(item, (list, tuple)) else [item])]


def _run(program: Program, feed: Mapping[str, Any], fetches: list[Any], scope: Scope, use_prune: bool) -> list[Any]:
    block = program._block
    if block.initialisers:
        if program.random_seed:
            seed(program.random_seed)
        for name, initialise in block.initialisers.items():
            scope._holder(name)._tensor = wrap(initialise(lambda variable: scope._read(variable.name))._value())
    # A name is kept in the key, since looking it up takes as long as the program is.
    key = len(block.nodes), use_prune, *[getattr(each, "_lazy", each) for each in fetches], *map(id, block.finals())
    pruned = program._pruned.get(key) or program._pruned.put(
        key, _Pruned(block, list(map(block.resolve, fetches)), use_prune)
    )
    if program._loaded and (results := program._loaded(block, pruned.fetched, feed, scope)) is not None:
        return results
    return pruned.run(feed, scope)


class _Pruned:
    """What a list of fetches needs of a program."""

    def __init__(self, block: ProgramBlock, fetches: Sequence[Tensor], use_prune: bool) -> None:
        self._finals = block.finals()  # They are in the key by identity.
        self._written = [] if use_prune else [str(name) for name in block.written]
        self.fetched = [block.exported(each) for each in fetches]
        block.views.require_no_lost_write()
        outputs = [*self.fetched, *[block.exported(block.written[name]) for name in self._written]]
        graph = prune(block.graph((), outputs), keeps_effects=True)
        read = free_values(graph)
        self._feeds = [value for each in block.feeds.values() if (value := each._lazy.value) in read]
        state = [value for _, value in block.captures.values() if value in read]
        # In the order of the outputs, so that each donated buffer goes to its own successor.
        order = {name: place for place, name in enumerate(self._written)}
        self._state = sorted(state, key=lambda value: order.get(value.name, len(order)))
        self._sources = {values: give for values, give in block.sources.items() if not read.isdisjoint(values)}
        inputs = (*self._state, *self._feeds, *[value for values in self._sources for value in values])
        for value in read.difference(inputs, graph.constants):
            raise InvalidArgument(f"nothing in this program computes {value.name}; is it another program's variable?")
        self._function = GraphFunction(replace(graph, inputs=inputs))

    def run(self, feed: Mapping[str, Any], scope: Scope) -> list[Any]:
        inputs = [scope._read(value.name) for value in self._state]
        for value, tensor in zip(self._state, inputs):
            if tensor._lazy.type != (value.type.shape, value.type.dtype):  # type: ignore[union-attr]
                got = f"{tensor._dtype}{list(tensor._shape)}"
                raise InvalidArgument(f"{value.name} is declared as {value.type}, but the scope holds {got}")
        inputs += [fed(value, feed) for value in self._feeds]
        inputs += [tensor for give in self._sources.values() for tensor in give()]
        outputs = self._function(inputs)
        del inputs  # Old values must be gone before the step runs, for it to reuse their memory.
        with recording.updating():
            for name, result in zip(self._written, outputs[len(self.fetched) :]):
                holder = scope._holder(name)
                if isinstance(holder._tensor, Tensor) and isinstance(result, Tensor):
                    holder._tensor._store(result._lazy)
                else:
                    holder._tensor = wrap(result._lazy) if isinstance(result, Tensor) else result
        recording.flush()
        return outputs[: len(self.fetched)]


def fed(value: Value, feed: Mapping[str, Any]) -> Tensor:
    """The feed for an input, checked against its declaration."""
    if value.name not in feed:
        raise KeyError(f"the program needs a feed named {value.name!r}, and was given {list(feed)}")
    given, declared = feed[value.name], value.type
    assert declared
    given = given._held() if isinstance(given, DenseTensor) else given
    tensor = new_tensor(given, None if hasattr(given, "dtype") else declared.dtype)
    if {tensor._shape, declared.shape} == {(), (1,)}:
        tensor = tensor.reshape(declared.shape)
    # As in Paddle, it may lack the last axes, or have further ones of size 1, and the program runs on it as it is.
    shape, rank = tensor._shape, len(declared.shape)
    if shape and set(shape[rank:]) <= {1}:
        shape = (*shape[:rank], *[max(size, 1) for size in declared.shape[len(shape) :]])
    if not all(want in (-1, got) for want, got in zip(declared.shape, shape)):
        shape = tensor._shape
    check_feed(value, np.broadcast_to(np.zeros((), tensor._dtype), shape), legacy=False)
    return tensor


def _returned(result: Any, as_array: bool) -> Any:
    if type(result) is tuple:
        return [_returned(each, as_array) for each in result]
    if result is None:
        raise InvalidArgument("a fetched variable was never written on the path that these feeds take")
    if isinstance(result, DenseTensor):
        return np.asarray(result) if as_array else result
    return result.numpy() if as_array else DenseTensor(result)
