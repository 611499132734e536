"""Each row's nearest neighbours, under any metric or from precomputed distances."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.metrics import Points, distances, from_squared
from skunsup._core.progress import Advance, silent
from skunsup._core.threads import parallel_ranges
from skunsup._tsne.cells import search_near_cells
from skunsup._tsne.search import Neighbours, build_index, no_neighbours, search_all

EXACT_UP_TO = 20_000

_TILE_ROWS, _TILE_COLUMNS = 256, 4096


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

        def tile(rows: slice, columns: slice) -> NDArray:
            return distances(queries.take(rows), reference.take(columns))

        return _scan(tile, n, k, own, advance)
    X, Y = _coordinates(queries, reference)
    found = search_all(X, own, build_index(Y, np.zeros(n, int), 1), k, advance)
    from_squared(found.distances, reference.metric)
    return found


def matrix_neighbours(
    D: NDArray, rows: NDArray, columns: NDArray, k: int, own: NDArray, advance: Advance = silent
) -> Neighbours:
    """As `neighbours_among`, from the distances `D[rows][:, columns]`."""

    def tile(some_rows: slice, some_columns: slice) -> NDArray:
        return np.maximum(D[np.ix_(rows[some_rows], columns[some_columns])], 0, dtype=np.float64)

    return _scan(tile, len(columns), k, own, advance)


def graph_neighbours(
    graph: Any, groups: NDArray, k: int, own: NDArray, advance: Advance = silent
) -> Neighbours:
    """As `neighbours_among`, from the stored entries. Column j stands for the row `groups[j]`."""
    found = no_neighbours(len(own), k)

    def select(start: int, stop: int) -> None:
        part = graph[start:stop]
        counts = np.diff(part.indptr)
        padded = no_neighbours(stop - start, max(k, counts.max()))
        stored = np.arange(padded.indices.shape[1]) < counts[:, None]
        padded.indices[stored], padded.distances[stored] = groups[part.indices], part.data.clip(0)
        found.indices[start:stop], found.distances[start:stop] = _nearest(
            padded, k, own[start:stop]
        )
        advance(stop - start)

    parallel_ranges(select, len(own), _TILE_ROWS)
    return found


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


def _scan(
    tile: Callable[[slice, slice], NDArray], n_columns: int, k: int, own: NDArray, advance: Advance
) -> Neighbours:
    """Go through all the distances, a tile at a time."""
    found = no_neighbours(len(own), k)

    def scan(start: int, stop: int) -> None:
        rows = slice(start, stop)
        for first in range(0, n_columns, _TILE_COLUMNS):
            block = tile(rows, slice(first, first + _TILE_COLUMNS))
            columns = np.arange(first, first + block.shape[1], dtype=np.int32)
            both = Neighbours(
                np.hstack([found.indices[rows], np.broadcast_to(columns, block.shape)]),
                np.hstack([found.distances[rows], block]),
            )
            found.indices[rows], found.distances[rows] = _nearest(both, k, own[rows])
        advance(stop - start)

    parallel_ranges(scan, len(own), _TILE_ROWS)
    return found


def _nearest(candidates: Neighbours, k: int, own: NDArray) -> Neighbours:
    candidates.distances[candidates.indices == own[:, None]] = np.inf
    best = candidates.distances.argpartition(k - 1)[:, :k]
    return Neighbours(*(np.take_along_axis(part, best, axis=1) for part in candidates))
