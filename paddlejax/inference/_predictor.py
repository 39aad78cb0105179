"""Predictors: a loaded program with handles of its own."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, InvalidType, NotFound
from paddlejax._eager import tensor as eager
from paddlejax._engine.devices import to_host
from paddlejax.inference._config import Config
from paddlejax.inference._handle import Tensor, elements
from paddlejax.inference._hooks import Hook, HookedRun, as_tensor
from paddlejax.inference._loaded import LoadedProgram, Results
from paddlejax.inference._warming import follow_note
from paddlejax.tensor._dense import DenseTensor


class Predictor:
    """Runs the program that a Config names. Give each thread that uses handles a `clone` of its own."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise InvalidType(f"a predictor is made from a Config, got {type(config).__name__}")
        self._program: LoadedProgram = config._load()
        self._program._prepared()
        follow_note(self._program)
        self._make_handles()

    def get_input_names(self) -> list[str]:
        """The names of the inputs, in order."""
        return [handle._spec.name for handle in self._inputs]

    def get_output_names(self) -> list[str]:
        """The names of the outputs, in order."""
        return [handle._spec.name for handle in self._outputs]

    def get_input_handle(self, name: str, /) -> Tensor:
        """The handle that sets an input."""
        return self._handle("input", name)

    def get_output_handle(self, name: str, /) -> Tensor:
        """The handle that reads an output. It may be taken before the first run."""
        return self._handle("output", name)

    def run(self, inputs: Sequence[Any] | None = None) -> list[np.ndarray] | list[eager.Tensor] | None:
        """Compute the output handles from the input handles.

        Given a list of arrays instead, return the outputs as NumPy arrays. That leaves the handles alone, so threads
        may do it on one predictor. Given Tensors, return Tensors, which stay on the device.
        """
        if inputs is not None:
            if not isinstance(inputs, list | tuple):
                raise InvalidType(f"run takes a list of arrays, got {type(inputs).__name__}")
            given = self._program._in_order(list(map(elements, inputs)), {})
            if any(isinstance(each, eager.Tensor | DenseTensor) for each in inputs):
                named = zip(self._into_handles(lambda: given), self.get_output_names())
                return [jax.tree.map(functools.partial(as_tensor, name=name), array) for (array, _), name in named]
            results = self._results(given)
            return [jax.tree.map(lambda each: np.array(to_host(each)), array) for array, _ in results]
        self._into_handles(lambda: [each._fed() for each in self._inputs])
        return None

    def compile(self, /, *shapes: object, **named: object) -> None:
        """Compile for these shapes now, for this predictor and its clones. See `LoadedProgram.compile`."""
        self._program.compile(*shapes, **named)

    def register_input_hook(self, hook: Hook, /) -> None:
        """Call `hook(op, name, tensor)` for each input of each op. Runs then go op by op, on the host."""
        self._input_hooks.append(_callable(hook))

    def register_output_hook(self, hook: Hook, /) -> None:
        """Call `hook(op, name, tensor)` for each output of each op. Runs then go op by op, on the host."""
        self._output_hooks.append(_callable(hook))

    def clone(self) -> Predictor:
        """A predictor with new handles and no hooks, which shares this one's weights and compiled code."""
        twin = copy.copy(self)
        twin._make_handles()
        return twin

    def clear_intermediate_tensor(self) -> None:
        """Does nothing: a run frees its intermediate values itself."""

    def try_shrink_memory(self) -> int:
        """Returns 0, the bytes that it freed: there is no pool of memory to give back."""
        return 0

    def _results(self, given: Sequence[object]) -> Results:
        if not (self._input_hooks or self._output_hooks):
            return self._program._run(given)
        return self._program._run(given, HookedRun(self._program._saved, self._input_hooks, self._output_hooks))

    def _into_handles(self, given: Callable[[], Sequence[object]]) -> Results:
        with self._lock:
            for handle in self._outputs:  # A run that fails must not leave the last one's answer to be read.
                handle._array, handle._lod = None, []
            for handle, result in zip(self._outputs, results := self._results(given())):
                handle._set_result(*result)
            return results

    def _make_handles(self) -> None:
        self._lock, self._input_hooks, self._output_hooks = threading.Lock(), list[Hook](), list[Hook]()
        self._inputs = [Tensor(spec, is_input=True) for spec in self._program.inputs]
        self._outputs = [Tensor(spec, is_input=False) for spec in self._program.outputs]
        self._named = {
            role: {handle._spec.name: handle for handle in handles}
            for role, handles in (("input", self._inputs), ("output", self._outputs))
        }

    def _handle(self, role: str, name: str) -> Tensor:
        if name not in (handles := self._named[role]):
            raise NotFound(f"{self._program._title}: it has no {role} {name!r}; its {role}s are {list(handles)}")
        return handles[name]


def _callable(hook: Hook) -> Hook:
    if not callable(hook):
        raise InvalidType(f"a hook must be a function of (op, name, tensor), got {type(hook).__name__}")
    return hook


def create_predictor(config: Config) -> Predictor:
    """Load and check the program that `config` names. Later changes to `config` have no effect on the result.

    >>> paddle.jit.save(nn.Linear(3, 4), "net", input_spec=[paddle.static.InputSpec([None, 3])])
    >>> predictor = paddle.inference.create_predictor(paddle.inference.Config("net.json", "net.pdiparams"))
    >>> predictor.run([paddle.ones([5, 3])])[0].shape
    paddle.Size([5, 4])
    """
    return Predictor(config)


class PredictorPool:
    """`size` predictors of one program, one for each thread, that share weights and compiled code."""

    def __init__(self, config: Config, size: int = 1, /) -> None:
        if size < 1:
            raise InvalidArgument(f"a pool needs at least 1 predictor, got {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int, /) -> Predictor:
        """The predictor at `index`, from 0."""
        if not 0 <= index < len(self._predictors):
            raise InvalidArgument(f"the pool has {len(self._predictors)} predictors, so there is none at {index}")
        return self._predictors[index]

    retrive = retrieve  # Its spelling before Paddle 2.6.
