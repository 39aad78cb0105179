"""The updates in `paddle._C_ops` that a subclass of an optimizer calls. Each works in place."""

from __future__ import annotations

from collections.abc import Sequence

from paddlejax._eager import rows
from paddlejax._eager.dispatch import call
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor
from paddlejax.tensor._operands import cast, new_tensor

Targets = tuple[Tensor | None, ...]


@no_grad()
def _update(
    rule: str,
    param: Tensor,
    master: Tensor | None,
    grad: Tensor,
    state: list[Tensor],
    settings: Sequence[float | Tensor],
    skip: Tensor | None = None,
    is_lazy: bool = False,
    **switches: bool,
) -> None:
    targets = [param if master is None else master, *state]
    numbers = [new_tensor(each, targets[0]._dtype).reshape([]) for each in settings]

    def applied(arrays: list[Tensor], grad: Tensor) -> list[Tensor]:
        return call(rule, arrays[0], cast(grad, arrays[0]._dtype), arrays[1:], numbers, **switches)

    results = rows.updated(targets, grad, applied) if is_lazy and grad._rows else applied(targets, rows.spread(grad))
    for target, result in zip(targets, results):
        _write(target, result, skip)
    if master is not None:
        _write(param, master, None)


def _write(target: Tensor, value: Tensor, skip: Tensor | None) -> None:
    value = cast(value, target._dtype)
    target._store((value if skip is None else call("where", skip.reshape([]), target, value))._value())


def sgd_(param: Tensor, rate: Tensor, grad: Tensor, master: Tensor | None, multi_precision: bool) -> Targets:
    _update("_sgd", param, master if multi_precision else None, grad, [], [rate])
    return param, master


def momentum_(
    param: Tensor, grad: Tensor, velocity: Tensor, rate: Tensor, master: Tensor | None, mu: float, use_nesterov: bool,
    regularization_method: str, regularization_coeff: float, multi_precision: bool, rescale_grad: float,
) -> Targets:  # fmt: skip
    own, grad = master if multi_precision else None, grad * rescale_grad
    if regularization_method == "l2_decay":
        grad = grad + (param if own is None else own) * regularization_coeff
    _update("_momentum", param, own, grad, [velocity], [rate, mu], use_nesterov=use_nesterov)
    return param, velocity, master


def adamw_(
    param: Tensor, grad: Tensor, rate: Tensor, moment1: Tensor, moment2: Tensor, moment2_max: Tensor | None,
    power1: Tensor, power2: Tensor, master: Tensor | None, skip: Tensor | None, beta1: float, beta2: float,
    epsilon: float, lr_ratio: float, coeff: float, with_decay: bool, lazy_mode: bool, min_row_size: int,
    multi_precision: bool, use_global_beta_pow: bool, amsgrad: bool,
) -> Targets:  # fmt: skip
    """`min_row_size` is a hint for Paddle's threads."""
    state = [moment1, moment2, *([moment2_max] if amsgrad and moment2_max is not None else [])]
    settings = [rate * lr_ratio, beta1, beta2, epsilon, coeff if with_decay else 0.0, power1, power2]
    _update("_adam", param, master if multi_precision else None, grad, state, settings, skip, lazy_mode)
    for power, beta in () if use_global_beta_pow else ((power1, beta1), (power2, beta2)):
        _write(power, power * beta, skip)
    return param, moment1, moment2, moment2_max, power1, power2, master


def adam_(*args: Tensor | float | None) -> Targets:
    """`adamw_` without the three arguments for its decay."""
    return adamw_(*args[:13], 1.0, 0.0, False, *args[13:])  # type: ignore[arg-type, call-arg]
