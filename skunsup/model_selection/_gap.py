"""The gap statistic of Tibshirani, Walther and Hastie (2001)."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_scalar

from skunsup._core.data.tables import to_table
from skunsup._steps import fit_through, metric_of, takes_pairs
from skunsup.model_selection._indices import spread_of
from skunsup.model_selection._refit import (
    RandomState,
    draw_seeds,
    partitions,
    run_jobs,
    seeded_steps,
    size_parameter,
)

MAX_SPARSE_ENTRIES = 20_000_000
DECISIVE = 5  # Standard errors.
DISCRETE_METRICS = (
    "dice",
    "hamming",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
)


class GapResult(NamedTuple):
    """The result of :func:`gap_statistic`.

    Attributes
    ----------
    n_clusters : ndarray of shape (n_sizes,)
        The numbers of clusters that were tried, in rising order.
    gap : ndarray of shape (n_sizes,)
        The log of the within-cluster sum of squares: the references' mean, minus the data's.
    std_error : ndarray of shape (n_sizes,)
        The standard deviation of the references' logs, times ``sqrt(1 + 1 / n_references)``.
    best_n_clusters : int
        The smallest number whose gap is at least the next one's, less that one's standard error,
        and is not beaten by five standard errors further on. 1 means no evidence of clusters. If
        the gap rises throughout, it is the largest tried.
    """

    n_clusters: NDArray
    gap: NDArray
    std_error: NDArray
    best_n_clusters: int


class Box(NamedTuple):
    """The smallest box around the rows whose edges follow their principal axes."""

    center: NDArray
    axes: NDArray
    low: NDArray
    high: NDArray


def gap_statistic(
    estimator: BaseEstimator,
    X: Any,
    n_clusters: Iterable[int] = range(1, 11),
    n_references: int = 20,
    *,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: bool = False,
) -> GapResult:
    """Find whether there are clusters at all, and how many.

    For each number of clusters, compare how tight the data's clusters are with how tight they
    come out on references: uniform noise in a box along the data's principal axes. Tightness is
    the sum of squared Euclidean distances to the cluster means. It ignores what the clusterer's
    metric does: the rows' lengths under the cosine, for instance, or the columns' units under
    ``"seuclidean"``. Metrics for sets and categories are refused.

    Parameters
    ----------
    estimator : clusterer or Pipeline
        A clusterer with ``n_clusters``, or a mixture with ``n_components``. Copies of it are
        fitted. A Pipeline's earlier steps are fitted once, and the references are drawn in the
        space that they give. A hierarchical clusterer builds one tree for all the numbers.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The data, or whatever the Pipeline's first step takes. References are dense, so a sparse
        table of more than 20 million cells must be reduced by an earlier step.
    n_clusters : iterable of int, default=range(1, 11)
        The numbers of clusters to try. Include 1 to allow the answer "none".
    n_references : int, default=20
        How many references to draw; at least 2.
    n_jobs : int, default=None
        How many references to cluster at once, as in joblib. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the references, and any step that has no seed of its own.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : GapResult
        ``n_clusters``, ``gap``, ``std_error`` and ``best_n_clusters``.

    References
    ----------
    Tibshirani, Walther and Hastie (2001). Estimating the number of clusters in a data set via
    the gap statistic. Journal of the Royal Statistical Society B, 63(2).

    Examples
    --------
    >>> import numpy as np
    >>> from skunsup import LloydKMeans
    >>> from skunsup.model_selection import gap_statistic
    >>> noise = np.random.default_rng(0).uniform(size=(200, 3))
    >>> gap_statistic(LloydKMeans(), noise, range(1, 5), random_state=0).best_n_clusters
    1
    """
    check_scalar(n_references, "n_references", Integral, min_val=2)
    sizes = checked_sizes(n_clusters)
    seed, *reference_seeds = draw_seeds(random_state, 1 + n_references)
    *earlier, clusterer = seeded_steps(estimator, seed)
    free_the_size(clusterer)
    X = absorb_metric(clusterer, checked_rows(fit_through(earlier, X), sizes))

    observed = log_dispersions(clusterer, X, sizes)
    box = box_around(as_compared(X, clusterer))
    jobs = [(clusterer, box, len(X), X.dtype, sizes, seed) for seed in reference_seeds]
    expected = run_jobs(cluster_reference, jobs, n_jobs=n_jobs, verbose=verbose, unit="reference")

    gap = np.mean(expected, axis=0) - observed
    std_error = np.std(expected, axis=0, ddof=1) * math.sqrt(1 + 1 / n_references)
    return GapResult(np.array(sizes), gap, std_error, sizes[first_sufficient(gap, std_error)])


def first_sufficient(gap: NDArray, std_error: NDArray) -> int:
    """The position that the one-standard-error rule chooses.

    The paper's rule looks one step ahead. With many evenly spread clusters the gap dips before it
    climbs, and that alone would answer "none". So a far higher gap further on overrules a stop.
    """
    holds_next = np.append(gap[:-1] >= gap[1:] - std_error[1:], True)
    best_ahead = np.maximum.accumulate((gap - DECISIVE * std_error)[::-1])[::-1]
    return int(np.argmax(holds_next & (gap >= best_ahead)))


def log_dispersions(clusterer: BaseEstimator, X: NDArray, sizes: list[int]) -> NDArray:
    """The log of the within-cluster sum of squares, for each number of clusters."""
    rows = as_compared(X, clusterer)
    total = spread_of(rows, np.zeros(len(X), dtype=int)).squared.sum()
    within = [total] if sizes[0] == 1 else []
    for labels in partitions(clusterer, X, sizes[len(within) :]):
        within.append(spread_of(rows, labels).squared.sum())
    # Clusters of equal rows have no spread at all.
    return np.log(np.maximum(within, max(total * np.finfo(float).eps ** 1.5, np.finfo(float).tiny)))


def absorb_metric(clusterer: BaseEstimator, X: NDArray) -> NDArray:
    """Give the metric its one name. If it only stretches the space, stretch X instead."""
    name, params = metric_of(clusterer, X)
    if name in DISCRETE_METRICS:
        raise ValueError(
            f"metric={name!r} compares sets or categories, but the gap statistic's references are "
            "real numbers. Use another metric, or judge the clusters with cluster_stability."
        )
    if name == "mahalanobis":
        scale = np.sqrt(params["VI"].diagonal().clip(min=np.finfo(float).tiny))
        values, axes = linalg.eigh(params["VI"] / scale / scale[:, None])
        X, name, params = X * scale @ axes * np.sqrt(values.clip(min=0)), "euclidean", {}
    elif name == "seuclidean":
        X, name, params = X / np.sqrt(params["V"]), "euclidean", {}
    elif name in ("euclidean", "sqeuclidean") and params:
        X, params = X * np.sqrt(params["w"]), {}
    settings = {"metric": name, "metric_params": params or None}
    clusterer.set_params(**{key: settings[key] for key in settings.keys() & clusterer.get_params()})
    return X


def as_compared(X: NDArray, clusterer: BaseEstimator) -> NDArray:
    """Float64 rows, stripped of what the clusterer's metric ignores."""
    X = X.astype(np.float64, copy=False)
    metric = getattr(clusterer, "metric", None)
    if metric == "correlation":
        X = X - X.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation", "jensenshannon"):
        norms = np.linalg.norm(X, 1 if metric == "jensenshannon" else 2, axis=1, keepdims=True)
        X = X / np.where(norms > 0, norms, 1)
    return X


