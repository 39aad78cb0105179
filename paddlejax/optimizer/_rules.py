"""The optimizers that update one parameter at a time. Their arithmetic is in `ops/optimizers.py`.

`use_multi_tensor` is a tuning hint and does nothing: a whole step is one executable anyway. `lazy_mode` concerns sparse
gradients, and all of ours are dense.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from paddlejax.core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax.eager.dispatch import call
from paddlejax.eager.tensor import Tensor
from paddlejax.optimizer._base import Decay, Optimizer, Parameters, Rate

Group = Mapping[str, Any]


def _share(name: str, value: float) -> float:
    if not 0 <= float(value) < 1:
        raise InvalidArgument(f"{name} must lie in [0, 1), got {value}")
    return value


def _not_negative(name: str, value: float) -> float:
    if value is None or float(value) < 0:
        raise InvalidArgument(f"{name} must be 0 or more, got {value}")
    return value


def _moments(optimizer: Optimizer, group: Group, **more: float) -> dict[str, Any]:
    powers = {}
    for beta, usual in ("beta1", 0.9), ("beta2", 0.999):  # Paddle starts a Tensor's powers at the usual value.
        is_tensor = isinstance(getattr(optimizer, f"_{beta}"), Tensor)
        powers[f"{beta}_pow_acc"] = np.array([usual if is_tensor else optimizer._setting(beta, group)])
    return {"moment1": 0.0, "moment2": 0.0, **more, **powers}


class SGD(Optimizer):
    """Plain gradient descent."""

    _rule = "_sgd"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision


class Momentum(Optimizer):
    """Gradient descent with a velocity. Gradients are first multiplied by `rescale_grad`."""

    _rule, _hyperparameters = "_momentum", ("momentum",)

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._momentum = _not_negative("momentum", momentum)
        self._multi_precision = multi_precision
        self._use_nesterov, self._rescale_grad = use_nesterov, rescale_grad

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"velocity": 0.0}

    def _attributes(self, parameter: Tensor, group: Group) -> dict[str, Any]:
        return {"use_nesterov": bool(group.get("use_nesterov", self._use_nesterov))}

    def _rescaled(self, grad: Tensor, group: Group) -> Tensor:
        factor = group.get("rescale_grad", self._rescale_grad)
        return grad if factor == 1 else call("scale", grad, scale=float(factor))


class Adam(Optimizer):
    """Adam, with epsilon added outside the root. `weight_decay` is added to the gradient."""

    _rule, _hyperparameters = "_adam", ("beta1", "beta2", "epsilon")
    _power_count = 2

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = (
            _share("beta1", beta1),
            _share("beta2", beta2),
            _not_negative("epsilon", epsilon),
        )
        self._multi_precision = multi_precision
        self._amsgrad = amsgrad

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return _moments(self, group, **({"moment2_max": 0.0} if self._amsgrad else {}))

    def _extra_settings(self, parameter: Tensor, group: Group) -> Sequence[float]:
        return (0.0,)


class AdamW(Adam):
    """Adam that shrinks the parameters directly: those whose name `apply_decay_param_fun` accepts, or all."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Any], Any] | None = None,
        apply_decay_param_fun: Callable[[Any], Any] | None = None,
        grad_clip: Any = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            None,
            grad_clip,
            lazy_mode,
            multi_precision,
            False,
            amsgrad,
            name,
        )
        if not isinstance(weight_decay, (int, float, Tensor)):
            raise InvalidType(f"AdamW's weight_decay must be a number, got {type(weight_decay).__name__}")
        if use_lowprecision_moment:
            raise Unimplemented("AdamW's use_lowprecision_moment")
        self._weight_decay, self._lr_ratio, self._apply_decay_param_fun = weight_decay, lr_ratio, apply_decay_param_fun

    def _adopt(self, parameter: Any, group: Group) -> None:
        """A group's decay is no regularizer here."""

    def _rate_factor(self, parameter: Tensor) -> float:
        return super()._rate_factor(parameter) * (self._lr_ratio(parameter) if self._lr_ratio else 1.0)

    def _extra_settings(self, parameter: Tensor, group: Group) -> Sequence[float]:
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name)
        return (float(group.get("weight_decay", self._weight_decay)) if decays else 0.0,)


class Adamax(Optimizer):
    """Adam with the largest recent gradient in place of the root mean square."""

    _rule, _hyperparameters = "_adamax", ("beta1", "beta2", "epsilon")
    _power_count = 1

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = (
            _share("beta1", beta1),
            _share("beta2", beta2),
            _not_negative("epsilon", epsilon),
        )

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"moment": 0.0, "inf_norm": 0.0, "beta1_pow_acc": np.array([self._setting("beta1", group)])}


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    _rule, _hyperparameters = "_adagrad", ("epsilon",)

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._epsilon = _not_negative("epsilon", epsilon)
        self.initial_accumulator_value = initial_accumulator_value

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"moment": float(self.initial_accumulator_value)}


