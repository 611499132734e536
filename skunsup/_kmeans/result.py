"""A finished clustering, as the user sees it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._kmeans.bounded import BoundedRun
from skunsup._kmeans.convergence import Run
from skunsup._kmeans.partition import Partition, public_labels
from skunsup._kmeans.sums import anchors_at
from skunsup._kmeans.weighted_rows import WeightedRows


class Clustering(NamedTuple):
    centres: NDArray
    residuals: NDArray  # Each cluster's exact mean less its centre, or no rows if they are equal.
    labels: NDArray  # Lazy, for a Dask array.
    sizes: NDArray
    inertia: float
    n_iter: int
    converged: bool
    prices: NDArray | None = None  # Where the sizes are bounded.


def publish(partition: Partition, run: Run) -> Clustering:
    """The result in the user's units, with the clusters in the order of their numbers."""
    data, order = partition.data, np.argsort(partition.centres.numbers)
    sizes = partition.mass[order] * data.weight_unit
    sizes[0] += data.zero_rows_weight
    inertia = in_metric(float(run.inertias.sum()), data)
    labels = public_labels(data, partition.bounds, partition.centres.numbers)
    centres, residuals = partition.points[order], partition.means[order]
    residuals -= centres
    return Clustering(centres, residuals, labels, sizes, inertia, run.n_iter, run.converged)


def publish_bounded(
    data: WeightedRows, run: BoundedRun, sample_weight: NDArray | None, *, largest_first: bool
) -> Clustering:
    sizes = np.bincount(run.transport.labels, sample_weight, len(run.centres))
    order = by_size(run.centres, sizes) if largest_first else np.arange(len(sizes))
    labels = order.argsort().astype(np.int32)[run.transport.labels]
    means = run.sums.means(anchors_at(run.centres, data.rows.is_sparse), run.centres)
    return Clustering(
        run.centres[order],
        (means - run.centres)[order],
        labels,
        sizes[order],
        in_metric(float(run.sums.inertia.sum()), data),
        run.n_iter,
        run.converged,
        run.transport.central_prices()[order],
    )


def by_size(centres: NDArray, sizes: NDArray) -> NDArray:
    """Clusters of equal size go by their centres, so that the seed does not show in the order."""
    return np.lexsort((centres @ np.sqrt(np.arange(2, centres.shape[1] + 2)), -sizes))


def in_metric(squares: float, data: WeightedRows) -> float:
    """Between unit vectors, the cosine distance is half the squared distance."""
    inertia = squares * data.weight_unit
    return inertia / 2 + float(data.zero_rows_weight) if data.spherical else inertia
