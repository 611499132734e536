"""Weighted sums of each feature within each cluster, from one pass over the rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Table, as_dense, entry, read_only, span
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import float_type
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.parallel.threads import own_threads
from skunsup._core.simd.jit import kernel

N_ORIGIN_ROWS = 9


class ClusterSums(NamedTuple):
    """Of the deviations x - origin, over the entries that are not missing."""

    origin: NDArray  # (n_features,)
    weights: NDArray  # (n_clusters, n_features)
    deviations: NDArray  # (n_clusters, n_features)
    squares: NDArray  # (n_features,), over all the clusters.


def numeric_sums(table: Table, codes: NDArray, weights: NDArray, n_clusters: int) -> ClusterSums:
    """`codes` are the rows' clusters. Rows of weight 0 are skipped, whatever their code."""
    rows = LocalRows(table, float_type(table.dtype))
    origin = typical_values(rows, np.flatnonzero(weights))
    cost_of_sums = 3 * SCALAR * n_clusters * rows.shape[1]
    rows = rows.planned(SCALAR * rows.entries_per_row, block_cost=cost_of_sums)
    with own_threads():
        sizes, stored, missing, deviations, squares = rows.sum(
            block_sums, rows.split(codes), rows.split(weights), origin, n_clusters
        )
    zeros = (sizes[:, None] - stored - missing).clip(min=0) * rows.is_sparse  # Those not stored.
    squares += zeros.sum(axis=0) * origin**2
    return ClusterSums(origin, stored + zeros, deviations - zeros * origin, squares)


def typical_values(rows: LocalRows, candidates: NDArray) -> NDArray:
    """Each column's median over a few rows. Sums about it lose no digits to an offset."""
    chosen = candidates[np.linspace(0, len(candidates) - 1, N_ORIGIN_ROWS).astype(int)]
    values = np.sort(as_dense(rows.take(chosen).whole()), axis=0)  # NaN is sorted last.
    middle = np.count_nonzero(~np.isnan(values), axis=0) // 2
    origin = values[middle, np.arange(values.shape[1])].astype(np.float64)
    for column in np.flatnonzero(np.isnan(origin)).tolist():
        origin[column] = np.fmin.reduce(as_dense_column(rows.table, column)[candidates])
    return np.nan_to_num(origin, posinf=0, neginf=0)


def as_dense_column(table: Table, column: int) -> NDArray:
    return table[:, column] if isinstance(table, np.ndarray) else table[:, [column]].toarray()[:, 0]


def block_sums(
    block: Block, codes: NDArray, weights: NDArray, origin: NDArray, n_clusters: int
) -> tuple[NDArray, ...]:
    stored, missing, deviations = np.zeros((3, n_clusters, len(origin)))
    sums = np.zeros(n_clusters), stored, missing, deviations, np.zeros(len(origin))
    add_rows(block, read_only(codes), read_only(weights), origin, *sums)
    return sums


@kernel
def add_rows(
    X: Block,
    codes: NDArray,
    weights: NDArray,
    origin: NDArray,
    sizes: NDArray,
    stored: NDArray,
    missing: NDArray,
    deviations: NDArray,
    squares: NDArray,
) -> None:
    for i in range(X.shape[0]):
        cluster, weight = np.uint64(codes[i]), weights[i]
        if weight == 0:
            continue
        sizes[cluster] += weight
        start, stop = span(X, i)
        for position in range(start, stop):
            j, value = entry(X, i, position)
            present = weight if value == value else 0.0
            deviation = value - origin[j] if value == value else 0.0
            stored[cluster, j] += present
            missing[cluster, j] += weight - present
            deviations[cluster, j] += weight * deviation
            squares[j] += weight * deviation * deviation


def category_sums(
    categories: NDArray, n_categories: int, codes: NDArray, weights: NDArray, n_clusters: int
) -> ClusterSums:
    """Those of a column of 0 and 1 for each category. A row of category -1 is missing in all."""
    shape = n_clusters + 1, n_categories + 1  # The first row and column take the codes of -1.
    cells = (codes + 1) * shape[1] + (categories + 1)
    counts = np.bincount(cells, weights, math.prod(shape)).reshape(shape)[1:, 1:]
    totals = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    return ClusterSums(np.zeros(n_categories), totals, counts, counts.sum(axis=0))
