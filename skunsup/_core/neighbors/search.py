"""The k nearest rows under any metric: the entry points, and their choice of route.

Results are sorted by distance, and then by index. Those of `nearest` and `nearest_others` are
exact, and a row's do not depend on the other queries. Many equal rows all tie, which takes
quadratic time: group them first (`equal_rows.py`).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.metrics.kernels import ABSOLUTE, SQUARED
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.metrics.pairwise import Points
from skunsup._core.metrics.stand_ins import coordinates, has_coordinates, restore_distances
from skunsup._core.neighbors.brute_force import Advance, scan, search_matrix, search_tiles
from skunsup._core.neighbors.cells import build_index, margin_for_recall, search_cells
from skunsup._core.neighbors.direct import search_directly
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.tree_search import search_tree

_FEW_QUERIES, _SMALL_TABLE = 12, 2**15  # So few repay no index, and fill no panel.
_SMALL_JOB = 2**28  # Entries of pairs. An index would save 10 ms, and takes seconds to compile.
_TREE_COLUMNS = 4  # In more, boxes rule out less than the cells and the screen do.


def nearest(
    queries: Points, reference: Points, k: int, advance: Advance | None = None
) -> Neighbours:
    """Each query's k nearest reference rows."""
    return _exact(queries, reference, k, np.full(queries.n_rows, -1), advance)


def nearest_others(points: Points, k: int, advance: Advance | None = None) -> Neighbours:
    """Each row's k nearest among the other rows."""
    return _exact(points, points, k, np.arange(points.n_rows), advance)


def nearest_others_in(pairs: Pairs, k: int) -> Neighbours:
    """As `nearest_others`, for distances that are measured or given."""
    if isinstance(pairs, Measured):
        return nearest_others(pairs.points, k)
    rows = np.arange(pairs.n_rows)
    return search_matrix(pairs.D, rows, rows, k, rows)


def nearest_in(pairs: Pairs, queries: NDArray, reference: NDArray) -> NDArray:
    """For each of the rows `queries`, the nearest of the rows `reference`."""
    if isinstance(pairs, Measured):
        found = nearest(pairs.points.take(queries), pairs.points.take(reference), 1)
    else:
        found = search_matrix(pairs.D, queries, reference, 1, np.full(len(queries), -1))
    return reference[found.indices[:, 0]]


def approximate_nearest_others(
    points: Points,
    k: int,
    recall: float,
    find_centres: Callable[[NDArray], NDArray],
    rng: np.random.RandomState,
    advance: Advance | None = None,
) -> Neighbours:
    """As `nearest_others`, but long rows with `coordinates` find only the share `recall`.

    They look only in the nearest cells (Jégou et al., 2011) around `find_centres(rows)`.
    """
    if not has_coordinates(points) or points.rows.shape[1] <= _TREE_COLUMNS:
        return nearest_others(points, k, advance)
    X, Y = coordinates(points, points)
    index = build_index(Y, find_centres(Y))
    margin = margin_for_recall(index, X, k, recall, rng)
    found = search_cells(index, X, k, np.arange(len(X)), advance, margin)
    restore_distances(found.distances, points)
    return found


def _exact(
    queries: Points, reference: Points, k: int, skip: NDArray, advance: Advance | None
) -> Neighbours:
    job = f"A search for {k:,} neighbours of {queries.n_rows:,} rows"
    check_room(12 * k * queries.n_rows, job, "Ask for fewer neighbours, or pass fewer rows.")
    if queries is reference and 8 * k > reference.n_rows:
        # Sorting takes most of the time, so this is nearly as quick, and it compiles much sooner.
        return search_tiles(queries, reference, k, skip, advance)
    if not (has_coordinates(queries) and has_coordinates(reference)):
        if Measured(queries).is_dense_sum and Measured(reference).is_dense_sum:
            return search_directly(queries.rows, reference.rows, k, skip, ABSOLUTE, advance)
        return search_tiles(queries, reference, k, skip, advance)
    # These four agree to the bit, so that a new row's ties do not depend on the others.
    X, Y = coordinates(queries, reference)
    if len(X) <= _FEW_QUERIES and Y.size > _SMALL_TABLE:
        found = scan(X, Y, k, skip, advance)
    elif len(X) * len(Y) * (Y.shape[1] + 16) <= _SMALL_JOB:
        found = search_directly(X, Y, k, skip, SQUARED, advance)
    elif Y.shape[1] <= _TREE_COLUMNS:
        found = search_tree(X, Y, k, skip, advance)
    else:
        centres = np.random.default_rng(0).choice(len(Y), 1 + math.isqrt(len(Y)) // 2, False)
        found = search_cells(build_index(Y, Y[centres]), X, k, skip, advance)
    restore_distances(found.distances, reference)
    return found
