"""A saved program as a callable and as a pure JAX function."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from paddlejax._core.errors import InvalidArgument, PaddleError
from paddlejax._core.graph import Graph, TensorType, Value
from paddlejax._engine import devices, passes, pure
from paddlejax._engine.arrays import Nest
from paddlejax._engine.jax_compat import unseen
from paddlejax._engine.partition import PartitionedGraph
from paddlejax._engine.xla.narrow import integers_pay
from paddlejax._formats import loading, saving
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference import _warming
from paddlejax.inference._feeds import LoDArray as LoDArray
from paddlejax.inference._feeds import check_feed, checked_lod


class TensorSpec(NamedTuple):
    """An input or output as its file declares it. -1 is any size; an output that is not declared has None."""

    name: str
    dtype: np.dtype | None
    shape: tuple[int, ...] | None


Results = list[tuple[Any, list[list[int]]]]  # Each output, with its LoD.


def load_program(
    path: loading.File,
    params: loading.File | None = None,
    *,
    outputs: Sequence[str] | None = None,
    bound: int | None = None,
    precision: str | None = None,
) -> LoadedProgram:
    """Load a saved program of any format from its folder, its prefix, either of its files, or its bytes.

    `params` is the parameter file or its bytes, where that does not lie beside the program under a usual name. With
    `outputs`, the names of variables, only what those need is loaded. That is how a training program is opened.
    `bound` is for `apply`: the most turns of a loop, and the largest size, where the program sets no limit.
    `precision` is that of convolutions and matrix products: float32, float16, bfloat16 or, if it is quantised, int8.
    """
    if bound is not None and (type(bound) is not int or bound < 1):
        raise InvalidArgument(f"bound must be a positive integer, got {bound!r}")
    if outputs is not None and (isinstance(outputs, str) or not outputs or {*map(type, outputs)} != {str}):
        raise InvalidArgument(f"outputs must be a list of the names of variables, got {outputs!r}")
    title = "program" if isinstance(path, bytes) else os.fspath(path)
    saved = loading.load(path, params, outputs)
    program = LoadedProgram(saved, title, precision=passes.Precision.named(precision), bound=bound)
    program._require_precision()
    _warming.follow_note(program)
    return program


class LoadedProgram:
    """What `load_program` returns. Call it with arrays, or use `apply` under JAX's transforms."""

    def __init__(
        self,
        saved: SavedProgram,
        title: str,
        device: Any = None,
        fuse: bool = True,
        precision: passes.Precision = passes.AS_SAVED,
        repeatable: bool = False,
        bound: int | None = None,
    ) -> None:
        self._saved, self._title, self._device, self._fuse, self._precision = saved, title, device, fuse, precision
        self._repeatable = repeatable  # See `Runner`.
        self._bound = bound
        self._lock = threading.Lock()
        self._runner: PartitionedGraph | None = None
        self._has_integers = False

    def __repr__(self) -> str:
        inputs = ", ".join(f"{feed.name!r}: {feed.type}" for feed in self._saved.feeds)
        return f"<LoadedProgram {self._title!r} ({inputs}) -> {self._saved.output_names}>"

    @property
    def inputs(self) -> list[TensorSpec]:
        """The inputs, in the order in which a call takes them."""
        return [_spec(feed.name, feed) for feed in self._saved.feeds]

    @property
    def outputs(self) -> list[TensorSpec]:
        """The outputs, in the order in which a call returns them."""
        return [_spec(name, value) for name, value in zip(self._saved.output_names, self._saved.graph.outputs)]

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The parameters by name, as they were saved. The arrays are read-only."""
        return {
            name: unseen(self._saved.graph.constants[value]) for name, value in sorted(self._saved.parameters.items())
        }

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on the tuned path. Returns a NumPy array, or a tuple of them if there are several outputs.

        Inputs are given in order or by name. Sequences go in and come out as `LoDArray`.
        """
        given = self._in_order(inputs, named)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
            return self.apply(self.params, *given)
        return _one_or_many([_with_lod(jax.tree.map(np.array, array), lod) for array, lod in self._run(given)])

    def apply(self, params: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        """The program as a pure function of `params`, for `jax.jit`, `vmap` and `grad`. Returns JAX arrays.

        It follows the caller's JAX settings, so 64-bit types are narrowed unless `jax_enable_x64` is on. Indices are
        not checked. An output whose size depends on the data is a `Padded`.
        """
        arrays, lods = _split(self._in_order(inputs, named))
        constants = {}
        for name in params.keys() ^ self._saved.parameters.keys():
            raise InvalidArgument(f"{self._title}: params {'has an unknown' if name in params else 'lacks'} {name!r}")
        for name, value in self._saved.parameters.items():
            constants[value] = jnp.asarray(unseen(params[name]))
            if constants[value].shape != (shape := self._saved.graph.constants[value].shape):
                raise InvalidArgument(f"{self._title}: {name!r} must have shape {shape}, got {constants[value].shape}")
        arrays = [jnp.asarray(unseen(array)) for array in arrays]
        levels = [tuple(map(jnp.asarray, lod)) for lod in lods] if self._saved.has_lod else []
        try:
            for feed, array in zip(self._saved.feeds, arrays):
                check_feed(feed, array, self._saved.format != "PIR", traced=True)
            results = pure.apply(self._pruned, constants, arrays + levels, self._bound)
        except PaddleError as error:
            raise error.within(self._title) from None
        count = len(self._saved.output_names)
        return _one_or_many([_with_lod(*pair) for pair in zip(results[:count], results[count:] or [()] * count)])

    def compile(self, /, *shapes: object, **named: object) -> None:
        """Return once calls with inputs of these shapes neither wait for the compiler nor run on the host.

        Give each input, in order or by name, a shape or an example array. A size may be a `range` or a list of sizes:
        `compile((range(1, 9), 3, 224, 224))`. An input that is left out has its declared shape, and the batch sizes of
        the others. Each call adds to the earlier ones.
        """
        names = [feed.name for feed in self._saved.feeds]
        if len(shapes) > len(names) or not named.keys().isdisjoint(names[: len(shapes)]):
            got = f"{len(shapes)} by position and {list(named)} by name"
            raise InvalidArgument(f"{self._title}: compile takes one shape for each of {names}, got {got}")
        _warming.compile_for(self, dict(zip(names, shapes)) | named)

    def save(
        self, path: str | os.PathLike[str], params: Mapping[str, ArrayLike] | None = None, format: str | None = None
    ) -> Path:
        """Write the program for Paddle or paddlejax to load, with `params` in place of its own. Returns its file.

        `path` is a prefix, or ends in `.json` or `.pdmodel`. Without that or a `format`, the format is the one it had.
        """
        saved = loading.with_info(self._saved)
        if params is not None:
            saved = replace(saved, graph=replace(saved.graph, constants=self._constants(params)))
        return saving.save(saved, *saving.destination(path, format, "json" if saved.format == "PIR" else "pdmodel"))

    def _constants(self, params: Mapping[str, ArrayLike]) -> dict[Value, np.ndarray]:
        constants = dict(self._saved.graph.constants)
        for name in params.keys() ^ self._saved.parameters.keys():
            raise InvalidArgument(f"{self._title}: params {'has an unknown' if name in params else 'lacks'} {name!r}")
        for name, value in self._saved.parameters.items():
            old, new = constants[value], np.asarray(params[name])
            # JAX narrows 64-bit types by default, so those come back narrow.
            if new.shape != old.shape or new.dtype not in (old.dtype, jax.dtypes.canonicalize_dtype(old.dtype)):
                want, got = (TensorType(each.dtype, each.shape) for each in (old, new))
                raise InvalidArgument(f"{self._title}: {name!r} must be {want}, got {got}")
            constants[value] = new.astype(old.dtype, copy=False)
        return constants

    @functools.cached_property
    def _pruned(self) -> Graph:
        graph, (half, ops, _) = passes.prune(self._saved.graph), self._precision
        # `apply` is given its weights, so their casts must stay in the graph.
        return (
            replace(passes.halve(replace(graph, constants={}), half, ops), constants=graph.constants) if half else graph
        )

    def _prepared(self) -> PartitionedGraph:
        with self._lock:
            if self._runner is None:
                precision = self._precision
                if precision.integer_ops is None and integers_pay(self._device or devices.current()):
                    precision = precision._replace(integer_ops=passes.products())
                graph = passes.optimise(self._saved.graph, self._fuse, precision)
                self._has_integers = passes.has_integer_products(graph)
                self._runner = PartitionedGraph(graph, self._device, self._repeatable)
            return self._runner

    def _require_precision(self) -> None:
        if self._precision.integer_ops and self._prepared() and not self._has_integers:
            cause = "a product whose activations and weights have both been quantised" if self._fuse else "ir_optim"
            raise InvalidArgument(f"{self._title}: int8 needs {cause}")

    def _run(self, given: Sequence[Any], run: Callable[[Sequence[Nest]], list[Nest]] | None = None) -> Results:
        """Each output with its LoD. The arrays may be on the device, or be views of an input.

        `run` takes the place of the tuned path.
        """
        arrays, lods = _split(given)
        arrays = [array if isinstance(array, jax.Array) else np.asarray(array) for array in arrays]
        feeds, count = self._saved.feeds, len(self._saved.output_names)
        try:
            for feed, array in zip(feeds, arrays):
                check_feed(feed, array, self._saved.format != "PIR")
            levels = [checked_lod(f.name, lod, len(a) if a.ndim else None) for f, lod, a in zip(feeds, lods, arrays)]
        except PaddleError as error:
            raise error.within(self._title) from None
        try:
            results = (run or self._prepared())(arrays + levels if self._saved.has_lod else arrays)
        except PaddleError as error:
            shapes = ", ".join(f"{feed.name!r} of shape {list(array.shape)}" for feed, array in zip(feeds[:4], arrays))
            raise error.within(f"{self._title}, given {shapes}" if shapes else self._title) from None
        outputs = []
        for name, array, lod in zip(self._saved.output_names, results, results[count:] or [()] * count):
            if array is None:
                raise InvalidArgument(f"{self._title}: the path that these inputs take never writes output {name!r}")
            offsets = [np.asarray(level).tolist() for level in lod or ()]
            fits = offsets and offsets[-1][-1] in (_rows(array), 0)  # ctc_align marks "all empty" with one row.
            outputs.append((array, offsets if fits else []))
        return outputs

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        names = [feed.name for feed in self._saved.feeds]
        rest = names[len(inputs) :]
        if len(inputs) > len(names) or named.keys() != set(rest):
            got = f"{len(inputs)} by position" + (f" and {list(named)} by name" if named else "")
            raise InvalidArgument(f"{self._title}: its inputs are {names}, but it was given {got}")
        return [*inputs, *(named[name] for name in rest)]


def _spec(name: str, value: Any) -> TensorSpec:
    return TensorSpec(name, value.type.dtype, value.type.shape) if value.type else TensorSpec(name, None, None)


def _split(given: Sequence[Any]) -> tuple[list[Any], list[Sequence[Any]]]:
    pairs = [each if isinstance(each, LoDArray) else (each, ()) for each in given]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _rows(array: Any) -> int | None:
    return array.shape[0] if getattr(array, "ndim", 0) else None


def _with_lod(array: Any, lod: Any) -> Any:
    return LoDArray(array, lod) if lod else array


def _one_or_many(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
