"""A graph that was built from Python, as a program to save."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paddlejax._core import flags
from paddlejax._core.errors import InvalidArgument
from paddlejax._core.files import Files
from paddlejax._core.graph import Graph, Value
from paddlejax._engine.passes.simplify import free_values, prune
from paddlejax._formats import saving
from paddlejax._formats.saved import ParameterInfo, SavedProgram

Stored = tuple[str, np.ndarray, ParameterInfo]


def chosen_format(format: str | None) -> str:
    """PIR unless asked otherwise, by `format` or by the flag that makes Paddle 3 write the older files."""
    if format is None:
        return "json" if flags.value("enable_pir_api") else "pdmodel"
    if format not in ("json", "pdmodel"):
        raise InvalidArgument(f"format must be 'json' or 'pdmodel', got {format!r}")
    return format


def exported(graph: Graph, stored: Mapping[Value, Stored], drawn: Iterable[Value], format: str) -> SavedProgram:
    """The part of `graph` between its inputs, which may lie inside it, and its outputs.

    `drawn` are the random keys. A file has no use for them, since Paddle's ops draw from a generator of their own.
    """
    feeds = set(graph.inputs)
    graph = prune(replace(graph, nodes=tuple([node for node in graph.nodes if feeds.isdisjoint(node.results)])))
    read = free_values(graph)
    constants = {value: np.zeros((), value.type.dtype) for value in drawn if value.type} | dict(graph.constants)
    constants |= {value: array for value, (_, array, _) in stored.items()}
    if missing := sorted(value.name for value in read.difference(feeds, constants)):
        raise InvalidArgument(f"the outputs need {missing}, which are not among the inputs to save")
    kept = {value: each for value, each in stored.items() if value in read}
    parameters: dict[str, Value] = {}
    info = {}
    for value, (name, _, details) in kept.items():
        while name in parameters:  # Users may give two tensors one name.
            name += "_"
        parameters[name], info[name] = value, details
    label = "fetch_name_{}" if format == "json" else "save_infer_model/scale_{}.tmp_0"
    names = list(map(label.format, range(len(graph.outputs))))
    constants = {value: array for value, array in constants.items() if value in read}
    return SavedProgram(replace(graph, constants=constants), names, parameters, info=info)


def files_of(saved: SavedProgram, prefix: Any, format: str, separate_parameters: bool) -> Files:
    if not isinstance(prefix, (str, os.PathLike)) or not os.path.basename(prefix):
        raise InvalidArgument(f"the path must be a prefix such as 'folder/model', got {prefix!r}")
    if separate_parameters:
        return saving.folder_files(saved, Path(prefix).parent, format)
    return saving.prefixed_files(saved, prefix, format)
