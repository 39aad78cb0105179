"""Learning rates that follow the step. A formula serves both modes: `xp` is NumPy or, in a program, Paddle."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax.fluid._adapting import paddle, renamed, renamed_class
from paddlejax.fluid.framework import _default_to_static
from paddlejax.optimizer.lr import LRScheduler
from paddlejax.static._program import current_block

_COUNTER = "@LR_DECAY_COUNTER@"


def _periods(xp: Any, t: Any, decay_steps: int, staircase: bool) -> Any:
    return xp.floor((t + 0.5) / decay_steps) if staircase else t / decay_steps  # The half keeps rounding off the edge.


def _reached(xp: Any, t: Any, boundary: float) -> Any:
    return xp.clip(t - (math.ceil(boundary) - 1), 0.0, 1.0)


def _exponential(xp: Any, t: Any, learning_rate: Any, decay_rate: float, **periods: Any) -> Any:
    return learning_rate * decay_rate ** _periods(xp, t, **periods)


def _natural_exp(xp: Any, t: Any, learning_rate: Any, decay_rate: float, **periods: Any) -> Any:
    return learning_rate * xp.exp(-decay_rate * _periods(xp, t, **periods))


def _inverse_time(xp: Any, t: Any, learning_rate: Any, decay_rate: float, **periods: Any) -> Any:
    return learning_rate / (1 + decay_rate * _periods(xp, t, **periods))


def _polynomial(xp: Any, t: Any, learning_rate: Any, decay_steps: int, end: float, power: float, cycle: bool) -> Any:
    length = decay_steps * xp.clip(xp.ceil((t - 0.5) / decay_steps), 1.0, None) if cycle else decay_steps
    return (learning_rate - end) * xp.clip((length - t) / length, 0.0, 1.0) ** power + end


def _piecewise(xp: Any, t: Any, boundaries: Any, values: Any) -> Any:
    if len(values) != len(boundaries) + 1:
        raise InvalidArgument(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, got {len(values)}")
    reached = [_reached(xp, t, each) for each in (0, *boundaries)] + [0.0]
    return sum(value * (start - end) for value, start, end in zip(values, reached, reached[1:]))


def _cosine(xp: Any, t: Any, learning_rate: Any, step_each_epoch: int, epochs: int) -> Any:
    return learning_rate * (xp.cos(_periods(xp, t, step_each_epoch, True) * (math.pi / epochs)) + 1) / 2


def _noam(xp: Any, t: Any, d_model: int, warmup_steps: int, learning_rate: float) -> Any:
    return learning_rate * (d_model * t) ** -0.5 * xp.clip(t / warmup_steps, 0.0, 1.0) ** 1.5


def _warmup(xp: Any, t: Any, learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    after = _reached(xp, t, warmup_steps)
    rate = learning_rate.at(t) if isinstance(learning_rate, LearningRateDecay) else learning_rate
    return after * rate + (1 - after) * (start_lr + (end_lr - start_lr) * t / max(warmup_steps, 1))


class LearningRateDecay(LRScheduler):
    """A rate for dygraph mode, which a fluid optimizer moves on after each update."""

    _formula: Any

    def __init__(self, begin: int = 0, step: int = 1, **settings: Any) -> None:
        self._begin, self._stride, self._settings = begin, step, settings
        super().__init__()

    step_num = property(lambda self: self._begin + self.last_epoch * self._stride)

    def at(self, step: float) -> float:
        """The rate at that step."""
        return float(type(self)._formula(np, np.float64(step), **self._settings))

    def get_lr(self) -> float:
        return self.at(self.step_num)


def _step(begin: int) -> Any:
    """The number of this run. A program has one counter, which its clones for testing leave as it is."""
    block = current_block("a learning rate decay")
    if _COUNTER not in block.counters:
        counter = paddle.static.create_global_var([1], begin - 1, "int64", persistable=True, name=_COUNTER)
        paddle.assign(counter + 1, counter)
        block.counters.append(_COUNTER)
    return block.state[_COUNTER].astype("float32")


def _both_forms(function: str, name: str, formula: Any, text: str, begin: int = 0) -> tuple[Any, Any]:
    first, last = text.partition("|")[::2]  # A class takes `begin` at the bar.
    kind = renamed_class(name, (LearningRateDecay,), f"{first} begin={begin} step=1 dtype>_='float32' {last}")
    kind._formula = formula

    def decay(**settings: Any) -> Any:
        """The learning rate of each step: a variable or, under a dygraph guard, a LearningRateDecay."""
        _default_to_static()
        if paddle.in_dynamic_mode():
            return kind(**{old: settings[new] for old, new in adapted._old.names.items()})
        return formula(paddle, _step(begin), **settings)

    return (adapted := renamed(function, decay, first + last)), kind


_PERIODIC = "learning_rate decay_steps decay_rate staircase=False"
_POLYNOMIAL = "learning_rate decay_steps end_learning_rate>end=0.0001 power=1.0 cycle=False"
_FORMS = [
    _both_forms("exponential_decay", "ExponentialDecay", _exponential, _PERIODIC),
    _both_forms("natural_exp_decay", "NaturalExpDecay", _natural_exp, _PERIODIC),
    _both_forms("inverse_time_decay", "InverseTimeDecay", _inverse_time, _PERIODIC),
    _both_forms("polynomial_decay", "PolynomialDecay", _polynomial, _POLYNOMIAL),
    _both_forms("piecewise_decay", "PiecewiseDecay", _piecewise, "boundaries values"),
    _both_forms("cosine_decay", "CosineDecay", _cosine, "learning_rate step_each_epoch epochs"),
    _both_forms("noam_decay", "NoamDecay", _noam, "d_model warmup_steps | learning_rate=1.0", begin=1),
    _both_forms("linear_lr_warmup", "LinearLrWarmup", _warmup, "learning_rate warmup_steps start_lr end_lr"),
]
FUNCTIONS, CLASSES = ({each.__name__: each for each in column} for column in zip(*_FORMS))
