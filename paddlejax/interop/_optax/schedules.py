"""Paddle's learning-rate schedulers as the source of optax schedules."""

from __future__ import annotations

import contextlib
import itertools
import re

from paddlejax._core.errors import Unimplemented
from paddlejax.interop._optax.formulas import NoFormula, formula_of
from paddlejax.interop._optax.text import call, statement
from paddlejax.optimizer import lr

_FORMULA = "lambda step: "
# Each is formatted with the scheduler's attributes. optax's own cosine stops at its end, where Paddle's rises again,
# and its staircase divides floats, which may round below the edge of a stair.
_TEMPLATES: dict[type, str] = {
    lr.NoamDecay: _FORMULA
    + "{base_lr} * {d_model}**-0.5 * jnp.minimum(jnp.maximum(step, 1) ** -0.5, step / {warmup_steps}**1.5)",
    lr.NaturalExpDecay: _FORMULA + "{base_lr} * jnp.exp(-{gamma} * step)",
    lr.InverseTimeDecay: _FORMULA + "{base_lr} / (1 + {gamma} * step)",
    lr.ExponentialDecay: _FORMULA + "{base_lr} * {gamma}**step",
    lr.StepDecay: _FORMULA + "{base_lr} * {gamma} ** (step // {step_size})",
    lr.CosineAnnealingDecay: _FORMULA + "half_cosine({base_lr}, {eta_min}, step / {T_max})",
}


def schedule_lines(scheduler: lr.LRScheduler, steps_per_epoch: int) -> list[str]:
    """Statements that define `schedule`, a function of the optimizer's step."""
    if steps_per_epoch == 1:
        return _defined("schedule", _expression(scheduler))
    by_step = _defined("schedule", f"{_FORMULA}by_epoch(step // {steps_per_epoch})")
    by_epoch = _defined("by_epoch", re.sub(r"\bstep\b", "epoch", _expression(scheduler)))
    return by_epoch + [""] * bool(by_epoch[-1]) + by_step


def _defined(name: str, expression: str) -> list[str]:
    if not expression.startswith("lambda "):
        return statement(f"{name} = ", expression)
    argument, formula = expression.removeprefix("lambda ").split(": ", 1)
    return [f"    def {name}({argument}):", *statement("return ", formula, depth=2), ""]


def _expression(rate: float | lr.LRScheduler) -> str:
    if not isinstance(rate, lr.LRScheduler):
        return call("optax.constant_schedule", float(rate))
    kind = next(each for each in type(rate).__mro__ if each.__module__ == lr.__name__)
    methods = "get_lr", "step", "__call__", "_get_closed_form_lr"
    is_own = all(getattr(type(rate), name, None) is getattr(kind, name, None) for name in methods)
    match rate if is_own else None:
        case lr.LRScheduler() if kind in _TEMPLATES:
            return _TEMPLATES[kind].format_map(vars(rate))
        case lr.LinearWarmup() as s:
            warmup = call("optax.linear_schedule", s.start_lr, s.end_lr, s.warmup_steps)
            return call("optax.join_schedules", f"[{warmup}, {_expression(s.learning_rate)}]", [s.warmup_steps])
        case lr.PiecewiseDecay() as s:
            stairs = ", ".join(map(_expression, [*s.values[: len(s.boundaries)], s.values[-1]]))
            edges = ", ".join(map(str, itertools.accumulate(s.boundaries, max)))
            return call("optax.join_schedules", f"[{stairs}]", f"[{edges}]")
        case lr.MultiStepDecay() as s:
            scales = ", ".join(f"{milestone}: {s.gamma}" for milestone in s.milestones)
            return call("optax.piecewise_constant_schedule", s.base_lr, f"{{{scales}}}")
        case lr.PolynomialDecay() as s:
            function = "polynomial_restarts" if s.cycle else "optax.polynomial_schedule"
            return call(function, s.base_lr, s.end_lr, s.power, s.decay_steps)
        case lr.LinearLR() as s:
            return call("optax.linear_schedule", s.base_lr * s.start_factor, s.base_lr * s.end_factor, s.total_steps)
        case lr.CosineAnnealingWarmRestarts(T_mult=1) as s:
            return f"{_FORMULA}half_cosine({s.base_lr}, {s.eta_min}, step % {s.T_0} / {s.T_0})"
        case lr.CosineAnnealingWarmRestarts() as s:
            return call("cosine_restarts", s.base_lr, s.eta_min, period=s.T_0, growth=s.T_mult)
        case lr.OneCycleLR() as s:
            steps, rates = ([float(each) for each in column] for column in zip(*s._corners))
            return call("one_cycle", steps, rates, cosine=s._cosine)
        case lr.CyclicLR(scale_fn=None) as s:
            shrinking = {"triangular": {}, "triangular2": {"per_cycle": 0.5}, "exp_range": {"per_step": s.gamma}}
            return call("triangles", s.base_lr, s.max_lr, up=s._up, down=s._down, **shrinking[s.mode])
        case lr.ReduceOnPlateau():
            raise Unimplemented("ReduceOnPlateau as an optax schedule: chain optax.contrib.reduce_on_plateau instead")
    with contextlib.suppress(NoFormula):
        return _FORMULA + formula_of(rate)
    raise Unimplemented(
        f"{type(rate).__name__} as an optax schedule, since its code is more than arithmetic on the step: "
        "convert an optimizer with a learning rate of 1.0, and chain optax.scale_by_schedule after it"
    )
