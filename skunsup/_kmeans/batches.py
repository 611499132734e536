"""Lloyd's two steps for one batch of a stream.

Sparse rows can hold far fewer entries than the dense centres, and passes over the centres are then
the whole cost. So these steps keep no bounds, and make no table of sums for such rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, add_row, read_only, stored_values
from skunsup._core.data.rows import LocalRows
from skunsup._core.neighbors.nearest import exact_square, write_nearest
from skunsup._core.neighbors.screen import PANEL_MULTIPLE, frame_around, make_screen
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline
from skunsup._kmeans.sampling import dot_cost
from skunsup._kmeans.sums import ClusterSums, anchors_at, tally
from skunsup._kmeans.weighted_rows import WeightedRows


class Means(NamedTuple):
    """Exact means, as float32 would round a late batch away."""

    centres: NDArray  # As published.
    residuals: NDArray  # The means less the centres, or no rows if those are the same.
    norms: NDArray | None = None  # The centres', squared.

    def exact(self, which: NDArray | slice | int = slice(None)) -> NDArray:
        some = self.centres[which].astype(np.float64, copy=False)
        return some + self.residuals[which] if len(self.residuals) else some

    def replace(self, data: WeightedRows, which: NDArray, means: NDArray) -> None:
        """Write into the result of a `blend`."""
        old = Means(self.centres[which], self.residuals[:0])
        for own, new in zip(self, blend(data, old, np.zeros(len(which)), means)[0], strict=True):
            if own is not None and len(own):
                own[which] = new


class _Assignment(NamedTuple):
    labels: NDArray
    totals: NDArray  # Each cluster's mass, number of rows with any weight, and inertia.


class _Members(NamedTuple):
    """Cluster k has the rows from `starts[k]` to `starts[k + 1]` of the list."""

    X: Csr
    rows: NDArray
    weights: NDArray  # Of X's rows.
    starts: NDArray


class Batch:
    """Rows at their nearest centres."""

    def __init__(self, data: WeightedRows, means: Means) -> None:
        self.data, self.centres = data, read_only(means.centres)
        self.assignments = data.rows.keep(_assign, data.weights, self.centres, means.norms)
        self.mass, self.n_rows, self.inertias = data.rows.states().sum(_totals, self.assignments)

    def sums(self, chosen: NDArray) -> tuple[ClusterSums, NDArray]:
        """Of the clusters in the mask, and their anchors."""
        rows, slots = self.data.rows, np.where(chosen, chosen.cumsum() - 1, -1).astype(np.int32)
        anchors = anchors_at(self.centres[chosen].astype(np.float64), rows.is_sparse)
        table = rows.sum(_tally, self.assignments, self.data.weights, slots, anchors)
        return ClusterSums(table), anchors

    def means(self, chosen: NDArray) -> NDArray:
        sums, anchors = self.sums(chosen)
        return sums.means(anchors, self.centres[chosen])

    def blend(self, old: Means, shares: NDArray) -> tuple[Means, NDArray]:
        """Like `blend`, with the means of these rows."""
        rows = self.data.rows
        if not (
            rows.is_sparse and isinstance(rows, LocalRows) and rows.block_rows >= rows.shape[0]
        ):
            return blend(self.data, old, shares, self.means(np.ones(len(shares), bool)))
        factors = (1 - shares) / np.where(self.mass > 0, self.mass, 1)
        members = rows.sum(_members, self.assignments, self.data.weights, factors)
        return blend(self.data, old, shares, None, members)


def blend(
    data: WeightedRows,
    old: Means,
    shares: NDArray,
    others: NDArray | None = None,
    members: _Members | None = None,
) -> tuple[Means, NDArray]:
    """mean = share * old mean + (1 - share) * other mean + the weighted sum of the members.

    Also return each |mean - old mean|^2.
    """
    shape, none = old.centres.shape, np.empty((0, old.centres.shape[1]))
    means, squares = np.empty(shape), np.empty((2, shape[0]))
    is_exact = data.dtype == np.float64 and not data.spherical
    centres = none if is_exact else np.empty(shape, data.dtype)
    members = members or _no_members(shape, data.rows.dtype)
    cost = 8 * STREAMED * shape[1] + SCALAR * len(members.X.data) / shape[0]
    inputs = *map(read_only, old[:2]), shares, none if others is None else others, members
    _blend(plan(shape[0], cost), *inputs, data.spherical, means, centres, squares)
    steps, norms = squares
    return Means(means, none, norms) if is_exact else Means(centres, means, norms), steps


def _assign(block: Block, weights: NDArray, centres: NDArray, norms: NDArray | None) -> _Assignment:
    (n_rows, n_features), n_clusters = block.shape, len(centres)
    labels, squares = np.full(n_rows, -1, np.int32), np.empty(n_rows)
    # To measure every pair may cost less than to lay the centres out for the screen.
    n_terms, is_sparse = stored_values(block).size * n_clusters, isinstance(block, Csr)
    if not is_sparse or 3 * n_terms > n_features * (n_clusters + PANEL_MULTIPLE):
        # The longest centre shows the range of sparse rows' frame, which saves two passes.
        some = centres[[norms.argmax()]] if is_sparse and norms is not None else centres
        screen = make_screen(centres, block, frame_around(some, block.dtype, is_sparse))
        write_nearest(block, screen, labels)
        norms, n_clusters = screen.norms, 1
    elif norms is None:
        norms = np.einsum("ij,ij->i", centres, centres, dtype=np.float64)
    tasks = plan(n_rows, n_clusters * dot_cost(block))
    _measure_rows(tasks, block, read_only(centres), read_only(norms), labels, squares)
    terms = weights, weights > 0, weights * squares
    return _Assignment(labels, np.array([np.bincount(labels, t, len(centres)) for t in terms]))


def _totals(assignment: _Assignment) -> NDArray:
    return assignment.totals


def _tally(
    block: Block, assignment: _Assignment, weights: NDArray, slots: NDArray, anchors: NDArray
) -> NDArray:
    return tally(block, slots[assignment.labels], weights, anchors)


def _members(block: Csr, assignment: _Assignment, weights: NDArray, factors: NDArray) -> _Members:
    labels = assignment.labels
    rows = labels.argsort(kind="stable")
    starts = labels[rows].searchsorted(np.arange(len(factors) + 1))
    return _Members(block, rows, weights * factors[labels], starts)


def _no_members(shape: tuple[int, int], dtype: np.dtype) -> _Members:
    X = Csr(read_only([], dtype), read_only([], np.int32), read_only([], np.int64), shape)
    return _Members(X, np.empty(0, np.intp), np.empty(0), np.zeros(shape[0] + 1, np.intp))


@parallel_kernel
def _measure_rows(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    centres: NDArray,
    norms: NDArray,
    labels: NDArray,
    squares: NDArray,
) -> None:
    """Each row's squared distance to its centre. A label of -1 first becomes the nearest."""
    for i in range(start, stop):
        first, last = (0, len(centres)) if labels[i] < 0 else (labels[i], labels[i] + 1)
        for k in range(first, last):
            squared = exact_square(X, i, centres, norms, k)
            if k == first or squared < squares[i]:
                labels[i], squares[i] = k, squared


