"""Lloyd's (1982) algorithm: each centre to its rows' mean, each row to its nearest centre."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.empty_clusters import relocate
from skunsup._kmeans.offsets import by_clusters
from skunsup._kmeans.partition import Partition

_MOMENTUM = 0.8
_UNSETTLED = -1  # In place of the rows that moved, where the centres are not yet their means.


class Stopping(NamedTuple):
    max_iter: int
    tol: float
    variance: float  # Summed over the columns.
    hurry: bool = False  # Take steps with momentum, until plain ones are small enough to stop.


class Run(NamedTuple):
    inertias: NDArray  # Of each cluster.
    n_iter: int
    converged: bool


def lloyd(partition: Partition, stopping: Stopping, advance: Advance = silent) -> Run:
    """Iterate in place. Iterations are counted, and `tol` is meant, as in scikit-learn."""
    per_feature = stopping.tol / partition.points.shape[1]
    small_shift, n_moved, n_recounts = per_feature * stopping.variance, _UNSETTLED, 0
    means: Any = None
    for n_iter in range(1, stopping.max_iter + 1):
        earlier, means, empty = means, partition.means(), partition.empty_clusters()
        # Only plain steps are sure to end, so they get half of the iterations.
        may_hurry = stopping.hurry and n_iter < stopping.max_iter // 2 and n_moved > 0
        if may_hurry and not len(empty) and _overshoot(partition, means, earlier, small_shift):
            n_moved = partition.assign() or _UNSETTLED
            advance()
            continue
        relocated = len(empty) > 0 and relocate(partition, means, empty)
        shift = partition.move(means)
        was_stable, n_moved = n_moved == 0, partition.assign() if shift else 0
        advance()
        if relocated:
            partition.recount()  # The sums' anchors may have been left far behind.
        if relocated or not (was_stable or (shift <= small_shift and partition.is_full())):
            continue

        # Far outliers can inflate the variance, and leave rounding errors in the running sums.
        inertias, n_recounts = partition.recount(), n_recounts + 1
        within = inertias.sum() / partition.mass.sum()
        if stopping.variance > 1000 * within:
            small_shift = per_feature * within
        if n_moved and shift > small_shift:
            continue
        if n_moved or n_recounts > 3 or (_next_gains(partition) <= 1e-12 * inertias).all():
            return Run(inertias, n_iter, True)
        n_moved = _UNSETTLED
    # On data with no clusters, rows trade places long after the inertia has stopped falling.
    inertias = partition.recount()
    negligible = _next_gains(partition).sum() <= stopping.tol / 10 * inertias.sum()
    return Run(inertias, stopping.max_iter, bool(n_moved == 0 or negligible))


def _overshoot(partition: Partition, means: NDArray, earlier: NDArray, small_shift: float) -> bool:
    """Go beyond the means, if they keep drifting one way (O'Donoghue and Candès 2015)."""
    shift, agreement = by_clusters(
        partial(_extrapolate, partition.points, means, earlier), means.shape
    )
    if shift <= small_shift or agreement <= 0:
        return False
    partition.move(earlier)
    return True


@kernel
def _extrapolate(
    points: NDArray, means: NDArray, earlier: NDArray, start: int, stop: int
) -> tuple[float, float]:
    """Write the centres beyond the means into `earlier`.

    Return a plain step's products with itself, and with the means' drift since `earlier`.
    """
    shift = agreement = v.splat(means, 0.0)
    for k in range(start, stop):
        for j in range(0, means.shape[1], v.lanes(means)):
            left = means.shape[1] - j
            mean = v.load_first(means, (k, j), left)
            step = mean - v.load_first(points, (k, j), left)
            drift = mean - v.load_first(earlier, (k, j), left)
            v.store_first(earlier, (k, j), left, v.fma(drift, _MOMENTUM, mean))
            shift, agreement = v.fma(step, step, shift), v.fma(step, drift, agreement)
    return v.total(shift), v.total(agreement)


def _next_gains(partition: Partition) -> NDArray:
    """By how much each cluster's inertia would fall if its centre moved to its mean."""
    steps = partition.representable(partition.means()) - partition.points
    return np.einsum("ij,ij->i", steps, steps) * partition.mass
