"""Weights that are averaged over steps, in dygraph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.tensor import Tensor
from paddlejax.autograd import no_grad
from paddlejax.optimizer import Optimizer


class _AfterEachStep(Optimizer):
    _steps = 0

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> Any:
        """`step`, after `loss.backward()`."""
        if startup_program or parameters or no_grad_set:
            raise InvalidArgument(f"{type(self).__name__}.minimize takes only the loss")
        self.step()

    def _kept(self, kind: str, parameter: Tensor, start: Tensor) -> Tensor:
        """An accumulator, which `state_dict` includes."""
        if parameter.name not in self._accumulators[kind]:
            name = f"{parameter.name}_{kind}_0"
            self._accumulators[kind][parameter.name] = tensor = self._loaded.get(name, start).detach().clone()
            tensor.name, self._owners[parameter.name] = name, parameter
        return self._accumulators[kind][parameter.name]


class LookAhead(_AfterEachStep):
    """Every `k` steps of `inner_optimizer`, the weights keep the share `alpha` of their way since the last time."""

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None) -> None:
        require_dynamic("LookAhead")
        if not 0 <= alpha <= 1 or k < 1:
            raise AssertionError(f"alpha must lie in [0, 1] and k be positive, got {alpha} and {k}")
        super().__init__(float(alpha), inner_optimizer._parameters(), name=name)
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k

    @no_grad()
    def step(self) -> None:
        """One step. As in Paddle, the way is first measured from the end of the first."""
        self.inner_optimizer.step()
        self._steps += 1
        for parameter in (each for each in self._parameters() if each._grad is not None):
            slow = self._kept("slow", parameter, parameter)
            if self._steps % self.k == 0:
                parameter.set_value(slow.copy_(slow.lerp(parameter, self.alpha)))


class ModelAverage(_AfterEachStep):
    """The mean of recent weights: those of the current window of steps, and of the one before.

    A window ends when it holds `average_window_rate` of all steps, but at least the minimum and at most the maximum.
    """

    def __init__(
        self,
        average_window_rate: float,
        parameters: Any = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        require_dynamic("ModelAverage")
        super().__init__(0.0, parameters, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._lengths, self._originals = (0, 0), list[tuple[Tensor, Tensor]]()

    def _sums(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for each in (each for each in self._parameters() if not each.stop_gradient):
            yield each, self._kept("sum_1", each, each * 0), self._kept("sum_3", each, each * 0)

    @no_grad()
    def step(self) -> None:
        """Take in the current weights."""
        self._steps, length = self._steps + 1, self._lengths[0] + 1
        ends = length >= max(self.min_average_window, min(self.max_average_window, self._steps * self.average_window))
        self._lengths = (0, length) if ends else (length, self._lengths[1])
        for parameter, current, before in self._sums():
            current.add_(parameter)
            if ends:
                before.copy_(current)
                current.zero_()

    @contextlib.contextmanager
    def apply(self, executor: Any = None, need_restore: bool = True) -> Iterator[None]:
        """Inside, the parameters hold their means. `executor` is for Paddle's static mode."""
        self._originals = [(each, each.detach().clone()) for each in self._parameters()]
        for parameter, current, before in self._sums() if self._steps else ():
            parameter.set_value((current + before) / sum(self._lengths))
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: Any = None) -> None:
        """Give the parameters the values that they had before `apply`."""
        for parameter, value in self._originals:
            parameter.set_value(value)
