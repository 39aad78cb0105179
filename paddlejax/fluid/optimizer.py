"""Optimizers with their old signatures."""

from __future__ import annotations

from typing import Any

import paddlejax as paddle
from paddlejax import optimizer as modern
from paddlejax.fluid._adapting import advice, renamed_class
from paddlejax.fluid._decay import LearningRateDecay
from paddlejax.fluid.framework import _default_to_static
from paddlejax.optimizer import Optimizer

__getattr__ = advice(__name__)

ExponentialMovingAverage = paddle.static.ExponentialMovingAverage


class _OldWays(Optimizer):
    def __init__(self, learning_rate: Any, parameters: Any, **settings: Any) -> None:
        if parameters is None:
            _default_to_static()
        if isinstance(self, modern.Adadelta):  # Fluid's took a learning rate, and its rule had none.
            learning_rate = 1.0
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        decay = settings.pop("regularization")
        super().__init__(learning_rate=rate, parameters=parameters, weight_decay=decay, **settings)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """Add the gradients and the update to `loss`'s program. In dygraph mode, update after `loss.backward()`."""
        result = super().minimize(loss, startup_program, parameter_list, no_grad_set)
        if isinstance(self._learning_rate, LearningRateDecay):
            self._learning_rate.step()
        return result

    def backward(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """Each parameter with its gradient."""
        return super().backward(loss, startup_program, parameter_list, no_grad_set)

    def _clipped(self, pairs: Any, clip: Any) -> Any:
        by_clip: dict[Any, list[Any]] = {}
        for pair in pairs:
            by_clip.setdefault(clip or getattr(pair[0], "gradient_clip_attr", None), []).append(pair)
        return [pair for own, chosen in by_clip.items() for pair in (own(chosen) if own else chosen)]

    clear_gradients, current_step_lr, set_dict = Optimizer.clear_grad, Optimizer.get_lr, Optimizer.set_state_dict


_LIST, _REST = "parameter_list>parameters=None", "regularization=None grad_clip=None name=None"
_MOMENTS = f"learning_rate=0.001 beta1=0.9 beta2=0.999 epsilon=1e-8 {_LIST} {_REST}"

for _name, _text in {
    "SGD": f"learning_rate {_LIST} {_REST}",
    "Momentum": f"learning_rate momentum {_LIST} use_nesterov=False {_REST}",
    "Adam": f"{_MOMENTS} lazy_mode=False",
    "Adamax": _MOMENTS,
    "Adagrad": f"learning_rate epsilon=1e-6 {_LIST} {_REST} initial_accumulator_value=0.0",
    "Adadelta": f"learning_rate epsilon=1e-6 rho=0.95 {_LIST} {_REST}",
    "RMSProp": f"learning_rate rho=0.95 epsilon=1e-6 momentum=0.0 centered=False {_LIST} {_REST}",
}.items():
    _class = renamed_class(f"{_name}Optimizer", (_OldWays, getattr(modern, _name)), _text)
    globals().update({_name: _class, _class.__name__: _class})
