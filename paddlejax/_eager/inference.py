"""A recording whose weights stay as they are is inference. It gets the passes that a saved program does."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace

from paddlejax._core import settings
from paddlejax._core.graph import Graph, Node
from paddlejax._eager.lazy import LazyArray
from paddlejax._engine import passes
from paddlejax._engine.analysis import is_small
from paddlejax._engine.bound import Vjp
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._engine.runner import Code, Runner
from paddlejax._engine.xla.lowering import Target

_MOST_MODELS = 4  # With one graph, such as a teacher and its student.
_RUNS_TO_PAY = 8  # For folding the weights.

Weights = tuple[weakref.ref[LazyArray], ...]


@dataclass
class _Model:
    runs: int = 0
    runner: Runner | None = None
    inputs: Sequence[int] = ()  # The leaves that are no constants of the runner's graph.


class Runners:
    """A recording's graph as it is, and as it becomes with the weights of each model that it has met as constants."""

    def __init__(self, graph: Graph, step_of: dict[Node, int], target: Target) -> None:
        self.plain, self.step_of, self._target = Runner(graph, target, repeatable=True, tunes=False), step_of, target
        has_gradients = any(isinstance(node.bound, Vjp) for node in graph.walk())
        # The passes gain nothing on a graph without convolutions.
        has_convolutions = any(node.op in passes.CONVOLUTIONS for node in graph.nodes)
        self._may_fold = (
            has_convolutions and bool(target.device) and not (has_gradients or target.shardings or target.team)
        )
        self._models: dict[Weights, _Model] = {}
        self._patience = 0  # How often weights must have come before they are folded.
        self._code: Code | None = None

    def choose(self, leaves: Sequence[LazyArray], used: Sequence[int]) -> tuple[Runner, Sequence[int]]:
        """The runner for these leaves, of which the graph has `used`, and those that it takes as inputs."""
        if not self._may_fold:
            return self.plain, used
        fixed = [index for index in used if leaves[index].is_weight and not is_small(leaves[index].data)]
        key = tuple([weakref.ref(leaves[index]) for index in fixed])
        if (model := self._models.get(key)) is None:
            for old in list(self._models)[: 1 - _MOST_MODELS]:
                self._forget(old)
            model = self._models[key] = _Model()
        model.runs += 1
        if not model.runner and fixed and model.runs > self._patience:
            model.inputs = sorted({*used}.difference(fixed))
            model.runner = self._folded(leaves, used, model.inputs)
            forget = weakref.WeakMethod(self._forget)  # The folded weights go when the user's do.
            weakref.finalize(leaves[fixed[-1]], lambda: (method := forget()) and method(key)).atexit = False
        return (model.runner, model.inputs) if model.runner else (self.plain, used)

    def _forget(self, key: Weights) -> None:
        if (model := self._models.pop(key, None)) and model.runner and model.runs < self._patience + _RUNS_TO_PAY:
            self._patience = 2 * self._patience + 1

    @paddle_semantics
    def _folded(self, leaves: Sequence[LazyArray], used: Sequence[int], inputs: Sequence[int]) -> Runner:
        graph = self.plain.graph
        values = dict(zip(used, graph.inputs))
        weights = {value: leaves[index].numpy() for index, value in values.items() if index not in inputs}
        graph = replace(graph, inputs=tuple([values[n] for n in inputs]), constants={**graph.constants, **weights})
        numbers = tuple([place for place, index in enumerate(inputs) if leaves[index].is_number])
        target, tunes = self._target._replace(numbers=numbers), not settings.is_seeded()
        runner = Runner(passes.optimise(graph), target, repeatable=True, tunes=tunes, like=self._code)
        self._code = runner.code
        return runner

    def give_up_inference(self) -> None:
        self._may_fold = False
