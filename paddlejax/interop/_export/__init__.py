"""A model as files that need no paddlejax. See docs/export.md."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
import numpy as np

from paddlejax._builder.spec import InputSpec
from paddlejax._core.errors import KERNEL_ERRORS, InvalidArgument, InvalidType, PaddleError, Unavailable, Unimplemented
from paddlejax._core.files import write_together
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax._engine import pure
from paddlejax._engine.jax_compat import narrowed, paddle_semantics, unseen
from paddlejax._formats import loading
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.interop._export import trial
from paddlejax.interop._export.plan import ExportPlan, exportable
from paddlejax.interop._export.writing import model_source
from paddlejax.jit._layers import evaluating
from paddlejax.jit._saving import _traced
from paddlejax.tensor import to_tensor

TARGETS = ("jax", "stablehlo")
_PLATFORMS = ("cpu", "cuda", "tpu")


def export(
    model: Any,
    out: str | os.PathLike[str],
    to: str = "jax",
    input_spec: Sequence[Any] | None = None,
    *,
    example: Sequence[Any] | None = None,
) -> list[Path]:
    """Write a saved program, a Layer in eval mode or a function into the folder `out`, and return the new files.

    `to="jax"` writes `model.py` and `weights.npz`, and `"stablehlo"` the `jax.export` artifact `model.stablehlo`.
    Nothing is written unless the export gives the model's outputs on `example`, an array for each input, or on random
    ones. An artifact keeps the example's sizes on all axes but the batch. `input_spec` is as for `jit.save`.
    """
    if to not in TARGETS:
        raise InvalidArgument(f"to must be one of {TARGETS}, got {to!r}")
    if to == "stablehlo" and not importlib.util.find_spec("flatbuffers"):
        raise Unavailable("JAX needs flatbuffers to write StableHLO: pip install flatbuffers")
    if not isinstance(example, list | tuple | None) or not isinstance(input_spec, list | tuple | None):
        raise InvalidType("input_spec and example must each be a list, with an item for each input")
    if Path(out).exists() and not Path(out).is_dir():
        raise InvalidArgument(f"{out} is a file, and an export needs a folder")
    with _original(model, input_spec) as (saved, run):
        plan = ExportPlan(saved)
        given = None if example is None else [np.asarray(each) for each in example]
        inputs, expected = trial.sample(saved.feeds, run) if given is None else (given, run(*given))
    try:
        files, outputs = _source(plan, inputs) if to == "jax" else _artifact(saved, inputs, given is not None)
    except PaddleError:
        raise
    except KERNEL_ERRORS as error:
        raise Unimplemented(f"JAX cannot trace this model: {error}") from error
    trial.compare(outputs, expected)
    write_together({Path(out, name): files[name] for name in sorted(files)})  # The code comes before its weights.
    return [Path(out, name) for name in files]


@contextlib.contextmanager
def _original(model: Any, input_spec: Any) -> Iterator[tuple[SavedProgram, Callable[..., Any]]]:
    """The model as a program, and a function that runs the model itself on arrays."""
    if isinstance(model, str | os.PathLike):
        model = LoadedProgram(loading.load_with_info(model), os.fspath(model))
    if isinstance(model, LoadedProgram):
        if input_spec is not None:
            raise InvalidArgument("input_spec is for a Layer or a function; a saved program declares its inputs")
        yield model._saved, model
        return
    if not callable(model):
        raise InvalidType(f"export takes a path, a loaded program, a Layer or a function, got {type(model).__name__}")

    def run(*arrays: Any) -> Any:
        outputs = jax.tree.leaves(model(*map(to_tensor, arrays)))
        return [each._value().numpy() for each in outputs if isinstance(each, Tensor)]

    with evaluating(model) as owner, building(None), no_grad():
        names = {} if owner is None else {id(x): key for key, x in owner.state_dict().items()}
        saved = _traced(model, input_spec, names, "json")
        is_flat = input_spec is not None and all(isinstance(each, InputSpec | Tensor) for each in input_spec)
        yield saved, run if is_flat else LoadedProgram(saved, "the captured model")


def _source(plan: ExportPlan, inputs: Sequence[Any]) -> tuple[dict[str, bytes], Any]:
    """The files, and what their very bytes compute."""
    source = model_source(plan).encode()
    weights, module = _archive(plan.weights), dict[str, Any](__name__="model")
    exec(compile(source, "model.py", "exec", dont_inherit=True), module)

    def run() -> Any:
        return jax.jit(module["apply"])(module["load_params"](io.BytesIO(weights)), *map(unseen, inputs))

    return {"weights.npz": weights, "model.py": source}, paddle_semantics(run)()


def _archive(weights: Mapping[str, np.ndarray]) -> bytes:
    """What `runtime.load_params` reads. A type that `.npy` lacks, such as bfloat16, is stored as bits and named."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in weights.items():
            key = quote(name, safe="", errors="surrogatepass")
            if array.dtype.isbuiltin == 2:
                key, array = f"{key}@{array.dtype.name}", array.view(f"u{array.itemsize}")
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def _artifact(saved: SavedProgram, inputs: Sequence[Any], keeps_sizes: bool) -> tuple[dict[str, bytes], Any]:
    """The file, and what it computes once read back. Inputs share the symbol of each axis."""
    graph, scope, inputs, types = exportable(saved), jax.export.SymbolicScope(), list(map(narrowed, inputs)), []
    for feed, array in zip(graph.inputs, inputs):
        sizes = list(map(str, array.shape))
        for axis, size in enumerate(feed.type.shape if feed.type else ()):
            if size < 0 and not (axis and keeps_sizes):
                sizes[axis] = f"size{axis}" if axis else "batch"
        types.append(jax.ShapeDtypeStruct(jax.export.symbolic_shape(",".join(sizes), scope=scope), array.dtype))

    def model(*arrays: Any) -> Any:
        outputs = pure.apply(graph, {value: narrowed(array) for value, array in graph.constants.items()}, arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    try:
        data = bytes(jax.export.export(jax.jit(model), platforms=_PLATFORMS)(*types).serialize())
    except (PaddleError, *KERNEL_ERRORS) as error:
        hint = "; an example would fix all but the batch" if any("size" in str(each.shape) for each in types) else ""
        cause = str(error).partition("\n")[0]
        raise Unimplemented(f"cannot lower for shapes {[each.shape for each in types]}{hint}: {cause}") from error
    return {"model.stablehlo": data}, jax.export.deserialize(bytearray(data)).call(*inputs)
