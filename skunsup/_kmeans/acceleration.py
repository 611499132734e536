"""Two shortcuts that leave Lloyd's path, for starts of our own. Plain, exact steps end the fit."""

import contextlib
import math
from collections.abc import Iterator

from skunsup._kmeans.convergence import Convergence
from skunsup._kmeans.partition import Partition

MOMENTUM = 0.8
_FEW = 32  # With no more clusters or columns, searching a row costs little more than reading it.
_LEAST_SHARE, _LARGE_CLUSTER = 0.2, 1600


def choose_momentum(partition: Partition, convergence: Convergence, n_iter: int) -> float:
    """Go beyond the means while they keep moving one way (O'Donoghue and Candès 2015).

    Only plain steps are sure to end, so they get the second half of the iterations.
    """
    if not convergence.n_changed or convergence.iterations_left(n_iter) <= n_iter + 1:
        return 0.0
    shift, agreement, *_ = partition.last_update
    is_worthwhile = shift > convergence.small_shift and agreement > 0 and partition.is_full()
    return MOMENTUM if is_worthwhile else 0.0


@contextlib.contextmanager
def optimistic_bounds(partition: Partition, *, enabled: bool = True) -> Iterator[None]:
    """Loosen the bounds by what a step is likely to change a distance, and not by the most it can.

    A small cluster's mean moves as single rows come and go, and in many dimensions those steps are
    nearly at right angles to all other rows. A large one slides along the data, so more of its
    step counts. A row may now miss a nearer centre, though it never moves to a farther one. On
    leaving, the bounds are made safe again, so that the next assignment is exact.
    """
    n_clusters, n_features = partition.points.shape
    if enabled and min(n_clusters, n_features) > _FEW:
        share = math.sqrt(partition.data.n_copies / n_clusters / _LARGE_CLUSTER)
        partition.drift_share = min(max(share, _LEAST_SHARE), 1.0)
    yield
    partition.make_bounds_safe()
