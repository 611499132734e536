"""The fewest and the most rows in a cluster."""

import math
from typing import NamedTuple

import numpy as np

from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.parallel.threads import allowed_threads
from skunsup._kmeans.transfers import bytes_for_transfers

THINNING = 4  # Each sample has this many times fewer rows than the next.
_SAMPLED = 2 / 3  # Of the table: at most half of it at the clusters' edges, and samples of that.


class SizeBounds(NamedTuple):
    least: int
    most: int

    def scaled(self, share: float) -> "SizeBounds":
        """For a sample that has this share of the rows."""
        return SizeBounds(max(math.floor(self.least * share), 1), math.ceil(self.most * share))


def checked_bounds(
    rows: Rows, n_clusters: int, min_size: int | None, max_size: int | None, metric: str
) -> SizeBounds:
    """Bounds that can be met, in memory. No cluster is left empty."""
    if not isinstance(rows, LocalRows):
        raise ValueError(
            "min_size and max_size need all rows on one machine, but X is a Dask array. "
            "Pass X.compute() or a memory map."
        )
    n_rows = rows.shape[0]
    least, most = int(min_size or 1), min(int(max_size or n_rows), n_rows)
    if min_size and max_size and min_size > max_size:
        raise ValueError(f"min_size={min_size} is more than max_size={max_size}. Lower min_size.")
    if least * n_clusters > n_rows:
        raise ValueError(
            f"{n_clusters} clusters of min_size={min_size} need {least * n_clusters} rows, but X "
            f"has {n_rows}. Set min_size to {n_rows // n_clusters} or less, or lower n_clusters."
        )
    if most * n_clusters < n_rows:
        raise ValueError(
            f"{n_clusters} clusters of max_size={max_size} hold {most * n_clusters} rows, but X "
            f"has {n_rows}. Set max_size to {-(-n_rows // n_clusters)} or more, or raise "
            "n_clusters."
        )
    table = rows.table
    is_ready = isinstance(table, np.ndarray) and table.flags.c_contiguous
    is_copied = not (is_ready and table.dtype == rows.dtype and metric == "euclidean")
    check_room(
        (is_copied + _SAMPLED) * rows.n_entries * rows.dtype.itemsize
        + bytes_for_transfers(n_rows, n_clusters)
        + (40.0 + 4 * allowed_threads()) * n_clusters**2,
        f"Bounding the sizes of {n_clusters:,} clusters of {n_rows:,} rows",
        "Lower n_clusters, or first split the rows into a few large clusters with no bounds.",
    )
    return SizeBounds(least, most)
