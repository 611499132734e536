"""What k-means clusters: weighted rows, of unit length under the cosine metric."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.metrics.directions import is_zero_row, unit_rows
from skunsup._kmeans.sums import ClusterSums, anchors_at, measure


class WeightedRows(NamedTuple):
    rows: Rows  # In large blocks.
    weights: PerBlock  # Divided by `weight_unit`, so that no weighted sum overflows.
    weight_unit: float
    n_copies: float  # How many rows there would be if whole weights were copies.
    magnitude: float  # Of the largest value.
    dtype: np.dtype  # Of the centres.
    spherical: bool
    # Under the cosine metric, rows of zeros get a weight of zero. This is what they had.
    zero_rows_weight: float

    @property
    def rounding(self) -> float:
        """How far rounding can put a centre from the copies of a row, as a share of its length.

        Dense rows are summed as offsets, which loses nothing.
        """
        if self.spherical:
            return 4 * float(np.finfo(self.dtype).eps)
        return 1e-13 if self.rows.is_sparse else 0.0


class Spread(NamedTuple):
    mean: NDArray
    variance: float  # The mean squared distance from the mean.


def weigh(
    rows: Rows,
    sample_weight: NDArray | None = None,
    *,
    metric: str = "euclidean",
    dtype: np.dtype | None = None,
) -> WeightedRows:
    """Make rows ready for many passes. The centres will have the `dtype`, by default the rows'."""
    n_rows, spherical = rows.shape[0], metric == "cosine"
    magnitude, dtype = 1.0 if spherical else rows.value_range.magnitude or 1.0, dtype or rows.dtype
    rows = (rows.derive(unit_rows) if spherical else rows).in_large_blocks().held()
    if sample_weight is None:
        weights, unit, n_copies = rows.keep(ones), 1.0, float(n_rows)
    else:
        unit = power_of_two_above(sample_weight.max() / 2)
        scaled = sample_weight / unit
        weights = rows.split(scaled)
        n_copies = max(float(np.count_nonzero(sample_weight)), float(scaled.sum()) * unit)
    dropped = 0.0
    if spherical:
        given_weights, weights = weights, rows.keep(_without_zero_rows, weights)
        dropped = rows.states().sum(_difference, given_weights, weights)
    return WeightedRows(rows, weights, unit, n_copies, magnitude, dtype, spherical, dropped * unit)


def spread_of(data: WeightedRows) -> Spread:
    mean = np.zeros((1, data.rows.shape[1]))
    for _ in range(2):
        origin = mean
        sums = ClusterSums(data.rows.sum(sums_about, data.weights, origin))
        if not sums.mass[0]:
            raise ValueError("Every row of X is zero, so none has a direction for metric='cosine'.")
        mean = sums.means(anchors_at(origin, data.rows.is_sparse), origin)
        mean_square = sums.inertia[0] / sums.mass[0]
        variance = mean_square - np.square(mean - origin).sum()
        if variance > 1e-4 * mean_square:  # Else it has cancelled, so measure again from the mean.
            break
    return Spread(mean[0], max(float(variance), 0.0))


def ones(block: Block) -> NDArray:
    """Weights that take no memory."""
    return np.broadcast_to(1.0, block.shape[0])


def sums_about(
    block: Block, weights: NDArray, origin: NDArray, squares: NDArray | None = None
) -> NDArray:
    """`measure`, with all the rows in one cluster."""
    return measure(block, np.zeros(block.shape[0], np.int32), weights, origin, squares=squares)


def _without_zero_rows(block: Block, weights: NDArray) -> NDArray:
    return weights * ~is_zero_row(block)


def _difference(weights: NDArray, smaller: NDArray) -> float:
    return (weights - smaller).sum()
