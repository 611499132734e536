"""A whole k-means fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows
from skunsup._kmeans.acceleration import optimistic_bounds
from skunsup._kmeans.bounded import Problem, bounded_lloyd, start_on_a_sample
from skunsup._kmeans.convergence import Run, Stopping
from skunsup._kmeans.lloyd import lloyd
from skunsup._kmeans.partition import Partition, as_published
from skunsup._kmeans.refine import refine
from skunsup._kmeans.result import Clustering, by_size, publish, publish_bounded
from skunsup._kmeans.sampling import gathered
from skunsup._kmeans.size_bounds import SizeBounds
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


def bounded_kmeans(
    data: WeightedRows,
    start: NDArray | Callable[[Spread], NDArray],
    *,
    bounds: SizeBounds,
    sample_weight: NDArray | None,
    max_iter: int,
    tol: float,
    n_init: int = 1,
    accelerate: bool = False,
    refine_with: np.random.RandomState | None = None,
    largest_first: bool = False,
    advance: Advance = silent,
) -> Clustering:
    """Like `kmeans`, within bounds on the sizes. A refined start is a fit with no bounds."""
    assert isinstance(data.rows, LocalRows)
    problem = Problem(data.rows.whole(), gathered(data.rows, data.weights), data, bounds)
    spread = spread_of(data)
    stopping, best = Stopping(max_iter, tol, spread.variance), None
    for _ in range(n_init):
        centres = start(spread) if callable(start) else start
        if refine_with is not None:
            centres = kmeans(
                data, centres, max_iter=max_iter, tol=tol, accelerate=True, refine_with=refine_with
            ).centres
        centres, prices = as_published(centres, data), np.zeros(len(centres))
        if accelerate:
            centres, prices = start_on_a_sample(problem, centres, stopping)
        run = bounded_lloyd(problem, centres, prices, stopping, advance, accelerate=accelerate)
        if best is None or run.sums.inertia.sum() < best.sums.inertia.sum() * (1 - 1e-12):
            best = run
    assert best is not None
    return publish_bounded(data, best, sample_weight, largest_first=largest_first)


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
        order = by_size(partition.points, partition.mass)
        partition.centres.numbers[order] = np.arange(len(order))
        if not partition.assign():
            break
        if run.converged and tries_left:
            run = lloyd(partition, stopping)._replace(n_iter=run.n_iter)
    return run


def rough_cells(sample: NDArray, n_cells: int, n_steps: int) -> NDArray:
    """Centres from a few steps on shuffled rows."""
    return kmeans(weigh(LocalRows(sample)), sample[:n_cells], max_iter=n_steps, tol=0).centres
