"""The transpose of sparse rows, by a counting sort on all the allowed threads."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, entry, read_only
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan


def transpose(X: Csr) -> Csr:
    """Its indices are sorted, even if those of X are not. The values may have any type."""
    (n_rows, n_columns), n = X.shape, len(X.data)
    tasks = plan(n_rows, 4 * SCALAR * (1 + n / max(n_rows, 1)), overhead=SCALAR * n_columns)
    # Row t + 1 counts task t's entries in each column. Then row t is where they go.
    places = np.zeros((1 + tasks.n_tasks, n_columns), np.int64)
    rows, values = np.empty(n, np.int32), np.empty_like(X.data)
    _sort_by_column(tasks, tasks.size, X, places[1:], rows[:0], values)
    indptr = np.r_[0, places.sum(axis=0).cumsum()]
    places[0] = indptr[:-1]
    for task in range(1, tasks.n_tasks):
        places[task] += places[task - 1]
    _sort_by_column(tasks, tasks.size, X, places, rows, values)
    return Csr(read_only(values), read_only(rows), read_only(indptr), (n_columns, n_rows))


@parallel_kernel
def _sort_by_column(
    start: int,
    stop: int,
    thread: int,
    size: int,
    X: Csr,
    places: NDArray,
    rows: NDArray,
    values: NDArray,
) -> None:
    """Move each entry to its column's next place. With no `rows`, only count the places."""
    next_free = places[start // size]
    for i in range(start, stop):
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            place = np.uint64(next_free[j])
            next_free[j] += 1
            if len(rows):
                rows[place], values[place] = i, value
