"""A whole k-means fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.progress import Advance, silent
from skunsup._kmeans.data import Data
from skunsup._kmeans.lloyd import Clustering, Run, Stopping, lloyd, publish
from skunsup._kmeans.partition import Partition, Spread, spread_of
from skunsup._kmeans.refine import refine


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
    order = np.argsort(partition.centres.numbers)
    return publish(partition, run, _by_size(partition) if largest_first else order)


def _by_size(partition: Partition) -> NDArray:
    """Clusters of equal size go by their centres, so that the seed does not show in the order."""
    ramp = np.sqrt(np.arange(2, partition.points.shape[1] + 2))
    return np.lexsort((partition.points @ ramp, -partition.mass))
