"""Weighted sums over each cluster's rows, in float64."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, add_row, is_dense, read_only, stored_values
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import SCALAR, STREAMED, Tasks, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import by_type, inline

_PADDING = 8  # Whole vectors of float64 on every processor.
MASS, N_ROWS, INERTIA, N_ARRIVALS, OFFSETS = 0, 1, 2, 3, _PADDING  # The columns of a table.
_PARTS_ENTRIES = 2**16  # Of all the partial tables together, which one thread adds up.
_SHORT_ROW = 64
_AHEAD = 256  # Entries that are being fetched. The rows of a few clusters lie far apart.
_NO_LABELS, _NO_VALUES = np.empty(0, np.int32), np.empty(0)


class ClusterSums(NamedTuple):
    """A view of the table that `tally` and `measure` return. Tables of other rows add up.

    Dense rows are summed as offsets from an anchor near their mean, so that nothing cancels. That
    would fill sparse rows in, so their anchors are zero.
    """

    table: NDArray

    @property
    def mass(self) -> NDArray:
        return self.table[:, MASS]

    @property
    def n_rows(self) -> NDArray:
        """With any weight. Unlike the mass, it returns exactly to zero as rows leave."""
        return self.table[:, N_ROWS]

    @property
    def inertia(self) -> NDArray:
        return self.table[:, INERTIA]

    def means(self, anchors: NDArray, otherwise: NDArray) -> NDArray:
        """Each cluster's mean, or its row of `otherwise` if it is empty."""
        is_empty = self.mass <= 0
        offsets = self.table[:, OFFSETS : OFFSETS + anchors.shape[1]]
        means = offsets * (1 / np.where(is_empty, 1, self.mass))[:, None]
        means += anchors
        means[is_empty] = otherwise[is_empty]
        return means


def table_shape(n_clusters: int, n_features: int) -> tuple[int, int]:
    return n_clusters, OFFSETS + n_features + -n_features % _PADDING


def anchors_at(points: NDArray, is_sparse: bool) -> NDArray:
    return np.zeros(points.shape) if is_sparse else points.copy()


def tally(
    block: Block,
    labels: NDArray,
    weights: NDArray,
    anchors: NDArray,
    previous: NDArray = _NO_LABELS,
    n_changed: int | None = None,
) -> NDArray:
    """The sums, or their change since the `previous` labels. A label of -1 is in no cluster."""
    share = 1.0 if n_changed is None else n_changed / block.shape[0]
    return _table(block, labels, previous, weights, anchors, _NO_VALUES, _NO_VALUES, share)


def measure(
    block: Block,
    labels: NDArray,
    weights: NDArray,
    centres: NDArray,
    norms: NDArray | None = None,
    squares: NDArray | None = None,
) -> NDArray:
    """The sums, anchored at the centres, and the inertias. `norms` are the centres', squared.

    `squares` receives the squared distance from each row that has any weight to its centre.
    """
    norms = np.einsum("ij,ij->i", centres, centres) if norms is None else norms
    squares = _NO_VALUES if squares is None else squares
    return _table(block, labels, _NO_LABELS, weights, centres, norms, squares, 1.0)


