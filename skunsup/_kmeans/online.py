"""k-means on a stream of batches."""

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.data import Data
from skunsup._kmeans.empty_clusters import relocated_means
from skunsup._kmeans.exchange import Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.lloyd import Clustering, Run, publish
from skunsup._kmeans.partition import Partition


def online_step(
    data: Data, points: NDArray, sizes: NDArray, *, relocate: bool, refine: bool
) -> Clustering:
    """Move each centre to the mean of all the rows that it has ever won (Sculley 2010).

    With `relocate`, a centre that has never won a row moves to a far one.
    With `refine`, rows that are unlike their cluster's past get a centre of their own, if merging
    two other clusters costs less. So a stream that is sorted by group still ends well.
    """
    partition = Partition(data, points)
    past = sizes[partition.centres.numbers] / data.unit
    means, _ = relocated_means(partition, relocate & (past == 0))
    splits = Splits(np.array([partition.points, means]), np.array([past, partition.mass]))
    mass = past + partition.mass
    share = np.divide(partition.mass, mass, out=np.ones(len(mass)), where=mass > 0)
    points = partition.points + (means - partition.points) * share[:, None]
    if refine and mass.all():
        gains = splits.gain
        for exchange in exchanges(gains, cheapest_merges(points, mass)):
            if exchange.gain <= 2 * exchange.cost:
                break
            carry_out(exchange, splits, points, mass)
    partition.jump(points)
    order = np.argsort(partition.centres.numbers)
    clustering = publish(partition, Run(partition.recount(), 1, True), order)
    return clustering._replace(sizes=clustering.sizes + (mass - partition.mass)[order] * data.unit)
