"""A mixture's parameters, and the form in which passes over the rows take them.

Full and tied covariances are a stack of matrices: one for each component, or one for all.
Diagonal and spherical ones are a row of variances for each component.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NEGLIGIBLE = 1e-8  # A responsibility below this share of the row's largest adds to no moment.
LARGEST_SQUARE = 1e300  # Squared distances are cut off here, so that no probability is NaN.
LOG_2PI = math.log(2 * math.pi)


class Mixture(NamedTuple):
    weights: NDArray
    means: NDArray
    covariances: NDArray


class Gaussians(NamedTuple):
    """Weighted normal densities of the standardised rows z = (x - centre) * scale."""

    centre: NDArray
    scale: NDArray
    weights: NDArray
    means: NDArray
    factors: NDArray  # Lower triangular or diagonal P: P (z - mean) is standard normal.

    @property
    def is_diagonal(self) -> bool:
        return self.factors.ndim == 2

    def log_norms(self) -> NDArray:
        """The log of each weighted density at its mean."""
        roots = self.factors if self.is_diagonal else self.factors.diagonal(0, 1, 2)
        log_roots = np.log(roots).sum(axis=1)
        log_weights = np.log(np.maximum(self.weights, 1e-300))
        return log_weights + log_roots - 0.5 * LOG_2PI * len(self.centre)


class Outputs(NamedTuple):
    """What a pass writes for each row. All but at most one of these have no rows."""

    labels: NDArray
    log_densities: NDArray
    responsibilities: NDArray


class Statistics(NamedTuple):
    """Sums over rows, times their weights. Those of several blocks add up."""

    log_likelihood: float
    # Of u = (z - mean, 1), times the responsibility. For each component the lower triangle of
    # u u', or if it is diagonal the two rows u * u and u. Either way the last row is the sum of u.
    moments: NDArray


def has_matrices(covariance_type: str) -> bool:
    return covariance_type in ("full", "tied")


def diagonals(matrices: NDArray) -> NDArray:
    """A view that can be written to."""
    return matrices if matrices.ndim == 2 else np.einsum("kii->ki", matrices)


def n_distinct(mixture: Mixture) -> int:
    """How many components have rows, and a mean of their own."""
    return len({*map(tuple, mixture.means[mixture.weights > 1e-100].round(9).tolist())})


def n_parameters(covariance_type: str, n_components: int, d: int) -> int:
    triangle = d * (d + 1) // 2
    each = {"full": triangle, "tied": 0, "diag": d, "spherical": 1}[covariance_type]
    return n_components * (1 + d + each) - 1 + (triangle if covariance_type == "tied" else 0)
