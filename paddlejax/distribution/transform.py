"""Maps of random variables, with their inverses and Jacobians."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, Shape, summed
from paddlejax.nn import functional as F

__all__ = [
    "AbsTransform", "AffineTransform", "ChainTransform", "ExpTransform", "IndependentTransform", "PowerTransform",
    "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "StackTransform", "StickBreakingTransform",
    "TanhTransform", "Transform",
]  # fmt: skip


class Transform:
    """The base of the transforms. A subclass defines `_forward`, `_inverse`, and the log determinant of either."""

    _ranks = 0, 0  # How many axes one event has, before and after.
    _forward: Any
    _inverse: Any

    def __call__(self, input: Any) -> Any:
        """`forward` of a tensor, or this transform after a distribution or another transform."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def forward(self, x: Tensor) -> Tensor:
        """The image of `x`."""
        return self._forward(_checked(x, self._ranks[0]))

    def inverse(self, y: Tensor) -> Any:
        """The point whose image is `y`."""
        return self._inverse(_checked(y, self._ranks[1]))

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """The log of how much volume grows at `x`."""
        if hasattr(self, "_forward_log_det_jacobian"):
            return self._forward_log_det_jacobian(_checked(x, self._ranks[0]))
        if not hasattr(self, "_inverse_log_det_jacobian") or isinstance(self, AbsTransform):
            raise NotImplementedError(f"{type(self).__name__} has no forward Jacobian")
        return -self._inverse_log_det_jacobian(self.forward(x))

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        """The log of how much volume grows under the inverse at `y`."""
        if hasattr(self, "_inverse_log_det_jacobian"):
            return self._inverse_log_det_jacobian(_checked(y, self._ranks[1]))
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape that `forward` gives."""
        return self._forward_shape(tuple(shape))

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape that `inverse` gives."""
        return self._inverse_shape(tuple(shape))

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._forward_shape(shape)


def _checked(x: Any, rank: int = 0) -> Tensor:
    if not isinstance(x, Tensor):
        raise InvalidType(f"expected a Tensor, got {type(x).__name__}")
    if x.ndim < rank:
        raise InvalidArgument(f"expected at least {rank} axes, got shape {list(x.shape)}")
    return x


def _transforms(given: Any) -> Sequence[Transform]:
    if not isinstance(given, Sequence) or not all(isinstance(each, Transform) for each in given):
        raise InvalidType(f"expected a list of Transforms, got {given!r}")
    return given


class AbsTransform(Transform):
    """`|x|`. Its inverse gives both points."""

    _forward = staticmethod(T.abs)
    _inverse = staticmethod(lambda y: (-y, y))
    _inverse_log_det_jacobian = staticmethod(lambda y: (T.zeros([], y.dtype),) * 2)


class ExpTransform(Transform):
    """`exp(x)`."""

    _forward, _inverse = staticmethod(T.exp), staticmethod(T.log)
    _forward_log_det_jacobian = staticmethod(lambda x: x)


class SigmoidTransform(Transform):
    """`1 / (1 + exp(-x))`."""

    _forward, _inverse = staticmethod(F.sigmoid), staticmethod(T.logit)
    _forward_log_det_jacobian = staticmethod(lambda x: F.log_sigmoid(x) + F.log_sigmoid(-x))


class TanhTransform(Transform):
    """`tanh(x)`."""

    _forward, _inverse = staticmethod(T.tanh), staticmethod(T.atanh)
    _forward_log_det_jacobian = staticmethod(lambda x: math.log(4) + F.log_sigmoid(2 * x) + F.log_sigmoid(-2 * x))


class SoftmaxTransform(Transform):
    """The softmax of the last axis. It loses a constant, so it has no Jacobian."""

    _ranks, _forward, _inverse = (1, 1), staticmethod(F.softmax), staticmethod(T.log)


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.loc, self.scale = _checked(loc), _checked(scale)

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return tuple(T.broadcast_shape(T.broadcast_shape(shape, self.loc.shape), self.scale.shape))


