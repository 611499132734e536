"""Measuring the costs between single rows into a matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.memory import check_room
from skunsup._core.linalg.products import TILE_ROWS, tile_rows
from skunsup._core.metrics.kernels import SQUARED, gap_tile
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import fma, lanes, load, sqrt, store_first, wide
from skunsup._linkage.linkages import COMPLETE, GEOMETRIC, LINKAGES, SINGLE
from skunsup._linkage.matrix import Matrix, hold_matrix
from skunsup._linkage.pairs import Measured, Pairs

_LEAST_WORK = 2**24
_MIRROR_EFFORT = 100  # Below it, to measure a pair twice is faster than to transpose.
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
    can_wait = linkage == SINGLE or (linkage == COMPLETE and pairs.effort > _FEW_COLUMNS + 1)
    return linkage in GEOMETRIC or (can_wait and pairs.is_squared)


def whole_matrix(linkage: int, pairs: Pairs) -> Matrix:
    n, size, mirror = pairs.n_rows, pairs.tile, pairs.effort > _MIRROR_EFFORT
    check_entries(linkage, n, n**2)
    if mirror and n**2 * pairs.effort > _LEAST_WORK:
        size = min(size, 48 * -(-n // (6 * 48)))  # Enough tiles to share, and to skip nearly half.
    rows, costs = np.arange(n), np.empty((n, n))
    targets = [pairs.targets(rows[start : start + size]) for start in range(0, n, size)]

    def task(start: int, stop: int) -> None:
        sources = pairs.sources(rows[start:stop])
        for column in range(start if mirror else 0, n, size):
            fill(linkage, pairs, sources, targets[column // size], costs, rows[start:stop], column)
            if mirror and column > start:
                costs[column : column + size, start:stop] = costs[start:stop, column:][:, :size].T

    parallel_ranges(task, n, size)
    return hold_matrix(linkage, costs, np.ones(n))


def fill(
    linkage: int,
    pairs: Pairs,
    sources: Any,
    targets: Any,
    costs: NDArray,
    homes: NDArray,
    column: int,
) -> None:
    """Write one block to the rows `homes` of `costs`, from `column` on."""
    squares = holds_squares(linkage, pairs)
    if isinstance(pairs, Measured) and pairs.is_squared and isinstance(sources.rows, np.ndarray):
        X, stop = read_only(sources.rows, np.float64), column + len(targets.blank)
        _fill_euclidean(X, targets.packing[1], squares, costs, homes, column, stop)
        return
    block = pairs.block(sources, targets)
    if squares != pairs.is_squared:
        (np.square if squares else np.sqrt)(block, out=block)
    costs[homes, column : column + block.shape[1]] = block


@kernel
def _fill_euclidean(
    X: NDArray,
    panels: NDArray,
    squares: bool,
    costs: NDArray,
    homes: NDArray,
    start: int,
    stop: int,
) -> None:
    """With no block in between, since the copy would take as long as the arithmetic."""
    for first in range(0, len(X), 4 * TILE_ROWS):
        for panel in range(len(panels)):
            column = start + panel * lanes(wide(panels))
            for row in range(first, min(first + 4 * TILE_ROWS, len(X)), TILE_ROWS):
                rows = tile_rows(row, len(X))
                if X.shape[1] <= _FEW_COLUMNS:
                    for i in range(row, min(row + TILE_ROWS, len(X))):
                        cost = _unfused_squares(X[i], panels[panel])
                        cost = cost if squares else sqrt(cost)
                        store_first(costs, (homes[i], column), stop - column, cost)
                    continue
                sums = gap_tile(X, rows, panels[panel], SQUARED)
                for r in range(TILE_ROWS):
                    cost = sums[r] if squares else sqrt(sums[r])
                    store_first(costs, (homes[rows[r]], column), stop - column, cost)


@inline
def _unfused_squares(point: NDArray, panel: NDArray) -> Any:
    sums = wide(panel)
    for k in range(len(point)):
        gap = load(panel, (k, 0), sums) - point[k]
        sums = sums + fma(gap, gap, 0.0)  # A plain product would be fused with the sum.
    return sums
