"""Measuring the costs between single rows into a matrix."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.conversion import converted
from skunsup._core.data.memory import check_room
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.kernels import Kind, distance_tile
from skunsup._core.metrics.library import ANGULAR
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_map, parallel_ranges
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline
from skunsup._core.simd.uninitialised import aligned_empty
from skunsup._linkage.linkages import COMPLETE, GEOMETRIC, LINKAGES, SINGLE, WARD
from skunsup._linkage.matrix import Matrix, hold_matrix

_MIRRORED_COST = 11 * SCALAR  # Below it, to measure a pair twice is faster than to transpose.
_BAND = 144  # Rows that are mirrored together: whole panels, and whole blocks of rows.
_BLOCK_PAIRS = 2**18
# Rounded data in few columns is full of ties, which the last bit decides. There the stores take
# longer than the arithmetic, so distances are rounded step by step as SciPy and R round them.
_FEW_COLUMNS = 8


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
    is_wide = pairs.points.rows.shape[1] > _FEW_COLUMNS
    return linkage in (SINGLE, *GEOMETRIC) or (linkage == COMPLETE and is_wide)


def whole_matrix(linkage: int, pairs: Pairs, sizes: NDArray) -> Matrix:
    """`sizes` count each row's copies."""
    n, is_mirrored = pairs.n_rows, pairs.cost > _MIRRORED_COST
    check_entries(linkage, n, n**2)
    rows, costs, filler = np.arange(n), np.empty((n, n)), make_filler(linkage, pairs)
    filler.set_columns(rows, pairs.tile)
    filler.fill(rows, costs, rows, is_upper=is_mirrored)

    def mirror(start: int, stop: int) -> None:
        costs[stop:, start:stop] = costs[start:stop, stop:].T

    if is_mirrored:
        parallel_ranges(mirror, n, filler.band)
    if linkage == WARD and (sizes != 1).any():
        weigh_for_ward(costs, rows, rows, sizes)
    return hold_matrix(linkage, costs, sizes.copy())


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
        return DenseFiller(pairs, holds_squares(linkage, pairs))
    return BlockFiller(pairs, holds_squares(linkage, pairs))


class BlockFiller:
    """For any metric, a block at a time."""

    def __init__(self, pairs: Pairs, squares: bool) -> None:
        self.pairs, self.squares = pairs, squares

    def set_columns(self, rows: NDArray, band: int) -> None:
        """Let the columns stand for these rows, which are measured about `band` at a time."""
        self.band = band
        self.targets = parallel_ranges(lambda i, j: self.pairs.targets(rows[i:j]), len(rows), band)

    def fill(self, rows: NDArray, costs: NDArray, places: NDArray, is_upper: bool = False) -> None:
        """Write the costs of `rows` to `costs[places]`. If `is_upper`, skip the lower bands."""
        size = self.band if is_upper else max(_BLOCK_PAIRS // self.band, 8 * TILE_ROWS)
        sources = parallel_ranges(lambda i, j: self.pairs.sources(rows[i:j]), len(rows), size)

        def fill_block(position: tuple[int, int]) -> None:
            i, j = position
            block = self.pairs.block(sources[i], self.targets[j])
            if self.squares != self.pairs.is_squared:
                (np.square if self.squares else np.sqrt)(block, out=block)
            columns = slice(j * self.band, j * self.band + block.shape[1])
            costs[places[i * size : (i + 1) * size], columns] = block

        blocks = np.ndindex(len(sources), len(self.targets))
        parallel_map(fill_block, [(i, j) for i, j in blocks if i <= j or not is_upper])


class DenseFiller:
    """As `BlockFiller`, with no block in between: the copy would take as long as the arithmetic."""

    band = _BAND

    def __init__(self, pairs: Measured, squares: bool) -> None:
        X, self.kind = pairs.points.rows, pairs.kind
        self.X = converted(X, np.float64)
        self.takes_root = pairs.is_squared and not squares
        self.factor = 0.5 if pairs.points.metric.name in ANGULAR else 1.0
        width = panel_width(np.float64)
        self.space = aligned_empty((-(-len(X) // width), X.shape[1], width), np.float64)

    def set_columns(self, rows: NDArray, band: int) -> None:
        n_features, width = self.space.shape[1:]
        by_panel = np.resize(rows, (-(-len(rows) // width), width))
        self.panels, self.n_columns = self.space[: len(by_panel)], len(rows)

        def pack(start: int, stop: int) -> None:
            self.panels[start:stop] = self.X.take(by_panel[start:stop], axis=0).swapaxes(1, 2)

        tasks = plan(len(by_panel), 2 * SCALAR * n_features * width, overhead=PYTHON_CALL)
        parallel_ranges(pack, tasks.n_items, tasks.size)

    def fill(self, rows: NDArray, costs: NDArray, places: NDArray, is_upper: bool = False) -> None:
        n_panels, n_features, width = self.panels.shape
        # Long rows read each panel less often, and short ones write to fewer rows at once.
        size = TILE_ROWS * (12 if n_features > 128 else 4)
        cost = min(size, len(rows)) * width * (SCALAR / 2 + MULTIPLY_ADD * n_features)
        tasks = plan(-(-len(rows) // size) * n_panels, cost)
        measure = self.X, self.panels, self.kind, self.takes_root, self.factor
        _fill_dense(tasks, *measure, rows, size, is_upper, costs, places, self.n_columns)


@parallel_kernel
def _fill_dense(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    panels: NDArray,
    kind: Kind,
    takes_root: bool,
    factor: float,
    rows: NDArray,
    size: int,
    is_upper: bool,
    costs: NDArray,
    places: NDArray,
    n_columns: int,
) -> None:
    """An item is a block of `size` rows against one panel."""
    for item in range(start, stop):
        first, panel = item // len(panels) * size, panels[item % len(panels)]
        column, last = item % len(panels) * panel.shape[1], min(first + size, len(rows))
        if is_upper and column // _BAND < first // _BAND:
            continue
        if kind is None and X.shape[1] <= _FEW_COLUMNS:
            for i in range(first, last):
                sums = _unfused_squares(X[rows[i]], panel)
                cost = v.sqrt(sums) if takes_root else sums * factor
                v.store_first(costs, (places[i], column), n_columns - column, cost)
            continue
        for top in range(first, last, TILE_ROWS):
            at = tile_rows(top, last)
            own = rows[at[0]], rows[at[1]], rows[at[2]], rows[at[3]], rows[at[4]], rows[at[5]]
            tile = distance_tile(X, own, panel, kind)
            for r in range(TILE_ROWS):
                cost = v.sqrt(tile[r]) if takes_root else tile[r] * factor
                v.store_first(costs, (places[at[r]], column), n_columns - column, cost)


@inline
def _unfused_squares(point: NDArray, panel: NDArray) -> Vector:
    sums = v.wide(panel)
    for k in range(len(point)):
        difference = v.load(panel, (k, 0), sums) - point[k]
        sums = sums + v.fma(difference, difference, 0.0)  # A plain product would fuse with the sum.
    return sums
