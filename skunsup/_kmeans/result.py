"""A finished clustering, as the user sees it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.convergence import Run
from skunsup._kmeans.partition import Partition


class Clustering(NamedTuple):
    centres: NDArray
    residuals: NDArray  # Each cluster's exact mean, less its centre.
    labels: NDArray  # Lazy, for a Dask array.
    sizes: NDArray
    inertia: float
    n_iter: int
    converged: bool


def publish(partition: Partition, run: Run) -> Clustering:
    """The result in the user's units, with the clusters in the order of their numbers."""
    data, order = partition.data, np.argsort(partition.centres.numbers)
    sizes = partition.mass[order] * data.weight_unit
    inertia = float(run.inertias.sum()) * data.weight_unit
    if data.spherical:  # Between unit vectors, the cosine distance is half the squared distance.
        sizes[0] += data.zero_rows_weight
        inertia = inertia / 2 + float(data.zero_rows_weight)
    labels, centres, residuals = partition.labels(), partition.points[order], partition.means[order]
    residuals -= centres
    return Clustering(centres, residuals, labels, sizes, inertia, run.n_iter, run.converged)
