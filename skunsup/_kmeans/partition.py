"""Rows divided among centres, with the sums that give each cluster's mean."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, read_only
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.assignment import Bounds, assign, no_bounds
from skunsup._kmeans.centres import Centres, arrange, move
from skunsup._kmeans.data import Data, is_blank
from skunsup._kmeans.offsets import Sums, anchors_at, no_sums, squared_offset, tally


class Spread(NamedTuple):
    mean: NDArray
    variance: float  # The mean squared distance from the mean.


class Partition:
    """It starts with every row at its nearest centre. The centres have an order of their own."""

    def __init__(self, data: Data, points: NDArray) -> None:
        rows, self.data = data.rows, data
        # More groups skip more work, but each costs four bytes a row.
        affordable = max(rows.shape[1] // 2, 8) if rows.in_memory else 1 + rows.shape[1] // 32
        n_groups = min(-(-len(points) // 30), affordable, 64)
        self.centres = arrange(self.representable(points), rows, data.radius, n_groups)
        self.points = self.centres.points
        self.bounds = rows.keep(no_bounds, self.centres.n_groups)
        self.anchors, self.sums = anchors_at(self.points, rows.is_sparse), no_sums(*points.shape)
        self.assign()

    @property
    def mass(self) -> NDArray:
        return self.sums.mass

    def is_full(self) -> bool:
        return bool(self.sums.n_rows.all())

    def empty_clusters(self) -> NDArray:
        return (self.sums.n_rows == 0).nonzero()[0]

    def assign(self) -> int:
        """Give each row to its nearest centre, and return how many changed."""
        rows, weights = self.data.rows, self.data.weights
        change, n_moved = rows.update(assign, self.bounds, weights, self.centres, self.anchors)
        for running, part in zip(self.sums, change, strict=True):
            running += part
        return n_moved

    def means(self) -> NDArray:
        """Each cluster's mean. An empty cluster keeps its centre."""
        return self.sums.means(self.anchors, self.points)

    def move(self, points: NDArray) -> float:
        """Move the centres, with no change of labels. Return the sum of their squared steps."""
        return move(self.centres, self.representable(points), self.data.rows.is_sparse)

    def jump(self, points: NDArray) -> None:
        self.move(points)
        self.assign()

    def recount(self) -> NDArray:
        """Add up the sums afresh, free of all rounding so far. Return each cluster's inertia."""
        rows, weights = self.data.rows, self.data.weights
        self.anchors = anchors_at(self.points, rows.is_sparse)
        self.sums, inertia = rows.sum(
            _recount, self.bounds, weights, self.points, self.centres.norms
        )
        return inertia

    def labels(self, numbers: NDArray) -> Any:
        """Each row's label, where cluster k is called `numbers[k]`."""
        arguments = self.bounds, numbers, self.data.spherical
        return self.data.rows.fill(_write_labels, *arguments, tail=(), dtype=np.int32)

    def representable(self, points: NDArray) -> NDArray:
        """Points as they will be published, so that the labels are those that `predict` gives."""
        if self.data.spherical:
            points = _unit_length(points)
        return np.ascontiguousarray(points, self.data.dtype).astype(np.float64, copy=False)


def _unit_length(points: NDArray) -> NDArray:
    """Where rows have cancelled to zero, any direction is as good as another."""
    points = np.where(points.any(axis=1, keepdims=True), points, 1.0)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def spread_of(data: Data) -> Spread:
    mean = np.zeros((1, data.rows.shape[1]))
    for _ in range(2):
        start = mean
        sums, squares = data.rows.sum(_recount, None, data.weights, start, (start**2).sum(axis=1))
        if not sums.mass[0]:
            raise ValueError("Every row of X is zero, so none has a direction for metric='cosine'.")
        mean = sums.means(anchors_at(start, data.rows.is_sparse), start)
        mean_square = squares[0] / sums.mass[0]
        variance = mean_square - np.square(mean - start).sum()
        if variance > 1e-4 * mean_square:  # Else it has cancelled, so measure again from the mean.
            break
    return Spread(mean[0], max(float(variance), 0.0))


def measure(
    block: Block,
    labels: NDArray,
    weights: NDArray,
    points: NDArray,
    norms: NDArray,
    summed: bool = True,
) -> tuple[Sums, NDArray, NDArray]:
    """The clusters' sums and inertias, and each weighted row's squared distance to its centre."""
    sums = no_sums(len(points) * summed, points.shape[1])
    inertia, squares = np.zeros(len(points)), np.zeros(len(weights))
    _measure(block, labels, read_only(weights), points, norms, sums, inertia, squares)
    return sums, inertia, squares


def _recount(block: Block, bounds: Bounds | None, *args: Any) -> tuple[Sums, NDArray]:
    labels = np.zeros(block.shape[0], np.int32) if bounds is None else bounds.labels
    return measure(block, labels, *args)[:2]


def row_squares(block: Block, bounds: Bounds, weights: NDArray, centres: Centres) -> NDArray:
    """The squared distance from each row to its centre; zero for rows of no weight."""
    return measure(block, bounds.labels, weights, centres.points, centres.norms, summed=False)[2]


@kernel
def _measure(
    X: Block,
    labels: NDArray,
    weights: NDArray,
    points: NDArray,
    norms: NDArray,
    sums: Sums,
    inertia: NDArray,
    squares: NDArray,
) -> None:
    for i in range(len(weights)):
        if weights[i] > 0:
            k = np.intp(labels[i])
            squares[i] = squared_offset(X, i, points, norms, k)
            inertia[k] += weights[i] * squares[i]
            if len(sums.mass):
                tally(X, i, weights[i], points, k, sums)


def _write_labels(
    block: Block, out: NDArray, bounds: Bounds, numbers: NDArray, spherical: bool
) -> None:
    out[:] = numbers.take(bounds.labels[: len(out)])
    if spherical:
        out[is_blank(block)] = 0
