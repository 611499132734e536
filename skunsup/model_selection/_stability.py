"""Cluster-wise stability under resampling, after Hennig (2007)."""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing, check_scalar

from skunsup._core.base.randomness import Seed
from skunsup._core.data.blocks import Table
from skunsup._core.data.tables import to_table
from skunsup._steps import fit_through, steps_of, takes_pairs
from skunsup.model_selection._refit import (
    draw_seeds,
    resampled_rows,
    run_jobs,
    seeded_copy,
    seeded_steps,
    size_parameter,
)

# Parameters that shrink with a resample: how each is rounded, and its least value.
COUNTS_OF_ROWS = {
    "min_size": (math.floor, 1),
    "max_size": (math.ceil, 1),
    "min_cluster_size": (math.floor, 2),
}


class StabilityResult(NamedTuple):
    """The result of :func:`cluster_stability`.

    Attributes
    ----------
    labels : ndarray of shape (n_samples,)
        The clustering of all the rows. Negative labels are noise.
    jaccard : ndarray of shape (n_clusters,)
        For each label from 0 up, the mean Jaccard index of that cluster with its best match in a
        resample. Above 0.85 a cluster is very stable; at 0.5 or less it has dissolved.
    """

    labels: NDArray
    jaccard: NDArray


def cluster_stability(
    estimator: BaseEstimator,
    X: ArrayLike,
    n_resamples: int = 50,
    *,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> StabilityResult:
    """Find which clusters come back when the rows are resampled.

    Each resample is the distinct rows of a bootstrap draw, about 63% of them. It is clustered
    afresh, and each original cluster is compared, on those rows, with the new cluster most like
    it. A resample that misses a cluster altogether does not count for that cluster. Limits on
    the clusters' sizes, such as ``min_size`` and ``min_cluster_size``, shrink with the resample.

    Parameters
    ----------
    estimator : clusterer or Pipeline
        Copies of it are fitted. A Pipeline's earlier steps are fitted once, to all the rows.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data, a square precomputed matrix, or whatever the Pipeline's first step takes.
    n_resamples : int, default=50
        How many resamples to draw.
    n_jobs : int, default=None
        How many resamples to cluster at once, as in joblib. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples, and any step that has no seed of its own.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : StabilityResult
        ``labels`` and ``jaccard``.

    References
    ----------
    Hennig (2007). Cluster-wise assessment of cluster stability. Computational Statistics and
    Data Analysis, 52(1).

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skunsup import LloydKMeans
    >>> from skunsup.model_selection import cluster_stability
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> cluster_stability(LloydKMeans(3), X, random_state=0).jaccard
    array([1., 1., 1.])
    """
    check_scalar(n_resamples, "n_resamples", Integral, min_val=1)
    seed, *resample_seeds = draw_seeds(random_state, 1 + n_resamples)
    *earlier, clusterer = seeded_steps(estimator, seed)
    X = fit_through(earlier, X)
    labels = np.asarray(clusterer.fit_predict(X))

    unseeded = clone(steps_of(estimator)[-1])  # So that each resample has another start.
    is_mixed = getattr(clusterer, "metric", None) == "gower"  # Its columns need not be numbers.
    table = X if is_mixed else to_table(X)
    jobs = [(unseeded, table, labels, seed) for seed in resample_seeds]
    matches = run_jobs(match_in_resample, jobs, n_jobs=n_jobs, verbose=verbose, label="Resamples")
    n_drawn = np.isfinite(matches).sum(axis=0)
    return StabilityResult(labels, np.nansum(matches, axis=0) / np.maximum(n_drawn, 1))


def match_in_resample(clusterer: BaseEstimator, X: Table, labels: NDArray, seed: int) -> NDArray:
    rows = resampled_rows(len(labels), seed)
    pairs = np.ix_(rows, rows)
    clusterer = seeded_copy(clusterer, seed)
    connectivity = getattr(clusterer, "connectivity", None)
    if connectivity is not None and not callable(connectivity):
        clusterer.set_params(connectivity=sparse.csr_array(connectivity)[pairs])
    if (name := size_parameter(clusterer)) and isinstance(size := getattr(clusterer, name), int):
        clusterer.set_params(**{name: min(size, len(rows))})
    for name, (rounded, least) in COUNTS_OF_ROWS.items():
        if isinstance(count := clusterer.get_params().get(name), Integral):
            shrunk = rounded(int(count) * len(rows) / len(labels))
            clusterer.set_params(**{name: max(shrunk, least)})
    found = clusterer.fit_predict(X[pairs] if takes_pairs(clusterer) else _safe_indexing(X, rows))
    return best_jaccard(labels[rows], np.asarray(found), n_clusters=max(labels.max() + 1, 0))


def best_jaccard(original: NDArray, found: NDArray, n_clusters: int) -> NDArray:
    """For each original cluster, its largest |A & B| / |A | B| with a found one; NaN if empty."""
    sizes = np.bincount(original[original >= 0], minlength=n_clusters)
    found_sizes = np.bincount(found[found >= 0], minlength=1)
    both = (original >= 0) & (found >= 0)
    pairs = original[both].astype(np.int64) * len(found_sizes) + found[both]
    pairs, shared = np.unique(pairs, return_counts=True)
    old, new = np.divmod(pairs, len(found_sizes))
    best = np.where(sizes > 0, 0.0, np.nan)
    np.maximum.at(best, old, shared / (sizes[old] + found_sizes[new] - shared))
    return best
