"""Measures of how tight and how far apart the clusters of a partition are.

scikit-learn's Calinski-Harabasz and Davies-Bouldin scores refuse sparse rows, so those two are
computed here, from the same spread that the gap statistic needs.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import pairwise_distances_chunked, silhouette_samples
from sklearn.utils import check_array, gen_batches
from sklearn.utils.extmath import row_norms

# For each block of distances, in MiB. scikit-learn's default of 1,024 is no faster.
WORKING_MEMORY = 32
ROWS_PER_BLOCK = 1024


class Spread(NamedTuple):
    members: NDArray  # Each row's cluster, numbered from 0 without gaps.
    sizes: NDArray
    centers: NDArray
    squared: NDArray  # Each row's squared distance to its cluster's centre.


def spread_of(X: Any, labels: NDArray) -> Spread:
    """The centres of the clusters of float64 rows, and how far the rows lie from them."""
    _, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.arange(len(members))
    centers = sparse.csr_array((1 / sizes[members], (members, rows))) @ X
    if sparse.issparse(X):  # Subtracting the centres would fill the rows in.
        centers = centers.toarray()
        entries = X.tocoo()
        products = entries.data * centers[members[entries.row], entries.col]
        cross = np.bincount(entries.row, products, minlength=len(rows))
        squared = row_norms(X, squared=True) - 2 * cross + row_norms(centers, squared=True)[members]
    else:
        blocks = gen_batches(len(rows), ROWS_PER_BLOCK)
        squared = np.concatenate(
            [row_norms(X[block] - centers[members[block]], squared=True) for block in blocks]
        )
    return Spread(members, sizes, centers, squared.clip(min=0))


def as_float_rows(X: Any) -> Any:
    X = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def calinski_harabasz(X: Any, labels: NDArray) -> float:
    members, sizes, centers, squared = spread_of(X, labels)
    between = sizes @ row_norms(centers - np.average(centers, axis=0, weights=sizes), squared=True)
    if between == 0:
        return 0.0
    within = max(squared.sum(), between * np.finfo(float).eps)  # Clusters of equal rows.
    return float(between / (len(sizes) - 1) / (within / (len(members) - len(sizes))))


def davies_bouldin(X: Any, labels: NDArray) -> float:
    members, sizes, centers, squared = spread_of(X, labels)
    radii = np.bincount(members, np.sqrt(squared)) / sizes

    def worst_overlap(apart: NDArray, start: int) -> NDArray:
        own = np.arange(start, start + len(apart))
        apart[own - start, own] = np.inf
        reach = radii[own, None] + radii
        return np.divide(reach, apart, out=np.full_like(apart, np.inf), where=apart > 0).max(axis=1)

    blocks = pairwise_distances_chunked(
        centers - centers.mean(axis=0), reduce_func=worst_overlap, working_memory=WORKING_MEMORY
    )
    return float(np.concatenate(list(blocks)).mean())


def silhouettes(X: Any, labels: NDArray, *, metric: Any, **metric_params: Any) -> NDArray:
    """Each row's silhouette. Like a row alone in its cluster, a row of noise has 0."""
    X = as_float_rows(X)
    clustered = labels >= 0
    if metric == "precomputed":
        check_square_distances(X)
    if not clustered.all():
        X = X[np.ix_(clustered, clustered)] if metric == "precomputed" else X[clustered]
    if metric == "euclidean" and not sparse.issparse(X):
        X = X - X.mean(axis=0)  # scikit-learn's formula loses its digits to an offset.
    values = np.zeros(len(labels))
    with config_context(working_memory=WORKING_MEMORY):
        values[clustered] = silhouette_samples(X, labels[clustered], metric=metric, **metric_params)
    return values


def check_square_distances(X: Any) -> None:
    if sparse.issparse(X):
        raise ValueError(
            "The silhouette needs the distance between every two rows, but X is a sparse graph. "
            "Pass a dense matrix of distances."
        )
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            "The silhouette needs the distances among the rows that it measures, but the "
            f"precomputed X has shape {X.shape}. In a search, score on all rows with "
            "cv=[(rows, rows)], or use LinkageClustering's own score."
        )


def is_trivial(labels: NDArray) -> bool:
    """Whether, noise aside, the rows are all in one cluster or each in its own."""
    clustered = labels[labels >= 0]
    return not 1 < len(np.unique(clustered)) < len(clustered)
