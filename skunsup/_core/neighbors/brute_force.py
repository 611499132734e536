"""The nearest rows by looking at every distance: under any metric, or from given distances."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Csr, as_block, entry, read_only
from skunsup._core.data.conversion import is_kernel_input
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.pairwise import Points, distances, pair_cost
from skunsup._core.neighbors.lists import Neighbours, clear, empty_lists, insert
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges

Advance = Callable[[int], object]  # It is told how many more rows are done.

_TILE_ROWS, _TILE_COLUMNS = 256, 4096
_SAMPLE_STEP = 16


def search_tiles(
    queries: Points, reference: Points, k: int, skip: NDArray, advance: Advance | None
) -> Neighbours:
    """Query i leaves out the reference row `skip[i]`, which is -1 for none."""
    is_stored_alike = sparse.issparse(queries.rows) == sparse.issparse(reference.rows)
    found, skip = empty_lists(queries.n_rows, k), read_only(skip, np.int64)

    def take(start: int, stop: int) -> Points:
        part = reference.take(slice(start, stop))
        return part.packed() if is_stored_alike else part

    def search(start: int, stop: int) -> None:
        some, own = queries.take(slice(start, stop)), Neighbours(*(a[start:stop] for a in found))
        for number, part in enumerate(parts):
            rows, columns = np.arange(some.n_rows), np.arange(part.n_rows)
            first = number * _TILE_COLUMNS
            _select(distances(some, part), rows, columns, first, skip[start:stop], own)
        if advance:
            advance(stop - start)

    parts = parallel_ranges(take, reference.n_rows, _TILE_COLUMNS)
    cost = reference.n_rows * pair_cost(reference) + 100 * SCALAR * k
    tasks = plan(queries.n_rows, cost, overhead=2 * PYTHON_CALL, most=_TILE_ROWS)
    parallel_ranges(search, queries.n_rows, tasks.size)
    return found


def search_matrix(
    D: NDArray,
    rows: NDArray,
    columns: NDArray,
    k: int,
    skip: NDArray,
    advance: Advance | None = None,
) -> Neighbours:
    """As `search_tiles`, in the distances `D[rows][:, columns]`."""
    found = empty_lists(len(rows), k)
    _select(D if is_kernel_input(D) else D.astype(np.float64), rows, columns, 0, skip, found)
    if advance:
        advance(len(rows))
    return found


def search_graph(
    graph: sparse.csr_array, k: int, skip: NDArray, advance: Advance | None = None
) -> Neighbours:
    """As `search_tiles`, in the stored entries."""
    found, tasks = empty_lists(len(skip), k), plan(len(skip), 30 * SCALAR * graph.nnz / len(skip))
    _insert_stored(tasks, as_block(graph, np.float64), read_only(skip, np.int64), found)
    if advance:
        advance(len(skip))
    return found


def scan(X: NDArray, Y: NDArray, k: int, skip: NDArray, advance: Advance | None) -> Neighbours:
    """Squared Euclidean distances, the same to the bit as an index gives, for a few queries."""
    X, Y, squares = read_only(X), read_only(Y), np.empty((len(X), len(Y)))
    _measure(plan(len(Y), STREAMED * X.size), X, Y, squares)
    return search_matrix(squares, np.arange(len(X)), np.arange(len(Y)), k, skip, advance)


@parallel_kernel
def _measure(start: int, stop: int, thread: int, X: NDArray, Y: NDArray, squares: NDArray) -> None:
    for j in range(start, stop):
        for i in range(len(X)):
            squares[i, j] = squared_distance(X, i, Y, j)


def _select(
    D: NDArray, rows: NDArray, columns: NDArray, first: int, skip: NDArray, found: Neighbours
) -> None:
    """Offer `D[rows][:, columns]` as candidates numbered from `first`. At 0, the lists start."""
    D = D.view(np.ndarray)
    D.setflags(write=False)
    tasks = plan(len(rows), SCALAR * (len(columns) + 100 * found.indices.shape[1]))
    rows, columns, skip = (read_only(integers, np.int64) for integers in (rows, columns, skip))
    _insert_rows(tasks, D, rows, columns, first, skip, found)


@parallel_kernel
def _insert_rows(
    start: int,
    stop: int,
    thread: int,
    D: NDArray,
    rows: NDArray,
    columns: NDArray,
    first: int,
    skip: NDArray,
    found: Neighbours,
) -> None:
    """A sample goes first, since in a sorted table each candidate would displace the one before."""
    for i in range(start, stop):
        if first == 0:
            clear(found, i)
        row, limit = D[rows[i]], found.distances[i, -1]
        for step in _SAMPLE_STEP, 1:
            for j in range(0, len(columns), step):
                distance = np.float64(row[np.uint64(columns[np.uint64(j)])])
                if distance <= limit and (step > 1 or j % _SAMPLE_STEP) and first + j != skip[i]:
                    insert(found, i, first + j, max(distance, 0.0))
                    limit = found.distances[i, -1]


@parallel_kernel
def _insert_stored(
    start: int, stop: int, thread: int, graph: Csr, skip: NDArray, found: Neighbours
) -> None:
    for i in range(start, stop):
        clear(found, i)
        for position in range(graph.indptr[i], graph.indptr[i + 1]):
            j, distance = entry(graph, i, position)
            if np.int64(j) != skip[i]:
                insert(found, i, np.int64(j), max(distance, 0.0))
