"""Lloyd's algorithm with bounds on the number of rows in each cluster."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import Block, as_block, as_table
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import frame_around, make_screen
from skunsup._core.parallel.threads import allowed_threads
from skunsup._kmeans.acceleration import MOMENTUM
from skunsup._kmeans.convergence import Stopping
from skunsup._kmeans.partition import as_published
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure, tally
from skunsup._kmeans.transfers import bytes_for_transfers
from skunsup._kmeans.transport import THINNING, SizeBounds, Transport
from skunsup._kmeans.weighted_rows import WeightedRows

_LEAST_SAMPLE, _LEAST_INNER = 6, 100  # Rows for each cluster.
_EDGE_STEPS = 30


class Problem(NamedTuple):
    """The rows X, with these weights, are those of the `data` or some of them."""

    X: Block
    weights: NDArray
    data: WeightedRows
    bounds: SizeBounds
    inner: tuple[NDArray, NDArray] | None = (
        None  # The means and masses of rows that are held fixed.
    )

    def subset(self, rows: NDArray, bounds: SizeBounds) -> "Problem":
        return Problem(as_block(as_table(self.X)[rows]), self.weights[rows], self.data, bounds)

    def means(self, sums: ClusterSums, centres: NDArray) -> NDArray:
        means = sums.means(anchors_at(centres, self.data.rows.is_sparse), centres)
        if self.inner:
            inner_means, mass = self.inner
            means += (inner_means - means) * (mass / np.where(mass, mass + sums.mass, 1))[:, None]
        return as_published(means, self.data)


class BoundedRun(NamedTuple):
    centres: NDArray
    transport: Transport
    sums: ClusterSums
    n_iter: int
    converged: bool


def checked_bounds(
    rows: Rows, n_clusters: int, min_size: int | None, max_size: int | None, metric: str
) -> SizeBounds:
    """Bounds that can be met, in memory. No cluster is left empty."""
    if not isinstance(rows, LocalRows):
        raise ValueError(
            "min_size and max_size need all rows on one machine, but X is a Dask array. "
            "Pass X.compute() or a memory map."
        )
    n_rows = rows.shape[0]
    least, most = int(min_size or 1), min(int(max_size or n_rows), n_rows)
    if min_size and max_size and min_size > max_size:
        raise ValueError(f"min_size={min_size} is more than max_size={max_size}. Lower min_size.")
    if least * n_clusters > n_rows:
        raise ValueError(
            f"{n_clusters} clusters of min_size={min_size} need {least * n_clusters} rows, but X "
            f"has {n_rows}. Set min_size to {n_rows // n_clusters} or less, or lower n_clusters."
        )
    if most * n_clusters < n_rows:
        raise ValueError(
            f"{n_clusters} clusters of max_size={max_size} hold {most * n_clusters} rows, but X "
            f"has {n_rows}. Set max_size to {-(-n_rows // n_clusters)} or more, or raise "
            "n_clusters."
        )
    table = rows.table
    is_ready = isinstance(table, np.ndarray) and table.flags.c_contiguous
    is_copied = not (is_ready and table.dtype == rows.dtype and metric == "euclidean")
    check_room(
        (is_copied + 1 / (THINNING - 1)) * rows.n_entries * rows.dtype.itemsize
        + bytes_for_transfers(n_rows, n_clusters)
        + (40.0 + 4 * allowed_threads()) * n_clusters**2,
        f"Bounding the sizes of {n_clusters:,} clusters of {n_rows:,} rows",
        "Lower n_clusters, or first split the rows into a few large clusters with no bounds.",
    )
    return SizeBounds(least, most)


def bounded_lloyd(
    problem: Problem,
    centres: NDArray,
    prices: NDArray,
    stopping: Stopping,
    advance: Advance = silent,
    *,
    accelerate: bool,
) -> BoundedRun:
    """Weights act on the means only, so that a row's cluster depends on nothing but its values."""
    X, weights, data, bounds, _ = problem
    frame = frame_around(centres, X.dtype, data.rows.is_sparse, data.magnitude)
    forecast, means, labels = _PriceForecast(centres, bounds), centres, np.full(1, -1)
    shift, n_iter, seen = np.inf, 0, set[int]()
    while True:
        transport = Transport(X, centres, frame, prices, bounds)
        sums = ClusterSums(measure(X, transport.labels, weights, centres))
        run = BoundedRun(centres, transport, sums, n_iter, converged=True)
        # Weighted steps can go round in a circle, so any earlier labelling ends the run.
        labelling = hash(transport.labels.tobytes())
        small_shift = _small_shift(stopping, sums, X.shape[1])
        if labelling in seen or shift <= small_shift:
            return run
        seen.add(labelling)

        earlier, means = means, problem.means(sums, centres)
        steps = np.square(means - centres).sum(axis=1)
        if (steps <= data.rounding**2 * np.square(centres).sum(axis=1)).all():
            return run
        if n_iter == stopping.max_iter:
            return run._replace(
                converged=stopping.is_negligible(steps @ sums.mass, sums.inertia.sum())
            )
        shift, n_iter = steps.sum(), n_iter + 1
        keeps_moving = np.vdot(means - centres, means - earlier) > 0
        centres = means
        has_time = problem.inner or n_iter < stopping.max_iter / 2  # To end with plain steps.
        if accelerate and has_time and shift > small_shift and n_iter > 1:
            if settled := _settle_the_edges(problem, run, labels, means, stopping, advance):
                centres = means = settled.centres
                transport, n_iter, seen = settled.transport, n_iter + settled.n_iter, set()
                forecast = _PriceForecast(centres, bounds)
            elif keeps_moving:
                centres, seen = as_published(means + MOMENTUM * (means - earlier), data), set()
        prices, labels = forecast.for_centres(centres, transport.prices), run.transport.labels
        advance()