class Adadelta(Optimizer):
    """Scales each step by the ratio of recent updates to recent gradients."""

    _rule, _hyperparameters = "_adadelta", ("epsilon", "rho")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._epsilon, self._rho = _not_negative("epsilon", epsilon), _not_negative("rho", rho)

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"_avg_squared_grad": 0.0, "_avg_squared_update": 0.0}


class RMSProp(Optimizer):
    """Divides by the root mean square of recent gradients, with epsilon inside the root."""

    _rule, _hyperparameters = "_rmsprop", ("rho", "epsilon", "momentum")

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._rho, self._epsilon, self._momentum = (
            _not_negative("rho", rho),
            _not_negative("epsilon", epsilon),
            _not_negative("momentum", momentum),
        )
        self._centered = centered

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"momentum": 0.0, "mean_square": 0.0, "mean_grad": 0.0}

    def _attributes(self, parameter: Tensor, group: Group) -> dict[str, Any]:
        return {"centered": bool(group.get("centered", self._centered))}


class Lamb(Optimizer):
    """Adam whose step is scaled to the size of each parameter that decays, or of all with `always_adapt`."""

    _rule, _hyperparameters = "_lamb", ("beta1", "beta2", "epsilon")
    _power_count = 2

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Any = None,
        exclude_from_weight_decay_fn: Callable[[Any], Any] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = (
            _share("beta1", beta1),
            _share("beta2", beta2),
            _not_negative("epsilon", epsilon),
        )
        self._multi_precision = multi_precision
        self._lamb_weight_decay, self.always_adapt = lamb_weight_decay, always_adapt
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return _moments(self, group)

    def _extra_settings(self, parameter: Tensor, group: Group) -> Sequence[float]:
        excluded = self._exclude_from_weight_decay_fn and self._exclude_from_weight_decay_fn(parameter)
        return (0.0 if excluded else float(group.get("lamb_weight_decay", self._lamb_weight_decay)),)

    def _attributes(self, parameter: Tensor, group: Group) -> dict[str, Any]:
        return {"adapt": self.always_adapt or self._extra_settings(parameter, group)[0] > 0}


class NAdam(Optimizer):
    """Adam with Nesterov momentum."""

    _rule, _hyperparameters = "_nadam", ("beta1", "beta2", "epsilon", "momentum_decay")

    def __init__(
        self,
        learning_rate: Rate = 0.002,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._beta1, self._beta2, self._epsilon, self._momentum_decay = (
            _share("beta1", beta1),
            _share("beta2", beta2),
            _not_negative("epsilon", epsilon),
            _not_negative("momentum_decay", momentum_decay),
        )

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"momentum_decay_pow": 1.0, "beta2_pow": 1.0, "mu_product": 1.0, "moment1": 0.0, "moment2": 0.0}


class RAdam(Optimizer):
    """Adam that takes plain momentum steps until its variance estimate can be trusted."""

    _rule, _hyperparameters = "_radam", ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._beta1, self._beta2, self._epsilon = (
            _share("beta1", beta1),
            _share("beta2", beta2),
            _not_negative("epsilon", epsilon),
        )

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"beta1_pow": 1.0, "beta2_pow": 1.0, "rho": 1.0, "moment1": 0.0, "moment2": 0.0}


class Rprop(Optimizer):
    """Steps by the gradient's sign, at a rate for each element that grows while the sign holds."""

    _rule = "_rprop"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        learning_rate_range: tuple[float, float] = (1e-5, 50),
        parameters: Parameters = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._multi_precision = multi_precision
        if not 0 < learning_rate_range[0] <= self.get_lr() <= learning_rate_range[1]:
            raise InvalidArgument(f"learning_rate must lie in the positive range {learning_rate_range}")
        if not 0 < etas[0] < 1 < etas[1]:
            raise InvalidArgument(f"etas must be one factor below 1 and one above, got {etas}")
        self._range, self._etas = learning_rate_range, etas

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"prevs": 0.0, "learning_rates": self.get_lr()}

    def _extra_settings(self, parameter: Tensor, group: Group) -> Sequence[float]:
        return (*map(float, group.get("learning_rate_range", self._range)), *map(float, group.get("etas", self._etas)))


class ASGD(Optimizer):
    """Steps by the mean of the last `batch_num` gradients."""

    _rule = "_asgd"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision
        if batch_num is None or batch_num < 1:
            raise InvalidArgument(f"batch_num must be 1 or more, got {batch_num}")
        self._batch_num = batch_num

    def _initial_state(self, shape: tuple[int, ...], group: Group) -> dict[str, Any]:
        return {"d": 0.0, "y": np.zeros((self._batch_num, *shape)), "m": np.zeros(1, np.int64)}
