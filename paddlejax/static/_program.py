"""A Program is a graph under construction, with the names of its inputs and of its persistable variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from paddlejax._builder.block import Block, active_block
from paddlejax._builder.importing import Imported
from paddlejax._builder.spec import declared_shape
from paddlejax._builder.views import Copies
from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._core.graph import Node, TensorType, Value
from paddlejax._core.lru import Lru
from paddlejax._eager.dtypes import float_dtype
from paddlejax._eager.graph_mode import building, in_static_mode
from paddlejax._eager.modes import modes
from paddlejax._eager.parameter import Parameter
from paddlejax._eager.protocols import Builder, Initialiser
from paddlejax._eager.symbols import StateSymbol
from paddlejax._eager.tensor import Tensor, wrap
from paddlejax._formats import loading
from paddlejax.device import set_device
from paddlejax.ops import OPS
from paddlejax.static import _listing, _resuming, _row_gradients
from paddlejax.static._scope import Scope, global_scope
from paddlejax.tensor._dense import DenseTensor


class ProgramBlock(Block):
    """A Program's global block."""

    idx = 0
    views: Copies

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.feeds: dict[str, Tensor] = {}
        self.state: dict[str, Tensor] = {}
        self.initialisers: dict[str, Initialiser] = {}  # What running it as a startup program does first.
        self.counters: list[str] = []  # State that counts runs, but not those of a clone for testing.
        self.forward: Block | None = None  # As it was before the first `append_backward`.

    def declare(self, tensor: Tensor, initialiser: Initialiser | None) -> None:
        if type(tensor._lazy) is not StateSymbol:
            tensor._lazy = StateSymbol(Value(tensor.name, TensorType(tensor._dtype, tensor._shape)))
            tensor.persistable = True
        known = self.state.setdefault(tensor.name, tensor)
        if known._lazy.type != tensor._lazy.type:
            raise InvalidArgument(f"{tensor.name} is {known._lazy.value.type} already, not {tensor._lazy.value.type}")
        if initialiser:
            startup = default_startup_program()._block
            startup.state.setdefault(tensor.name, tensor)
            startup.initialisers[tensor.name] = initialiser

    def home(self, variable: Any) -> Any:
        """The global block that holds `variable`: this one if it can, and else the one that made it."""
        owner = getattr(getattr(variable, "_lazy", None), "owner", None)
        return owner.top if owner and owner not in self._marks else self

    def guard(self, startup: Program | None = None) -> Any:
        """A context in which ops go to this block's program, unless they do already."""
        if active_block().top is self and startup is None:
            return contextlib.nullcontext()
        return program_guard(self.program, startup)

    def finals(self) -> list[Any]:
        """The symbol that each written variable ends with."""
        return [self._bound[name] for name in self.written]

    def persistables(self) -> dict[str, Tensor]:
        """By name, those that were made here and those that were only used here."""
        used = [*(tensor for tensor, _ in self.captures.values()), *self.written.values()]
        return self.state | {each.name: each for each in used if each.name not in self.state}

    def backward(self, loss: Tensor, parameters: Any, no_grad_set: Any) -> list[tuple[Tensor, Tensor]]:
        """Each trainable parameter that `loss` depends on, with its gradient."""
        if not isinstance(loss, Tensor):
            raise InvalidType(f"loss must be a Variable, got {type(loss).__name__}")
        self.forward = self.forward or self.copy()
        chosen = self.all_parameters() if parameters is None else list(map(self.resolve, parameters))
        blocked = list(map(self.resolve, no_grad_set or ()))
        gradients = _row_gradients.gradients(self, loss, chosen, blocked)
        return [(parameter, gradient) for parameter, gradient in zip(chosen, gradients) if gradient is not None]

    def resolve(self, variable: Any) -> Tensor:
        if not isinstance(variable, (Tensor, str)):
            raise InvalidType(f"expected a Variable or its name, got {type(variable).__name__}")
        return self.var(variable) if isinstance(variable, str) else variable

    # Paddle's view of a block

    @property
    def ops(self) -> list[_listing.Operator]:
        """The ops, in order."""
        return list(map(_listing.Operator, self.nodes))

    @property
    def vars(self) -> dict[str, Tensor]:
        """The variables by name."""
        return self.persistables() | {each.name: each for each in self.variables}

    def has_var(self, name: str) -> bool:
        """Whether there is a variable of that name."""
        return name in self.vars

    def var(self, name: str) -> Tensor:
        """The variable of that name."""
        if (found := self.vars.get(name)) is None:
            raise InvalidArgument(f"this program has no variable named {name!r}")
        return found

    def all_parameters(self) -> list[Parameter]:
        """The parameters, trainable or not."""
        return [each for each in self.persistables().values() if isinstance(each, Parameter)]

    def create_var(
        self,
        name: str | None = None,
        shape: Any = None,
        dtype: Any = None,
        persistable: bool = False,
        stop_gradient: bool = False,
    ) -> Tensor:
        """A variable for `paddle.assign` or `py_func` to write."""
        kind = TensorType(float_dtype(dtype), declared_shape(() if shape is None else shape))
        variable = self.tensor(self.symbol(name, kind) if name else self.fresh("var", kind))
        variable.stop_gradient = stop_gradient
        if persistable:
            self.declare(variable, None)
        return variable


