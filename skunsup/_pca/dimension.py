"""Minka's (2000) choice of the number of components, by the evidence for probabilistic PCA."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from skunsup._pca.rounding import EPS


def most_probable_dimension(singular_values: NDArray, rank: int, n_rows: float) -> int:
    """From the singular values along all the features."""
    if rank < len(singular_values) or rank == 1:  # No noise is left, so the evidence is infinite.
        return max(rank, 1)
    return int(log_evidence((singular_values / singular_values[0]) ** 2, n_rows).argmax()) + 1


def log_evidence(variances: NDArray, n_rows: float) -> NDArray:
    """Laplace's approximation, for 1 to n_features - 1 components."""
    n_features = len(variances)
    k = np.arange(1, n_features)
    n_dropped, logs = n_features - k, np.log(variances)
    noise = np.cumsum(variances[::-1])[::-1][1:] / n_dropped
    n_angles = n_features * k - k * (k + 1) / 2

    half_sizes = (n_dropped + 1) / 2
    prior = np.cumsum(gammaln(half_sizes) - half_sizes * np.log(np.pi) - np.log(2))
    likelihood = -n_rows / 2 * (np.cumsum(logs)[:-1] + n_dropped * np.log(noise))

    # The Hessian has a factor for each pair of a kept direction and a later one.
    to_later = [_log_gaps(variances[i], variances[i + 1 :]) for i in k - 1]
    to_earlier = [_log_gaps(1 / variances[i], 1 / variances[:i]) for i in k - 1]
    to_noise = [_log_gaps(1 / noise[i], 1 / variances[: i + 1]) for i in k - 1]
    hessian = np.cumsum(to_later) + np.cumsum(to_earlier) + n_dropped * np.array(to_noise)
    return prior + likelihood - hessian / 2 + (n_angles + k) / 2 * np.log(2 * np.pi / n_rows)


def _log_gaps(larger: float, smaller: NDArray) -> float:
    return float(np.log(np.maximum(larger - smaller, EPS * larger)).sum())
