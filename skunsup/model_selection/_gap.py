"""The gap statistic of Tibshirani, Walther and Hastie (2001)."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_scalar

from skunsup._core.base.randomness import Seed
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import to_table
from skunsup._core.parallel.threads import own_threads
from skunsup._core.selection.index import Index
from skunsup._steps import fit_through, metric_of, takes_pairs
from skunsup.model_selection._indices import EUCLIDEAN, dispersion
from skunsup.model_selection._references import (
    Cloud,
    Rotated,
    along_principal_axes,
    bounding_box,
    single_cloud,
)
from skunsup.model_selection._refit import (
    draw_seeds,
    partitions,
    run_jobs,
    seeded_steps,
    size_parameter,
)

MAX_SPARSE_ENTRIES = 20_000_000
OVERRULING_MARGIN = 5  # In standard errors.
N_ROTATED = 5  # References along the principal axes, which confirm a choice.
LEAST_SHARE = 0.25  # Of the gap's rise, which must remain against those.
REFERENCES = "unimodal", "uniform"
DISCRETE_METRICS = (
    "dice",
    "gower",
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
        the gap rises throughout, it is the largest tried. With the default references it is also 1
        if the rows fail the test for groups of :ref:`choosing`, or if under a quarter of the gap's
        rise remains against references that are drawn along the principal axes.
    """

    n_clusters: NDArray
    gap: NDArray
    std_error: NDArray
    best_n_clusters: int


