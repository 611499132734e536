"""Measures of how tight and how far apart the clusters of a partition are.

They equal scikit-learn's, but take sparse rows and every metric of `LinkageClustering`, and keep
small distances between rows that lie far from the origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.impute import SimpleImputer
from sklearn.utils import check_array, get_tags
from sklearn.utils.extmath import row_norms

from skunsup._core.data.blocks import Block, Table, add_row, as_block
from skunsup._core.data.tables import float_type, to_table
from skunsup._core.metrics.mixed_columns import describe_columns, encode_columns
from skunsup._core.metrics.pairwise import Metric, distances, prepare
from skunsup._core.metrics.params import ALLOW_MISSING
from skunsup._core.metrics.precomputed import check_distance_matrix
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import own_threads, parallel_ranges
from skunsup._core.simd.jit import kernel

EUCLIDEAN = Metric("euclidean", {})
BLOCK_ENTRIES = 2**20  # The most that a thread holds at once.
TILE_ROWS = 48  # A block reads all the other rows, which fewer rows than this would not repay.


class Dispersion(NamedTuple):
    codes: NDArray  # Each row's cluster, numbered from 0 without gaps.
    sizes: NDArray
    centers: NDArray
    squared_distances: NDArray  # From each row to its cluster's centre.


def dispersion(X: Table, labels: NDArray) -> Dispersion:
    """The centres of the clusters, and how far the rows lie from them."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    block, centers, squared = as_block(X), np.zeros((len(sizes), X.shape[1])), np.empty(len(codes))
    _add_to_clusters(block, codes, centers)
    centers /= sizes[:, None]
    tasks = plan(len(codes), SCALAR + STREAMED * X.size / len(codes))
    _measure_to_centers(tasks, block, codes, centers, row_norms(centers, squared=True), squared)
    return Dispersion(codes, sizes, centers, squared)


@kernel
def _add_to_clusters(X: Block, codes: NDArray, sums: NDArray) -> None:
    for i in range(len(codes)):
        add_row(X, i, 1.0, sums[codes[i]])


@parallel_kernel
def _measure_to_centers(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    codes: NDArray,
    centers: NDArray,
    norms: NDArray,
    out: NDArray,
) -> None:
    for i in range(start, stop):
        out[i] = exact_square(X, i, centers, norms, codes[i])


def as_float_rows(X: ArrayLike, clusterer: BaseEstimator | None = None) -> Table:
    """Under Gower's distance, the rows hold a number for each category.

    A mixture takes gaps that no distance does. They are filled without regard to the groups.
    """
    metric = getattr(clusterer, "metric", None)
    if metric == "gower":
        X = encode_columns(X, gower_params(clusterer, X))
    table = to_table(X)
    if isinstance(clusterer, DensityMixin) and get_tags(clusterer).input_tags.allow_nan:
        table = without_gaps(table)
    finite = "allow-nan" if metric in ALLOW_MISSING else True
    return check_array(
        table, "csr", dtype=float_type(table.dtype), ensure_all_finite=finite, input_name="X"
    )


def without_gaps(table: Table) -> Table:
    """With each column's mean in place of NaN."""
    if not np.isnan(table if isinstance(table, np.ndarray) else table.data).any():
        return table
    imputer = SimpleImputer(keep_empty_features=True).set_output(transform="default")
    return imputer.fit_transform(table)


def gower_params(clusterer: BaseEstimator, X: ArrayLike) -> dict[str, object]:
    if hasattr(clusterer, "effective_metric_params_"):
        return clusterer.effective_metric_params_
    return {**describe_columns(X), **(clusterer.metric_params or {})}


def reduce_distances(
    X: Table, metric: Metric, reduce: Callable[[NDArray, NDArray], NDArray]
) -> NDArray:
    """`reduce(distances, rows)` for each block of rows, given their distances to all the rows."""
    n_rows = X.shape[0]
    if metric.name != "precomputed":
        points = prepare(X, metric)
        packed = points.packed()

    def block(start: int, stop: int) -> NDArray:
        if metric.name == "precomputed":
            return reduce(X[start:stop].clip(min=0), np.arange(start, stop))
        return reduce(distances(points.take(slice(start, stop)), packed), np.arange(start, stop))

    row_cost = MULTIPLY_ADD * X.size + SCALAR * n_rows
    most = BLOCK_ENTRIES // n_rows
    size = plan(n_rows, row_cost, overhead=PYTHON_CALL, multiple=TILE_ROWS, most=most).size
    with own_threads():
        return np.concatenate(parallel_ranges(block, n_rows, size))


