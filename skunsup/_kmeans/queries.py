"""New rows against fitted centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.cluster_score import separation
from skunsup._core.data.blocks import Block, cut_block
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import SAFE_SQUARE, Requirements, check_block, checked_block
from skunsup._core.neighbors.distance_table import write_distances
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import Screen, make_screen
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR
from skunsup._core.parallel.threads import allowed_threads
from skunsup._kmeans.weighted_rows import directions, is_zero_row

_TABLE_ENTRIES = 2**17  # Distances that a score holds for each thread, in its cache.


class _Targets(NamedTuple):
    centres: NDArray
    spherical: bool
    requirements: Requirements | None  # None where the rows have been checked.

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
) -> NDArray:
    """The index of each row's nearest centre; the lowest, in a tie."""
    rows, targets = _prepare(rows, centres, metric, requirements)
    return rows.fill(_write_nearest, targets, tail=(), dtype=np.int32)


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


def mean_separation(
    rows: Rows,
    centres: NDArray,
    metric: str,
    requirements: Requirements,
    sizes: NDArray,
    weights: NDArray | None,
) -> float:
    centres, sizes = centres[sizes > 0], sizes[sizes > 0]
    rows, targets = _prepare(rows, centres, metric, requirements)
    shares = None if weights is None else rows.split(weights / weights.max())
    total, mass = rows.sum(_separation, targets, sizes, shares)
    return float(total / mass)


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
    targets.check(block, screen, write_nearest(block, screen, out))
    if targets.spherical:
        out[is_zero_row(block)] = 0


def _write_distances(
    block: Block, out: NDArray, targets: _Targets, screen: Screen | None = None
) -> None:
    screen = screen or make_screen(targets.centres, block, precise=True)
    targets.check(block, screen, write_distances(block, screen, out))
    if targets.spherical:  # Between unit vectors, the cosine distance is half the squared distance.
        out *= out / 2
        out[is_zero_row(block)] = 1


def _separation(
    block: Block, targets: _Targets, sizes: NDArray, weights: NDArray | None
) -> tuple[float, float]:
    screen, terms = make_screen(targets.centres, block, precise=True), np.empty(block.shape[0])
    step = 1 + _TABLE_ENTRIES * allowed_threads() // len(sizes)
    space = np.empty(min(step, len(terms)) * len(sizes), block.dtype)
    for start in range(0, len(terms), step):
        some = cut_block(block, start, min(start + step, len(terms)), block.dtype)
        table = space[: some.shape[0] * len(sizes)].reshape(len(sizes), -1).T
        _write_distances(some, table, targets, screen)
        terms[start : start + step] = separation(table, sizes)
    return (terms.sum(), len(terms)) if weights is None else (terms @ weights, weights.sum())
