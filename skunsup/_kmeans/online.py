"""k-means on a stream of batches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.bisection import bisect
from skunsup._kmeans.convergence import Run
from skunsup._kmeans.empty_clusters import relocate_empty_clusters
from skunsup._kmeans.exchange import Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.result import Clustering, publish
from skunsup._kmeans.weighted_rows import WeightedRows

_STARVED = 0.1  # Of the mean cluster's mass.
_ROWS_TO_SPLIT = 8  # Fewer of a cluster's rows in a batch say too little about its shape.


class History(NamedTuple):
    """The rows so far. Their means are kept exactly, as float32 would round a late batch away."""

    centres: NDArray
    residuals: NDArray  # Each cluster's mean, less its centre.
    sizes: NDArray


def online_step(
    data: WeightedRows, history: History, *, own_start: bool, refine: bool
) -> Clustering:
    """Move each centre to the mean of all the rows that it has ever won (Sculley 2010).

    After our `own_start`, a centre that has never won a row moves to a far one. With `refine`,
    centres move to where they are needed more, so that the order of the rows matters little.
    """
    partition = Partition(data, history.centres)
    numbers = partition.centres.numbers
    old = (history.centres + history.residuals)[numbers]
    past = history.sizes[numbers] / data.weight_unit
    mass = past + partition.mass
    if own_start:
        relocate_empty_clusters(partition, np.flatnonzero(mass == 0))
    new = partition.means
    share = np.divide(past, mass, out=np.zeros(len(mass)), where=mass > 0)[:, None]
    means = np.where(share < 1, new + (old - new) * share, old)
    if refine and mass.all():
        # A group that arrives late shows as rows that are unlike their cluster's past.
        by_time = Splits(np.array([old, new]), np.array([past, partition.mass]))
        if not _exchange(by_time, means, mass) and _has_starved_cluster(partition, mass):
            _exchange(_split_like_the_batch(partition, means, mass), means, mass)
    partition.jump(means)
    order = np.argsort(numbers)
    batch = publish(partition, Run(partition.recount(), 1, True))
    sizes = batch.sizes + (mass - partition.mass)[order] * data.weight_unit
    return batch._replace(residuals=means[order] - batch.centres, sizes=sizes)


def _exchange(splits: Splits, means: NDArray, mass: NDArray) -> bool:
    """Make the splits that gain twice what a merge elsewhere costs. Return whether any did."""
    changed = False
    for exchange in exchanges(splits.gain, cheapest_merges(means, mass)):
        if exchange.gain <= 2 * exchange.cost:
            break
        carry_out(exchange, splits, means, mass)
        changed = True
    return changed


def _has_starved_cluster(partition: Partition, mass: NDArray) -> bool:
    """An early outlier was worth a centre in its own batch, and left two groups to share one."""
    return bool(((partition.sums.n_rows == 0) & (mass < _STARVED * mass.mean())).any())


def _split_like_the_batch(partition: Partition, means: NDArray, mass: NDArray) -> Splits:
    """Each cluster's two parts, if its past rows were like those of this batch."""
    chosen = partition.sums.n_rows >= _ROWS_TO_SPLIT
    if not chosen.any():
        return Splits(np.array([means, means]), np.zeros((2, len(mass))))
    parts = bisect(partition, chosen, np.random.RandomState(0))
    growth = mass / np.where(chosen, partition.mass, np.inf)
    return Splits(parts.means + (means - partition.means), parts.masses * growth)