def gap_statistic(
    estimator: BaseEstimator,
    X: ArrayLike,
    n_clusters: Iterable[int] = range(1, 11),
    n_references: int = 20,
    *,
    reference: str = "unimodal",
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> GapResult:
    """Find whether there are clusters at all, and how many.

    For each number of clusters, compare how tight the data's clusters are with how tight they
    come out on references: tables that are like the data, but have no groups. Tightness is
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
    reference : {"unimodal", "uniform"}, default="unimodal"
        ``"unimodal"`` keeps the rank correlations of the columns, and each column's distribution
        smoothed to a single peak. ``"uniform"`` is noise in a box along the principal axes, as in
        the paper and R's ``clusGap``. Against that, one skewed cloud passes for several clusters.
    n_jobs : int, default=None
        How many references to cluster at once, as in joblib. The result does not depend on it.
    random_state : int, RandomState, Generator or None, default=None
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
    if not isinstance(reference, str) or reference not in REFERENCES:
        raise ValueError(f"reference={reference!r} is not known. Use 'unimodal' or 'uniform'.")
    sizes = checked_sizes(n_clusters)
    seed, *reference_seeds = draw_seeds(random_state, 1 + n_references)
    *earlier, clusterer = seeded_steps(estimator, seed)
    prepare_for_references(clusterer)
    rows = apply_metric(clusterer, checked_rows(fit_through(earlier, X), sizes))

    observed, points = (
        log_dispersions(clusterer, rows, sizes),
        normalize_for_metric(rows, clusterer),
    )

    def gaps_to(source: Cloud | Rotated, positions: list[int], seeds: list[int]) -> NDArray:
        """log W_K(reference) - log W_K(X), for each seed and the sizes at these positions."""
        some = [sizes[i] for i in positions]
        jobs = [(clusterer, source, len(rows), rows.dtype, some, seed) for seed in seeds]
        logs = run_jobs(cluster_reference, jobs, n_jobs=n_jobs, verbose=verbose, label="References")
        return logs - observed[positions]

    is_box = reference == "uniform"
    source = along_principal_axes(bounding_box, points) if is_box else single_cloud(points)
    gaps = gaps_to(source, list(range(len(sizes))), reference_seeds)
    gap, std_error = gaps.mean(axis=0), gaps.std(axis=0, ddof=1) * math.sqrt(1 + 1 / n_references)
    best = one_standard_error_rule(gap, std_error)
    if not is_box and sizes[0] == 1 and best > 0:
        # A cloud that is flat or skewed across the columns' axes is tighter than its references.
        rotated = along_principal_axes(single_cloud, points)
        at_one, at_best = gaps_to(rotated, [0, best], reference_seeds[:N_ROTATED]).mean(axis=0)
        is_artefact = at_best - at_one < LEAST_SHARE * (gap[best] - gap[0])
        if is_artefact or not has_groups(points, partitions(clusterer, rows, [sizes[best]])):
            best = 0
    return GapResult(np.array(sizes), gap, std_error, sizes[best])


def has_groups(X: NDArray, candidates: Iterable[NDArray]) -> bool:
    """By the index's own cuts, or else by the clusterer's labels, which cost another fit."""
    with own_threads():
        index = Index(LocalRows(X), EUCLIDEAN)
        scores = (index.score(labels[index.sample.indices]) for labels in candidates)
        return index.has_groups or max(scores) > 0


def one_standard_error_rule(gap: NDArray, std_error: NDArray) -> int:
    """The first k with gap[k] >= gap[k + 1] - std_error[k + 1], and no far higher gap later.

    The paper has only the first condition. With many evenly spread clusters the gap falls before
    it rises, and that condition alone would choose one cluster.
    """
    is_near_next = np.append(gap[:-1] >= gap[1:] - std_error[1:], True)
    best_ahead = np.maximum.accumulate((gap - OVERRULING_MARGIN * std_error)[::-1])[::-1]
    return int(np.argmax(is_near_next & (gap >= best_ahead)))


def log_dispersions(clusterer: BaseEstimator, X: NDArray, sizes: list[int]) -> NDArray:
    """The log of the within-cluster sum of squares, for each number of clusters."""
    rows = normalize_for_metric(X, clusterer)
    total = dispersion(rows, np.zeros(len(X), dtype=int)).squared_distances.sum()
    within = [total] if sizes[0] == 1 else []
    for labels in partitions(clusterer, X, sizes[len(within) :]):
        within.append(dispersion(rows, labels).squared_distances.sum())
    # Clusters of equal rows have no spread at all.
    return np.log(np.maximum(within, max(total * np.finfo(float).eps ** 1.5, np.finfo(float).tiny)))


def apply_metric(clusterer: BaseEstimator, X: NDArray) -> NDArray:
    """X in the space where the clusterer will work, with the clusterer's metric set to match.

    A metric that is Euclidean after a linear map becomes Euclidean, and X is mapped instead.
    """
    name, params = metric_of(clusterer, X)
    refuse_discrete_metric(name)
    if name == "mahalanobis":
        scale = np.sqrt(params["VI"].diagonal().clip(min=np.finfo(float).tiny))
        values, axes = linalg.eigh(params["VI"] / scale / scale[:, None])
        # The symmetric root is unique. Eigenvectors are not, in sign or where eigenvalues tie.
        root = axes * np.sqrt(values.clip(min=0)) @ axes.T
        X, name, params = X * scale @ root, "euclidean", {}
    elif name == "seuclidean":
        X, name, params = X / np.sqrt(params["V"]), "euclidean", {}
    elif name in ("euclidean", "sqeuclidean") and params:
        X, params = X * np.sqrt(params["w"]), {}
    settings = {"metric": name, "metric_params": params or None}
    clusterer.set_params(**{key: settings[key] for key in settings.keys() & clusterer.get_params()})
    return X


def refuse_discrete_metric(name: object) -> None:
    if name in DISCRETE_METRICS:
        raise ValueError(
            f"metric={name!r} compares sets or categories, but the gap statistic's references are "
            "real numbers. Use another metric, or judge the clusters with cluster_stability."
        )


def normalize_for_metric(X: NDArray, clusterer: BaseEstimator) -> NDArray:
    """Float64 rows, stripped of what the clusterer's metric ignores."""
    X = X.astype(np.float64, copy=False)
    metric = getattr(clusterer, "metric", None)
    if metric == "spearman":
        X, metric = rankdata(X, axis=1), "correlation"
    if metric == "correlation":
        X = X - X.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation", "jensenshannon"):
        norms = np.linalg.norm(X, 1 if metric == "jensenshannon" else 2, axis=1, keepdims=True)
        X = X / np.where(norms > 0, norms, 1)
    return X


def cluster_reference(
    clusterer: BaseEstimator,
    source: Cloud | Rotated,
    n_rows: int,
    dtype: np.dtype,
    sizes: list[int],
    seed: int,
) -> NDArray:
    reference = source.draw(n_rows, np.random.default_rng(seed)).astype(dtype, copy=False)
    if getattr(clusterer, "metric", None) == "jensenshannon":
        reference = reference.clip(min=0)
    return log_dispersions(clusterer, reference, sizes)


def checked_sizes(n_clusters: Iterable[int]) -> list[int]:
    sizes = list(n_clusters) if isinstance(n_clusters, Iterable) else []
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(
            f"n_clusters={n_clusters!r} is not a list of positive integers. "
            "Give all the numbers to try, such as range(1, 11)."
        )
    return sorted({int(size) for size in sizes})


def prepare_for_references(clusterer: BaseEstimator) -> None:
    """Check that it can cluster any rows into any number of clusters, and drop its threshold."""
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
    refuse_discrete_metric(parameters.get("metric"))  # Before a text column is refused for itself.
    connectivity = parameters.get("connectivity")
    if connectivity is not None and not callable(connectivity):
        raise ValueError(
            "A connectivity matrix does not describe the gap statistic's references. "
            "Pass a function that builds it, such as partial(kneighbors_graph, n_neighbors=10)."
        )
    if "distance_threshold" in parameters:
        clusterer.set_params(n_clusters=2, distance_threshold=None, memory=None)


def checked_rows(X: ArrayLike, sizes: list[int]) -> NDArray:
    floats = [np.float64, np.float32]
    rows = check_array(
        to_table(X), "csr", dtype=floats, ensure_all_finite="allow-nan", input_name="X"
    )
    if sparse.issparse(rows):
        if math.prod(rows.shape) > MAX_SPARSE_ENTRIES:
            raise ValueError(
                f"The gap statistic needs dense references as large as X, of shape {rows.shape}."
                " Reduce X first, with a step such as DeflationPCA(50) before the clusterer."
            )
        rows = rows.toarray()
    if np.isnan(rows).any():
        raise ValueError(
            "Input X contains NaN, but the gap statistic's references have no missing values. "
            "Drop those rows, or put a step such as DeflationPCA before the clusterer."
        )
    if sizes[-1] >= len(rows):
        raise ValueError(
            f"n_clusters goes up to {sizes[-1]}, but X has only {len(rows)} rows. "
            f"Keep n_clusters below {len(rows)}."
        )
    if not np.ptp(rows, axis=0).any():
        raise ValueError("X is constant: all its rows are equal, so there is nothing to cluster.")
    return rows
