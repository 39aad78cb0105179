"""The files of each kind of export, and what their very bytes compute."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import jax
import numpy as np

from paddlejax._core.graph import Graph
from paddlejax._engine import pure
from paddlejax._engine.jax_compat import narrowed, paddle_semantics, unseen
from paddlejax.interop._export.plan import ExportPlan
from paddlejax.interop._export.whole import WholeTrace, as_pairs
from paddlejax.interop._export.writing import model_source

Made = tuple[dict[str, bytes], Any]  # The files by name, and the outputs.
_PLATFORMS = ("cpu", "cuda", "tpu")


def source(plan: ExportPlan, inputs: Sequence[np.ndarray], whole: WholeTrace | None = None) -> Made:
    """`model.py` and its weights."""
    text = model_source(plan, whole).encode()
    weights, module = _archive(plan.weights), dict[str, Any](__name__="model")
    exec(compile(text, "model.py", "exec", dont_inherit=True), module)

    def run() -> Any:
        return jax.jit(module["apply"])(module["load_params"](io.BytesIO(weights)), *map(unseen, inputs))

    return {"weights.npz": weights, "model.py": text}, paddle_semantics(run)()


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


def artifact(graph: Graph, inputs: Sequence[np.ndarray], shapes: Sequence[Sequence[int]], bound: int | None) -> Made:
    """StableHLO for `shapes`, in which -1 is a symbol. Inputs share that of each axis."""
    scope, arrays, types = jax.export.SymbolicScope(), list(map(narrowed, inputs)), []
    for shape, array in zip(shapes, arrays):
        sizes = [str(size) if size >= 0 else f"size{axis}" if axis else "batch" for axis, size in enumerate(shape)]
        types.append(jax.ShapeDtypeStruct(jax.export.symbolic_shape(",".join(sizes), scope=scope), array.dtype))

    def model(*arrays: jax.Array) -> object:
        return as_pairs(pure.apply(graph, {value: narrowed(x) for value, x in graph.constants.items()}, arrays, bound))

    data = bytes(jax.export.export(jax.jit(model), platforms=_PLATFORMS)(*types).serialize())
    return {"model.stablehlo": data}, jax.export.deserialize(bytearray(data)).call(*arrays)