@parallel_kernel
def _blend(
    start: int,
    stop: int,
    thread: int,
    old_centres: NDArray,
    old_residuals: NDArray,
    shares: NDArray,
    others: NDArray,
    members: _Members,
    spherical: bool,
    means: NDArray,
    centres: NDArray,
    squares: NDArray,
) -> None:
    """If there are `centres` to write, the `means` end as the residuals."""
    n, zero = means.shape[1], v.splat(means, 0.0)
    for k in range(start, stop):
        share, steps, norm = shares[k], zero, zero
        for j in range(0, n, v.lanes(zero)):
            old = _load_mean(old_centres, old_residuals, k, j)
            other = v.load_first(others, (k, j), n - j) if len(others) and share < 1 else zero
            v.store_first(means, (k, j), n - j, v.fma(old - other, share, other))
        for position in range(members.starts[k], members.starts[k + 1]):
            i = members.rows[position]
            add_row(members.X, i, members.weights[i], means[k])
        for j in range(0, n, v.lanes(zero)):
            mean = v.load_first(means, (k, j), n - j)
            step = mean - _load_mean(old_centres, old_residuals, k, j)
            steps, norm = v.fma(step, step, steps), v.fma(mean, mean, norm)
        if len(centres):
            scale, norm = 1 / math.sqrt(v.total(norm)) if spherical else 1.0, zero
            for j in range(0, n, v.lanes(zero)):
                mean = v.load_first(means, (k, j), n - j)
                # Rows that cancel have no direction.
                new = (
                    mean * scale
                    if scale < np.inf
                    else v.load_first(old_centres, (k, j), n - j, zero)
                )
                new = v.convert(v.convert(new, centres), zero)
                v.store_first(centres, (k, j), n - j, new)
                v.store_first(means, (k, j), n - j, mean - new)
                norm = v.fma(new, new, norm)
        squares[0, k], squares[1, k] = v.total(steps), v.total(norm)


@inline
def _load_mean(centres: NDArray, residuals: NDArray, k: int, j: int) -> Vector:
    left = centres.shape[1] - j
    centre = v.load_first(centres, (k, j), left, v.splat(residuals, 0.0))
    return centre + v.load_first(residuals, (k, j), left) if len(residuals) else centre
