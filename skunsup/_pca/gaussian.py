"""The Gaussian of probabilistic PCA (Tipping and Bishop 1999)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FLOOR = 1e-10  # The variance of a direction that has none, as a share of the largest.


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
