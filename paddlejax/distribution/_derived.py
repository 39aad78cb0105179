"""Distributions that are made of others."""

from __future__ import annotations

from paddlejax._core.errors import InvalidArgument, InvalidType
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, Parameter, Shape, summed
from paddlejax.distribution._real import Normal
from paddlejax.distribution.transform import ExpTransform, TransformedDistribution

__all__ = ["Independent", "LogNormal", "TransformedDistribution"]


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes as part of the event."""

    mean = property(lambda self: self._base.mean)
    variance = property(lambda self: self._base.variance)

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not isinstance(base, Distribution):
            raise InvalidType(f"base must be a Distribution, got {type(base).__name__}")
        if not 0 < (rank := reinterpreted_batch_rank) <= len(base.batch_shape):
            raise InvalidArgument(f"reinterpreted_batch_rank must be from 1 to {len(base.batch_shape)}, got {rank}")
        self._base, self._rank = base, rank
        super().__init__(base.batch_shape[:-rank], base.batch_shape[-rank:] + base.event_shape)

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        return self._base.sample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return self._base.rsample(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The sum of the parts' logs of the density."""
        return summed(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        """The sum of the parts' entropies."""
        return summed(self._base.entropy(), self._rank)


class LogNormal(TransformedDistribution):
    """Positive numbers whose log is normal."""

    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Parameter, scale: Parameter) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return self._base.entropy() + self.loc
