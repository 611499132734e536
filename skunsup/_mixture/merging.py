"""Fewer components, by merging the pairs that lose the least, as mclust starts.

If each row belongs to one component, the log-likelihood is minus the sum over the components of
w log(det C) / 2 - w log w, and a constant. If they share C, the loss is Ward's.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skunsup._core.simd.jit import kernel
from skunsup._mixture.cholesky import inverse_factors, log_determinants
from skunsup._mixture.maximisation import constrained, pooled
from skunsup._mixture.model import Mixture, has_matrices

_N_NEAR = 6  # A component is compared with so many others.
_ENTRIES = 2**17  # Of the covariances of the pairs that are compared at once.
_RIDGE = 1e-6  # For a shared covariance with no variance in some direction.
_POOLING = 0.03  # The share of the mean covariance that is added to each, as some have few rows.


def merged(mixture: Mixture, n_components: int, covariance_type: str) -> Mixture:
    """Each union keeps the weight, mean and covariance (its lower triangle) of its parts' rows."""
    prior = pooled(mixture)
    if covariance_type == "tied":
        whitening = inverse_factors(prior, _RIDGE, prior[0], 0)[0][0].T
        return merged_by_ward(mixture, n_components, "tied", whitening)

    def losses(a: NDArray, b: NDArray) -> NDArray:
        parts = _unions(mixture, a, b, covariance_type)
        logs = log_determinants(parts.covariances, 0, prior[0], _POOLING)
        return parts.weights * (logs / 2 - np.log(parts.weights))

    at_once = max(_ENTRIES // prior.size, 16)
    while len(mixture.weights) > n_components:
        (a, b), each = _near_pairs(mixture.means), np.arange(len(mixture.weights))
        first, second = np.concatenate([each, a]), np.concatenate([each, b])
        batches = (slice(start, start + at_once) for start in range(0, len(first), at_once))
        found = np.concatenate([losses(first[some], second[some]) for some in batches])
        costs = found[len(each) :] - found[a] - found[b]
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
    is_near, each = squares <= np.partition(squares, rank)[:, rank, None], np.arange(len(means))
    return ((is_near | is_near.T) & (each[:, None] < each)).nonzero()


def _merge_cheapest(
    parts: Mixture, a: NDArray, b: NDArray, costs: NDArray, n_left: int, covariance_type: str
) -> Mixture:
    """One round, towards `n_left` components. Merging one pair at a time gives much the same."""
    cheapest = costs.argsort(kind="stable")[: len(parts.weights) - n_left]
    partners = {k: k for k in range(len(parts.weights))}
    for i, j in zip(a[cheapest].tolist(), b[cheapest].tolist(), strict=True):
        if partners.get(i) == i and partners.get(j) == j:  # Neither has merged in this round.
            partners[i] = partners.pop(j)
    a, b = np.array([*partners]), np.array([*partners.values()])
    unions = _unions(parts, a, b, covariance_type)
    if covariance_type != "tied":
        return unions
    apart = parts.means[a] - parts.means[b]
    reduced = parts.weights[a] * parts.weights[b] / unions.weights
    return unions._replace(covariances=parts.covariances + (reduced * apart.T) @ apart)


def _unions(parts: Mixture, a: NDArray, b: NDArray, covariance_type: str) -> Mixture:
    """A component's union with itself is itself. A tied covariance is left out."""
    n, d = len(a), parts.means.shape[1]
    height = {"full": d, "tied": 0}.get(covariance_type, 1)
    weights, means, covariances = np.empty(n), np.empty((n, d)), np.zeros((n, height, d))
    given = parts.covariances.reshape(len(parts.covariances), -1, d)
    _unite(parts.weights, parts.means, given, a, b, weights, means, covariances)
    if has_matrices(covariance_type):
        return Mixture(weights, means, covariances)
    return Mixture(weights, means, constrained(weights, covariances[:, 0], covariance_type))


@kernel
def _unite(
    w: NDArray,
    m: NDArray,
    C: NDArray,
    a: NDArray,
    b: NDArray,
    weights: NDArray,
    means: NDArray,
    covariances: NDArray,
) -> None:
    """With shares s and t, the covariance is s C_a + t C_b + s t (m_a - m_b)(m_a - m_b)'."""
    n, height, d = covariances.shape
    for k in range(n):
        p, q = a[k], b[k]
        weights[k] = w[p] + w[q] * (p != q)
        s, t = w[p] / (w[p] + w[q]), w[q] / (w[p] + w[q])
        for i in range(d):
            apart, row = m[p, i] - m[q, i], min(i, height - 1)  # A diagonal matrix has one row.
            means[k, i] = m[q, i] + s * apart
            for j in range(np.uint64(i - row), np.uint64(i + 1)):
                between = s * t * apart * (m[p, j] - m[q, j])
                covariances[k, row, j] = s * C[p, row, j] + t * C[q, row, j] + between
