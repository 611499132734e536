"""k-means on a stream of batches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.data import Data
from skunsup._kmeans.empty_clusters import relocate
from skunsup._kmeans.exchange import Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.lloyd import Run
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.result import Clustering, publish


class History(NamedTuple):
    """The rows so far. Their means are kept exactly, as float32 would drop a late batch's pull."""

    centres: NDArray
    residuals: NDArray  # Each cluster's mean, less its centre.
    sizes: NDArray


def online_step(data: Data, history: History, *, own_start: bool, refine: bool) -> Clustering:
    """Move each centre to the mean of all the rows that it has ever won (Sculley 2010).

    After our `own_start`, a centre that has never won a row moves to a far one. With `refine`, rows
    that are unlike their cluster's past get a centre of their own, if merging two other clusters
    costs less. So a stream that is sorted by group still ends well.
    """
    partition = Partition(data, history.centres)
    numbers, new = partition.centres.numbers, partition.means()
    old, past = (history.centres + history.residuals)[numbers], history.sizes[numbers] / data.unit
    mass = past + partition.mass
    if own_start and not mass.all():
        relocate(partition, new, np.flatnonzero(mass == 0))
    share = np.divide(past, mass, out=np.zeros(len(mass)), where=mass > 0)[:, None]
    means = np.where(share < 1, new + (old - new) * share, old)
    if refine and mass.all():
        splits = Splits(np.array([old, new]), np.array([past, partition.mass]))
        for exchange in exchanges(splits.gain, cheapest_merges(means, mass)):
            if exchange.gain <= 2 * exchange.cost:
                break
            carry_out(exchange, splits, means, mass)
    partition.jump(means)
    order = np.argsort(numbers)
    batch = publish(partition, Run(partition.recount(), 1, True))
    sizes = batch.sizes + (mass - partition.mass)[order] * data.unit
    return batch._replace(residuals=means[order] - batch.centres, sizes=sizes)
