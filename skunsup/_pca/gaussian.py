"""The Gaussian of probabilistic PCA (Tipping and Bishop 1999), and its conditionals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

FLOOR = 1e-10  # The variance of a direction that has none, as a share of the largest.
COMPLETION_CALLS = 50  # About how many steps in Python `complete` takes, for the planner.
_GROUP_ENTRIES = 2**18


class Gaussian(NamedTuple):
    """Mean zero, these variances along orthonormal axes, and `noise` in all other directions."""

    axes: NDArray
    variances: NDArray
    noise: float

    def floored(self) -> "Gaussian":
        """With variances near enough to each other to solve for missing entries."""
        noise = max(self.noise, FLOOR * self.variances.max(initial=0))
        return Gaussian(self.axes, np.maximum(self.variances, noise), noise)

    def power(self, exponent: int) -> NDArray:
        """The covariance matrix for 1, and its inverse for -1."""
        n_axes, n_features = self.axes.shape
        rest = self.noise**exponent if n_axes < n_features else 0.0
        matrix = (self.axes.T * (self.variances**exponent - rest)) @ self.axes
        matrix.flat[:: n_features + 1] += rest
        return matrix

    def log_density(self, scores: NDArray, residual_squares: NDArray | float) -> NDArray:
        """Of rows with these coordinates along the axes, and this squared distance from them."""
        n_axes, n_features = self.axes.shape
        distances = np.einsum("ij,ij,j->i", scores, scores, 1 / self.variances, dtype=float)
        log_determinant = np.log(self.variances).sum() + (n_features - n_axes) * np.log(self.noise)
        constant = log_determinant + n_features * np.log(2 * np.pi)
        return -0.5 * (distances + residual_squares / self.noise + constant)


class Completion(NamedTuple):
    rows: NDArray  # With each missing entry's expected value.
    log_density: NDArray  # Of each row's observed entries.
    variance: float  # The sum of the missing entries' variances.
    covariance_times: NDArray  # The sum of the rows' covariance matrices, times the probes.


def complete(
    rows: NDArray, gaussian: Gaussian, probes: NDArray | None = None, counts: NDArray | None = None
) -> Completion:
    """The distribution of each row's NaN entries, given the others.

    The precision matrix is (I - U U.T) / noise. Its block for a row's missing entries is the
    inverse of their covariance, and is inverted as it is or by Woodbury's identity, if smaller.
    With m for missing and o for observed, E[x_m] = inv(I - U_m U_m.T) U_m U_o.T x_o. `counts` weigh
    the rows in the sums.
    """
    axes, variances, noise = gaussian
    n_axes, n_features = axes.shape
    probes = np.empty((n_features, 0)) if probes is None else probes
    counts = np.ones(len(rows)) if counts is None else counts
    U = np.ascontiguousarray(axes.T * np.sqrt(1 - noise / variances))
    missing = np.isnan(rows)
    rows = np.where(missing, 0.0, rows)
    observed_scores = rows @ U

    log_volumes, variance, covariance_times = np.zeros(len(rows)), 0.0, np.zeros(probes.shape)
    for group, holes in _groups(missing, n_axes + probes.shape[1]):
        n_holes, part = holes.shape[1], U[holes]
        transposed, is_small = part.swapaxes(1, 2), n_holes <= n_axes
        matrix = np.eye(min(n_holes, n_axes)) - (
            part @ transposed if is_small else transposed @ part
        )
        inverse = np.linalg.inv(matrix)
        gain = inverse @ part if is_small else part @ inverse
        rows[group[:, None], holes] = (gain @ observed_scores[group, :, None])[..., 0]
        log_volumes[group] = n_holes * np.log(2 * np.pi * noise) - np.linalg.slogdet(matrix)[1]
        if probes.size:
            n_beyond = max(n_holes - n_axes, 0)  # Directions that have only the noise.
            variance += noise * counts[group] @ (np.einsum("ijj", inverse) + n_beyond)
            probed = probes[holes]
            probed = inverse @ probed if is_small else probed + gain @ (transposed @ probed)
            covariance_times += noise * _add_by_column(probed, holes, counts[group], n_features)

    scores = rows @ axes.T
    residuals = rows - scores @ axes
    log_density = gaussian.log_density(scores, np.einsum("ij,ij->i", residuals, residuals))
    return Completion(rows, log_density + log_volumes / 2, variance, covariance_times)


def _groups(missing: NDArray, width: int) -> Iterator[tuple[NDArray, NDArray]]:
    """Rows that miss equally many entries, a few at a time, and the columns of those entries."""
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike, size = np.flatnonzero(counts == count), 1 + _GROUP_ENTRIES // (count * width + 1)
        for start in range(0, len(alike), size):
            group = alike[start : start + size]
            yield group, np.nonzero(missing[group])[1].reshape(len(group), count)


def _add_by_column(values: NDArray, holes: NDArray, counts: NDArray, n_features: int) -> NDArray:
    entries = counts.repeat(holes.shape[1]), holes.ravel(), np.arange(holes.size + 1)
    adder = sparse.csc_array(entries, shape=(n_features, holes.size))
    return adder @ values.reshape(holes.size, -1)
