"""New rows against fitted centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import SAFE_SQUARE, Requirements, check_block, checked_block
from skunsup._core.neighbors.distance_table import write_distances
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import Screen, make_screen
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR
from skunsup._kmeans.priced import write_cheapest
from skunsup._kmeans.weighted_rows import directions, is_zero_row


class _Targets(NamedTuple):
    centres: NDArray
    spherical: bool
    requirements: Requirements | None  # None where the rows have been checked.
    prices: NDArray | None = None

    def check(self, block: Block, screen: Screen, squares: float) -> None:
        """After a kernel has added up the rows' squared lengths in the frame."""
        is_safe = squares / screen.frame.scale / screen.frame.scale < SAFE_SQUARE  # Not with NaN.
        if self.requirements and not is_safe:
            check_block(block, self.requirements)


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
    # NumPy scales the rows, so threads take a block each. A NaN has to be found before that.
    rows = directions(rows.derive(checked_block, requirements) if requirements else rows)
    cost = rows.entries_per_row * (SCALAR + MULTIPLY_ADD * len(centres))
    rows = rows.planned(cost, block_cost=SCALAR * centres.size, row_entries=len(centres))
    return rows, _Targets(centres, True, None)


def _write_nearest(block: Block, out: NDArray, targets: _Targets) -> None:
    screen = make_screen(targets.centres, block)
    if targets.prices is not None:
        targets.check(block, screen, write_cheapest(block, screen, targets.prices, out))
        return
    targets.check(block, screen, write_nearest(block, screen, out))
    if targets.spherical:
        out[is_zero_row(block)] = 0


def _write_distances(block: Block, out: NDArray, targets: _Targets) -> None:
    screen = make_screen(targets.centres, block, precise=True)
    targets.check(block, screen, write_distances(block, screen, out))
    if targets.spherical:  # Between unit vectors, the cosine distance is half the squared distance.
        out *= out / 2
        out[is_zero_row(block)] = 1
