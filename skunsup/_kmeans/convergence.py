"""When Lloyd's algorithm stops. Iterations are counted, and `tol` is meant, as in scikit-learn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.partition import Partition

_MOST_RECOUNTS = 3


class Stopping(NamedTuple):
    max_iter: int
    tol: float
    variance: float  # Of the rows, summed over the columns.

    def variance_beside(self, within: float) -> float:
        """What `tol` is a share of: the variance `within` clusters, if outliers inflate ours."""
        return within if self.variance > 1000 * within else self.variance

    def is_negligible(self, next_gain: float, inertia: float) -> bool:
        """With no true clusters, rows trade places long after the inertia has stopped falling."""
        return bool(next_gain <= self.tol / 10 * inertia)


class Run(NamedTuple):
    inertias: NDArray  # Of each cluster.
    n_iter: int
    converged: bool


class Convergence:
    """A run ends when no label changes, or the centres' squared steps add up to `small_shift`."""

    def __init__(self, partition: Partition, stopping: Stopping) -> None:
        self._partition, self._stopping, self._n_recounts = partition, stopping, 0
        self._tol_per_column = stopping.tol / partition.points.shape[1]
        self.small_shift = self._tol_per_column * stopping.variance
        self.n_changed = 0  # Labels, in the last iteration.
        self.inertias = np.empty(0)
        self._is_stable = False  # Whether that was a plain step, and changed none.

    def is_reached(self, centre_shift: float, n_changed: int, *, is_plain: bool) -> bool:
        """Only a plain step, which took the centres to their means, can be the last."""
        was_stable, self._is_stable = self._is_stable, is_plain and not n_changed
        self.n_changed = n_changed
        if is_plain and n_changed and self._is_rounding(centre_shift):
            self.inertias = self._partition.recount()
            return True
        is_small = centre_shift <= self.small_shift and self._partition.is_full()
        return is_plain and (was_stable or is_small) and self._confirm(centre_shift)

    def at_max_iter(self) -> Run:
        inertias, gains = self._partition.recount(), self._partition.next_gains()
        converged = self._is_stable or self._stopping.is_negligible(gains.sum(), inertias.sum())
        return Run(inertias, self._stopping.max_iter, converged)

    def _is_rounding(self, centre_shift: float) -> bool:
        """Scaled to unit length anew, centres at one point can trade its copies for ever."""
        data = self._partition.data
        return data.spherical and centre_shift <= len(self._partition.points) * data.rounding**2

    def _confirm(self, centre_shift: float) -> bool:
        """Far outliers can inflate the variance, and leave rounding errors in the running sums."""
        self.inertias, self._n_recounts = self._partition.recount(), self._n_recounts + 1
        within = self.inertias.sum() / self._partition.mass.sum()
        self.small_shift = self._tol_per_column * self._stopping.variance_beside(within)
        if self.n_changed:
            return bool(centre_shift <= self.small_shift)
        self._is_stable = False  # If we go on, the recount has moved the means.
        are_at_means = (self._partition.next_gains() <= 1e-12 * self.inertias).all()
        return bool(are_at_means or self._n_recounts > _MOST_RECOUNTS)

    def iterations_left(self, n_iter: int) -> int:
        return self._stopping.max_iter - n_iter