def calinski_harabasz(X: Table, labels: NDArray) -> float:
    """(B / (K - 1)) / (W / (n - K)), for the sums of squares between and within clusters."""
    codes, sizes, centers, squared = dispersion(X, labels)
    between = sizes @ row_norms(centers - np.average(centers, axis=0, weights=sizes), squared=True)
    if between == 0:
        return 0.0
    within = max(squared.sum(), between * np.finfo(float).eps ** 2)  # Clusters of equal rows.
    return float(between / (len(sizes) - 1) / (within / (len(codes) - len(sizes))))


def davies_bouldin(X: Table, labels: NDArray) -> float:
    """The mean over clusters i of max_j (r_i + r_j) / |c_i - c_j|, for mean radii r."""
    codes, sizes, centers, squared = dispersion(X, labels)
    radii = np.bincount(codes, np.sqrt(squared)) / sizes

    def largest_ratios(pairwise: NDArray, own: NDArray) -> NDArray:
        pairwise[range(len(own)), own] = np.inf
        radius_sums = radii[own, None] + radii
        return np.divide(
            radius_sums, pairwise, out=np.full_like(pairwise, np.inf), where=pairwise > 0
        ).max(axis=1)

    return float(reduce_distances(centers, EUCLIDEAN, largest_ratios).mean())


def silhouettes(X: Table, labels: NDArray, metric: Metric) -> NDArray:
    """Each row's silhouette. Like a row alone in its cluster, a row of noise has 0."""
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    _, starts, codes, sizes = np.unique_all(labels[order])

    def of_block(pairwise: NDArray, rows: NDArray) -> NDArray:
        positions, own = np.arange(len(rows)), codes[rows]
        pairwise[positions, rows] = 0
        means = np.add.reduceat(pairwise, starts, axis=1) / sizes
        means[positions, own] *= sizes[own] / np.maximum(sizes[own] - 1, 1)
        return np.where(sizes[own] > 1, silhouettes_from_means(means, own), 0)

    if metric.name == "precomputed":
        check_square_distances(X)
        check_distance_matrix(X)
    values = np.zeros(len(labels))
    by_cluster = X[np.ix_(order, order)] if metric.name == "precomputed" else X[order]
    values[order] = reduce_distances(by_cluster.astype(float, copy=False), metric, of_block)
    return values


def held_out_silhouettes(D: NDArray, labels: NDArray, fitted_labels: NDArray) -> NDArray:
    """The silhouettes of new rows, from their distances to the rows that made the clusters."""
    columns, sizes = np.arange(len(fitted_labels)), np.bincount(fitted_labels)
    averaging = sparse.csr_array((1 / sizes[fitted_labels], (columns, fitted_labels)))
    return silhouettes_from_means((D @ averaging).clip(min=0), labels)


def silhouettes_from_means(means: NDArray, own: NDArray) -> NDArray:
    """(b - a) / max(a, b), from each row's mean distance to each cluster."""
    is_own = own[:, None] == np.arange(means.shape[1])
    a, b = means[is_own], means.min(axis=1, where=~is_own, initial=np.inf)
    return np.divide(b - a, np.maximum(a, b), out=np.zeros_like(a), where=a != b)


def check_square_distances(X: Table) -> None:
    if sparse.issparse(X):
        raise ValueError(
            "The index needs the distance between every two rows, but X is a sparse graph. "
            "Pass a dense matrix of distances."
        )
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            "The index needs the distances among the rows that it measures, but the "
            f"precomputed X has shape {X.shape}. In a search, score on all rows with "
            "cv=[(rows, rows)], or use LinkageClustering, which can place new rows."
        )


def is_trivial(labels: NDArray) -> bool:
    """Whether, noise aside, the rows are all in one cluster or each in its own."""
    clustered = labels[labels >= 0]
    return not 1 < len(np.unique(clustered)) < len(clustered)
