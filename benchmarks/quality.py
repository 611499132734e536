"""How good an entrant's output is, computed in float64 and without skunsup."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import kl_div, logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors

GAUSSIAN_LOG_COSH = 0.374567207491438


def squared_norm(X: NDArray | sparse.csr_matrix) -> float:
    values = X.ravel() if isinstance(X, np.ndarray) else X.data
    return float(values @ values)


def variance_missed(X: NDArray, components: NDArray) -> float:
    """Share of the variance that lies outside the span of the components."""
    X = X.astype(np.float64)
    basis, _ = np.linalg.qr(components.T.astype(np.float64))
    mean = np.asarray(X.mean(axis=0)).ravel()
    total = squared_norm(X) - X.shape[0] * squared_norm(mean)
    return 1 - squared_norm(X @ basis - mean @ basis) / total


def inertia(X: NDArray, centres: NDArray) -> float:
    _, distances = pairwise_distances_argmin_min(X.astype(np.float64), centres.astype(np.float64))
    return squared_norm(distances)


def height_ratio(reference: NDArray, heights: NDArray) -> float:
    """One plus the largest relative difference between the merge heights of two trees."""
    reference, heights = np.sort(reference), np.sort(heights)
    floor = 1e-6 * reference[-1]  # Equal rows merge at height 0.
    return 1 + np.max(np.abs(heights - reference) / np.maximum(reference, floor))


def frobenius_loss(X: NDArray, factors: tuple[NDArray, NDArray]) -> float:
    """Half the squared norm of X - W H, expanded so that a sparse X stays sparse."""
    W, H = factors
    return 0.5 * (squared_norm(X) - 2 * np.sum((X @ H.T) * W) + np.sum((W.T @ W) * (H @ H.T)))


def kl_loss(X: NDArray, factors: tuple[NDArray, NDArray]) -> float:
    W, H = factors
    return kl_div(X, W @ H).sum()


def lasso_objective(_: NDArray, atoms: NDArray, *, load: Callable, alpha: float) -> float:
    """Mean objective of the held-out rows under SPAMS's exact (LARS) coder."""
    import spams

    X = load(held_out=True)
    atoms = atoms / np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1)
    codes = spams.lasso(np.asfortranarray(X.T), D=np.asfortranarray(atoms.T), lambda1=alpha).T
    return (0.5 * squared_norm(X - codes @ atoms) + alpha * abs(codes).sum()) / len(X)


def non_gaussianity(X: NDArray, unmixing: NDArray) -> float:
    """Summed distance of the sources' mean log cosh from a Gaussian's. Higher is better."""
    sources = (X - X.mean(axis=0)) @ unmixing.T
    sources /= sources.std(axis=0)
    # Decorrelate, so that finding one good source twice earns nothing.
    variances, axes = np.linalg.eigh(sources.T @ sources / len(X))
    sources = sources @ (axes / np.sqrt(variances) @ axes.T)
    return np.abs(np.log(np.cosh(sources)).mean(axis=0) - GAUSSIAN_LOG_COSH).sum()


def neighbours_lost(X: NDArray, embedding: NDArray) -> float:
    """Share of the 10 nearest neighbours that the map loses, over at most 10,000 rows."""
    queries = np.random.default_rng(0).permutation(len(X))[:10_000]

    def neighbours(points: NDArray) -> NDArray:
        search = NearestNeighbors(n_neighbors=11).fit(points)
        return search.kneighbors(points[queries], return_distance=False)[:, 1:]

    kept = neighbours(X)[:, :, None] == neighbours(embedding)[:, None, :]
    return 1 - kept.any(axis=2).mean()


def likelihood_per_value(X: NDArray, parameters: tuple[NDArray, ...]) -> float:
    """exp(mean log-likelihood / columns), so 1% of it is 0.01 a column in the log-likelihood."""
    components = zip(*parameters, strict=True)
    logs = [
        np.log(weight) + multivariate_normal.logpdf(X, mean, C) for weight, mean, C in components
    ]
    return np.exp(logsumexp(logs, axis=0).mean() / X.shape[1])


def disagreement(reference: NDArray, labels: NDArray) -> float:
    """One plus what the adjusted Rand index lacks of 1."""
    return 2 - adjusted_rand_score(reference, labels)


def inertia_of_equal_sizes(X: NDArray, labels: NDArray, k: int) -> float:
    """About the clusters' own means. Infinite, if their sizes differ by more than a row."""
    if np.ptp(np.bincount(labels, minlength=k)) > 1:
        return np.inf
    clusters = (X[labels == c].astype(np.float64) for c in range(k))
    return sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)
