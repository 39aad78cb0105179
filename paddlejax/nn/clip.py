"""Gradient clipping, for an optimizer's `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paddlejax._core.errors import InvalidArgument
from paddlejax._eager import rows
from paddlejax._eager.dispatch import call
from paddlejax._eager.graph_mode import in_static_mode
from paddlejax._eager.modes import no_grad
from paddlejax._eager.tensor import Tensor, from_number

_Pairs = Sequence[tuple[Tensor, Tensor | None]]


class ClipGradBase:
    """Call it with (parameter, gradient) pairs to get clipped ones. It skips a parameter with `need_clip=False`."""

    def __call__(self, params_grads: _Pairs) -> _Pairs:
        with no_grad():
            return self._pir_clip(params_grads) if in_static_mode() else self._dygraph_clip(params_grads)

    def _pir_clip(self, params_grads: _Pairs) -> _Pairs:
        return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: _Pairs) -> _Pairs:
        pairs = [(parameter, grad) for parameter, grad in params_grads if grad is not None]
        chosen = [index for index, (parameter, _) in enumerate(pairs) if getattr(parameter, "need_clip", True)]
        grads = [rows.merged(rows.narrowed(pairs[index][1])) for index in chosen]
        for index, grad, clipped in zip(chosen, grads, self._clip(grads) if chosen else ()):
            pairs[index] = pairs[index][0], rows.marked(clipped, grad._rows)
        return pairs

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")


class ClipGradByValue(ClipGradBase):
    """Limits each element to [min, max]; `min` is `-max` unless given."""

    def __init__(self, max: float, min: float | None = None) -> None:
        if min is None and max <= 0:
            raise InvalidArgument(f"without min, max must be positive, got {max}")
        self.max, self.min = float(max), float(-max if min is None else min)

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return [call("clip", grad, min=self.min, max=self.max) for grad in grads]


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient down to a norm of `clip_norm`, if it is larger."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        limit = from_number(self.clip_norm, np.dtype("float64"))
        return [call("_clip_by_joint_norm", [grad], limit)[0] for grad in grads]


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients alike, so that their joint norm is at most `clip_norm`.

    `group_name` and `auto_skip_clip` affect only how Paddle schedules the work, and do nothing here.

    >>> w = paddle.create_parameter([2], "float32", is_bias=True)
    >>> w.grad = paddle.to_tensor([6.0, 8.0])
    >>> paddle.optimizer.SGD(1.0, [w], grad_clip=nn.ClipGradByGlobalNorm(5.0)).step()
    >>> w.tolist()
    [-3.0, -4.0]
    """

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        self.clip_norm, self.group_name, self.auto_skip_clip = float(clip_norm), group_name, auto_skip_clip

    def _clip(self, grads: list[Tensor]) -> list[Tensor]:
        return call("_clip_by_joint_norm", grads, from_number(self.clip_norm, np.dtype("float64")))


GradientClipBase, GradientClipByValue = ClipGradBase, ClipGradByValue
GradientClipByNorm, GradientClipByGlobalNorm = ClipGradByNorm, ClipGradByGlobalNorm
