"""k-means on a stream of batches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.bisection import bisect
from skunsup._kmeans.convergence import Run
from skunsup._kmeans.empty_clusters import relocate_empty_clusters
from skunsup._kmeans.exchange import Exchange, Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.result import Clustering, publish
from skunsup._kmeans.weighted_rows import WeightedRows

_STARVED = 0.1  # Of the mean cluster's mass.
_ROWS_IN_A_PART = 4  # Fewer in a batch may be chance.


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
    share = np.divide(past, mass, out=np.zeros(len(mass)), where=mass > 0)
    by_time = Splits(old - partition.means, np.array([past, partition.mass]))
    means = by_time.differences * share[:, None]
    means += partition.means
    means[share == 1] = old[share == 1]
    if refine and mass.all() and not _serve_late_groups(by_time, means, mass):
        _reuse_a_starved_centre(partition, means, mass)
    partition.jump(means)
    order = np.argsort(numbers)
    batch = publish(partition, Run(partition.recount(), 1, True))
    sizes = batch.sizes + (mass - partition.mass)[order] * data.weight_unit
    return batch._replace(residuals=means[order] - batch.centres, sizes=sizes)


def _serve_late_groups(by_time: Splits, means: NDArray, mass: NDArray) -> bool:
    """Give rows that are unlike their cluster's past a centre, if a merge elsewhere costs half as
    much. Return whether any got one.
    """
    changed = False
    for exchange in exchanges(by_time.gain, cheapest_merges(means, mass)):
        if exchange.gain <= 2 * exchange.cost:
            break
        carry_out(exchange, by_time, means, mass)
        changed = True
    return changed


def _reuse_a_starved_centre(partition: Partition, means: NDArray, mass: NDArray) -> None:
    """An early outlier was worth a centre in its own batch, and left two groups to share one.

    Splitting those gains more as the stream goes on, while giving up the outlier costs the same.
    """
    n_rows = partition.sums.n_rows
    is_starved = (n_rows == 0) & (mass < _STARVED * mass.mean())
    chosen = n_rows >= 2 * _ROWS_IN_A_PART
    if len(mass) < 3 or not is_starved.any() or not chosen.any():
        return
    # Take each cluster's past rows to be like those of this batch.
    parts = bisect(partition, chosen, np.random.RandomState(0))
    chosen &= parts.masses.min(axis=0) * n_rows >= _ROWS_IN_A_PART * partition.mass
    growth = mass / np.where(chosen, partition.mass, np.inf)
    splits = Splits(parts.differences, parts.masses * growth)
    split = int(splits.gain.argmax())
    others = np.delete(np.arange(len(mass)), split)
    merges = cheapest_merges(means[others], mass[others])
    best = np.where(is_starved[others], merges.cost, np.inf).argmin()
    freed, kept = others[best], others[merges.partner[best]]
    if is_starved[freed] and (gain := splits.gain[split]) > merges.cost[best]:
        carry_out(Exchange(split, freed, kept, gain, merges.cost[best]), splits, means, mass)
