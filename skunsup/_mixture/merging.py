"""Fewer components, by merging the pairs that lose the least likelihood, as mclust starts.

If each row belongs to one component, the log-likelihood is minus the sum over the components of
w log(det C) / 2 - w log w, and a constant. Only pairs whose means are near are compared.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skunsup._mixture.cholesky import inverse_factors
from skunsup._mixture.maximisation import constrained, pooled
from skunsup._mixture.model import Mixture, diagonals

_N_NEAR = 8
_ENTRIES = 2**17  # Of the covariances of the pairs that are compared at once.
_POOLING = 0.03  # The share of the mean covariance that is added to each, as some have few rows.


def merged(mixture: Mixture, n_components: int, covariance_type: str) -> Mixture:
    """Each union keeps the weight, mean and covariance of its parts' rows."""
    weights, means, covariances = mixture
    if len(weights) == n_components:
        return mixture
    prior = pooled(mixture)[0]
    covariances = np.broadcast_to(covariances, (len(weights), *covariances.shape[1:]))
    parts = Mixture(weights.copy(), means.copy(), covariances.copy())
    losses, costs = _losses(parts, prior), np.full((len(weights),) * 2, np.inf)
    alive = changed = np.arange(len(weights))
    at_once = max(_ENTRIES // prior.size, 8)
    while len(alive) > n_components:
        if costs.min() == np.inf:
            changed = alive
        distances = cdist(parts.means[changed], parts.means[alive], "sqeuclidean")
        distances[changed[:, None] == alive] = np.inf
        near = alive[distances.argsort(axis=1, kind="stable")[:, : min(_N_NEAR, len(alive) - 1)]]
        pairs = np.sort([changed.repeat(near.shape[1]), near.ravel()], axis=0)
        a, b = np.divmod(np.unique(pairs[0] * len(costs) + pairs[1]), len(costs))
        for first in range(0, len(a), at_once):
            i, j = a[first : first + at_once], b[first : first + at_once]
            unions = _unions(parts, i, j, covariance_type)
            costs[i, j] = _losses(unions, prior) - losses[i] - losses[j]

        a, b = np.divmod([costs.argmin()], len(costs))
        losses[a] += losses[b] + costs[a, b]
        for field, value in zip(parts, _unions(parts, a, b, covariance_type), strict=True):
            field[a] = value
        costs[a] = costs[b] = costs[:, a] = costs[:, b] = np.inf
        alive, changed = alive[alive != b], a
    weights, means, covariances = (field[alive] for field in parts)
    return Mixture(weights, means, constrained(weights, covariances, covariance_type))


def _unions(parts: Mixture, a: NDArray, b: NDArray, covariance_type: str) -> Mixture:
    weights, apart = parts.weights[a] + parts.weights[b], parts.means[a] - parts.means[b]
    share = (parts.weights[a] / weights)[:, None]
    means = parts.means[b] + share * apart
    if covariance_type in ("diag", "spherical"):
        between = constrained(weights, apart**2, covariance_type)
    else:
        between, share = apart[:, :, None] * apart[:, None, :], share[:, :, None]
    covariances = share * (parts.covariances[a] + (1 - share) * between)
    return Mixture(weights, means, covariances + (1 - share) * parts.covariances[b])


def _losses(parts: Mixture, prior: NDArray) -> NDArray:
    factors, _ = inverse_factors(parts.covariances, 0, prior, _POOLING)
    return -parts.weights * (np.log(diagonals(factors)).sum(axis=1) + np.log(parts.weights))
