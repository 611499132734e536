"""A whole k-means fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.rows import LocalRows
from skunsup._kmeans.data import Data, weigh
from skunsup._kmeans.lloyd import Run, Stopping, lloyd
from skunsup._kmeans.partition import Partition, Spread, spread_of
from skunsup._kmeans.queries import nearest
from skunsup._kmeans.refine import refine
from skunsup._kmeans.result import Clustering, publish

_RENUMBERINGS = 10  # Nearly always, the first moves no row.


def kmeans(
    data: Data,
    start: NDArray | Callable[[Spread], NDArray],
    *,
    max_iter: int,
    tol: float,
    n_init: int = 1,
    hurry: bool = False,
    refine_with: np.random.RandomState | None = None,
    largest_first: bool = False,
    advance: Advance = silent,
) -> Clustering:
    """The best of `n_init` runs of Lloyd from `start`, or from what it returns."""
    spread = (
        spread_of(data) if tol or callable(start) or data.spherical else Spread(np.empty(0), 0.0)
    )
    stopping = Stopping(max_iter, tol, spread.variance, hurry)
    best: tuple[Partition, Run] | None = None
    for _ in range(n_init):
        partition = Partition(data, start(spread) if callable(start) else start)
        run = lloyd(partition, stopping, advance)
        if refine_with is not None:
            run = refine(partition, run, stopping, refine_with, advance)
        if best is None or run.inertias.sum() < best[1].inertias.sum() * (1 - 1e-12):
            best = partition, run
    assert best is not None
    partition, run = best
    if largest_first:
        run = _number_by_size(partition, run, stopping)
    return publish(partition, run)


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


def rough_cells(X: NDArray, sample: NDArray, n_cells: int, n_steps: int) -> tuple[NDArray, NDArray]:
    """Centres from a few steps on a shuffled sample of X, and each row's nearest one."""
    rows = LocalRows(sample)
    data = weigh(rows, None, n_cells, metric="euclidean", dtype=rows.dtype)
    centres = kmeans(data, sample[:n_cells].astype(np.float64), max_iter=n_steps, tol=0).centres
    return centres, nearest(LocalRows(X), centres)
