"""Lloyd's algorithm with bounds on the number of rows in each cluster."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import Block, as_block, as_table
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.neighbors.screen import frame_around
from skunsup._core.parallel.threads import allowed_threads
from skunsup._kmeans.convergence import Stopping
from skunsup._kmeans.partition import as_published
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure
from skunsup._kmeans.transfers import bytes_for_transfers
from skunsup._kmeans.transport import SizeBounds, Transport
from skunsup._kmeans.weighted_rows import WeightedRows

_THINNING = 4  # Each sample has this many times fewer rows than the next.
_LEAST_SAMPLE = 50  # Rows for each cluster.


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
        (is_copied + 1 / (_THINNING - 1)) * rows.n_entries * rows.dtype.itemsize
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
    centres, prices = _warm_start(X, weights, data, start, bounds, stopping, accelerate)
    frame = frame_around(centres, X.dtype, data.rows.is_sparse, data.magnitude)
    shift, n_iter, seen = np.inf, 0, set[int]()
    while True:
        transport = Transport(X, centres, frame, prices, bounds)
        sums = ClusterSums(measure(X, transport.labels, weights, centres))
        # Weighted steps can go round in a circle, so any earlier labelling ends the run.
        labelling = hash(transport.labels.tobytes())
        converged = labelling in seen or shift <= _small_shift(stopping, sums, X.shape[1])
        if converged or n_iter == stopping.max_iter:
            return BoundedRun(centres, transport, sums, n_iter, bool(converged))
        seen.add(labelling)

        means = as_published(sums.means(anchors_at(centres, data.rows.is_sparse), centres), data)
        shift, n_iter = np.square(means - centres).sum(), n_iter + 1
        centres, prices = means, transport.prices
        advance()


def _small_shift(stopping: Stopping, sums: ClusterSums, n_features: int) -> float:
    within = sums.inertia.sum() / (sums.mass.sum() or 1.0)
    return stopping.tol / n_features * stopping.variance_beside(within)


def _warm_start(
    X: Block,
    weights: NDArray,
    data: WeightedRows,
    start: NDArray,
    bounds: SizeBounds,
    stopping: Stopping,
    accelerate: bool,
) -> tuple[NDArray, NDArray]:
    """A sample's prices, as each misplaced row costs a path. To `accelerate`, its centres too."""
    n_rows = X.shape[0] // _THINNING
    if n_rows < _LEAST_SAMPLE * len(start):
        return as_published(start, data), np.zeros(len(start))
    some = np.sort(np.random.default_rng(0).choice(X.shape[0], n_rows, replace=False))
    sample, share = as_block(as_table(X)[some]), n_rows / X.shape[0]
    bounds = SizeBounds(max(math.floor(bounds.least * share), 1), math.ceil(bounds.most * share))
    stopping = stopping if accelerate else stopping._replace(max_iter=0)
    run = bounded_lloyd(sample, weights[some], data, start, bounds, stopping, accelerate=accelerate)
    return run.centres, run.transport.prices
