"""The rows that the index looks at: distinct, at most a few thousand, and in an order of their own.

Rows are ranked by a hash of their values. So neither the sample, nor how ties among its distances
are broken, depends on the order or the container in which they came.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Table, as_table
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.metrics.library import Metric
from skunsup._core.neighbors.equal_rows import row_keys

MOST_ROWS = 5_000
_HEAVIEST = 1e100  # Heavier weights are scaled down, so that their squares add up.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Sample(NamedTuple):
    indices: NDArray  # Of each sampled row's first copy.
    counts: NDArray  # Its copies, or their total weight.
    table: Table

    def with_copies(self, n_copies: NDArray) -> "Sample":
        """Each row so many times, with its count shared out."""
        rows = np.repeat(np.arange(len(n_copies)), n_copies)
        return Sample(self.indices[rows], (self.counts / n_copies)[rows], self.table[rows])

    def merged(self, originals: NDArray) -> "Sample":
        """With each row counted as a copy of its original."""
        rows, groups = np.unique(originals, return_inverse=True)
        return Sample(self.indices[rows], np.bincount(groups, self.counts), self.table[rows])


def draw_sample(
    rows: Rows, metric: Metric, weights: NDArray | None = None, most: int = MOST_ROWS
) -> Sample:
    indices, counts = rank_rows(rows, metric.name == "precomputed", weights, most)
    order = np.argsort(indices)  # A table on disk is read in order.
    table = as_table(rows.take(indices[order]).whole())
    return Sample(indices, counts, table[np.argsort(order)])


def rank_rows(
    rows: Rows, is_given: bool, weights: NDArray | None, most: int
) -> tuple[NDArray, ...]:
    """A sample's `indices` and `counts`, from features or given distances. Weight 0 is absence."""
    blocks = rows.in_large_blocks(row_entries=4)
    split = None if weights is None else blocks.split(weights / max(weights.max() / _HEAVIEST, 1))
    parts = blocks.collect(_rank_block, blocks.starts(), split, is_given, most)
    ranks, keys, indices, counts = map(np.concatenate, zip(*parts, strict=True))
    return _lowest(ranks, keys, indices, counts, most)[2:]


def _rank_block(
    block: Block, start: int, weights: NDArray | None, is_given: bool, most: int
) -> tuple[NDArray, ...]:
    ranks = keys = row_keys(LocalRows(as_table(block)))
    if is_given:  # The columns are rows too, so their order must not count either.
        ranks = block.view(f"u{block.itemsize}").sum(axis=1, dtype=np.uint64) * _ODD
    weights = np.ones(len(keys)) if weights is None else weights
    kept = np.flatnonzero(weights)
    return _lowest(ranks[kept], keys[kept], start + kept, weights[kept], most)


def _lowest(
    ranks: NDArray, keys: NDArray, indices: NDArray, weights: NDArray, most: int
) -> tuple[NDArray, ...]:
    """The same arrays for the distinct rows of lowest rank, with their copies' weights added."""
    ordered = np.sort(ranks)
    distinct = ordered[1:][ordered[1:] != ordered[:-1]]
    low = np.flatnonzero(ranks < distinct[most - 1]) if len(distinct) >= most else slice(None)
    _, first, inverse = np.unique(keys[low], return_index=True, return_inverse=True)
    order = np.argsort(ranks[low][first], kind="stable")[:most]
    chosen, totals = first[order], np.bincount(inverse, weights[low])[order]
    return ranks[low][chosen], keys[low][chosen], indices[low][chosen], totals