def _table(
    block: Block,
    labels: NDArray,
    previous: NDArray,
    weights: NDArray,
    anchors: NDArray,
    norms: NDArray,
    squares: NDArray,
    share: float,
) -> NDArray:
    shape, is_sparse = table_shape(*anchors.shape), isinstance(block, Csr)
    share = power_of_two_above(share)  # Iterations then share their plans.
    tasks, sizes = _plan(block.shape[0], stored_values(block).size, is_sparse, *shape, share)
    parts = np.empty((-(-block.shape[0] // sizes[0]), *shape))
    weights = read_only(weights[:1] if weights.strides == (0,) else weights)
    moves = empty_per_thread((n_threads_for(tasks), 512), np.int64)
    inputs = block, labels, previous, weights, anchors, norms
    _add_rows(tasks, *sizes, *inputs, squares, moves, parts)
    return parts[0] if len(parts) == 1 else np.add.reduce(parts)


@functools.lru_cache(maxsize=64)
def _plan(
    n_rows: int, n_entries: int, is_sparse: bool, n_clusters: int, width: int, share: float
) -> tuple[Tasks, tuple[int, int]]:
    """Cut the rows as far as their partial tables pay, and then the clusters. Give both sizes."""
    entry_cost = 3 * SCALAR if is_sparse else 3 * STREAMED
    # A row that changes cluster is added twice, and is far from the last one in memory.
    row_cost = min(4 * share, 1) * (8 * SCALAR + entry_cost * n_entries / n_rows)
    parts = plan(n_rows, row_cost + STREAMED, overhead=n_clusters * width * SCALAR)
    most_parts = max(int(max(_PARTS_ENTRIES, share * n_rows)) // (n_clusters * width), 1)
    most_parts = max(most_parts, 32 // n_clusters)  # A few clusters cannot fill the cores.
    parts = parts._replace(size=max(parts.size, -(-n_rows // most_parts)))
    cluster_cost = row_cost * parts.size / n_clusters + width * STREAMED
    ranges = plan(n_clusters, cluster_cost, overhead=parts.size * STREAMED / 4)
    # Short rows take several times as long to read if they are picked out by their clusters.
    most_ranges = -(-(16 if width < _SHORT_ROW and share >= 1 else 64) // parts.n_tasks)
    ranges = ranges._replace(size=max(ranges.size, -(-n_clusters // most_ranges)))
    tasks = plan(parts.n_tasks * ranges.n_tasks, ranges.size * cluster_cost)
    return tasks, (parts.size, ranges.size)


@parallel_kernel
def _add_rows(
    start: int,
    stop: int,
    thread: int,
    part_size: int,
    range_size: int,
    X: Block,
    labels: NDArray,
    previous: NDArray,
    weights: NDArray,
    anchors: NDArray,
    norms: NDArray,
    squares: NDArray,
    all_moves: NDArray,
    parts: NDArray,
) -> None:
    """An item is a range of rows and a range of clusters. One weight stands for equal ones."""
    n_ahead, n_ranges = 3 + _AHEAD // parts.shape[2], (len(anchors) - 1) // range_size + 1
    moves = slot_of(all_moves, thread)
    for item in range(start, stop):
        part, first = item // n_ranges, item % n_ranges * range_size
        table, last = parts[part], min(first + range_size, len(anchors))
        for cluster in range(first, last):
            for j in range(0, table.shape[1], v.lanes(table)):
                v.store(table, (cluster, j), v.splat(table, 0.0))
        top, end = part * part_size, min((part + 1) * part_size, X.shape[0])
        while top < end:
            n_moves, top = _list_moves(labels, previous, first, last, top, end, moves)
            for position in range(n_moves):
                _prefetch_row(X, moves[min(position + n_ahead, n_moves - 1)] >> 1)
                i, leaves = np.uint64(moves[position] >> 1), moves[position] & 1
                weight = weights[min(i, np.uint64(len(weights) - 1))]
                if weight > 0:
                    k, sign = np.uint64(previous[i] if leaves else labels[i]), 1.0 - 2 * leaves
                    _add_offset(X, np.intp(i), sign * weight, anchors[k], table[k, OFFSETS:])
                    table[k, MASS] += sign * weight
                    table[k, N_ROWS] += sign
                    table[k, N_ARRIVALS] += 1 - leaves
                    if len(norms):
                        squared = exact_square(X, np.intp(i), anchors, norms, np.intp(k))
                        table[k, INERTIA] += weight * squared
                        if len(squares):
                            squares[i] = squared


@inline
def _list_moves(
    labels: NDArray, previous: NDArray, first: int, last: int, top: int, end: int, out: NDArray
) -> tuple[int, int]:
    """List 2 i for a row i that joins one of the clusters, and 2 i + 1 for one that leaves.

    Return how many there are, and the row to go on from once the list is full.
    """
    n_moves, n_lanes = 0, v.lanes(labels)
    while top < end and n_moves + 2 * n_lanes <= len(out):
        new = v.load_first(labels, top, end - top)
        old = v.load_first(previous, top, end - top) if len(previous) else v.splat(new, -1)
        changed = (new != old) & (v.iota(new) < end - top)
        found = v.bits(changed & (new >= first) & (new < last))
        found |= v.bits(changed & (old >= first) & (old < last)) << n_lanes
        while found:
            bit = v.lowest_bit(found)
            out[np.uint64(n_moves)] = 2 * (top + (bit & n_lanes - 1)) + (bit >= n_lanes)
            n_moves, found = n_moves + 1, found & found - 1
        top += n_lanes
    return n_moves, top


@by_type
def _prefetch_row(X: Block, i: int) -> Callable[..., None]:
    def dense(X: Block, i: int) -> None:
        for j in range(0, min(X.shape[1], 1024), 16 if v.is_single(X) else 8):
            v.prefetch(X, (i, j))  # The hardware follows on through a longer row.
        v.prefetch(X, (i, X.shape[1] - 1))  # A row seldom starts on a cache line.

    def sparse(X: Block, i: int) -> None:
        v.prefetch(X.data, X.indptr[i])
        v.prefetch(X.indices, X.indptr[i])

    return dense if is_dense(X) else sparse


@by_type
def _add_offset(
    X: Block, i: int, weight: float, anchor: NDArray, out: NDArray
) -> Callable[..., None]:
    def dense(X: Block, i: int, weight: float, anchor: NDArray, out: NDArray) -> None:
        for j in range(0, len(anchor), v.lanes(out)):
            left = len(anchor) - j
            offset = v.load_first(X, (i, j), left, out) - v.load_first(anchor, j, left)
            v.store(out, j, v.fma(offset, weight, v.load(out, j)))

    return dense if is_dense(X) else lambda X, i, weight, anchor, out: add_row(X, i, weight, out)
