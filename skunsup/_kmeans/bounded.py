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
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure
from skunsup._kmeans.transfers import bytes_for_transfers
from skunsup._kmeans.transport import THINNING, SizeBounds, Transport
from skunsup._kmeans.weighted_rows import WeightedRows

_LEAST_SAMPLE = 6  # Rows for each cluster.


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
    X: Block,
    weights: NDArray,
    data: WeightedRows,
    start: NDArray,
    bounds: SizeBounds,
    stopping: Stopping,
    advance: Advance = silent,
    *,
    accelerate: bool,
) -> BoundedRun:
    """The rows X, with these weights, are those of the `data` or a sample of them.

    Weights act on the means only, so that a row's cluster depends on nothing but its values.
    """
    centres, prices = as_published(start, data), np.zeros(len(start))
    if accelerate:
        centres, prices = _start_on_a_sample(X, weights, data, centres, bounds, stopping)
    frame = frame_around(centres, X.dtype, data.rows.is_sparse, data.magnitude)
    forecast, means = _PriceForecast(centres, bounds), centres
    shift, n_iter, seen = np.inf, 0, set[int]()
    while True:
        transport = Transport(X, centres, frame, prices, bounds)
        sums = ClusterSums(measure(X, transport.labels, weights, centres))
        # Weighted steps can go round in a circle, so any earlier labelling ends the run.
        labelling = hash(transport.labels.tobytes())
        small_shift = _small_shift(stopping, sums, X.shape[1])
        converged = labelling in seen or shift <= small_shift
        if converged or n_iter == stopping.max_iter:
            return BoundedRun(centres, transport, sums, n_iter, bool(converged))
        seen.add(labelling)

        earlier, means = means, sums.means(anchors_at(centres, data.rows.is_sparse), centres)
        means = as_published(means, data)
        shift, n_iter = np.square(means - centres).sum(), n_iter + 1
        keeps_moving = shift > small_shift and np.vdot(means - centres, means - earlier) > 0
        centres = means
        if accelerate and keeps_moving and 1 < n_iter < stopping.max_iter / 2:
            centres, seen = as_published(means + MOMENTUM * (means - earlier), data), set()
        prices = forecast.for_centres(centres, transport.prices)
        advance()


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


def _start_on_a_sample(
    X: Block,
    weights: NDArray,
    data: WeightedRows,
    start: NDArray,
    bounds: SizeBounds,
    stopping: Stopping,
) -> tuple[NDArray, NDArray]:
    """The centres and prices of a fit to a sample, unless the start is already as good.

    In a sample of m rows for each cluster, chance puts about 1 / sqrt(m) of them out of bounds.
    """
    n_rows, labels = X.shape[0] // THINNING, np.empty(X.shape[0], np.int32)
    write_nearest(X, make_screen(start, X), labels)
    sizes, m = np.bincount(labels, minlength=len(start)), n_rows / len(start)
    out_of_bounds = abs(sizes - sizes.clip(*bounds)).sum() / len(labels)
    if m < _LEAST_SAMPLE or out_of_bounds**2 * m < 2:
        return start, np.zeros(len(start))
    some = np.sort(np.random.default_rng(0).choice(X.shape[0], n_rows, replace=False))
    sample, bounds = as_block(as_table(X)[some]), bounds.scaled(n_rows / X.shape[0])
    run = bounded_lloyd(sample, weights[some], data, start, bounds, stopping, accelerate=True)
    return run.centres, run.transport.prices