class Program:
    """Ops, to be run by an Executor. With a `random_seed` other than 0, running it as a startup program seeds."""

    def __init__(self) -> None:
        self.random_seed = 0
        self._block = ProgramBlock(self)
        self._pruned: Lru[Any, Any] = Lru(16)
        self._loaded: Any = None  # If it came from a file, the tuned way to run it.

    def __str__(self) -> str:
        block = self._block
        return _listing.listing(block.feeds, block.persistables(), block.initialisers, block.graph((), ()))

    __repr__ = __str__

    @classmethod
    def _of(cls, imported: Imported) -> tuple[Program, list[Tensor]]:
        """A file's program, and its outputs."""
        block = cls()._block
        state = {name: imported.new_tensor(name) for name in imported.lazy_arrays}
        for tensor in state.values():
            block.declare(tensor, None)
        for feed in imported.saved.feeds:
            block.feeds[feed.name] = block.tensor(block.symbol(feed.name, feed.type))
        with building(block):
            return block.program, imported.inline(list(block.feeds.values()), state)

    @classmethod
    def parse_from_string(cls, binary_str: bytes) -> Program:
        """The Program of a program file's content, for training or for inference. Its variables have no values yet."""
        if not isinstance(binary_str, bytes):
            raise InvalidType(f"expected the bytes of a program file, got {type(binary_str).__name__}")
        return cls._read(binary_str)

    @classmethod
    def _read(cls, file: loading.File) -> Program:
        if training := loading.read_training_program(file):
            _resuming.restore((program := cls())._block, training)
            return program
        if (saved := loading.read_program(file)).unsupported:
            raise Unimplemented(f"unsupported ops: {', '.join(sorted(saved.unsupported))}")
        zeros = {
            v: np.broadcast_to(np.zeros((), v.type.dtype), v.type.shape) for v in saved.parameters.values() if v.type
        }
        return cls._of(Imported(replace(saved, graph=replace(saved.graph, constants=zeros)), "program"))[0]

    def serialize_to_string(self) -> bytes:
        """The whole program, for paddlejax's `parse_from_string`. `serialize_program` writes what Paddle reads."""
        return _resuming.serialized(self._block)

    desc = property(lambda self: self, doc="Where Paddle 2 has `serialize_to_string`.")

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """The listing that `print` shows. It is always complete, so the arguments change nothing."""
        return str(self)

    def global_block(self) -> ProgramBlock:
        """The outermost block. Those of branches and loops belong to their ops."""
        return self._block

    current_block = global_block
    blocks = property(lambda self: [self._block], doc="The global block, in a list.")
    num_blocks = property(lambda self: 1)

    def block(self, index: int) -> ProgramBlock:
        """One of `blocks`."""
        return self.blocks[index]

    def all_parameters(self) -> list[Parameter]:
        """The parameters, trainable or not."""
        return self._block.all_parameters()

    def list_vars(self) -> list[Tensor]:
        """Every variable of the global block."""
        return list(self._block.vars.values())

    def num_ops(self) -> int:
        """How many ops it has, inside branches and loops too."""
        return sum(1 for _ in self._block.graph((), ()).walk())

    def global_seed(self, seed: int = 0) -> None:
        """Set `random_seed`."""
        self.random_seed = seed

    def clone(self, for_test: bool = False) -> Program:
        """A program with the same ops and variables. One for testing has no dropout and updates nothing trained."""
        twin, source = Program(), self._block
        block: Any = (source.forward if for_test and source.forward else source).copy()
        if for_test:
            if source.forward:
                _add_later_forward_ops(block, source)
            block.nodes = list(map(_for_test, block.nodes))
            block.written = {name: each for name, each in block.written.items() if name not in block.counters}
        twin.random_seed, twin._block, twin._loaded, block.program = self.random_seed, block, self._loaded, twin
        return twin

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, DenseTensor]:
        """The parameters (`param`), the other persistable variables (`opt`) or `all`, as they are in the scope."""
        if mode not in ("param", "opt", "all"):
            raise InvalidArgument(f"mode must be param, opt or all, got {mode!r}")
        state = self._block.persistables()
        names = [name for name, x in state.items() if mode in ("all", "param" if isinstance(x, Parameter) else "opt")]
        return {name: DenseTensor((scope or global_scope())._read(name)) for name in names}

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Give the persistable variables that it names new values in the scope."""
        state, holders = self._block.persistables(), {}
        for name in state.keys() & state_dict.keys():
            # An array that fits is copied only as the old value goes, so that there are never two whole states.
            given = state_dict[name]
            fits = type(given) is np.ndarray and (given.shape, given.dtype) == state[name]._lazy.type
            holders[name] = given if fits else checked_value(state[name], given)
        for name, holder in holders.items():
            (scope or global_scope())._holder(name).set(holder)


def checked_value(variable: Tensor, value: Any) -> DenseTensor:
    """`value`, if it has the variable's type. Paddle's releases differ in whether one number is [] or [1]."""
    holder = DenseTensor()
    holder.set(value)
    given = holder._held()
    if given._dtype == variable._dtype and {given._shape, variable._shape} == {(), (1,)}:
        holder.set(np.asarray(holder).reshape(variable._shape))
    elif given._lazy.type != variable._lazy.type:
        kinds = [TensorType(each._dtype, each._shape) for each in (variable, given)]
        raise InvalidArgument(f"{variable.name} is {kinds[0]}, but the new value is {kinds[1]}")
    return holder


def _add_later_forward_ops(block: Any, source: ProgramBlock) -> None:
    """Such as a metric that was added after the optimizer."""
    trained: set[Value] = set()
    for node in source.nodes[len(block.nodes) :]:
        if node.op == "gradient" or not trained.isdisjoint(node.inputs):
            trained.update(node.results)
        else:
            block.nodes.append(node)
    block.constants, block.feeds, block.sources = dict(source.constants), dict(source.feeds), dict(source.sources)
    block.variables = [each for each in source.variables if each._lazy.value not in trained]
    block.captures = source.captures | block.captures


def _for_test(node: Node) -> Node:
    if node.regions:
        return replace(node, regions=tuple(replace(r, nodes=tuple(map(_for_test, r.nodes))) for r in node.regions))
    if node.op == "_dropout":
        mode = node.args["mode"].replace("downscale", "downgrade")
        args = {name: each.default for name, each in OPS["dropout"].parameters.items()}
        args |= {"x": node.args["x"], "p": node.args["p"], "is_test": True, "mode": mode}
        return replace(node, op="dropout", args=args, outputs=(*node.outputs, None))
    if node.op == "_attention":
        node = replace(node, args=node.args | {"key0": None, "key1": None})
    return replace(node, args=node.args | {"is_test": True}) if "is_test" in node.args else node


_programs = [Program(), Program()]  # Main and startup.


def default_main_program() -> Program:
    """The program that ops go into."""
    return _programs[0]


def default_startup_program() -> Program:
    """The program that gives new parameters their first values.

    >>> paddle.enable_static()
    >>> with paddle.static.program_guard(paddle.static.Program(), startup := paddle.static.Program()):
    ...     paddle.static.default_startup_program() is startup
    True
    >>> paddle.disable_static()
    """
    return _programs[1]


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs inside a `with` block."""
    outer, inner = _programs[:], [main_program, _programs[1] if startup_program is None else startup_program]
    if not all(isinstance(each, Program) for each in inner):
        raise InvalidType(f"program_guard takes Programs, got {[type(each).__name__ for each in inner]}")
    block = modes.builder
    try:
        _switch(inner, main_program._block)
        yield
    finally:
        _switch(outer, block if block and not block.is_tracing else outer[0]._block)


