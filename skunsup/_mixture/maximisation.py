"""The M-step, and the regularisation of its covariances."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import kernel
from skunsup._mixture.cholesky import ROUNDING, inverse_factors, log_determinants
from skunsup._mixture.model import Mixture, diagonals, has_matrices

_COLLAPSED = 1e-9  # A component with this share of the table's variance in some direction has none.
_WIDENING = 1e-3  # The share that it is then given.
_NO_MASS = 1e-200


def maximise(means: NDArray, moments: NDArray, covariance_type: str) -> Mixture:
    """The mixture of highest expected likelihood, from the moments about the last `means`."""
    n_components, d = means.shape
    weights, moved = np.empty(n_components), np.empty(means.shape)
    covariances = np.zeros((n_components, moments.shape[1] - 1, d))
    _normalise(means, moments, weights, moved, covariances)
    if not has_matrices(covariance_type):
        covariances = covariances[:, 0]
    return Mixture(weights, moved, constrained(weights, covariances, covariance_type))


@kernel
def _normalise(
    means: NDArray, moments: NDArray, weights: NDArray, moved: NDArray, covariances: NDArray
) -> None:
    """The mean moves by E[u], and the covariance is E[u u'] - E[u] E[u]'."""
    (n_components, height, d), total = covariances.shape, 0.0
    for k in range(n_components):
        weights[k] = max(moments[k, height, d], _NO_MASS)
        total += weights[k]
    for k in range(n_components):
        sums, scale = moments[k, height], 1 / weights[k]
        for i in range(d):
            shift, row = sums[i] * scale, min(i, height - 1)  # A diagonal matrix has one row.
            moved[k, i] = means[k, i] + shift
            for j in range(row):
                covariances[k, i, j] = (moments[k, i, j] - shift * sums[j]) * scale
            covariances[k, row, i] = max((moments[k, row, i] - shift * sums[i]) * scale, 0.0)
        weights[k] /= total


def pooled(mixture: Mixture) -> NDArray:
    """The mean covariance, as a stack of one."""
    weights, _, covariances = mixture
    return covariances if len(covariances) == 1 else constrained(weights, covariances, "tied")


def constrained(weights: NDArray, covariances: NDArray, covariance_type: str) -> NDArray:
    """The likeliest covariances of this type, for components that have these."""
    if covariance_type == "tied":
        return (weights @ covariances.reshape(len(weights), -1)).reshape(covariances[:1].shape)
    if covariance_type == "spherical":
        d = covariances.shape[1]
        return (covariances.sum(axis=1, keepdims=True) / d).repeat(d, axis=1)
    return covariances


class Regulariser(NamedTuple):
    """What is added to the covariances of standardised rows.

    A component that shrinks onto repeated rows, onto one value of a column, or onto fewer rows than
    there are columns, has an unbounded likelihood. It is widened from then on, and no other is.
    """

    reg_covar: float
    table: NDArray  # C / (I + C), for the covariance C of all the rows. Outliers cannot inflate it.

    @classmethod
    def for_table(cls, cells: Mixture, covariance_type: str, reg_covar: float) -> "Regulariser":
        """From any partition of the table."""
        deviations = cells.means - cells.weights @ cells.means
        if cells.covariances.ndim == 2:
            between = constrained(cells.weights, deviations**2, covariance_type)
            variances = pooled(cells)[0] + cells.weights @ between
            return cls(reg_covar, variances / (1 + variances))
        between = (cells.weights * deviations.T) @ deviations
        factor = inverse_factors(pooled(cells), 1, between, 1)[0][0]
        return cls(reg_covar, np.eye(len(factor)) - factor.T @ factor)

    def have_collapsed(self, covariances: NDArray) -> NDArray:
        """Directions in which no row varies, as in a constant column, do not count."""
        return np.isnan(log_determinants(covariances, 0, self.table, -_COLLAPSED))

    def factors(self, covariances: NDArray, collapsed: NDArray) -> tuple[NDArray, NDArray]:
        """`inverse_factors` of what `apply` gives."""
        return inverse_factors(covariances, self.reg_covar, self.table, _WIDENING * collapsed)

    def apply(self, covariances: NDArray, collapsed: NDArray) -> NDArray:
        covariances = covariances + np.multiply.outer(_WIDENING * collapsed, self.table)
        variances = diagonals(covariances)
        variances += ROUNDING * variances + max(self.reg_covar, ROUNDING)
        return covariances
