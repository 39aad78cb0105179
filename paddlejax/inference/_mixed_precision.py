"""Saves a copy of a program with its products in half precision."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.files import write_together
from paddlejax._engine import passes
from paddlejax._engine.passes.half import halve, with_half_ends
from paddlejax._formats import loading, saving
from paddlejax.inference._enums import PRECISION_NAMES, PlaceType, PrecisionType


def convert_to_mixed_precision(
    model_file: str | os.PathLike[str],
    params_file: str | os.PathLike[str],
    mixed_model_file: str | os.PathLike[str],
    mixed_params_file: str | os.PathLike[str],
    mixed_precision: PrecisionType,
    backend: PlaceType,
    keep_io_types: bool = True,
    black_list: Collection[str] = frozenset(),
    *,
    white_list: Collection[str] = frozenset(),
) -> None:
    """Write a program whose convolutions and matrix products, and their weights, are `Half` or `Bfloat16`.

    The ops in `black_list` stay in float32, as do inputs and outputs with `keep_io_types`. The result is the same for
    every `backend`. `white_list` may name only products, since other ops always stay in float32.
    """
    if mixed_precision not in (PrecisionType.Half, PrecisionType.Bfloat16):
        raise InvalidArgument(f"mixed_precision must be Half or Bfloat16, got {mixed_precision!r}")
    if backend not in list(PlaceType):
        raise InvalidArgument(f"backend must be a PlaceType, got {backend!r}")
    if others := sorted(name for name in white_list if not passes.products([name])):
        raise Unimplemented(f"white_list: only convolutions and matrix products are converted, got {others}")
    if (model := Path(mixed_model_file)) == (params := Path(mixed_params_file)):
        raise InvalidArgument(f"{model} cannot hold both the program and its parameters")
    saved, dtype = (
        loading.load(model_file, params_file or None),
        passes.Precision.named(PRECISION_NAMES[mixed_precision]).half,
    )
    assert dtype
    graph = passes.prune(halve(saved.graph, dtype, passes.products(excluded=black_list), is_for_saving=True))
    if not keep_io_types:
        graph = with_half_ends(graph, dtype)
    kept = {name: value for name, value in saved.parameters.items() if value in graph.constants}
    halved = {value.name: value for value in graph.constants if value not in saved.graph.constants}
    kept |= {f"{name}.{dtype.name}" if name in kept else name: value for name, value in halved.items()}
    is_pir = {".json": True, ".pdmodel": False}.get(model.suffix, saved.format == "PIR")
    content = saving.serialize(replace(saved, graph=graph, parameters=kept), "json" if is_pir else "pdmodel")
    write_together({model: content.program, params: saving.records(content.parameters.values())})