def box_around(X: NDArray) -> Box:
    center = X.mean(axis=0)
    left, singular_values, axes = linalg.svd(X - center, full_matrices=False, overwrite_a=True)
    lengths = np.abs(singular_values)  # LAPACK can give -0.0, which would turn a side inside out.
    return Box(center, axes, left.min(axis=0) * lengths, left.max(axis=0) * lengths)


def cluster_reference(
    clusterer: BaseEstimator, box: Box, n_rows: int, dtype: np.dtype, sizes: list[int], seed: int
) -> NDArray:
    scores = np.random.default_rng(seed).uniform(box.low, box.high, (n_rows, len(box.axes)))
    # Turned back, because a metric such as the Manhattan distance depends on the axes.
    reference = (scores @ box.axes + box.center).astype(dtype, copy=False)
    if getattr(clusterer, "metric", None) == "jensenshannon":
        reference = reference.clip(min=0)
    return log_dispersions(clusterer, reference, sizes)


def checked_sizes(n_clusters: Any) -> list[int]:
    sizes = list(n_clusters) if isinstance(n_clusters, Iterable) else []
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(
            f"n_clusters={n_clusters!r} is not a list of positive integers. "
            "Give all the numbers to try, such as range(1, 11)."
        )
    return sorted({int(size) for size in sizes})


def free_the_size(clusterer: BaseEstimator) -> None:
    """Make the clusterer fit for any number of clusters, and for rows other than the data's."""
    name, parameters = type(clusterer).__name__, clusterer.get_params(deep=False)
    if size_parameter(clusterer) is None:
        raise ValueError(
            f"{name} has no n_clusters for the gap statistic to vary. "
            "Use a clusterer that has, or judge this one with cluster_stability."
        )
    if takes_pairs(clusterer):
        raise ValueError(
            f"The gap statistic draws its references among the features, but this {name} takes "
            "a precomputed matrix. Pass the features, and name the metric."
        )
    connectivity = parameters.get("connectivity")
    if connectivity is not None and not callable(connectivity):
        raise ValueError(
            "A connectivity matrix does not describe the gap statistic's references. "
            "Pass a function that builds it, such as partial(kneighbors_graph, n_neighbors=10)."
        )
    if "distance_threshold" in parameters:
        clusterer.set_params(n_clusters=2, distance_threshold=None, memory=None)


def checked_rows(X: Any, sizes: list[int]) -> NDArray:
    X = check_array(
        to_table(X), accept_sparse="csr", dtype=[np.float64, np.float32], input_name="X"
    )
    if sparse.issparse(X):
        if math.prod(X.shape) > MAX_SPARSE_ENTRIES:
            raise ValueError(
                f"The gap statistic needs dense references as large as X, whose shape is {X.shape}."
                " Reduce X first, with a step such as DeflationPCA(50) before the clusterer."
            )
        X = X.toarray()
    if sizes[-1] >= len(X):
        raise ValueError(
            f"n_clusters goes up to {sizes[-1]}, but X has only {len(X)} rows. "
            f"Keep n_clusters below {len(X)}."
        )
    if not np.ptp(X, axis=0).any():
        raise ValueError("X is constant: all its rows are equal, so there is nothing to cluster.")
    return X
