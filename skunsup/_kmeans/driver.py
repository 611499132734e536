"""A whole k-means fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._kmeans.acceleration import optimistic_bounds
from skunsup._kmeans.convergence import Run, Stopping
from skunsup._kmeans.lloyd import lloyd
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.queries import nearest
from skunsup._kmeans.refine import refine
from skunsup._kmeans.result import Clustering, publish
from skunsup._kmeans.seeding import kmeans_plus_plus
from skunsup._kmeans.weighted_rows import Spread, WeightedRows, spread_of, weigh

_RENUMBERINGS = 10  # Nearly always, the first moves no row.
_TABLES = 10  # Of the centres' size, at a fit's peak.


def kmeans(
    data: WeightedRows,
    start: NDArray | Callable[[Spread], NDArray],
    *,
    max_iter: int,
    tol: float,
    n_init: int = 1,
    accelerate: bool = False,
    refine_with: np.random.RandomState | None = None,
    largest_first: bool = False,
    advance: Advance = silent,
) -> Clustering:
    """The best of `n_init` runs of Lloyd from `start`, or from what it returns."""
    needs_spread = tol or callable(start) or data.spherical
    spread = spread_of(data) if needs_spread else Spread(np.empty(0), 0.0)
    stopping = Stopping(max_iter, tol, spread.variance)
    best: tuple[Partition, Run] | None = None
    for _ in range(n_init):
        partition = Partition(data, start(spread) if callable(start) else start)
        with optimistic_bounds(partition, enabled=accelerate):
            run = lloyd(partition, stopping, advance, accelerate=accelerate)
            if refine_with is not None:
                run = refine(partition, run, stopping, refine_with, advance, accelerate=accelerate)
        if partition.needs_exact_pass:
            run = _finish_exactly(partition, run, stopping, advance)
        if best is None or run.inertias.sum() < best[1].inertias.sum() * (1 - 1e-12):
            best = partition, run
    assert best is not None
    partition, run = best
    if largest_first:
        run = _number_by_size(partition, run, stopping)
    return publish(partition, run)


def check_room_for_centres(n_clusters: int, n_features: int) -> None:
    check_room(
        8.0 * _TABLES * n_clusters * n_features,
        f"k-means with {n_clusters:,} centres of {n_features:,} columns, which are dense,",
        "Lower n_clusters, or first reduce the columns, for instance with DeflationPCA.",
    )


def _finish_exactly(partition: Partition, run: Run, stopping: Stopping, advance: Advance) -> Run:
    """Give the rows that optimistic bounds have skipped to their nearest centres, and go on."""
    partition.assign()
    n_left = stopping.max_iter - run.n_iter
    last = lloyd(partition, stopping._replace(max_iter=n_left), advance, accelerate=True)
    return last._replace(n_iter=run.n_iter + last.n_iter)


def _number_by_size(partition: Partition, run: Run, stopping: Stopping) -> Run:
    """A row at one distance from two centres follows the lower number, as it will in `predict`."""
    for tries_left in reversed(range(_RENUMBERINGS)):
        partition.centres.numbers[_by_size(partition)] = np.arange(len(partition.points))
        if not partition.assign():
            break
        if run.converged and tries_left:
            run = lloyd(partition, stopping)._replace(n_iter=run.n_iter)
    return run


def _by_size(partition: Partition) -> NDArray:
    """Clusters of equal size go by their centres, so that the seed does not show in the order."""
    ramp = np.sqrt(np.arange(2, partition.points.shape[1] + 2))
    return np.lexsort((partition.points @ ramp, -partition.mass))


def default_centres(
    rows: Rows,
    weights: NDArray | None,
    n_clusters: int,
    rng: np.random.RandomState,
    *,
    refine: bool,
) -> NDArray:
    """The centres of a fit with `LloydKMeans`' defaults, for other methods to start from."""
    check_room_for_centres(n_clusters, rows.shape[1])
    data = weigh(rows, weights)
    return kmeans(
        data,
        lambda spread: kmeans_plus_plus(data, spread, n_clusters, rng),
        max_iter=300,
        tol=1e-4,
        accelerate=True,
        refine_with=rng if refine else None,
    ).centres


def rough_cells(X: NDArray, sample: NDArray, n_cells: int, n_steps: int) -> tuple[NDArray, NDArray]:
    """Centres from a few steps on a shuffled sample of X, and each row's nearest one."""
    centres = kmeans(weigh(LocalRows(sample)), sample[:n_cells], max_iter=n_steps, tol=0).centres
    return centres, nearest(LocalRows(X), centres)
