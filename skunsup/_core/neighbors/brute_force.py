"""The nearest rows by looking at every distance: under any metric, or from given distances."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, as_block, entry, read_only, span
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.pairwise import Points, distances, pair_cost
from skunsup._core.neighbors.lists import Neighbours, empty_lists, insert
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_map, parallel_ranges
from skunsup._core.simd.jit import kernel

Advance = Callable[[int], object]  # It is told how many more rows are done.
Tiles = Iterable[tuple[NDArray, NDArray | sparse.csr_array]]  # Candidates, and their distances.

_TILE_ROWS, _TILE_COLUMNS = 256, 4096


def search_tiles(
    queries: Points, reference: Points, k: int, skip: NDArray, advance: Advance | None
) -> Neighbours:
    """Query i leaves out the reference row `skip[i]`, which is -1 for none."""
    is_stored_alike = sparse.issparse(queries.rows) == sparse.issparse(reference.rows)

    def take(columns: NDArray) -> tuple[NDArray, Points]:
        part = reference.take(columns)
        return columns, part.packed() if is_stored_alike else part

    parts = parallel_map(take, _column_tiles(reference.n_rows))

    def tiles(start: int, stop: int) -> Tiles:
        some = queries.take(slice(start, stop))
        return ((columns, distances(some, part)) for columns, part in parts)

    return _select(
        tiles, k, skip, reference.n_rows * pair_cost(reference) + 100 * SCALAR * k, advance
    )


def search_matrix(
    D: NDArray,
    rows: NDArray,
    columns: NDArray,
    k: int,
    skip: NDArray,
    advance: Advance | None = None,
) -> Neighbours:
    """As `search_tiles`, in the distances `D[rows][:, columns]`."""
    parts = _column_tiles(len(columns))

    def tiles(start: int, stop: int) -> Tiles:
        return ((part, D[np.ix_(rows[start:stop], columns[part])]) for part in parts)

    return _select(tiles, k, skip, 4 * SCALAR * len(columns), advance)


def search_graph(
    graph: sparse.csr_array, k: int, skip: NDArray, advance: Advance | None = None
) -> Neighbours:
    """As `search_tiles`, in the stored entries."""
    columns, row_cost = np.arange(graph.shape[1]), 30 * SCALAR * graph.nnz / len(skip)
    return _select(lambda start, stop: [(columns, graph[start:stop])], k, skip, row_cost, advance)


def scan(X: NDArray, Y: NDArray, k: int, skip: NDArray, advance: Advance | None) -> Neighbours:
    """Squared Euclidean distances, the same to the bit as an index gives, for few pairs of rows."""
    X, Y, squares = read_only(X), read_only(Y), np.empty((len(X), len(Y)))
    _measure(plan(len(Y), STREAMED * X.size), X, Y, squares)
    columns = np.concatenate(_column_tiles(len(Y)))

    def tiles(start: int, stop: int) -> Tiles:
        return [(columns, squares[start:stop].take(columns, axis=1))]

    return _select(tiles, k, skip, 2 * SCALAR * len(Y), advance)


@parallel_kernel
def _measure(start: int, stop: int, thread: int, X: NDArray, Y: NDArray, squares: NDArray) -> None:
    for j in range(start, stop):
        for i in range(len(X)):
            squares[i, j] = squared_distance(X, i, Y, j)


def _column_tiles(n: int) -> list[NDArray]:
    """Shuffled, since in a sorted table each candidate would displace the one before."""
    return np.split(np.random.default_rng(0).permutation(n), range(_TILE_COLUMNS, n, _TILE_COLUMNS))


def _select(
    tiles: Callable[[int, int], Tiles],
    k: int,
    skip: NDArray,
    row_cost: float,
    advance: Advance | None,
) -> Neighbours:
    found, skip = empty_lists(len(skip), k), read_only(skip, np.int64)

    def select(start: int, stop: int) -> None:
        for number, (candidates, tile) in enumerate(tiles(start, stop)):
            if number == 0:
                found.indices[start:stop], found.distances[start:stop] = _placeholder(tile, k)
            _insert_tile(as_block(tile, np.float64), candidates, skip, found, start)
        if advance:
            advance(stop - start)

    tasks = plan(len(skip), row_cost, overhead=2 * PYTHON_CALL, most=_TILE_ROWS)
    parallel_ranges(select, len(skip), tasks.size)
    return found


def _placeholder(tile: NDArray | sparse.csr_array, k: int) -> tuple[int, NDArray | float]:
    """An index and distances for empty lists. A bound from a sample saves most insertions."""
    if sparse.issparse(tile) or tile.shape[1] <= k:
        return 0, np.inf
    return np.iinfo(np.int32).max, np.partition(tile[:, : 16 * k], k)[:, k, None].clip(0)


@kernel
def _insert_tile(
    tile: Block, candidates: NDArray, skip: NDArray, found: Neighbours, first: int
) -> None:
    """The tile holds the distances from the rows that start at `first` to the `candidates`."""
    for row in range(tile.shape[0]):
        i, (start, stop) = first + row, span(tile, row)
        for position in range(start, stop):
            j, distance = entry(tile, row, position)
            if distance <= found.distances[i, -1] and candidates[j] != skip[i]:
                insert(found, i, candidates[j], max(distance, 0.0))
