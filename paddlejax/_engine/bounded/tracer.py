"""Walks the graph. An op on padded arrays is traced with its Counts as symbols, and then run as in a bucket."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import InconclusiveDimensionOperation

from paddlejax._core.errors import KERNEL_ERRORS, PaddleError
from paddlejax._core.graph import Graph, Node, Value, substitute, values_in
from paddlejax._engine.analysis import is_small, must_be_known
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bounded import control, ranges
from paddlejax._engine.bounded.padded import Padded
from paddlejax._engine.bounded.rules import RULES
from paddlejax._engine.bounded.values import Bounded, Count, Item, Size, Unbounded, range_of, value_of
from paddlejax._engine.interpreter import explain, pair_results
from paddlejax._engine.jax_compat import size_value, unseen
from paddlejax._engine.jaxprs import is_symbolic, trace_flat
from paddlejax._engine.symbolic import Evaluation
from paddlejax._engine.xla.masks import Bucket, Unmaskable
from paddlejax._engine.xla.tracing import Tracer, Untraceable
from paddlejax.ops import OPS
from paddlejax.ops.registry import REQUIRED

Env = Mapping[Value, Item]
Merges = dict[Count, Size]  # Sizes that an op needs to be equal to others.


def trace_padded(graph: Graph, inputs: Sequence[Nest], device: jax.Device) -> tuple[list[Nest | Padded], Array]:
    """The outputs, and whether they are right. A size that the graph does not bound is Untraceable."""
    tracer = BoundedTracer(lambda: Tracer(device), None, None)
    return tracer.trace(graph, inputs, {}), tracer.is_right


class BoundedTracer:
    """`plain` makes the tracers for single nodes. The limits are for the loops and sizes that the graph gives none."""

    def __init__(self, plain: Callable[[], Tracer], most_turns: int | None, largest: int | None) -> None:
        self._plain, self._most_turns, self._largest = plain, most_turns, largest
        self.is_right: Array = np.array(True)  # False after an index out of range, or sizes that did not fit.
        self._may_be_cut = False
        self._guesses: dict[Count, Count] = {}
        self._derived: dict[Hashable, Count] = {}  # So that equal sums of sizes are known to be equal.

    def trace(self, graph: Graph, inputs: Sequence[Nest], weights: Mapping[Value, Array]) -> list[Nest | Padded]:
        """The outputs, with `weights` in the place of constants. One that decides a shape must be the graph's own.

        All are Padded, and so can report a failure, if a bound is not the graph's own or none could be NaN.
        """
        outputs = self.run(graph, jax.tree.map(Bounded.of, inputs), weights)
        for each in outputs:
            if isinstance(each, Bounded) and each.is_written is not None:
                self.require(each.is_written)

        can_tell = any(x.is_padded or x.array.dtype.kind == "f" for x in outputs if isinstance(x, Bounded))
        is_mute = isinstance(self.is_right, jax.Array) and not can_tell

        def result(x: Bounded) -> Array | Padded:
            if x.is_padded or self._may_be_cut or is_mute:
                return Padded(
                    jnp.asarray(x.filled(0)),
                    jnp.where(self.is_right, x.sizes() if x.shape else jnp.zeros(1, np.int32), -1),
                )
            return jnp.where(self.is_right, x.array, np.nan) if x.array.dtype.kind == "f" else x.array

        return [result(x) if isinstance(x, Bounded) else _arrays(x) for x in outputs]

    def run(self, graph: Graph, inputs: Sequence[Item], weights: Mapping[Value, Array] | None = None) -> list[Item]:
        env: dict[Value, Item] = {
            value: Bounded.of(
                jnp.asarray(unseen(weights.get(value, x) if weights else x)), np.asarray(x) if is_small(x) else None
            )
            for value, x in graph.constants.items()
        }
        env.update(zip(graph.inputs, inputs))
        for node in graph.nodes:
            try:
                env.update(pair_results(node, self._step(node, env)))
            except (Unbounded, Unmaskable) as error:
                reason = error if isinstance(error, Unbounded) else f"{error} cannot run on a size that depends on data"
                raise Untraceable(node, str(reason)) from None
            except PaddleError:
                raise
            except NotImplementedError as error:  # Of a bounded kernel.
                raise Untraceable(node, f"the shape of its result depends on the data, and {error}") from None
            except KERNEL_ERRORS as error:
                raise explain(error, node, {value: _arrays(env[value]) for value in node.inputs}) from None
        return [None if value is None else env[value] for value in graph.outputs]

    def apply(self, name: str, output: int = 0, **args: object) -> Item:
        """An output of an op, for the rules."""
        env = {Value(): x for x in jax.tree.leaves(args) if isinstance(x, Bounded)}
        values = {id(x): value for value, x in env.items()}
        full = {key: None if each.default is REQUIRED else each.default for key, each in OPS[name].parameters.items()}
        full |= {key: jax.tree.map(lambda x: values.get(id(x), x), arg) for key, arg in args.items()}
        return self._step(Node(name, full, tuple([Value() for _ in OPS[name].outputs]), origin=name), env)[output]

    def require(self, flag: Array | bool | None) -> None:
        if flag is not None:
            self.is_right = self.is_right & flag

    @contextlib.contextmanager
    def apart(self) -> Iterator[Callable[[], jax.Array]]:
        """For a region, whose tracers must not get out. It gives what reads the region's own flag."""
        outer, self.is_right = (self.is_right, self._derived.copy()), np.array(True)
        try:
            yield lambda: jnp.asarray(self.is_right)
        finally:
            self.is_right, self._derived = outer

    def most_turns(self) -> int:
        if self._most_turns is None:
            raise Unbounded("its results grow and nothing limits its turns, as `load_program(..., bound=N)` would")
        self._may_be_cut = True
        return self._most_turns

    def as_size(self, size: Size) -> Size:
        """An integer of the graph's as the size of an axis."""
        if not isinstance(size, Count) or (size.is_bounded and size.low >= 0):
            return size
        self._may_be_cut |= not size.is_bounded
        if (high := size.high if size.is_bounded else self._largest) is None:
            raise Unbounded("nothing bounds the size of its result")
        self.require((value_of(size) >= 0) & (value_of(size) <= high))
        if size.source is not None and size.source.dtype.kind == "f":
            self.require(jnp.ravel(size.source)[size.place] == value_of(size))
        return self._guesses.setdefault(size, Count(max(size.low, 0), high, size.source, size.place))

    def _step(self, node: Node, env: Env) -> Sequence[Item]:
        operands: list[Bounded] = jax.tree.leaves([env[value] for value in node.inputs])
        is_plain = not any(x.is_padded or x.is_list for x in operands)
        if node.regions:
            return self._control(node, env, is_plain and all(x.is_written is None for x in operands))
        for each in operands:
            self.require(each.is_written)
        needed = [x for value in must_be_known(node) for x in jax.tree.leaves(env[value])]
        is_plain = is_plain and all(x.known is not None for x in needed)
        outputs: Sequence[Item] = NotImplemented
        if node.op in RULES:
            outputs = RULES[node.op](self, is_plain, node, **self._arguments(node, env))
        if outputs is not NotImplemented:
            return outputs
        if OPS[node.op].host:
            raise Unbounded("the shape of its result depends on the data")
        outputs = self._plainly(node, env) if is_plain else self._in_bucket(node, env)
        ranges.deduce(node, env, jax.tree.leaves(outputs))
        return outputs

    def _arguments(self, node: Node, env: Env) -> dict[str, object]:
        """For a rule: operands as Items, and attributes as numbers and Counts."""
        op, args = OPS[node.op], {name: substitute(arg, env) for name, arg in node.args.items()}
        for each in op.attributes:
            if values_in([node.args.get(each.name)]):
                parts = jax.tree.leaves(args[each.name])
                numbers = tuple([n for x in parts for n in (x.integers() if isinstance(x, Bounded) else [x])])
                args[each.name] = op.normalise(each.name, numbers)
        return args

    def _control(self, node: Node, env: Env, is_plain: bool) -> Sequence[Item]:
        args = {name: substitute(arg, env) for name, arg in node.args.items()}
        if node.op == "while":
            with contextlib.suppress(Untraceable):
                if is_plain:
                    return self._plainly(node, env)
            return control.loop(self, node.regions[0], **args)

        def path(side: bool) -> list[Item]:
            given = ranges.narrowed(args["true" if side else "false"], args["cond"], side)
            return self.run(node.regions[not side], given)

        return control.branch(self, args["cond"], lambda: path(True), lambda: path(False))

    def _plainly(self, node: Node, env: Env) -> Sequence[Item]:
        outputs, flag = self._traced(node, {value: _arrays(env[value]) for value in node.inputs}, _known(node, env))
        self.require(flag)
        return jax.tree.map(Bounded.of, tuple(outputs))

    def _traced(
        self, node: Node, arrays: Mapping[Value, Nest], known: Mapping[Value, Nest]
    ) -> tuple[Sequence[Nest], Array | None]:
        tracer = self._plain()
        tracer.known = {value: lambda x=x: x for value, x in known.items()}  # type: ignore[misc]
        return tracer.step(node, dict(arrays)), tracer.in_range

    def _in_bucket(self, node: Node, env: Env) -> Sequence[Item]:
        """Sizes that came by different ways are often equal. If the op needs that, the run checks it."""
        numbers = {v: cast(Bounded, env[v]).integers() for v in must_be_known(node) if isinstance(env[v], Bounded)}
        shapes = [x.shape for value in node.inputs for x in jax.tree.leaves(env[value])]
        if node.op == "expand":
            shapes.append(cast(tuple[Size, ...], self._arguments(node, env)["shape"]))
        counts = [*{x: None for sizes in (*shapes, *numbers.values()) for x in sizes if isinstance(x, Count)}]
        columns = [[s[-n] for s in shapes if len(s) >= n] for n in range(max(map(len, shapes), default=0), 0, -1)]
        by_axis = [merges for column in columns if (merges := _merged(column))]
        tries = [{}, *by_axis, {count: size for each in by_axis for count, size in each.items()}, _merged(counts)]
        errors = []
        for number, merges in enumerate(tries):
            if merges not in tries[:number]:
                try:
                    return self._with_symbols(node, env, numbers, counts, merges)
                except (PaddleError, InconclusiveDimensionOperation) as error:
                    errors.append(str(error).splitlines()[0])
        raise Unbounded(f"it cannot be traced with a size that depends on the data: {errors[0]}")

    def _with_symbols(
        self, node: Node, env: Env, numbers: Mapping[Value, Sequence[Size]], counts: Sequence[Count], merges: Merges
    ) -> Sequence[Item]:
        free = [each for each in counts if each not in merges]
        names = [f"s{number}" for number in range(len(free))]
        symbols: dict[Size, object] = dict(zip(free, jax.export.symbolic_shape(",".join(names)) if free else ()))

        def symbolic(sizes: Sequence[Size]) -> list[object]:
            return [symbols.get(x := merges.get(each, each), x) for each in sizes]  # type: ignore[arg-type]

        known = _known(node, env)
        for value, sizes in numbers.items():
            known.setdefault(value, np.array(symbolic(sizes), object).reshape(cast(Bounded, env[value]).array.shape))
        given = [env[value] for value in node.inputs]
        types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(symbolic(x.shape), x.array.dtype), given)
        flat = trace_flat(lambda arrays: self._traced(node, dict(zip(node.inputs, arrays)), known), types)

        for count, size in merges.items():
            self.require(value_of(count) == value_of(size))
        bounded = dict(zip(free, map(self.as_size, free)))
        highs = Evaluation({name: range_of(size)[1] for name, size in zip(names, bounded.values())})
        found: dict[object, Size] = {symbols[count]: size for count, size in bounded.items()}

        def true(size: object) -> jax.Array:
            return jnp.asarray(size_value(size, dict(zip(names, map(value_of, bounded.values())))), np.int32)

        def size_of(size: object) -> Size:
            if is_symbolic(size) and size not in found:
                if (key := (str(size), *free)) not in self._derived:
                    self.require((true(size) >= 0) & (true(size) <= highs[size]))
                    self._derived[key] = Count(0, highs[size], true(size))
                found[size] = self._derived[key]
            return found.get(size, cast(int, size))

        def fitted(x: Bounded) -> jax.Array:
            return jnp.asarray(x.resized([size_of(size) for size in symbolic(x.shape)]).array)

        arrays = Bucket(highs, true).run(flat, [fitted(x) for x in jax.tree.leaves(given)])
        results = [Bounded(x, tuple(map(size_of, kind.shape))) for x, kind in zip(arrays, flat.output_types)]
        outputs, flag = jax.tree.unflatten(flat.structure, results)
        self.require(flag and flag.array)
        return tuple(outputs)


def _merged(sizes: Sequence[Size]) -> Merges:
    """Makes the sizes equal, but for those that broadcast. A fixed one stands for all, or else the smallest."""
    sizes = [each for each in sizes if isinstance(each, Count) or each > 1]
    kept = min(sizes, key=lambda each: (isinstance(each, Count), range_of(each)[1]), default=1)
    return {each: kept for each in sizes if isinstance(each, Count) and each is not kept}


def _arrays(item: Item) -> Nest:
    return jax.tree.map(lambda x: x.array, item)


def _known(node: Node, env: Env) -> dict[Value, Nest]:
    return {value: x.known for value in node.inputs if isinstance(x := env[value], Bounded) and x.known is not None}
