"""Weights of rows. A row of weight 2 counts as two copies, and None stands for all ones."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR

Counts = NDArray | None


def as_counts(weights: NDArray | None) -> Counts:
    """Weights that average less than 1 cannot be numbers of copies, so they are scaled up."""
    if weights is None:
        return None
    n_present = np.count_nonzero(weights)
    return weights / weights.sum() * n_present if weights.sum() < n_present else weights


def total_count(rows: Rows, counts: Counts) -> float:
    """How many rows these stand for. It is an int if it is whole but for rounding."""
    total = rows.shape[0] if counts is None else float(counts.sum())
    return round(total) if abs(total - round(total)) < 1e-12 * total < 1e3 else total


def by_block(rows: Rows, counts: Counts) -> PerBlock | None:
    return None if counts is None else rows.split(counts)


def weighed(values: NDArray, counts: Counts, power: float = 1) -> NDArray:
    """Each row of the values, times its count to this power."""
    return values if counts is None else values * (counts**power).astype(values.dtype)[:, None]


def of_entries(block: Csr, values: NDArray) -> NDArray:
    """Each row's value, for each of its stored entries."""
    return np.repeat(values, np.diff(block.indptr))


def count_zeros(block: Csr, counts: NDArray) -> NDArray:
    """The total count of the rows that store nothing in each column."""
    width, entry_counts = block.shape[1], of_entries(block, counts)
    n_stored = np.bincount(block.indices[entry_counts > 0], minlength=width)
    zeros = counts.sum() - np.bincount(block.indices, entry_counts, width)
    return np.maximum(zeros, 0) * (n_stored < np.count_nonzero(counts))


def weighted_moments(rows: Rows, counts: NDArray) -> Moments:
    """Over the entries that are not NaN."""
    overhead = 2 * PYTHON_CALL + 20 * SCALAR * rows.shape[1]
    blocks = rows.planned(3 * SCALAR * rows.entries_per_row, block_cost=overhead)
    return blocks.sum(_sparse_moments if rows.is_sparse else _dense_moments, blocks.split(counts))


def _dense_moments(block: NDArray, counts: NDArray) -> Moments:
    origin = np.nan_to_num(block[counts.argmax()], nan=0).astype(np.float64)
    deviations, missing = block - origin, np.isnan(block)
    count = counts @ ~missing if missing.any() else np.full(len(origin), counts.sum())
    deviations[missing] = 0
    shift = counts @ deviations / np.where(count > 0, count, 1)
    deviations -= shift
    deviations[missing] = 0
    return Moments(count, origin + shift, counts @ np.square(deviations, out=deviations))


def _sparse_moments(block: Block, counts: NDArray) -> Moments:
    columns, width, total = block.indices, block.shape[1], counts.sum()
    entry_counts, zeros = of_entries(block, counts), count_zeros(block, counts)
    mean = np.zeros(width)
    for _ in range(2):  # The second pass gives a constant column its exact value.
        sums = np.bincount(columns, entry_counts * (block.data - mean[columns]), width)
        mean = mean + (sums - zeros * mean) / (total or 1)
    squares = np.bincount(columns, entry_counts * (block.data - mean[columns]) ** 2, width)
    return Moments(np.full(width, total), mean, squares + zeros * mean**2)
