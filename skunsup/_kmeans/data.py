"""What k-means clusters: weighted rows, of unit length under the cosine metric."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from skunsup._core.data.blocks import Block, as_block, as_table, read_only
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.metrics.pairwise import Metric, prepare


class Data(NamedTuple):
    rows: Rows
    weights: PerBlock  # In units of `unit`, so that no weighted sum overflows.
    unit: float
    size: float  # How many rows there would be if whole weights were copies.
    radius: float
    dtype: np.dtype  # Of the centres.
    spherical: bool
    blank_mass: float  # Of rows with no direction, which pull no centre and so have weight zero.


def weigh(rows: Rows, sample_weight: Any, n_clusters: int, *, metric: str, dtype: np.dtype) -> Data:
    n_rows, spherical = rows.shape[0], metric == "cosine"
    radius = 1.0 if spherical else rows.value_range.magnitude or 1.0
    rows = _cut_for_sums(directions(rows) if spherical else rows, n_clusters).held()
    if sample_weight is None:
        weights, unit, size = rows.keep(_ones), 1.0, float(n_rows)
    else:
        given = checked_weights(sample_weight, n_rows)
        unit = power_of_two_above(given.max() / 2)
        weights = rows.split(given / unit)
        size = max(float(np.count_nonzero(given)), float((given / unit).sum()) * unit)
    blank_mass = 0.0
    if spherical:
        blank_mass = rows.sum(_blank_mass, weights)
        weights = rows.keep(_without_blank, weights)
    return Data(rows, weights, unit, size, radius, dtype, spherical, blank_mass * unit)


def checked_weights(sample_weight: Any, n_rows: int) -> NDArray:
    weights = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    if weights.min() < 0:
        raise ValueError(f"Negative values in sample_weight, such as {weights.min():.3g}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one must be non-zero.")
    return weights


def directions(rows: Rows) -> Rows:
    return rows.derive(_unit_rows)


def is_blank(block: Block) -> NDArray:
    return abs(as_table(block)).sum(axis=1) == 0


def _cut_for_sums(rows: Rows, n_clusters: int) -> Rows:
    """Large blocks: a late pass does little for a row, and each block returns a table of sums."""
    table = n_clusters * rows.shape[1]
    is_quick = rows.is_quick_product(n_clusters)
    if is_quick or (rows.is_sparse and table > 4 * rows.n_entries):  # A second one would not pay.
        return rows.recut(rows.shape[0])
    for_sums = min(48 * table, max(8 * table, 2**22))
    entries = max(2**17, for_sums, min(rows.n_entries // 16, rows.affordable_entries))
    n_blocks = 2 * max(1, rows.n_entries // (2 * entries))
    return rows.recut(max(rows.block_rows, -(-rows.shape[0] // n_blocks)))


def _unit_rows(block: Block) -> Block:
    return as_block(prepare(as_table(block), Metric("cosine", {})).rows, block.dtype)


def _ones(block: Block) -> NDArray:
    return _shared_ones(block.shape[0])


@functools.lru_cache(maxsize=2)
def _shared_ones(n: int) -> NDArray:
    return read_only(np.ones(n))


def _blank_mass(block: Block, weights: NDArray) -> float:
    return weights @ is_blank(block)


def _without_blank(block: Block, weights: NDArray) -> NDArray:
    return weights * ~is_blank(block)