class PowerTransform(Transform):
    """`x ** power`."""

    def __init__(self, power: Tensor) -> None:
        self.power = _checked(power)

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (self.power * x ** (self.power - 1)).abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return tuple(T.broadcast_shape(shape, self.power.shape))


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    def __init__(self, in_event_shape: Shape, out_event_shape: Shape) -> None:
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise InvalidArgument(f"{in_event_shape} and {out_event_shape} differ in their number of elements")
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        self._ranks = len(in_event_shape), len(out_event_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return T.zeros(x.shape[: x.ndim - self._ranks[0]], x.dtype)

    def _forward_shape(self, shape: Shape) -> Shape:
        return _with_end(shape, self.in_event_shape, self.out_event_shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return _with_end(shape, self.out_event_shape, self.in_event_shape)


def _with_end(shape: Shape, old: Shape, new: Shape) -> Shape:
    if shape[max(kept := len(shape) - len(old), 0) :] != old:
        raise InvalidArgument(f"the shape must end in {old}, got {shape}")
    return (*shape[:kept], *new)


class StickBreakingTransform(Transform):
    """A vector as one that is longer by an element, is positive and sums to 1."""

    _ranks = 1, 1

    @staticmethod
    def _offsets(count: int, like: Tensor) -> Tensor:
        """They make zeros give equal parts."""
        return T.arange(count, 0, -1, like.dtype).log()

    def _forward(self, x: Tensor) -> Tensor:
        shares, one = F.sigmoid(x - self._offsets(x.shape[-1], x)), T.ones_like(x[..., :1])
        return T.concat([shares, one], -1) * T.concat([one, (1 - shares).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        parts = y[..., :-1]
        return parts.log() - (1 - parts.cumsum(-1)).log() + self._offsets(parts.shape[-1], y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (F.log_sigmoid(self._offsets(x.shape[-1], x) - x) + self._forward(x)[..., :-1].log()).sum(-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ChainTransform(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms, needed, rank = _transforms(transforms), 0, 0
        for before, after in (each._ranks for each in transforms):
            needed, rank = needed + max(before - rank, 0), max(rank, before) - before + after
        self._ranks = needed, rank

    def _forward(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, each: each.forward(x), self.transforms, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda y, each: each.inverse(y), reversed(self.transforms), y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, batch_rank = T.zeros([], x.dtype), x.ndim - self._ranks[0]
        for each in self.transforms:
            part, own_rank = each.forward_log_det_jacobian(x), x.ndim - each._ranks[0]
            if own_rank > batch_rank:  # A part may be one number for all elements.
                part = summed(part.expand(T.broadcast_shape(part.shape, x.shape[:own_rank])), own_rank - batch_rank)
            total, x = total + part, each.forward(x)
        return total

    def _forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda shape, each: each.forward_shape(shape), self.transforms, shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda shape, each: each.inverse_shape(shape), reversed(self.transforms), shape)


class IndependentTransform(ChainTransform):
    """`base`, with `reinterpreted_batch_rank` more axes in each event."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        super().__init__([base])
        if reinterpreted_batch_rank <= 0:
            raise InvalidArgument(f"reinterpreted_batch_rank must be positive, got {reinterpreted_batch_rank}")
        self._ranks = base._ranks[0] + reinterpreted_batch_rank, base._ranks[1] + reinterpreted_batch_rank


class StackTransform(Transform):
    """One transform for each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = _transforms(transforms), axis

    def _each(self, method: str, x: Tensor) -> Tensor:
        if len(slices := x.unstack(self.axis)) != len(self.transforms):
            raise InvalidArgument(f"{len(self.transforms)} transforms do not suit axis {self.axis} of {list(x.shape)}")
        return T.stack([getattr(each, method)(part) for each, part in zip(self.transforms, slices)], self.axis)

    _forward = functools.partialmethod(_each, "forward")
    _inverse = functools.partialmethod(_each, "inverse")
    _forward_log_det_jacobian = functools.partialmethod(_each, "forward_log_det_jacobian")


class TransformedDistribution(Distribution):
    """Draws from `base`, put through each of `transforms` in turn."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        if not isinstance(base, Distribution):
            raise InvalidType(f"base must be a Distribution, got {type(base).__name__}")
        self._base, self._chain = base, ChainTransform(transforms)
        given, taken = self._chain._ranks
        if len(base.batch_shape + base.event_shape) < given:
            raise InvalidArgument(
                f"the transforms need {given} axes, and base has {base.batch_shape + base.event_shape}"
            )
        self._rank = max(given, len(base.event_shape))
        shape = self._chain.forward_shape(base.batch_shape + base.event_shape)
        split = len(shape) - (taken + self._rank - given)
        super().__init__(shape[:split], shape[split:])

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws, with gradients only for the transforms' parameters."""
        return self._chain.forward(self._base.sample(shape))

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        x, extra = self._chain.inverse(value), self._rank - self._chain._ranks[0]
        stretch = (IndependentTransform(self._chain, extra) if extra else self._chain).forward_log_det_jacobian(x)
        return summed(self._base.log_prob(x), self._rank - len(self._base.event_shape)) - stretch
