"""Shows a predictor's hooks what each op reads and writes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from paddlejax._core.graph import Node, Value
from paddlejax._eager.graph_mode import building
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax._engine.arrays import Array, Nest
from paddlejax._engine.bound import Outputs
from paddlejax._engine.devices import to_host
from paddlejax._engine.host.interpreter import Host
from paddlejax._engine.interpreter import Env, pair_results
from paddlejax._engine.jax_compat import paddle_semantics
from paddlejax._formats.saved import SavedProgram

Hook = Callable[[str, str, Tensor], object]
_ORIGIN = re.compile(r"op (\S+) \(number (\d+)")


class HookedRun(Host):
    """One run of a program as it was saved, op by op."""

    def __init__(self, saved: SavedProgram, before: Sequence[Hook], after: Sequence[Hook]) -> None:
        self._graph, self._before, self._after, self._is_pir = saved.graph, before, after, saved.format == "PIR"
        self._names = dict(zip(saved.graph.outputs, saved.output_names))

    @paddle_semantics
    @np.errstate(all="ignore")
    def __call__(self, inputs: Sequence[Nest]) -> list[Nest]:
        return self.run(self._graph, inputs)

    def step(self, node: Node, env: Env) -> Outputs:
        for value in dict.fromkeys(node.inputs) if self._before else ():
            self._show(self._before, node, value, env[value])
        outputs = super().step(node, env)
        for value, array in pair_results(node, outputs) if self._after else ():
            self._show(self._after, node, value, array)
        return outputs

    def _show(self, hooks: Sequence[Hook], node: Node, value: Value, array: Nest) -> None:
        # In a ProgramDesc, a value without a name is a step inside one of the file's ops.
        is_variable = value.name or self._is_pir
        if array is None or isinstance(array, tuple) or not is_variable or not (found := _ORIGIN.match(node.origin)):
            return
        op = "pd_op.{}:{}".format(*found.groups()) if self._is_pir else found[1]
        name = self._names.get(value) or value.name or self._names.setdefault(value, f"inner_var_{len(self._names)}")
        for hook in hooks:
            hook(op, name, as_tensor(to_host(array), name))


def as_tensor(array: Array, name: str) -> Tensor:
    """An array of a run as a Tensor of its own. On the host it may be a view of an input, so it is copied."""
    with building(None):
        tensor = from_array(np.array(array) if isinstance(array, np.ndarray | np.generic) else array)
    tensor.name = name
    return tensor
