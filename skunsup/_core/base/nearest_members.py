"""Distances from new rows to the members of the fitted clusters.

Many dense Euclidean rows search for their nearest members. Otherwise every pair is measured.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, as_dense, as_table, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.kernels import Kind, distance_tile
from skunsup._core.metrics.library import ANGULAR, takes_table
from skunsup._core.metrics.pairs import Measured
from skunsup._core.metrics.pairwise import Points, prepare
from skunsup._core.metrics.precomputed import check_distances
from skunsup._core.neighbors.search import nearest
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline, kernel

_SEARCH_ROWS, _SEARCH_ENTRIES = 512, 2**16  # So many new rows, and members, repay a search.
_BLOCK_ROWS, _BLOCK_PAIRS = 192, 2**17  # Of a block of distances.
_PANELS_TOGETHER = 4  # Of new rows, which share one reading of the members.


class Clustering(NamedTuple):
    members: Points | None  # None where new rows come as their distances to the members.
    labels: NDArray
    sizes: NDArray


def nearest_members(rows: Rows, clustering: Clustering) -> NDArray:
    """Each row's distance to the nearest member of each cluster."""
    (members, labels, sizes), tail = clustering, (len(clustering.sizes),)
    if not len(sizes):
        return rows.fill(lambda block, out: None, tail=tail, dtype=rows.dtype)  # It checks them.
    if members and _suits_search(rows, members, len(sizes)):
        parts = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
        step, blocks = _search_each, rows.in_large_blocks(row_entries=rows.shape[1])
        return blocks.fill(step, members, parts, tail=tail, dtype=rows.dtype)
    return _cut(rows, clustering).fill(_scan_distances, clustering, tail=tail, dtype=rows.dtype)


def nearest_cluster(rows: Rows, clustering: Clustering, limit: float = np.inf) -> NDArray:
    """The lowest, where several are as near, and -1 where none is within `limit`."""
    members, labels, _ = clustering
    if members and _suits_search(rows, members, 1):
        order = np.argsort(labels, kind="stable")  # A search takes the first of tied members.
        blocks = rows.in_large_blocks(row_entries=rows.shape[1])
        ordered = members.take(order), labels[order]
        return blocks.fill(_search_all, *ordered, limit, tail=(), dtype=np.int64)
    return _cut(rows, clustering).fill(_scan_labels, clustering, limit, tail=(), dtype=np.int64)


def _suits_search(rows: Rows, members: Points, n_searches: int) -> bool:
    n_entries = members.n_rows / n_searches * (rows.shape[1] + 64)
    is_large = rows.shape[0] >= _SEARCH_ROWS and n_entries >= _SEARCH_ENTRIES
    return is_large and Measured(members).has_coordinates


def _search_each(block: Block, out: NDArray, members: Points, parts: list[NDArray]) -> None:
    queries = like_members(block, members)
    for k, part in enumerate(parts):
        out[:, k] = nearest(queries, members.take(part), 1).distances[:, 0]


def _search_all(block: Block, out: NDArray, members: Points, labels: NDArray, limit: float) -> None:
    queries = like_members(block, members)
    indices, distances = nearest(queries, members, 1)
    out[:] = labels[indices[:, 0]]
    out[queries.blank] = 0  # It is at distance 1 from all, which rounding must not upset.
    out[np.where(queries.blank, 1, distances[:, 0]) > limit] = -1


def like_members(block: Block, members: Points) -> Points:
    is_sparse = sparse.issparse(members.rows)
    return prepare(
        sparse.csr_array(as_table(block)) if is_sparse else as_dense(block), members.metric
    )


def _cut(rows: Rows, clustering: Clustering) -> Rows:
    if clustering.members and Measured(clustering.members).is_dense_sum:
        return rows.in_large_blocks(row_entries=rows.shape[1] + len(clustering.sizes))
    return rows.recut(_BLOCK_ROWS)


def _scan_distances(block: Block, out: NDArray, clustering: Clustering) -> None:
    out[:] = _scan(block, clustering).T


def _scan_labels(block: Block, out: NDArray, clustering: Clustering, limit: float) -> None:
    least = _scan(block, clustering)
    out[:] = np.where(least.min(axis=0) > limit, -1, least.argmin(axis=0))


def _scan(block: Block, clustering: Clustering) -> NDArray:
    """For each cluster and row: the least distance to a member."""
    members, labels, shape = (
        clustering.members,
        clustering.labels,
        (len(clustering.sizes), block.shape[0]),
    )
    least = np.full(shape, np.inf)
    labels, step = read_only(labels), _BLOCK_PAIRS // max(16, block.shape[0])
    if members is None:
        check_distances(block)
        for i in range(0, len(labels), step):
            distances = np.maximum(block[:, i : i + step].T, 0, dtype=np.float64, order="C")
            _reduce_block(distances, labels[i : i + step], least)
        return least

    pairs, queries = Measured(members), like_members(block, members)
    if pairs.is_dense_sum and Measured(queries).is_dense_sum:
        Y, X, width = read_only(queries.rows), read_only(members.rows), panel_width(np.float64)
        tasks = plan(len(Y), MULTIPLY_ADD * len(X) * (X.shape[1] + 8), multiple=width)
        panels_shape = n_threads_for(tasks), _PANELS_TOGETHER, X.shape[1], width
        panels = zeros_per_thread(panels_shape, float)
        factor = 0.5 if members.metric.name in ANGULAR else 1.0
        _measure_and_reduce(tasks, Y, X, panels, pairs.kind, factor, labels, least)
    else:
        # A function of a table also measures the members against each other.
        targets, step = queries.packed(), _BLOCK_ROWS if takes_table(members.metric) else step
        for i in range(0, len(labels), step):
            costs = pairs.block(members.take(slice(i, i + step)), targets)
            _reduce_block(costs, labels[i : i + step], least)
    return np.sqrt(least, out=least) if pairs.is_squared else least


@kernel
def _reduce_block(costs: NDArray, labels: NDArray, least: NDArray) -> None:
    for i in range(len(labels)):
        for j in range(0, costs.shape[1], v.lanes(costs)):
            cost = v.load_first(costs, (i, j), costs.shape[1] - j)
            _reduce(cost, labels[i], j, least)


@parallel_kernel
def _measure_and_reduce(
    start: int,
    stop: int,
    thread: int,
    Y: NDArray,
    X: NDArray,
    all_panels: NDArray,
    kind: Kind,
    factor: float,
    labels: NDArray,
    least: NDArray,
) -> None:
    """For new rows Y, which lie across the lanes, and members X."""
    panels, width = slot_of(all_panels, thread), all_panels.shape[3]
    for first in range(start, stop, _PANELS_TOGETHER * width):
        count = min(_PANELS_TOGETHER * width, stop - first)
        for i in range(count):
            panel, lane = panels[i // width], np.uint64(i % width)
            for j in range(Y.shape[1]):
                panel[j, lane] = Y[first + i, j]
        for top in range(0, len(X), TILE_ROWS):
            for p in range((count + width - 1) // width):
                tile = distance_tile(X, tile_rows(top, len(X)), panels[p], kind)
                for r in range(min(TILE_ROWS, len(X) - top)):
                    row = first + p * width
                    _reduce(tile[r] * factor, labels[top + r], row, least)


@inline
def _reduce(cost: Vector, k: int, j: int, least: NDArray) -> None:
    """Count a member of cluster k for the rows from j on."""
    left = least.shape[1] - j
    v.store_first(least, (k, j), left, v.minimum(cost, v.load_first(least, (k, j), left, cost)))
