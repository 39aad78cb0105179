"""The optimizers that update one parameter at a time. Their arithmetic is in `ops/optimizers.py`.

`use_multi_tensor` is a tuning hint and does nothing: a whole step is one executable anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from paddlejax._core.errors import InvalidArgument, InvalidType, Unimplemented
from paddlejax._eager.dispatch import call
from paddlejax._eager.tensor import Tensor
from paddlejax.optimizer._base import Decay, Optimizer, Parameters, Rate
from paddlejax.optimizer._state import Start
from paddlejax.regularizer import L2Decay

Tensors = list[Tensor]


def _share(name: str, value: float) -> float:
    if not 0 <= float(value) < 1:
        raise InvalidArgument(f"{name} must lie in [0, 1), got {value}")
    return value


def _not_negative(name: str, value: float) -> float:
    if value is None or float(value) < 0:
        raise InvalidArgument(f"{name} must be 0 or more, got {value}")
    return value


def _moments(beta1: float, beta2: float, **more: float) -> dict[str, Start]:
    # Paddle starts a Tensor's powers at the usual value.
    first, second = (usual if isinstance(beta, Tensor) else beta for beta, usual in ((beta1, 0.9), (beta2, 0.999)))
    return {"moment1": 0.0, "moment2": 0.0, **more, "beta1_pow_acc": (first, [1]), "beta2_pow_acc": (second, [1])}


class SGD(Optimizer):
    """Plain gradient descent: `p -= learning_rate * grad`. See `Optimizer` for the options that all share.

    >>> w = paddle.to_tensor([1.0], stop_gradient=False)
    >>> (3 * w).backward()
    >>> paddle.optimizer.SGD(0.25, parameters=[w]).step()
    >>> w.tolist()
    [0.25]
    """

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
    """Gradient descent with a velocity. Gradients are first multiplied by `rescale_grad`.

    A step is `v = momentum * v + grad`, and then `p -= learning_rate * v`. With `use_nesterov`, `grad + momentum * v`
    takes the place of that last `v`. See `Optimizer` for the other options.

    >>> w = paddle.to_tensor([0.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.Momentum(1.0, momentum=0.5, parameters=[w])
    >>> for _ in range(2):
    ...     w.grad = paddle.ones([1])
    ...     optimizer.step()
    >>> w.tolist()
    [-2.5]
    """

    _rule, _group_options = "_momentum", ("_momentum", "_use_nesterov", "_rescale_grad")
    _velocity_acc_str = "velocity"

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"velocity": 0.0}

    def _create_regularization_of_grad(self, param: Tensor, grad: Tensor, regularization: Any = None) -> Tensor:
        """As in Paddle, L2 decay is part of the update, and comes after the rescaling."""
        is_l2 = type(getattr(param, "regularizer", None) or regularization) is L2Decay
        return grad if is_l2 else super()._create_regularization_of_grad(param, grad, regularization)

    def _updated(self, parameter: Tensor, master: Tensor, grad: Tensor, state: Tensors, settings: Tensors) -> Tensors:
        grad = grad if self._rescale_grad == 1 else call("scale", grad, scale=float(self._rescale_grad))
        if type(decay := getattr(parameter, "regularizer", None) or self.regularization) is L2Decay:
            coefficient = self._operands.number[decay._coeff, grad._dtype, "decay"]
            grad = call("_add_decay", grad, master, coefficient, l1=False)
        return call("_momentum", master, grad, state, settings, use_nesterov=bool(self._use_nesterov))

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return (self._momentum,)


class Adam(Optimizer):
    """Adam, with epsilon added outside the root. `weight_decay` is added to the gradient.

    With `lazy_mode`, the rows of a sparse embedding that were not looked up keep their values and their moments.
    `beta1` and `beta2` are the shares that a step keeps of the mean gradient and of its mean square. `amsgrad` divides
    by the largest mean square so far. See `Optimizer` for the other options.

    >>> w = paddle.to_tensor([1.0], stop_gradient=False)
    >>> (3 * w).backward()
    >>> paddle.optimizer.Adam(0.1, parameters=[w]).step()
    >>> round(w.item(), 3)
    0.9
    """

    _rule = "_adam"
    _group_options: ClassVar[tuple[str, ...]] = ("_beta1", "_beta2", "_epsilon", "_lazy_mode")
    _moment1_acc_str, _moment2_acc_str = "moment1", "moment2"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"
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
        self._amsgrad, self._lazy_mode = amsgrad, lazy_mode

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return _moments(self._beta1, self._beta2, **({"moment2_max": 0.0} if self._amsgrad else {}))

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._beta1, self._beta2, self._epsilon, 0.0

    def _updated(self, parameter: Tensor, master: Tensor, grad: Tensor, state: Tensors, settings: Tensors) -> Tensors:
        results = call("_adam", master, grad, state, settings)
        if self._lazy_mode and parameter._grad is not None and parameter._grad._rows is not None:
            return call("_keep_other_rows", results, [master, *state], grad, parameter._grad._rows)
        return results


class AdamW(Adam):
    """Adam that shrinks the parameters directly: those whose name `apply_decay_param_fun` accepts, or all.

    A step multiplies them by `1 - learning_rate * weight_decay`. The name is `parameter.name`, such as `linear_0.w_0`,
    and not the state dict's key. `lr_ratio(parameter)` multiplies that parameter's rate. The rest is as in `Adam`.

    >>> w = paddle.to_tensor([1.0], stop_gradient=False)
    >>> (3 * w).backward()
    >>> paddle.optimizer.AdamW(0.1, parameters=[w], weight_decay=0.5).step()
    >>> round(w.item(), 3)
    0.85
    """

    _group_options = (*Adam._group_options, "_weight_decay")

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
        for group in self._groups():  # Schedules of the decay read a group's settings.
            group.update(self._default_dict | group)

    def _adopt(self, parameter: Any, group: Mapping[str, Any]) -> None:
        """A group's decay is no regularizer here."""

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name)
        return self._beta1, self._beta2, self._epsilon, self._weight_decay if decays else 0.0

    def _updated(self, parameter: Tensor, master: Tensor, grad: Tensor, state: Tensors, settings: Tensors) -> Tensors:
        if self._lr_ratio:
            settings[0] = self._operands.scaled[settings[0], float(self._lr_ratio(parameter))]
        return Adam._updated(self, parameter, master, grad, state, settings)


class Adamax(Optimizer):
    """Adam with the largest recent gradient in place of the root mean square."""

    _rule, _group_options = "_adamax", ("_beta1", "_beta2", "_epsilon")
    _moment_acc_str, _inf_norm_acc_str = "moment", "inf_norm"
    _beta1_pow_acc_str = "beta1_pow_acc"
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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"moment": 0.0, "inf_norm": 0.0, "beta1_pow_acc": (float(self._beta1), [1])}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._beta1, self._beta2, self._epsilon


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far."""

    _rule, _group_options = "_adagrad", ("_epsilon", "initial_accumulator_value")
    _moment_acc_str = "moment"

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"moment": float(self.initial_accumulator_value)}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return (self._epsilon,)


class Adadelta(Optimizer):
    """Scales each step by the ratio of recent updates to recent gradients.

    `rho` is the share of both mean squares that a step keeps. `learning_rate` multiplies the step too.
    """

    _rule, _group_options = "_adadelta", ("_epsilon", "_rho")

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"_avg_squared_grad": 0.0, "_avg_squared_update": 0.0}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._epsilon, self._rho


class RMSProp(Optimizer):
    """Divides by the root mean square of recent gradients, with epsilon inside the root.

    `rho` is the share of the mean square that a step keeps. `centered` first takes the squared mean gradient from it.
    """

    _rule, _group_options = "_rmsprop", ("_rho", "_epsilon", "_momentum", "_centered")
    _momentum_acc_str, _mean_square_acc_str = "momentum", "mean_square"
    _mean_grad_acc_str = "mean_grad"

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"momentum": 0.0, "mean_square": 0.0, "mean_grad": 0.0}

    def _updated(self, parameter: Tensor, master: Tensor, grad: Tensor, state: Tensors, settings: Tensors) -> Tensors:
        return call("_rmsprop", master, grad, state, settings, centered=bool(self._centered))

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._rho, self._epsilon, self._momentum


class Lamb(Optimizer):
    """Adam whose step is scaled to the size of each parameter that decays, or of all with `always_adapt`.

    `lamb_weight_decay` applies unless `exclude_from_weight_decay_fn(parameter)` is true.
    """

    _rule, _group_options = "_lamb", ("_beta1", "_beta2", "_epsilon", "_lamb_weight_decay")
    _moment1_acc_str, _moment2_acc_str = "moment1", "moment2"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"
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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return _moments(self._beta1, self._beta2)

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        excluded = self._exclude_from_weight_decay_fn and self._exclude_from_weight_decay_fn(parameter)
        return self._beta1, self._beta2, self._epsilon, 0.0 if excluded else self._lamb_weight_decay

    def _updated(self, parameter: Tensor, master: Tensor, grad: Tensor, state: Tensors, settings: Tensors) -> Tensors:
        adapt = self.always_adapt or float(self._settings(parameter)[-1]) > 0
        return call("_lamb", master, grad, state, settings, adapt=adapt)


class NAdam(Optimizer):
    """Adam with Nesterov momentum."""

    _rule, _group_options = "_nadam", ("_beta1", "_beta2", "_epsilon", "_momentum_decay")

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"momentum_decay_pow": 1.0, "beta2_pow": 1.0, "mu_product": 1.0, "moment1": 0.0, "moment2": 0.0}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._beta1, self._beta2, self._epsilon, self._momentum_decay


class RAdam(Optimizer):
    """Adam that takes plain momentum steps until its variance estimate can be trusted."""

    _rule, _group_options = "_radam", ("_beta1", "_beta2", "_epsilon")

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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"beta1_pow": 1.0, "beta2_pow": 1.0, "rho": 1.0, "moment1": 0.0, "moment2": 0.0}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return self._beta1, self._beta2, self._epsilon


class Rprop(Optimizer):
    """Steps by the gradient's sign, at a rate for each element that grows while the sign holds.

    `etas` are its factors when the sign flips and when it holds, and `learning_rate_range` its bounds.
    """

    _rule, _group_options = "_rprop", ("_learning_rate_range", "_etas")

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
        self._learning_rate_range, self._etas = learning_rate_range, etas

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"prevs": 0.0, "learning_rates": self.get_lr()}

    def _settings(self, parameter: Tensor) -> tuple[float, ...]:
        return *self._learning_rate_range, *self._etas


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

    def _initial_state(self, shape: tuple[int, ...]) -> dict[str, Start]:
        return {"d": 0.0, "y": (0.0, (self._batch_num, *shape)), "m": (0, [1], "int64")}
