"""Weights that are computed from a program's parameters: averaged over time, or from a direction and a length."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from paddlejax import tensor as T
from paddlejax._core import unique_name
from paddlejax._eager.graph_mode import building
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.nn._param_attr import ParamAttr, new_parameter
from paddlejax.nn.initializer import Constant
from paddlejax.nn.utils import _WeightNorm
from paddlejax.static._program import current_block
from paddlejax.static._scope import global_scope
from paddlejax.static._variable import create_global_var


class ExponentialMovingAverage:
    """Averages of the parameters. With `thres_steps`, the decay is at most `(1 + steps) / (10 + steps)`."""

    def __init__(self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None) -> None:
        self._thres_steps, self._saved = thres_steps, dict[str, Tensor]()
        parameters = current_block("ExponentialMovingAverage").all_parameters()
        self._parameters = [each for each in parameters if each.do_model_average is not False]
        self._averages = [
            create_global_var(p._shape, 0, p.dtype, name=unique_name.generate(f"{name or ''}{p.name}_ema"))
            for p in self._parameters
        ]
        self._limit, self._steps = decay, create_global_var([], 0, "int64", name=unique_name.generate("ema_steps"))
        self._decay = create_global_var([], decay, "float32", name=unique_name.generate("ema_decay"))

    @no_grad()
    def update(self) -> None:
        """Add the ops that move the averages. Call it after `minimize`."""
        if self._thres_steps is not None:
            steps = self._thres_steps.astype("float32").reshape([])
            T.assign(((steps + 1) / (steps + 10)).clip(max=self._limit), self._decay)
        T.assign(self._steps + 1, self._steps)
        for parameter, average in zip(self._parameters, self._averages):
            decay = self._decay.astype(average.dtype)
            T.assign(average * decay + parameter * (1 - decay), average)

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Inside a `with` block the parameters are their averages, corrected for having started at zero."""
        scope = global_scope()
        with building(None):
            decay, steps = (scope._read(each.name).item() for each in (self._decay, self._steps))
            self._saved = {each.name: scope._read(each.name) for each in self._parameters}
            for name, average in zip(self._saved, self._averages):
                scope._holder(name).set(scope._read(average.name) / (1 - decay**steps if steps else 1))
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Put back the values that `apply` replaced."""
        for name, value in self._saved.items():
            global_scope()._holder(name).set(value)


class WeightNormParamAttr(ParamAttr):
    """A weight that is learnt as a direction `_v` and lengths `_g`: one for each index of `dim`, or one for None."""

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)
        self.dim = dim

    def _derived(self, name: str, shape: tuple[int, ...], dtype: np.dtype, is_bias: bool, default: Any) -> Tensor:
        block, dim = current_block("WeightNormParamAttr"), None if self.dim is None else self.dim % len(shape)
        length, plain = _WeightNorm(name, dim).length, copy.copy(self)
        plain.__class__, plain.name = ParamAttr, f"{name}_v"  # type: ignore[assignment]
        v = new_parameter(name, shape, plain, dtype, is_bias, default)
        plain.name, plain.initializer = f"{name}_g", Constant(0.0)
        g = new_parameter(name, (norm := length(v))._shape, plain, dtype, is_bias, None)
        block.declare(g, lambda read: from_array(length(read(v)).numpy()))
        return v * (g / norm)
