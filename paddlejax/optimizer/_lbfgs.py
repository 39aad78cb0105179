"""L-BFGS. Its decisions depend on every value, so it works on one NumPy vector of all the parameters."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from paddlejax._core.errors import InvalidArgument, Unimplemented
from paddlejax._eager import rows
from paddlejax._eager.lazy import LazyArray
from paddlejax._eager.modes import enable_grad
from paddlejax._eager.tensor import Tensor, from_array
from paddlejax.optimizer._base import Decay, Optimizer, Parameters, Rate

_ARMIJO, _CURVATURE, _MAX_TRIALS, _NARROWEST = 1e-4, 0.9, 25, 1e-9


class _Trial(NamedTuple):
    """The objective at one distance along the search direction."""

    distance: float
    loss: float
    slope: float
    grad: np.ndarray


class LBFGS(Optimizer):
    """A quasi-Newton method for small, smooth, full-batch problems. `step` takes a closure that gives the loss."""

    def __init__(
        self,
        learning_rate: Rate = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(rate, parameters, weight_decay, grad_clip, name)
        if line_search_fn not in (None, "strong_wolfe"):
            raise InvalidArgument(f"line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}")
        if weight_decay or grad_clip:
            raise Unimplemented("LBFGS's weight_decay and grad_clip, which Paddle ignores; add a penalty to the loss")
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state: dict[str, Any] = {"func_evals": 0, "n_iter": 0}

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Up to `max_iter` iterations. `closure` clears the gradients, calls `backward` and returns the loss.

        Returns the loss at the start.
        """
        state, position = self.state, _joined(self._parameters())
        budget = state["func_evals"] + self.max_eval

        def evaluate(position: np.ndarray) -> tuple[Tensor, np.ndarray]:
            self._move_to(position)
            state["func_evals"] += 1
            with enable_grad():
                loss = closure()
            parts = [
                from_array(np.zeros(*p._lazy.type)) if p._grad is None else rows.dense(p._grad)
                for p in self._parameters()
            ]
            return loss, _joined(parts)

        def trial(distance: float) -> _Trial:
            loss, grad = evaluate(position + distance * direction)
            return _Trial(distance, float(loss), float(grad @ direction), grad)

        first_loss, grad = evaluate(position)
        loss = float(first_loss)
        for iteration in range(1, self.max_iter + 1) if abs(grad).max() > self.tolerance_grad else ():
            state["n_iter"] += 1
            direction = self._direction(grad)
            distance = self.get_lr() * (min(1, 1 / float(abs(grad).sum())) if state["n_iter"] == 1 else 1)
            start = reached = _Trial(0.0, loss, float(grad @ direction), grad)
            state.update(d=direction, alpha=distance, prev_flat_grad=grad, prev_loss=loss)
            if start.slope > -self.tolerance_change:
                break
            if self.line_search_fn:
                reached = _strong_wolfe(trial, start, distance, float(abs(direction).max()))
                distance = state["alpha"] = reached.distance
            elif iteration < self.max_iter:  # The next `step` begins by evaluating here anyway.
                reached = trial(distance)
            position, loss, grad = position + distance * direction, reached.loss, reached.grad
            stalled = min(abs(distance * direction).max(), abs(loss - start.loss)) < self.tolerance_change
            if stalled or abs(grad).max() <= self.tolerance_grad or state["func_evals"] >= budget:
                break
        self._move_to(position)
        return first_loss

    def _direction(self, grad: np.ndarray) -> np.ndarray:
        """The two-loop recursion, after noting what the last move did to the gradient."""
        state = self.state
        if state["n_iter"] == 1:
            state.update(old_yk=[], old_sk=[], ro=[], H_diag=1.0)
        elif (curvature := (change := grad - state["prev_flat_grad"]) @ (move := state["alpha"] * state["d"])) > 1e-10:
            for key, item in (("old_yk", change), ("old_sk", move), ("ro", 1 / curvature)):
                state[key] = list(deque([*state[key], item], self.history_size))
            state["H_diag"] = curvature / (change @ change)
        history, direction, shares = list(zip(state["old_yk"], state["old_sk"], state["ro"])), -grad, []
        for change, move, weight in reversed(history):
            shares.append(weight * (move @ direction))
            direction = direction - shares[-1] * change
        direction = direction * state["H_diag"]
        for (change, move, weight), share in zip(history, reversed(shares)):
            direction = direction + (share - weight * (change @ direction)) * move
        return direction

    def _move_to(self, position: np.ndarray) -> None:
        parameters = self._parameters()
        ends = np.cumsum([math.prod(each._shape) for each in parameters])
        for parameter, part in zip(parameters, np.split(position, ends[:-1])):
            parameter._store(LazyArray.of(part.reshape(parameter._shape).astype(parameter._dtype)))

    def state_dict(self) -> dict[str, Any]:
        """The history of moves, under the key `state`."""
        return {"state": dict(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""

        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(plain, value))
            return value.numpy() if isinstance(value, Tensor) else value

        self.state = {key: plain(value) for key, value in state_dict["state"].items()}

    def minimize(self, *args: Any, **kwargs: Any) -> Any:
        """Not available, since L-BFGS must evaluate the loss itself."""
        raise Unimplemented("LBFGS has no minimize; call step(closure)")


def _joined(tensors: list[Tensor]) -> np.ndarray:
    return np.concatenate([each._value().numpy().ravel() for each in tensors])


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """Within [low, high], the minimum of the cubic through two trials (Nocedal and Wright, equation 3.59)."""
    a, b = sorted([a, b], key=lambda each: each.distance)
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance)
        d2 = math.sqrt(d1 * d1 - a.slope * b.slope)
        best = b.distance - (b.distance - a.distance) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        return (low + high) / 2
    return min(max(best, low), high)


def _strong_wolfe(trial: Callable[[float], _Trial], start: _Trial, distance: float, scale: float) -> _Trial:
    """Bracket a point that meets both Wolfe conditions, then close in on it (their algorithms 3.5 and 3.6)."""

    def too_high(point: _Trial) -> bool:
        return not point.loss <= start.loss + _ARMIJO * point.distance * start.slope

    def flat_enough(point: _Trial) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    previous, point, trials = start, trial(distance), 0
    while not (too_high(point) or (trials > 1 and point.loss >= previous.loss)):
        if flat_enough(point) or trials == _MAX_TRIALS:
            return point
        if point.slope >= 0:
            break
        nearest = point.distance + 0.01 * (point.distance - previous.distance)
        previous, point, trials = (
            point,
            trial(_cubic_minimum(previous, point, nearest, 10 * point.distance)),
            trials + 1,
        )

    best, other = (previous, point) if not point.loss < previous.loss else (point, previous)
    crowded = False  # The last trial lay within a tenth of the bracket from one of its ends.
    for _ in range(trials, _MAX_TRIALS):
        low, high = sorted([best.distance, other.distance])
        if (high - low) * scale < _NARROWEST:
            break
        distance, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_an_end = min(high - distance, distance - low) < margin
        pushed = near_an_end and (crowded or distance in (low, high))
        point, crowded = (
            trial(min(max(distance, low + margin), high - margin) if pushed else distance),
            near_an_end and not pushed,
        )
        if too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif flat_enough(point):
            return point
        else:
            best, other = point, best if point.slope * (other.distance - best.distance) >= 0 else other
    return best
