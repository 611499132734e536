"""Rows divided among centres. Its two main methods are the two steps of Lloyd's algorithm."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import PerBlock
from skunsup._core.metrics.directions import is_zero_row
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._kmeans.assignment import Assigner, Bounds, no_bounds
from skunsup._kmeans.centres import (
    ROUND_UP,
    Update,
    add_drift,
    group_centres,
    move_centres,
    update_means,
)
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure, table_shape
from skunsup._kmeans.weighted_rows import WeightedRows


class Labelled(Protocol):
    """What stays with a block of rows."""

    @property
    def labels(self) -> NDArray: ...


class Partition:
    """It starts with every row at its nearest centre.

    Its arrays have the clusters in an order of their own: see `centres.numbers`.
    """

    def __init__(self, data: WeightedRows, start: NDArray) -> None:
        self.data, rows, shape = data, data.rows, start.shape
        self.centres = group_centres(as_published(start, data), rows, data.magnitude)
        self.points = self.centres.points
        self.norms: NDArray | None = None  # The centres', squared, once they have moved.
        self.bounds = rows.keep(no_bounds, self.centres.n_groups)
        self.anchors = anchors_at(self.points, rows.is_sparse)
        self.sums = ClusterSums(np.zeros(table_shape(*shape)))
        # An empty cluster's mean is its centre.
        self.means, self.earlier_means = self.points.copy(), np.zeros(shape)
        self.last_update, self._reports = Update(0, 0, 0, 0), np.empty((4, len(start)))
        self.needs_recount = self.needs_exact_pass = False
        # Below 1, the bounds are optimistic: see `acceleration.optimistic_bounds`.
        self.drift_share, self._uncounted_drift = 1.0, np.zeros(len(self.centres.drift))
        self._is_first_step, self._tasks = True, plan(len(start), 8 * STREAMED * shape[1])
        self._form = data.spherical, data.dtype == np.float32
        self._assigner = Assigner(self.centres)
        self.assign()

    def assign(self) -> int:
        """The assignment step: label(x) = argmin_k |x - c_k|. Return how many rows changed."""
        rows, weights = self.data.rows, self.data.weights
        change = rows.update(self._assigner, self.bounds, weights, self.anchors)
        self.needs_exact_pass = False
        if change is not None:
            self._update_means(1.0, change)
        n_changed = 0 if change is None else int(self.last_update.n_arrivals)
        if self.needs_recount:
            self.recount()
        return n_changed

    def move_to_means(self, momentum: float = 0.0) -> float:
        """The update step: c_k = m_k + momentum * (m_k - the last m_k), for the means m.

        Return the sum of the centres' squared steps.
        """
        # The first step, from single rows to means, brings every centre nearer to every row.
        share = self.drift_share**0.5 if self._is_first_step else self.drift_share
        self._is_first_step = False
        return self._move(self.means, momentum, share)

    def jump(self, points: NDArray) -> None:
        """Put the centres anywhere, and assign the rows."""
        self._move(np.ascontiguousarray(points), 0.0, 1.0)
        self.assign()

    @property
    def mass(self) -> NDArray:
        return self.sums.mass

    def is_full(self) -> bool:
        return not self.last_update.n_empty

    def recount(self) -> NDArray:
        """Add up the sums afresh, free of all rounding so far. Return each cluster's inertia."""
        rows, weights = self.data.rows, self.data.weights
        self.anchors, self.needs_recount = anchors_at(self.points, rows.is_sparse), False
        self._update_means(0.0, rows.sum(_measure, self.bounds, weights, self.points, self.norms))
        return self.sums.inertia.copy()

    def next_gains(self) -> NDArray:
        """By how much each cluster's inertia would fall in an update step: mass * |step|^2."""
        return self._place(self.means, 0.0, np.empty_like(self.points))[0] * self.mass

    def make_bounds_safe(self) -> None:
        """Count all the drift, from now on and so far."""
        self.needs_exact_pass = bool(self._uncounted_drift.any())
        np.multiply(self.centres.drift + self._uncounted_drift, ROUND_UP, out=self.centres.drift)
        self.drift_share, self._uncounted_drift[:] = 1.0, 0.0

    def _move(self, targets: NDArray, momentum: float, drift_share: float) -> float:
        squares = self._place(targets, momentum, self.points)
        self.norms, (*_, frame, group_size, drift) = squares[1], self.centres
        return add_drift(
            squares[0], group_size, frame.scale, drift_share, drift, self._uncounted_drift
        )

    def _place(self, targets: NDArray, momentum: float, out: NDArray) -> NDArray:
        squares, tables = np.empty((2, len(out))), (self.points, targets, self.earlier_means)
        move_centres(self._tasks, *tables, momentum, *self._form, out, squares)
        return squares

    def _update_means(self, kept: float, change: NDArray) -> None:
        self.means, self.earlier_means = self.earlier_means, self.means
        change = change if change.flags.writeable else change.copy()  # One compilation serves all.
        tables = self.anchors, self.points, self.earlier_means, self.means, self._reports
        update_means(self._tasks, self.sums.table, kept, change, *tables)
        self.last_update = Update(*np.add.reduce(self._reports, 1).tolist())


def public_labels(data: WeightedRows, labelled: PerBlock, numbers: NDArray) -> NDArray:
    """The number of each row's cluster. For a Dask array it is lazy."""
    arguments = labelled, numbers.astype(np.int32), data.spherical
    return data.rows.fill(_write_labels, *arguments, tail=(), dtype=np.int32)


def as_published(points: NDArray, data: WeightedRows) -> NDArray:
    """A copy, as `move_centres` would place it. A start of zeros gets an arbitrary direction."""
    if data.spherical:
        points = np.where(points.any(axis=1, keepdims=True), points, 1.0)
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    return np.array(points.astype(data.dtype, copy=False), np.float64, order="C")


def _measure(
    block: Block, bounds: Bounds, weights: NDArray, points: NDArray, norms: NDArray | None
) -> NDArray:
    return measure(block, bounds.labels, weights, points, norms)


def _write_labels(
    block: Block, out: NDArray, labelled: Labelled, numbers: NDArray, spherical: bool
) -> None:
    numbers.take(labelled.labels[: len(out)], out=out, mode="clip")
    if spherical:
        out[is_zero_row(block)] = 0
