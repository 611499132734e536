"""Measuring the costs between single rows into a matrix."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.linalg.products import TILE_ROWS
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.parallel.threads import parallel_map, parallel_ranges
from skunsup._linkage.dense_filling import FEW_COLUMNS, DenseFiller, measure_of
from skunsup._linkage.linkages import COMPLETE, GEOMETRIC, LINKAGES, SINGLE, WARD
from skunsup._linkage.matrix import Matrix, hold_matrix

MIRRORED_COST = 11 * SCALAR  # Below it, to measure a pair twice is faster than to transpose.
_BLOCK_PAIRS = 2**18
_BAND = 64  # Rows that are mirrored together.


def check_entries(linkage: int, n_rows: int, n_entries: int) -> None:
    check_room(
        8 * n_entries,
        f"{LINKAGES[linkage].capitalize()} linkage of {n_rows:,} rows",
        "Ward, single, centroid and median linkage of the rows themselves, and average linkage "
        "with metric='cosine', need no distance matrix. Or summarise the rows with LloydKMeans "
        "first, and cluster its centres.",
    )


def holds_squares(linkage: int, pairs: Pairs) -> bool:
    """A root changes no minimum or maximum, so those can leave it to the end."""
    if not (isinstance(pairs, Measured) and pairs.is_squared):
        return linkage in GEOMETRIC
    is_wide = pairs.points.rows.shape[1] > FEW_COLUMNS
    return linkage in (SINGLE, *GEOMETRIC) or (linkage == COMPLETE and is_wide)


def whole_matrix(linkage: int, pairs: Pairs, sizes: NDArray) -> Matrix:
    """`sizes` count each row's copies."""
    n, is_mirrored = pairs.n_rows, pairs.cost > MIRRORED_COST
    check_entries(linkage, n, n**2)
    rows, costs, filler = np.arange(n), np.empty((n, n)), make_filler(linkage, pairs)
    filler.set_columns(rows, pairs.tile)
    filler.fill(rows, costs, rows, is_upper=is_mirrored)
    if is_mirrored:
        mirror_upper(costs)
    if linkage == WARD and (sizes != 1).any():
        weigh_for_ward(costs, rows, rows, sizes)
    return hold_matrix(linkage, costs, sizes.copy())


def mirror_upper(costs: NDArray) -> None:
    def mirror(start: int, stop: int) -> None:
        square = costs[start:stop, start:stop]
        np.copyto(square, square.T, where=is_lower[: len(square), : len(square)])
        costs[stop:, start:stop] = costs[start:stop, stop:].T

    is_lower = np.tri(_BAND, dtype=bool)
    parallel_ranges(mirror, len(costs), _BAND)


def weigh_for_ward(costs: NDArray, places: NDArray, slots: NDArray, sizes: NDArray) -> None:
    """From the squared distances of `slots`, in `costs[places]`, to 2 a b / (a + b) times those."""
    _weigh(plan(len(slots), SCALAR * len(sizes)), costs, places, slots, sizes)


@parallel_kernel
def _weigh(
    start: int,
    stop: int,
    thread: int,
    costs: NDArray,
    places: NDArray,
    slots: NDArray,
    sizes: NDArray,
) -> None:
    for i in range(start, stop):
        row, size = costs[places[i]], sizes[slots[i]]
        for j in range(len(sizes)):
            row[j] *= 2 * (size * sizes[j]) / (size + sizes[j])


def make_filler(linkage: int, pairs: Pairs) -> "BlockFiller | DenseFiller":
    if isinstance(pairs, Measured) and pairs.is_dense_sum:
        return DenseFiller(linkage, measure_of(pairs, holds_squares(linkage, pairs)))
    return BlockFiller(pairs, holds_squares(linkage, pairs))


class BlockFiller:
    """For any metric, a block at a time."""

    def __init__(self, pairs: Pairs, squares: bool) -> None:
        self.pairs, self.squares = pairs, squares

    def set_columns(self, rows: NDArray, band: int) -> None:
        """Let the columns stand for these rows, which are measured about `band` at a time."""
        self.band = band
        self.targets = parallel_ranges(lambda i, j: self.pairs.targets(rows[i:j]), len(rows), band)

    def fill(
        self, rows: NDArray, costs: NDArray, places: NDArray, is_upper: bool = False, skip: int = 0
    ) -> None:
        """Write the costs of `rows` to `costs[places]`.

        It may leave out the first `skip` columns and, if `is_upper`, the lower triangle.
        """
        size = self.band if is_upper else max(_BLOCK_PAIRS // self.band, 8 * TILE_ROWS)
        sources = parallel_ranges(lambda i, j: self.pairs.sources(rows[i:j]), len(rows), size)

        def fill_block(position: tuple[int, int]) -> None:
            i, j = position
            block = self.pairs.block(sources[i], self.targets[j])
            if self.squares != self.pairs.is_squared:
                (np.square if self.squares else np.sqrt)(block, out=block)
            columns = slice(j * self.band, j * self.band + block.shape[1])
            costs[places[i * size : (i + 1) * size], columns] = block

        blocks = product(range(len(sources)), range(skip // self.band, len(self.targets)))
        parallel_map(fill_block, [(i, j) for i, j in blocks if i <= j or not is_upper])
