"""Learning-rate schedulers. An optimizer only reads one; call its `step` after each epoch or batch."""

from __future__ import annotations

import bisect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from paddlejax._core.errors import InvalidArgument, InvalidType

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _require(holds: bool, rule: str, value: Any, kind: type[Exception] = InvalidArgument) -> None:
    if not holds:
        raise kind(f"{rule}, got {value!r}")


def _require_count(name: str, value: Any, kind: type[Exception] = AssertionError) -> None:
    _require(isinstance(value, int) and value > 0, f"{name} must be a positive integer", value, kind)


def _half_cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LRScheduler:
    """The base of the schedulers. A subclass defines `get_lr` in terms of `base_lr` and `last_epoch`.

    Give one as an optimizer's `learning_rate`, and call its `step` yourself: an epoch is whatever lies between two such
    calls. To resume, `last_epoch` is the last one that was finished.

    >>> class Halving(paddle.optimizer.lr.LRScheduler):
    ...     def get_lr(self):
    ...         return self.base_lr / 2**self.last_epoch
    >>> schedule = Halving(1.0)
    >>> schedule.step()
    >>> schedule()
    0.5
    """

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        _require(isinstance(learning_rate, (float, int)), "learning_rate must be a number", learning_rate, InvalidType)
        _require(learning_rate >= 0, "learning_rate must be 0 or more", learning_rate)
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        """The current learning rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """The learning rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: int | None = None) -> None:
        """Move on by one, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = getattr(self, "_get_closed_form_lr", None)
        self.last_lr = closed_form() if closed_form and epoch is not None else self.get_lr()
        self._announce()

    def _announce(self) -> None:
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {self.last_lr}.")

    def state_keys(self) -> None:
        """Set `keys`, the attributes that a checkpoint holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """What is needed to resume."""
        self.state_keys()
        state = {key: getattr(self, key) for key in self.keys if hasattr(self, key)}
        return {key: float(value) if hasattr(value, "numpy") else value for key, value in state.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        self.state_keys()
        for key in self.keys:
            _require(key in state_dict, f"the scheduler's state must have {key}", list(state_dict), RuntimeError)
            setattr(self, key, state_dict[key])
        if unused := state_dict.keys() - {*self.keys, "LinearWarmup_LR"}:
            warnings.warn(f"{type(self).__name__} has no use for {sorted(unused)}", stacklevel=2)

    set_dict = set_state_dict


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps`, then falls with the inverse root of the step.

    The peak is `learning_rate / sqrt(d_model * warmup_steps)`.
    """

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(d_model > 0, "d_model must be positive", d_model)
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return (
            self.base_lr
            * self.d_model**-0.5
            * min(max(self.last_epoch, 1) ** -0.5, self.last_epoch * self.warmup_steps**-1.5)
        )


class PiecewiseDecay(LRScheduler):
    """`values[i]` for the epochs before `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(0 < len(boundaries) < len(values), "there must be boundaries, and one more value", values)
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        return next(
            (value for end, value in zip(self.boundaries, self.values) if self.last_epoch < end), self.values[-1]
        )


class _GammaDecay(LRScheduler):
    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class NaturalExpDecay(_GammaDecay):
    """`learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_GammaDecay):
    """`learning_rate / (1 + gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class ExponentialDecay(_GammaDecay):
    """`learning_rate * gamma ** epoch`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class StepDecay(_GammaDecay):
    """Multiplies the rate by `gamma` every `step_size` epochs.

    >>> schedule = paddle.optimizer.lr.StepDecay(1.0, step_size=2, gamma=0.5)
    >>> schedule.step(epoch=5)
    >>> schedule()
    0.25
    """

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(isinstance(step_size, int), "step_size must be an integer", step_size, InvalidType)
        _require(gamma < 1, "gamma must be below 1", gamma)
        _require_count("step_size", step_size)
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(_GammaDecay):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require(isinstance(milestones, (list, tuple)), "milestones must be a list", milestones, InvalidType)
        _require(sorted(set(milestones)) == list(milestones), "milestones must rise", milestones)
        _require(gamma < 1, "gamma must be below 1", gamma)
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` over `decay_steps`. With `cycle`, it then jumps up and falls towards the next multiple.

    The rate is `end_lr + (learning_rate - end_lr) * (1 - epoch / decay_steps) ** power`.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require_count("decay_steps", decay_steps)
        _require(power > 0, "power must be positive", power, AssertionError)
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        steps = self.decay_steps * (max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1)
        return (self.base_lr - self.end_lr) * (1 - min(self.last_epoch / steps, 1)) ** self.power + self.end_lr


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` to `end_lr` over `warmup_steps`; then `learning_rate`, a number or a scheduler, applies.

    Such a scheduler counts its epochs from the end of the warm-up. Step only the outer one.

    >>> schedule = paddle.optimizer.lr.LinearWarmup(1.0, warmup_steps=4, start_lr=0.0, end_lr=1.0)
    >>> schedule.step()
    >>> schedule()
    0.25
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        is_rate = isinstance(learning_rate, (float, int, LRScheduler))
        _require(is_rate, "learning_rate must be a number or a scheduler", learning_rate, InvalidType)
        _require_count("warmup_steps", warmup_steps)
        _require(end_lr > start_lr, f"end_lr must be above start_lr, {start_lr}", end_lr, AssertionError)
        self.learning_rate, self.warmup_steps, self.start_lr, self.end_lr = (
            learning_rate,
            warmup_steps,
            start_lr,
            end_lr,
        )
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        inner = self.learning_rate
        return super().state_dict() | (
            {"LinearWarmup_LR": inner.state_dict()} if isinstance(inner, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])

    set_dict = set_state_dict


class _FunctionDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(callable(lr_lambda), "lr_lambda must be a function", lr_lambda, InvalidType)
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_FunctionDecay):
    """`learning_rate * lr_lambda(epoch)`.

    >>> schedule = paddle.optimizer.lr.LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch))
    >>> schedule.step()
    >>> schedule()
    0.25
    """

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_FunctionDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch after the first."""

    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine from `learning_rate` down to `eta_min` at epoch `T_max`, after which it rises again."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(isinstance(T_max, int), "T_max must be an integer", T_max, InvalidType)
        _require_count("T_max", T_max)
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _half_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` along a cosine and restarts: first after `T_0` epochs, then `T_mult` times as many."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require_count("T_0", T_0, InvalidArgument)
        _require_count("T_mult", T_mult, InvalidArgument)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        position, period = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while position >= period:
            position, period = position - period, period * self.T_mult
        return _half_cosine(self.base_lr, self.eta_min, position / period)


class LinearLR(LRScheduler):
    """Multiplies the rate by a factor that goes from `start_factor` to `end_factor` over `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require(0 < start_factor <= 1, "start_factor must lie in (0, 1]", start_factor)
        _require(0 <= end_factor <= 1, "end_factor must lie in [0, 1]", end_factor)
        _require(total_steps > 0, "total_steps must be positive", total_steps)
        self.total_steps, self.start_factor, self.end_factor = total_steps, start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        progress = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * progress)


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` over the share `phase_pct` of the steps, then falls to `end_learning_rate`.

    With `three_phase`, it first falls back to where it began, as fast as it rose. It begins at
    `max_learning_rate / divide_factor`. `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require(isinstance(total_steps, int), "total_steps must be an integer", total_steps, InvalidType)
        _require_count("total_steps", total_steps, InvalidArgument)
        _require(min(max_learning_rate, end_learning_rate) >= 0, "rates must be 0 or more", end_learning_rate)
        _require(0 <= phase_pct <= 1 and not (three_phase and phase_pct >= 0.5), "phase_pct is too large", phase_pct)
        _require(anneal_strategy in ("cos", "linear"), "anneal_strategy must be cos or linear", anneal_strategy)
        start, rise = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        back = [(2 * rise, start)] if three_phase else []
        self._corners = [(0, start), (rise, max_learning_rate), *back, (total_steps - 1, end_learning_rate)]
        self.total_steps, self._cosine = total_steps, anneal_strategy == "cos"
        super().__init__(start, last_epoch, verbose)

    def get_lr(self) -> float:
        _require(self.last_epoch <= self.total_steps, f"there are only {self.total_steps} steps", self.last_epoch)
        phases = list(zip(self._corners, self._corners[1:]))
        (first, start), (last, end) = next((each for each in phases if self.last_epoch <= each[1][0]), phases[-1])
        progress = (self.last_epoch - first) / (last - first) if last != first else 1
        return _half_cosine(start, end, progress) if self._cosine else start + (end - start) * progress


class CyclicLR(LRScheduler):
    """Goes up and down between two rates. `mode` or `scale_fn` shrinks the swing by cycle or by step.

    The mode "triangular" keeps it, "triangular2" halves it each cycle, and "exp_range" scales it by
    `exp_gamma ** step`.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._up, self._down = step_size_up, step_size_up if step_size_down is None else step_size_down
        for name, size in (("step_size_up", self._up), ("step_size_down", self._down)):
            _require(isinstance(size, int), f"{name} must be an integer", size, InvalidType)
            _require_count(name, size, InvalidArgument)
        _require(max_learning_rate >= 0, "max_learning_rate must be 0 or more", max_learning_rate)
        _require(bool(scale_fn) or mode in ("triangular", "triangular2", "exp_range"), "the mode is unknown", mode)
        _require(scale_mode in ("cycle", "iterations"), "scale_mode must be cycle or iterations", scale_mode)
        self.max_lr, self.mode, self.gamma = float(max_learning_rate), mode, exp_gamma
        self.scale_fn, self.scale_mode = scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycles, position = divmod(self.last_epoch, self._up + self._down)
        height = min(position / self._up, (self._up + self._down - position) / self._down)
        if self.scale_fn:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return self.base_lr + (self.max_lr - self.base_lr) * height


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the metric has not improved for more than `patience` epochs.

    Call `step(metric)`. To improve is to beat the best by `threshold`: a share of it in `threshold_mode` "rel", or an
    amount in "abs". `mode` is "min" or "max". After a cut, `cooldown` epochs do not count.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        _require(isinstance(learning_rate, (float, int)), "learning_rate must be a number", learning_rate, InvalidType)
        _require(mode.lower() in ("min", "max"), "mode must be min or max", mode)
        _require(threshold_mode.lower() in ("rel", "abs"), "threshold_mode must be rel or abs", threshold_mode)
        _require(factor < 1, "factor must be below 1", factor)
        self.mode, self.threshold_mode, self.threshold = mode.lower(), threshold_mode.lower(), threshold
        self.factor, self.patience, self.cooldown = factor, patience, cooldown
        self.min_lr, self.epsilon, self.verbose = min_lr, epsilon, verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's metric: a number, or an array or tensor of one element."""
        _require(
            math.prod(getattr(metrics, "shape", ())) == 1, "the metric must be one number", metrics, AssertionError
        )
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        margin = self.threshold * (self.best or 0 if self.threshold_mode == "rel" else 1)
        if self.best is None or (metric < self.best - margin if self.mode == "min" else metric > self.best + margin):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if self.last_lr - (lower := max(self.last_lr * self.factor, self.min_lr)) > self.epsilon:
                self.last_lr = lower
                self._announce()


def __dir__() -> list[str]:
    return __all__
