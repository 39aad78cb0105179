"""What both writers need of a program: only the nodes that count, in ops that the format has, and distinct names."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._core.graph import Graph, Node, TensorType, Value, values_in
from paddlejax._formats import blocks
from paddlejax._formats.decompositions import DECOMPOSITIONS
from paddlejax._formats.emitter import Emitter
from paddlejax._formats.pir import SEQUENCE_OPS
from paddlejax._formats.saved import ParameterInfo, SavedProgram
from paddlejax.ops.registry import OPS, REQUIRED

_MOST_ELEMENTS_IN_AN_OP = 256
_LISTED_DTYPES = ("bool", "int32", "int64", "float32")  # Those that `assign_value` has in every release.


@dataclass
class Outline:
    """A program that is ready to be written. Every tensor that it reads has a type."""

    block: Graph  # See `blocks.py`. Its constants are the parameters.
    feeds: dict[str, Value]
    parameters: dict[str, Value]  # In the order of the parameter file.
    fetches: list[tuple[str, Value]]
    arrays: set[Value]  # The values that are tensor arrays.
    info: dict[str, ParameterInfo]
    lod_levels: dict[str, int]


def outline(saved: SavedProgram, format: str) -> Outline:
    """Raises Unimplemented, naming the op, for what `format` cannot say."""
    graph, count = saved.graph, len(saved.graph.outputs) // (1 + saved.has_lod)
    if count != len(saved.output_names) or not all(feed.type for feed in saved.feeds):
        raise InvalidArgument("every output needs a name, and every input a type")
    constants: dict[Value, Any] = {}
    block = blocks.as_block(
        replace(graph, outputs=graph.outputs[:count]), saved.feeds, [None] * len(graph.inputs), constants
    )
    block = blocks.pruned(block)
    levels = _lod_levels(saved)
    if format == "json":
        _refuse_lod(block, any(levels))

    emitter = Emitter(DECOMPOSITIONS[format], trust=saved.format != "ProgramDesc")
    given_names = {value: name for name, value in saved.parameters.items()}
    table, stored, needed = {}, {}, blocks.reads(block)
    for value in [value for value in constants if value in needed]:
        array = np.asarray(constants[value])
        literal = None if value in given_names else _as_op(emitter, array)
        table[value] = literal or Value(given_names.get(value, ""), TensorType(array.dtype, array.shape))
        if not literal:
            stored[table[value]] = array
    inputs = tuple(Value(feed.name, _feed_type(saved, feed, format)) for feed in saved.feeds)
    outputs = emitter.block(block, table | dict(zip(saved.feeds, inputs)))
    if len(values_in(outputs)) < count or emitter.arrays.intersection(outputs):
        raise Unimplemented("every output must be a tensor; join a tensor array with concat or stack")
    block = blocks.pruned(Graph(inputs, tuple(emitter.nodes), outputs))
    _check_values(block, set(stored), blocks.reads(block) - emitter.arrays)
    blocks.check_arrays(block, emitter.arrays, set())
    needed = blocks.reads(block)

    taken: set[str] = set()
    feeds = {_distinct(feed.name or f"input_{n}", taken): feed for n, feed in enumerate(inputs)}
    taken |= {"feed", "fetch"}
    stored = {value: stored[value] for value in sorted(stored, key=lambda each: not each.name) if value in needed}
    parameters = dict(sorted((_distinct(value.name or "constant", taken), value) for value in stored))
    fetches = [
        (
            name
            if feeds.get(name) is value and name not in saved.output_names[:n]
            else _distinct(name or f"output_{n}", taken),
            value,
        )
        for n, (name, value) in enumerate(zip(saved.output_names, outputs))
    ]
    info = {name: saved.info_of(value.name, stored[value].dtype) for name, value in parameters.items()}
    return Outline(
        replace(block, constants=stored), feeds, parameters, fetches, emitter.arrays, info, dict(zip(feeds, levels))
    )


def _feed_type(saved: SavedProgram, feed: Any, format: str) -> Any:
    """Old exporters wrote down the size of the training images and their users feed others, which PIR would forbid."""
    shape = feed.type.shape
    if (
        format == "json"
        and saved.format == "ProgramDesc"
        and saved.version.startswith(("1.", "unknown"))
        and len(shape) >= 4
    ):
        return TensorType(feed.type.dtype, shape[:2] + (-1,) * (len(shape) - 2))
    return feed.type


def _distinct(name: str, taken: set[str]) -> str:
    name = next(
        each for each in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))) if each not in taken
    )
    taken.add(name)
    return name


def _as_op(op: Emitter, array: np.ndarray) -> Value | None:
    """A small constant as an op, where the op's attributes can hold it exactly."""
    if not 0 < array.size <= _MOST_ELEMENTS_IN_AN_OP or array.dtype.kind == "c":
        return None
    numbers = tuple(array.ravel().tolist())
    if any(isinstance(number, int) and abs(number) > 2**53 for number in numbers):
        return None
    if array.tobytes() == array.ravel()[:1].tobytes() * array.size:
        value: Value = op.constant(numbers[0], array.dtype, array.shape)
    elif array.dtype.name in _LISTED_DTYPES:
        value = op("assign_value", shape=array.shape, dtype=array.dtype, values=numbers)
    else:
        return None
    op.literals[value] = lambda: array
    return value


def _lod_levels(saved: SavedProgram) -> list[int]:
    """For each feed; where none is declared, 1 if its LoD is used."""
    used = {value for node in saved.graph.nodes for value in node.inputs}.union(saved.graph.outputs)
    lods = saved.graph.inputs[len(saved.feeds) :] or [Value()] * len(saved.feeds)
    return [saved.lod_levels.get(feed.name, int(lod in used)) for feed, lod in zip(saved.feeds, lods)]


def _refuse_lod(block: Graph, is_fed: bool) -> None:
    """In PIR, we follow a LoD only to the sequence ops, and not through control flow."""
    has_control_flow = any(node.regions for node in block.nodes)
    for node in block.walk():
        reads_lod = is_fed and node.op not in SEQUENCE_OPS and node.op in OPS and "lod" in OPS[node.op].parameters
        if reads_lod or (node.op in SEQUENCE_OPS and has_control_flow):
            raise Unimplemented(f"op {node.op} reads a LoD here, so it can be saved as a .pdmodel but not as PIR")


def _check_values(block: Graph, defined: set[Value], tensors: Collection[Value]) -> None:
    """Each value that is read must be defined, and each of `tensors` have a type."""
    defined.update(block.inputs)
    for node in (*block.nodes, Node("yield", {"values": block.outputs}, ())):
        for value in node.inputs:
            if value not in defined:
                raise InvalidArgument(f"op {node.op} reads {value.name!r}, which has no value")
        if node.op in OPS and any(
            node.args[name] is None and default is REQUIRED
            for name, kind, default in OPS[node.op].operands
            if kind != "Lod"
        ):
            raise InvalidArgument(f"op {node.op} reads a value that was never written")
        if any(value.type is None and value in tensors for value in node.results):
            raise Unimplemented(f"op {node.op} cannot be saved without a declared type: its shape depends on data")
        for region in node.regions:
            _check_values(region, defined, tensors)
        defined.update(node.results)
