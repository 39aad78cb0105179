"""Finds out whether a saved program runs, and whether it is one jitted function, by trying both."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import jax
import numpy as np

from paddlejax._core.errors import PaddleError
from paddlejax._core.graph import Graph
from paddlejax._engine import passes
from paddlejax._engine.arrays import Nest
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._formats import loading
from paddlejax._formats.saved import SavedProgram
from paddlejax.inference._feeds import LoDArray, shape_of
from paddlejax.inference._loaded import LoadedProgram
from paddlejax.inference._shapes import completed
from paddlejax.inference._warming import made_up

_FREE_SIZES = 64, 32, 48, 224, 320, 640, 1  # In the order in which they are tried.
_MOST_TURNS = 300


class Verdict(TypedDict):
    runs: bool
    error: str | None  # Why it does not run.
    tried: dict[str, list[int]]  # The shapes that it ran on.
    jitted: bool
    cut_by: str | None


def failure(error: Exception, file: Path) -> Verdict:
    return Verdict(runs=False, error=_cause(error, file), tried={}, jitted=False, cut_by=None)


def audit(file: Path, shapes: Mapping[str, Sequence[int]], params: Path | None, bound: int | None) -> Verdict:
    """Any error is a finding: one program must not end the audit of the others."""
    try:
        program = LoadedProgram(loading.load(file, params), str(file), bound=bound)
        inputs = _inputs_that_run(program, shapes)
    except Exception as error:
        return failure(error, file)
    tried = {name: shape_of(each) for name, each in inputs.items()}
    given = [LoDArray(x.array, list(map(np.array, x.lod))) if isinstance(x, LoDArray) else x for x in inputs.values()]
    try:
        jax.eval_shape(program.apply, program.params, *given)
    except Exception as error:
        cut = _cause(error, file).partition(", so JAX cannot trace")[0]
        return Verdict(runs=True, error=None, tried=tried, jitted=False, cut_by=cut)
    return Verdict(runs=True, error=None, tried=tried, jitted=True, cut_by=None)


def _cause(error: Exception, file: Path) -> str:
    text = error.cause if isinstance(error, PaddleError) else f"{type(error).__name__}: {error}"
    return " ".join(text.removeprefix(str(file)).lstrip(":, ").splitlines())


def _inputs_that_run(program: LoadedProgram, shapes: Mapping[str, Sequence[int]]) -> dict[str, object]:
    graph, errors = paddle_semantics(passes.optimise)(program._saved.graph), []
    for inputs in _guesses(program._saved, shapes):
        try:
            program._run(list(inputs.values()), _Trial(graph))
            return inputs
        except PaddleError as error:
            errors.append(error)
    raise errors[0]


def _guesses(saved: SavedProgram, given: Mapping[str, Sequence[int]]) -> Iterator[dict[str, object]]:
    """Ones suit the inputs that are lengths or scales, where random ones may not."""
    seen = []
    for free, channels in itertools.product(_FREE_SIZES, (3, 1)):
        shapes = {name: [each[0] for each in axes] for name, axes in completed(saved.feeds, given, free).items()}
        for feed in saved.feeds:
            if feed.name not in given and feed.type and len(feed.type.shape) >= 4 and feed.type.shape[1] < 0:
                shapes[feed.name][1] = channels
        if shapes not in seen:
            seen.append(shapes)
            yield (inputs := made_up(saved, shapes))
            yield {name: jax.tree.map(_ones, each) for name, each in inputs.items()}


def _ones(leaf: object) -> object:
    return np.ones_like(leaf) if isinstance(leaf, np.ndarray) else leaf


class _Trial(Host):
    """On made-up inputs a loop may never end, so it is left after some turns."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._turns = Counter({node.regions[0]: 0 for node in graph.walk() if node.op == "while"})

    @paddle_semantics
    @np.errstate(all="ignore")
    def __call__(self, inputs: Sequence[Nest]) -> list[Nest]:
        return self.run(self._graph, inputs)

    def region(self, graph: Graph, inputs: Sequence[Nest]) -> list[Nest]:
        outputs = super().region(graph, inputs)
        if graph in self._turns:
            self._turns[graph] += 1
            if self._turns[graph] >= _MOST_TURNS or not np.asarray(outputs[0]).all():
                outputs[0], self._turns[graph] = np.array(False), 0
        return outputs
