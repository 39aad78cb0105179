"""Loss scaling. The scale and the decision to skip a step stay on the device, so nothing waits for it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from paddlejax._core.errors import InvalidArgument, PreconditionNotMet
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import require_dynamic
from paddlejax._eager.modes import casting, no_grad
from paddlejax._eager.tensor import Tensor, from_array, from_number
from paddlejax.amp._casting import is_available
from paddlejax.optimizer import Optimizer
from paddlejax.tensor._operands import cast, new_tensor

_FLOAT32 = np.dtype("float32")
_SETTINGS = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf")


class GradScaler:
    """Multiplies the loss so that small gradients survive in float16, and skips the steps whose gradients overflow.

    The scale grows by `incr_ratio` after `incr_every_n_steps` good steps in a row, and shrinks by `decr_ratio` after
    `decr_every_n_nan_or_inf` bad ones. On a CPU it scales nothing, unless `PADDLEJAX_CPU_AMP=1`.

    >>> w, scaler = paddle.to_tensor([1.0], stop_gradient=False), paddle.amp.GradScaler()
    >>> scaler.scale(3 * w).backward()
    >>> scaler.step(paddle.optimizer.SGD(0.25, parameters=[w]))
    >>> scaler.update()
    >>> w.tolist()
    [0.25]
    """

    _scale: Tensor

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable and not is_available():
            warnings.warn("GradScaler has no effect on a CPU, unless PADDLEJAX_CPU_AMP=1", stacklevel=2)
        self._enable = bool(enable) and is_available()
        self._use_dynamic_loss_scaling = self._enable and use_dynamic_loss_scaling
        self._settings: dict[str, float] = {}
        for name, value in zip(_SETTINGS, (incr_ratio, decr_ratio, incr_every_n_steps, decr_every_n_nan_or_inf)):
            self._set(name, value)
        self.set_init_loss_scaling(init_loss_scaling if self._enable else 1.0)
        self._counts = from_array(np.zeros(2, np.int32))  # Of good and of bad steps in a row.
        self._found_inf = from_array(np.zeros((), bool))
        self._overflows: dict[int, Tensor] = {}  # For each optimizer whose gradients have been unscaled.
        self._stepped: set[int] = set()

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in float32 or wider."""
        if not self._enable:
            return var
        require_dynamic("GradScaler")
        var = var if var._dtype.itemsize > 2 else cast(var, _FLOAT32)
        with casting(None):
            return var * self._scale.reshape([])

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, as is needed before clipping them by hand."""
        if not self._enable:
            return
        if id(optimizer) in self._overflows:
            raise PreconditionNotMet("unscale_() or step() has already been called on this optimizer since update()")
        grads = [each._grad for each in optimizer._parameters() if each._grad is not None]
        with no_grad(), casting(None):
            results, self._found_inf = call("_unscale", grads, self._scale)
        self._overflows[id(optimizer)] = self._found_inf
        for grad, result in zip(grads, results):
            grad._store(result._lazy)

    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()` on the unscaled gradients, unless any of them is not finite."""
        if not self._enable:
            return optimizer.step()
        if id(optimizer) in self._stepped:
            raise PreconditionNotMet("step() has already been called on this optimizer since update()")
        if id(optimizer) not in self._overflows:
            self.unscale_(optimizer)
        overflow = self._overflows[id(optimizer)]
        if isinstance(optimizer, Optimizer) and optimizer._can_skip():
            try:
                optimizer._skip = overflow
                optimizer.step()
            finally:
                optimizer._skip = None
        elif not overflow:
            optimizer.step()
        self._stepped.add(id(optimizer))
        if not self._use_dynamic_loss_scaling:
            self.update()

    def update(self) -> None:
        """Adjust the scale. Call it once an iteration, after every optimizer's `step`."""
        if self._use_dynamic_loss_scaling and self._overflows:
            settings = [from_number(self._settings[name], _FLOAT32) for name in _SETTINGS]
            with casting(None):
                self._scale, self._counts = call(
                    "_next_loss_scale", self._scale, self._counts, list(self._overflows.values()), settings
                )
        self._overflows, self._stepped = {}, set()

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """`step` and then `update`. The scaled loss may be passed, as to the optimizer's `minimize`."""
        if not self._enable:
            return optimizer.minimize(*args, **kwargs)
        if len(args) > 1 or any(value is not None for name, value in kwargs.items() if name != "loss"):
            raise InvalidArgument("GradScaler.minimize takes only the optimizer and the loss")
        self.step(optimizer)
        self.update()
        return None, [(each, each._grad) for each in optimizer._parameters() if each._grad is not None]

    def is_enable(self) -> bool:
        """Whether it scales at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether `update` changes the scale."""
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """The scale that it started with."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._init_loss_scaling, self._scale = new_init_loss_scaling, new_tensor([new_init_loss_scaling], _FLOAT32)

    def _set(self, name: str, value: float) -> None:
        if (name == "incr_ratio" and value <= 1) or (name == "decr_ratio" and value >= 1):
            raise AssertionError(f"incr_ratio must be above 1 and decr_ratio below 1, got {name} {value}")
        self._settings[name] = value

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the counts, or nothing if it is off."""
        if not self._enable:
            return {}
        counts = dict(zip(("incr_count", "decr_count"), self._counts.tolist()))
        dynamic = {"use_dynamic_loss_scaling": self._use_dynamic_loss_scaling}
        return {"scale": self._scale.numpy(), **self._settings, **counts, **dynamic}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        if not self._enable:
            return
        if not state_dict:
            raise PreconditionNotMet("the state is empty, as that of a GradScaler which was off is")
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        self._settings = {name: state_dict[name] for name in _SETTINGS}
        self._counts = new_tensor([state_dict["incr_count"], state_dict["decr_count"]], "int32")
        self._use_dynamic_loss_scaling = state_dict["use_dynamic_loss_scaling"]


def _add_accessors(name: str) -> None:
    def get(self: GradScaler) -> float:
        """The constructor's argument of this name."""
        return self._settings[name]

    def set(self: GradScaler, value: float, /) -> None:
        """Change the constructor's argument of this name."""
        self._set(name, value)

    for accessor in get, set:
        accessor.__name__ += f"_{name}"
        setattr(GradScaler, accessor.__name__, accessor)


for _name in _SETTINGS:
    _add_accessors(_name)
