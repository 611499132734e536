"""The M-step, and the regularisation of its covariances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._mixture.cholesky import inverse_factors
from skunsup._mixture.model import Mixture, diagonals

_ROUNDING = 1e-12  # Of a covariance's entries, relative to its diagonal.
_COLLAPSED = 1e-9  # A component with this share of the table's variance in some direction has none.
_WIDENING = 1e-3  # The share that it is then given.
_NO_MASS = 1e-200


def maximise(means: NDArray, moments: NDArray, covariance_type: str) -> Mixture:
    """The mixture of highest expected likelihood, from the moments about the last `means`."""
    mass = np.maximum(moments[:, -1, -1], _NO_MASS)
    weights, shifts = mass / mass.sum(), moments[:, -1, :-1] / mass[:, None]
    if covariance_type in ("diag", "spherical"):
        covariances = np.maximum(moments[:, 0, :-1] / mass[:, None] - shifts**2, 0)
    else:
        covariances = moments[:, :-1, :-1] / mass[:, None, None]
        covariances -= shifts[:, :, None] * shifts[:, None, :]
    return Mixture(weights, means + shifts, constrained(weights, covariances, covariance_type))


def constrained(weights: NDArray, covariances: NDArray, covariance_type: str) -> NDArray:
    """The likeliest covariances of this type, for components that have these."""
    if covariance_type == "tied":
        return (weights @ covariances.reshape(len(weights), -1)).reshape(covariances[:1].shape)
    if covariance_type == "spherical":
        return covariances.mean(axis=1, keepdims=True).repeat(covariances.shape[1], axis=1)
    return covariances


class Regulariser(NamedTuple):
    """What is added to the covariances of standardised rows.

    A component that shrinks onto repeated rows, onto one value of a column, or onto fewer rows than
    there are columns, has an unbounded likelihood. It is widened from then on, and no other is.
    """

    reg_covar: float
    table: NDArray  # The covariance of all the rows, with no variance above 1 in any direction.

    @classmethod
    def for_table(cls, covariance: NDArray, reg_covar: float) -> "Regulariser":
        if covariance.ndim == 1:
            return cls(reg_covar, np.minimum(covariance, 1))
        variances, axes = np.linalg.eigh(covariance)
        return cls(reg_covar, (axes * variances.clip(0, 1)) @ axes.T)

    def have_collapsed(self, covariances: NDArray) -> NDArray:
        """Directions in which no row varies, as in a constant column, do not count."""
        return ~inverse_factors(with_ridge(covariances - _COLLAPSED * self.table, 0))[1]

    def apply(self, covariances: NDArray, collapsed: NDArray) -> NDArray:
        covariances = covariances.copy()
        if collapsed.any():
            covariances[collapsed] += _WIDENING * self.table
        return with_ridge(covariances, self.reg_covar)


def with_ridge(covariances: NDArray, ridge: float) -> NDArray:
    """In place."""
    variances = diagonals(covariances)
    variances += _ROUNDING * np.abs(variances) + max(ridge, _ROUNDING)
    return covariances
