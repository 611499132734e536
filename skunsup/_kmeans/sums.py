"""Weighted sums over each cluster's rows, in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, add_row, is_dense, read_only, stored_values
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.parallel.kernels import parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import by_type

_PADDING = 8  # Whole vectors of float64 on every processor.
MASS, N_ROWS, INERTIA, N_ARRIVALS, OFFSETS = 0, 1, 2, 3, _PADDING  # The columns of a table.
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
    """The rows are cut as far as their partial tables pay, and then the clusters are."""
    n_rows, (n_clusters, width) = block.shape[0], table_shape(*anchors.shape)
    entry_cost = 2 * SCALAR if isinstance(block, Csr) else STREAMED
    row_cost = share * (4 * SCALAR + entry_cost * stored_values(block).size / n_rows)
    slabs = plan(n_rows, row_cost + STREAMED, overhead=n_clusters * width * STREAMED)
    cluster_cost = row_cost * slabs.size / n_clusters + width * STREAMED
    ranges = plan(n_clusters, cluster_cost, overhead=slabs.size * STREAMED / 2)
    tasks = plan(slabs.n_tasks * ranges.n_tasks, ranges.size * cluster_cost)
    parts = np.empty((slabs.n_tasks, n_clusters, width))
    weights = read_only(weights[:1] if weights.strides == (0,) else weights)
    sizes = slabs.size, ranges.size
    _add_rows(tasks, *sizes, block, labels, previous, weights, anchors, norms, squares, parts)
    return sum_of_parts(parts) if len(parts) == 1 else sum_of_parts(parts).copy()


@parallel_kernel
def _add_rows(
    start: int,
    stop: int,
    thread: int,
    slab_size: int,
    range_size: int,
    X: Block,
    labels: NDArray,
    previous: NDArray,
    weights: NDArray,
    anchors: NDArray,
    norms: NDArray,
    squares: NDArray,
    parts: NDArray,
) -> None:
    """An item is a slab of rows and a range of clusters. One weight stands for equal ones."""
    for item in range(start, stop):
        slab, first = item % len(parts), item // len(parts) * range_size
        table, last = parts[slab], min(first + range_size, len(anchors))
        for k in range(first, last):
            for j in range(0, table.shape[1], v.lanes(table)):
                v.store(table, (k, j), v.splat(table, 0.0))
        end = min((slab + 1) * slab_size, X.shape[0])
        for top in range(slab * slab_size, end, v.lanes(labels)):
            new = v.load_first(labels, top, end - top)
            old = v.load_first(previous, top, end - top) if len(previous) else v.splat(new, -1)
            changed = (new != old) & (v.iota(new) < end - top)
            # The low half of the bits is for rows that arrive, and the high half for leavers.
            moves = v.bits(changed & (new >= first) & (new < last))
            moves |= v.bits(changed & (old >= first) & (old < last)) << v.lanes(labels)
            while moves:
                bit = v.lowest_bit(moves)
                moves &= moves - 1
                arrives, i = bit < v.lanes(labels), top + (bit & v.lanes(labels) - 1)
                weight = weights[np.uint64(min(i, len(weights) - 1))]
                if weight > 0:
                    k = np.uint64(labels[np.uint64(i)] if arrives else previous[np.uint64(i)])
                    sign = 1.0 if arrives else -1.0
                    _add_offset(X, i, sign * weight, anchors[k], table[k, OFFSETS:])
                    table[k, MASS] += sign * weight
                    table[k, N_ROWS] += sign
                    table[k, N_ARRIVALS] += arrives
                    if len(norms):
                        squared = exact_square(X, i, anchors, norms, k)
                        table[k, INERTIA] += weight * squared
                        if len(squares):
                            squares[i] = squared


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
