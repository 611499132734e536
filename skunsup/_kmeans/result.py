"""A finished clustering, as the user sees it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.lloyd import Run
from skunsup._kmeans.partition import Partition


class Clustering(NamedTuple):
    centres: NDArray
    residuals: NDArray  # Each cluster's exact mean, less its centre.
    labels: Any
    sizes: NDArray
    inertia: float
    n_iter: int
    converged: bool


def publish(partition: Partition, run: Run) -> Clustering:
    """The result in the user's units, with the clusters in the order of their numbers."""
    data, numbers = partition.data, partition.centres.numbers
    order = np.argsort(numbers)
    sizes, inertia = partition.mass[order] * data.unit, float(run.inertias.sum()) * data.unit
    if data.spherical:
        sizes[0], inertia = sizes[0] + data.blank_mass, inertia / 2 + float(data.blank_mass)
    labels = partition.labels(numbers.astype(np.int32))
    centres = partition.points[order]
    residuals = partition.means()[order] - centres
    return Clustering(centres, residuals, labels, sizes, inertia, run.n_iter, run.converged)
