"""Distributions over vectors and matrices."""

from __future__ import annotations

import math

from paddlejax import linalg
from paddlejax import tensor as T
from paddlejax._core.errors import InvalidArgument
from paddlejax._eager.tensor import Tensor
from paddlejax.distribution._base import Distribution, ExponentialFamily, Parameter, Shape, tensors, xlogy
from paddlejax.tensor._checks import seen_anywhere

__all__ = ["Dirichlet", "LKJCholesky", "MultivariateNormal"]


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(ExponentialFamily):
    """Positive vectors that sum to 1, in proportion to `concentration` on average."""

    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))
    _total = property(lambda self: self.concentration.sum(-1, keepdim=True))
    _mean_log = property(lambda self: self.concentration.digamma() - self._total.digamma())

    def __init__(self, concentration: Tensor) -> None:
        if not concentration.ndim:
            raise InvalidArgument("concentration must have at least one axis")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:])

    def sample(self, shape: Shape = ()) -> Tensor:
        """Draws that stop gradients."""
        # In logs, since draws of a small concentration underflow.
        a = self._expanded(self.concentration.detach(), shape)
        logs = T.standard_gamma(a + 1).log() + self._uniform(shape, a).log() / a
        return (logs - logs.logsumexp(-1, keepdim=True)).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        return xlogy(self.concentration - 1, value).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log).sum(-1)


class MultivariateNormal(Distribution):
    """A Gaussian vector around `loc`. Give its covariance, the inverse of that, or its lower Cholesky factor."""

    mean = property(lambda self: self.loc)
    variance = property(lambda self: self.scale_tril.square().sum(-1).expand(self.loc.shape))
    covariance_matrix = property(lambda self: self.scale_tril @ self.scale_tril.mT)
    precision_matrix = property(lambda self: linalg.inv(self.covariance_matrix))
    _half_log_det = property(lambda self: self.scale_tril.diagonal(0, -2, -1).log().sum(-1).expand(self.batch_shape))

    def __init__(
        self,
        loc: Parameter,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        given = [each for each in (covariance_matrix, precision_matrix, scale_tril) if each is not None]
        if len(given) != 1 or given[0].ndim < 2:
            raise InvalidArgument(
                "give one of covariance_matrix, precision_matrix and scale_tril, with at least 2 axes"
            )
        centre, matrix = tensors(loc, given[0])
        if scale_tril is None:
            matrix = linalg.cholesky(matrix if precision_matrix is None else linalg.inv(matrix))
        self.scale_tril, self.loc = matrix, centre.expand(T.broadcast_shape(centre.shape, matrix.shape[:-1]))
        super().__init__(self.loc.shape[:-1], self.loc.shape[-1:])

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Draws that have gradients with respect to the parameters."""
        return self.loc + (self.scale_tril @ T.randn([*self._extend_shape(shape), 1], self.loc.dtype)).squeeze(-1)

    def _whitened_squares(self, columns: Tensor) -> Tensor:
        return linalg.triangular_solve(self.scale_tril, columns, upper=False).square().sum([-2, -1])

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        distance = self._whitened_squares((value - self.loc).astype(self.loc.dtype).unsqueeze(-1))
        return -0.5 * (distance + self.event_shape[0] * math.log(2 * math.pi)) - self._half_log_det

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        return self._half_log_det + 0.5 * self.event_shape[0] * math.log(2 * math.pi * math.e)


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, whose density goes with the determinant to `concentration - 1`.

    Both of Paddle's values of `sample_method` draw from the same distribution, so it has no effect.
    """

    def __init__(self, dim: int = 2, concentration: Parameter = 1.0, sample_method: str = "onion") -> None:
        self.dim, (self.concentration,), self.sample_method = dim, tensors(concentration), sample_method
        if dim < 2 or seen_anywhere(self.concentration <= 0) or sample_method not in ("onion", "cvine"):
            raise InvalidArgument("dim must be 2 or more, concentration positive, and sample_method onion or cvine")
        self._rows = T.arange(dim, dtype=self.concentration.dtype)
        self._shapes = self.concentration.unsqueeze(-1) + (dim - 1 - self._rows) / 2
        super().__init__(self.concentration.shape, (dim, dim))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that stop gradients: rows of normal elements that end in a chi one, scaled to length 1."""
        shape = self._extend_shape(sample_shape)
        diagonal = (2 * T.standard_gamma(self._shapes.detach().expand(shape[:-1]))).sqrt()
        rows = T.randn(shape, diagonal.dtype).tril(-1) + T.diag_embed(diagonal)
        return rows / rows.square().sum(-1, keepdim=True).sqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        """The log of the density at `value`."""
        normaliser = (
            self._rows / 2 * math.log(math.pi) + self._shapes.lgamma() - (self._shapes + self._rows / 2).lgamma()
        )
        return ((2 * self._shapes - 2) * value.diagonal(0, -2, -1).log() - normaliser)[..., 1:].sum(-1)
