"""Each row's nearest neighbours, under any metric or from precomputed distances."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import as_block
from skunsup._core.metrics.pairwise import Points, distances, from_squared
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._tsne.cells import search_near_cells
from skunsup._tsne.heaps import Neighbours, no_neighbours, offer, scrambled
from skunsup._tsne.search import build_index, scan, search_all

EXACT_UP_TO = 20_000

_FEW_ROWS = 12
_TILE_ROWS, _TILE_COLUMNS = 256, 4096

Blocks = Iterable[tuple[NDArray, Any]]  # Some candidates, and the distances to them.


def neighbours_within(
    points: Points, k: int, rng: np.random.RandomState, advance: Advance = silent
) -> Neighbours:
    """Among the other rows. Approximate only for many dense rows under a Euclidean metric."""
    n = points.rows.shape[0]
    if n <= max(EXACT_UP_TO, 50 * k) or not _can_screen(points):
        return neighbours_among(points, points, k, np.arange(n), advance)
    found = search_near_cells(*_coordinates(points, points), k, rng, advance)
    from_squared(found.distances, points.metric)
    return found


def neighbours_among(
    queries: Points, reference: Points, k: int, own: NDArray, advance: Advance = silent
) -> Neighbours:
    """Exact. Query i skips the reference row `own[i]`, which is -1 for none."""
    n = reference.rows.shape[0]
    if not (_can_screen(queries) and _can_screen(reference)):
        tiles = [(columns, reference.take(columns)) for columns in _tiles(n)]
        if sparse.issparse(queries.rows) == sparse.issparse(reference.rows):
            tiles = [(columns, others.packed()) for columns, others in tiles]

        def blocks(start: int, stop: int) -> Blocks:
            some = queries.take(slice(start, stop))
            return ((columns, distances(some, others)) for columns, others in tiles)

        # Tasks must be short enough for Ctrl-C, and a user's function is slow.
        size = 2 if callable(reference.metric.name) else min(_TILE_ROWS, 6 + 2**22 // n)
        return _select(blocks, k, own, size, advance)
    X, Y = _coordinates(queries, reference)
    if len(X) <= _FEW_ROWS < n:
        found = scan(X, own, Y, k)
        advance(len(X))
    else:
        found = search_all(X, own, build_index(Y, np.zeros(n, int), 1), k, advance)
    from_squared(found.distances, reference.metric)
    return found


def matrix_neighbours(
    D: NDArray, rows: NDArray, columns: NDArray, k: int, own: NDArray, advance: Advance = silent
) -> Neighbours:
    """As `neighbours_among`, from the distances `D[rows][:, columns]`."""
    tiles = _tiles(len(columns))

    def blocks(start: int, stop: int) -> Blocks:
        return ((tile, D[np.ix_(rows[start:stop], columns[tile])]) for tile in tiles)

    return _select(blocks, k, own, _TILE_ROWS, advance)


def graph_neighbours(graph: Any, k: int, own: NDArray, advance: Advance = silent) -> Neighbours:
    """As `neighbours_among`, from the stored entries."""
    columns = np.arange(graph.shape[1])
    return _select(lambda start, stop: [(columns, graph[start:stop])], k, own, _TILE_ROWS, advance)


def _can_screen(points: Points) -> bool:
    return points.is_euclidean and not sparse.issparse(points.rows)


def _coordinates(queries: Points, reference: Points) -> tuple[NDArray, NDArray]:
    X, Y = queries.rows, reference.rows
    if not (queries.blank.any() or reference.blank.any()):
        return X, Y
    # A row with no direction gets one of its own, at right angles to all that it is compared with.
    return (
        np.column_stack([X, queries.blank, np.zeros(len(X))]),
        np.column_stack([Y, np.zeros(len(Y)), reference.blank]),
    )


def _tiles(n: int) -> list[NDArray]:
    return np.split(scrambled(n), range(_TILE_COLUMNS, n, _TILE_COLUMNS))


def _select(
    blocks: Callable[[int, int], Blocks], k: int, own: NDArray, size: int, advance: Advance
) -> Neighbours:
    """The nearest in `blocks(start, stop)`, for `size` rows at a time."""
    found = no_neighbours(len(own), k)

    def select(start: int, stop: int) -> None:
        for candidates, block in blocks(start, stop):
            offer(as_block(block, np.float64), candidates, own[start:stop], found.part(start, stop))
        advance(stop - start)

    parallel_ranges(select, len(own), size)
    return found
