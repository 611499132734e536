"""Fewer components, by merging the pairs that lose the least, as mclust starts.

If each row belongs to one component, the log-likelihood is minus the sum over the components of
w log(det C) / 2 - w log w, and a constant. If they share C, the loss is Ward's.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skunsup._mixture.cholesky import inverse_factors, log_determinants
from skunsup._mixture.maximisation import constrained, pooled
from skunsup._mixture.model import Mixture

_N_NEAR = 6  # A component is compared with so many others.
_ENTRIES = 2**17  # Of the covariances of the pairs that are compared at once.
_RIDGE = 1e-6  # For a shared covariance with no variance in some direction.
_POOLING = 0.03  # The share of the mean covariance that is added to each, as some have few rows.


def merged(mixture: Mixture, n_components: int, covariance_type: str) -> Mixture:
    """Each union keeps the weight, mean and covariance of its parts' rows."""
    prior = pooled(mixture)
    if covariance_type == "tied":
        whitening = inverse_factors(prior, _RIDGE, prior[0], 0)[0][0].T
        return merged_by_ward(mixture, n_components, "tied", whitening)

    def losses(parts: Mixture) -> NDArray:
        logs = log_determinants(parts.covariances, 0, prior[0], _POOLING)
        return parts.weights * (logs / 2 - np.log(parts.weights))

    at_once = max(_ENTRIES // prior.size, 16)
    while len(mixture.weights) > n_components:
        (a, b), own = _near_pairs(mixture.means), losses(mixture)
        batches = (slice(first, first + at_once) for first in range(0, len(a), at_once))
        joint = [losses(_unions(mixture, a[some], b[some], covariance_type)) for some in batches]
        costs = np.concatenate(joint) - own[a] - own[b]
        mixture = _merge_cheapest(mixture, a, b, costs, n_components, covariance_type)
    return mixture


def merged_by_ward(
    mixture: Mixture, n_components: int, covariance_type: str, whitening: NDArray | None = None
) -> Mixture:
    """By the rise in the sum of squares, of the rows times `whitening` if that is given."""
    while len(mixture.weights) > n_components:
        w, means, _ = mixture
        points = means if whitening is None else means @ whitening
        a, b = _near_pairs(points)
        costs = np.square(points[a] - points[b]).sum(axis=1) * w[a] * w[b] / (w[a] + w[b])
        mixture = _merge_cheapest(mixture, a, b, costs, n_components, covariance_type)
    return mixture


def _near_pairs(means: NDArray) -> tuple[NDArray, ...]:
    """Each pair comes once."""
    squares, rank = cdist(means, means, "sqeuclidean"), min(_N_NEAR, len(means) - 1)
    is_near = squares <= np.partition(squares, rank)[:, [rank]]
    return np.nonzero((is_near | is_near.T) & ~np.tri(len(means), dtype=bool))


def _merge_cheapest(
    parts: Mixture, a: NDArray, b: NDArray, costs: NDArray, n_left: int, covariance_type: str
) -> Mixture:
    """One round, towards `n_left` components. Merging one pair at a time gives much the same."""
    cheapest = costs.argsort(kind="stable")[: len(parts.weights) - n_left]
    a, b = np.array([*_disjoint(a[cheapest].tolist(), b[cheapest].tolist())]).T
    unions, kept = _unions(parts, a, b, covariance_type), np.arange(len(parts.weights))
    kept[a] = len(kept) + np.arange(len(a))  # Each union takes the place of its first part.
    kept = np.delete(kept, b)
    weights, means = (np.concatenate([parts[field], unions[field]])[kept] for field in (0, 1))
    if covariance_type == "tied":
        apart = parts.means[a] - parts.means[b]
        reduced = parts.weights[a] * parts.weights[b] / unions.weights
        return Mixture(weights, means, parts.covariances + (reduced * apart.T) @ apart)
    return Mixture(weights, means, np.concatenate([parts.covariances, unions.covariances])[kept])


def _disjoint(a: list[int], b: list[int]) -> Iterator[tuple[int, int]]:
    """The pairs that share no member with any earlier one."""
    seen: set[int] = set()
    for pair in zip(a, b, strict=True):
        if seen.isdisjoint(pair):
            yield pair
            seen.update(pair)


def _unions(parts: Mixture, a: NDArray, b: NDArray, covariance_type: str) -> Mixture:
    weights, apart = parts.weights[a] + parts.weights[b], parts.means[a] - parts.means[b]
    share = (parts.weights[a] / weights)[:, None]
    means = parts.means[b] + share * apart
    if covariance_type == "tied":
        return Mixture(weights, means, parts.covariances)
    if covariance_type == "full":
        covariances = (share * (1 - share) * apart)[:, :, None] * apart[:, None, :]
        share = share[:, :, None]
    else:
        covariances = constrained(weights, share * (1 - share) * apart**2, covariance_type)
    covariances += share * parts.covariances[a]
    covariances += (1 - share) * parts.covariances[b]
    return Mixture(weights, means, covariances)
