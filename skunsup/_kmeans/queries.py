"""New rows against fitted centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import SAFE_SQUARE, Requirements, check_block
from skunsup._core.metrics.directions import directions_and_lengths
from skunsup._core.neighbors.distance_table import write_distances
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import make_screen
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED
from skunsup._kmeans.priced import write_cheapest


class _Targets(NamedTuple):
    centres: NDArray
    spherical: bool
    requirements: Requirements | None  # None where the rows have been checked.
    prices: NDArray | None = None

    def check(self, block: Block, squares: float) -> None:
        """After a kernel has added up the rows' squared lengths."""
        if self.requirements and not squares < SAFE_SQUARE:  # Also with NaN.
            check_block(block, self.requirements)

    def measured_rows(self, block: Block) -> tuple[Block, NDArray | slice]:
        """The rows as the metric sees them, and which of them have no direction."""
        if not self.spherical:
            return block, slice(0)
        directions, lengths = directions_and_lengths(block)
        longest = float(lengths.max(initial=0))
        self.check(block, longest * longest)
        return directions, lengths == 0


def nearest(
    rows: Rows,
    centres: NDArray,
    metric: str = "euclidean",
    requirements: Requirements | None = None,
    prices: NDArray | None = None,
) -> NDArray:
    """For each row, argmin_k |x - c_k|^2 + price_k; the lowest k, in a tie."""
    rows, targets = _prepare(rows, centres, metric, requirements)
    return rows.fill(_write_nearest, targets._replace(prices=prices), tail=(), dtype=np.int32)


def distances(
    rows: Rows, centres: NDArray, metric: str, requirements: Requirements | None = None
) -> NDArray:
    if isinstance(rows, LocalRows):
        check_room(
            rows.shape[0] * len(centres) * rows.dtype.itemsize,
            f"A table of distances from {rows.shape[0]:,} rows to {len(centres):,} centres",
            "Call predict, or transform fewer rows at a time.",
        )
    rows, targets = _prepare(rows, centres, metric, requirements)
    return rows.fill(_write_distances, targets, tail=(len(centres),), dtype=rows.dtype)


def _prepare(
    rows: Rows,
    centres: NDArray,
    metric: str,
    requirements: Requirements | None,
) -> tuple[Rows, _Targets]:
    if metric != "cosine":
        return rows.in_large_blocks(), _Targets(centres, False, requirements)
    # The scaled rows are a copy, so threads take a small block each.
    cost = rows.entries_per_row * (STREAMED + MULTIPLY_ADD * len(centres))
    rows = rows.planned(cost, block_cost=SCALAR * centres.size, row_entries=len(centres))
    return rows, _Targets(centres, True, requirements)


def _write_nearest(block: Block, out: NDArray, targets: _Targets) -> None:
    block, zero_rows = targets.measured_rows(block)
    screen = make_screen(targets.centres, block)
    if targets.prices is None:
        squares, out[zero_rows] = write_nearest(block, screen, out), 0
    else:
        squares = write_cheapest(block, screen, targets.prices, out)
    targets.check(block, squares / screen.frame.scale / screen.frame.scale)


def _write_distances(block: Block, out: NDArray, targets: _Targets) -> None:
    block, zero_rows = targets.measured_rows(block)
    screen = make_screen(targets.centres, block, precise=True)
    squares = write_distances(block, screen, out)
    targets.check(block, squares / screen.frame.scale / screen.frame.scale)
    if targets.spherical:  # Between unit vectors, the cosine distance is half the squared distance.
        out *= out / 2
        out[zero_rows] = 1