def _settle_the_edges(
    problem: Problem,
    run: BoundedRun,
    earlier_labels: NDArray,
    centres: NDArray,
    stopping: Stopping,
    advance: Advance,
) -> BoundedRun | None:
    """Once few rows change, take some steps with only those near their clusters' edges."""
    (X, weights, data, (least, most), inner), labels = problem, run.transport.labels
    n_inner = int(np.bincount(labels).min() * (1 - 1 / THINNING))
    is_settling = np.count_nonzero(labels != earlier_labels) < len(labels) / _EDGE_STEPS
    if inner or not is_settling or n_inner < max(len(labels) / len(centres) / 2, _LEAST_INNER):
        return None
    is_inner = run.transport.inner_rows(n_inner)
    if np.count_nonzero(is_inner) < n_inner * len(centres):
        return None
    sums = ClusterSums(tally(X, np.where(is_inner, labels, np.int32(-1)), weights, centres))
    edges = problem.subset(
        np.flatnonzero(~is_inner), SizeBounds(max(least - n_inner, 1), most - n_inner)
    )._replace(inner=(sums.means(anchors_at(centres, data.rows.is_sparse), centres), sums.mass))
    few = stopping._replace(max_iter=min(_EDGE_STEPS, stopping.max_iter - run.n_iter - 2))
    return bounded_lloyd(edges, centres, run.transport.prices, few, advance, accelerate=True)


class _PriceForecast:
    """As far as the centres repeat their last step, so do the prices. It only saves paths."""

    def __init__(self, centres: NDArray, bounds: SizeBounds) -> None:
        self._centres, self._step, self._prices = centres, np.zeros_like(centres), np.zeros(1)
        self._keeps_signs = bounds.least < bounds.most  # A sign then says which bound holds.

    def for_centres(self, centres: NDArray, last_prices: NDArray) -> NDArray:
        step = centres - self._centres
        repeated = np.vdot(step, self._step) / (np.vdot(self._step, self._step) or 1.0)
        prices = last_prices + np.clip(repeated, 0, 1) * (last_prices - self._prices)
        if self._keeps_signs:
            prices[np.sign(prices) != np.sign(last_prices)] = 0
        self._centres, self._step, self._prices = centres, step, last_prices
        return prices


def _small_shift(stopping: Stopping, sums: ClusterSums, n_features: int) -> float:
    within = sums.inertia.sum() / (sums.mass.sum() or 1.0)
    return stopping.tol / n_features * stopping.variance_beside(within)


def start_on_a_sample(
    problem: Problem, start: NDArray, stopping: Stopping
) -> tuple[NDArray, NDArray]:
    """The centres and prices of a fit to a sample, unless the start is already as good.

    In a sample of m rows for each cluster, chance puts about 1 / sqrt(m) of them out of bounds.
    """
    X, bounds = problem.X, problem.bounds
    n_rows, labels = X.shape[0] // THINNING, np.empty(X.shape[0], np.int32)
    write_nearest(X, make_screen(start, X), labels)
    sizes, m = np.bincount(labels, minlength=len(start)), n_rows / len(start)
    out_of_bounds = abs(sizes - sizes.clip(*bounds)).sum() / len(labels)
    if m < _LEAST_SAMPLE or out_of_bounds**2 * m < 2:
        return start, np.zeros(len(start))
    some = np.sort(np.random.default_rng(0).choice(X.shape[0], n_rows, replace=False))
    sample = problem.subset(some, bounds.scaled(n_rows / X.shape[0]))
    run = bounded_lloyd(
        sample, *start_on_a_sample(sample, start, stopping), stopping, accelerate=True
    )
    return run.centres, run.transport.prices