def _switch(programs: Sequence[Program], block: Builder) -> None:
    _programs[:] = programs
    if in_static_mode():
        modes.choose_static(block)


def enable_static() -> None:
    """From now on ops are not run, but added to the default main program: in this thread, and in later ones.

    >>> paddle.enable_static()
    >>> paddle.in_dynamic_mode()
    False
    >>> paddle.disable_static()
    """
    modes.choose_static(modes.builder if in_static_mode() else default_main_program()._block)


def disable_static(place: Any = None) -> None:
    """Return to dynamic mode. `place`, if given, becomes the current device.

    >>> paddle.disable_static()
    >>> paddle.in_dynamic_mode()
    True
    """
    if place is not None:
        set_device(place)
    if modes.builder is None or in_static_mode():
        modes.choose_static(None)


def current_block(what: str) -> ProgramBlock:
    """The global block of the program that is being built."""
    if not in_static_mode():
        raise AssertionError(f"{what} works only in static mode; call paddle.enable_static() first")
    return cast(ProgramBlock, active_block().top)


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Tensor:
    """An input of the program, to be fed under `name`. None or -1 is a size that may vary."""
    block = current_block("static.data")
    if not isinstance(name, str):
        raise InvalidType(f"name must be a string, got {type(name).__name__}")
    if lod_level:
        raise NotImplementedError("static.data with a lod_level; pad the sequences and pass their lengths instead")
    kind = TensorType(float_dtype(dtype), declared_shape(shape))
    if name not in block.feeds or block.feeds[name]._lazy.value.type != kind:
        block.feeds[name] = wrap(block.symbol(name, kind))  # Ops in place get another Tensor, and leave this one.
    return block.tensor(block.feeds[name]._lazy)  # type: ignore[arg-type]


def append_backward(
    loss: Tensor,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: Any = None,
    checkpoints: Any = None,
    distop_context: None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Each trainable parameter that `loss` depends on, with its gradient. `checkpoints` is a hint, and unused."""
    if distop_context is not None:
        raise NotImplementedError("append_backward with a distop_context")
    top = current_block("append_backward")
    if callbacks:
        raise NotImplementedError("append_backward with callbacks: a backward pass is one op here")
    with (block := top.home(loss)).guard():
        return block.backward(loss, parameter_list, no_grad_set)


def gradients(targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None) -> list[Tensor | None]:
    """The gradient of the sum of `targets` for each of `inputs`, or None where there is no path."""
    ends, starts, seeds = (
        list(x) if isinstance(x, (list, tuple)) else [x] for x in (targets, inputs, target_gradients)
    )
    seeds = [None] * len(ends) if target_gradients is None else seeds
    if len(seeds) != len(ends):
        raise InvalidArgument(f"there are {len(ends)} targets, but {len(seeds)} target_gradients")
    block = modes.builder or current_block("static.gradients")
    blocked = [x if isinstance(x, Tensor) else current_block("naming a variable").resolve(x) for x in no_grad_set or ()]
    return block.gradients(ends, starts, seeds, True, blocked)
