"""Copies of dense rows, made on all threads: one thread would take longer than many a fit."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges

_CACHED_ENTRIES = 2**17


def copy_rows(X: NDArray, dtype: DTypeLike, rows: NDArray | None = None) -> NDArray:
    """`X[rows]`, or all of X, as a new C-ordered array."""
    n_rows, n_features = len(X if rows is None else rows), X.shape[1]
    out = np.empty((n_rows, n_features), dtype)

    def copy(start: int, stop: int) -> None:
        out[start:stop] = X[start:stop] if rows is None else _take(X, rows[start:stop])

    parallel_ranges(copy, n_rows, _rows_per_task(n_rows, n_features))
    return out


def copy_to_panels(X: NDArray, rows: NDArray, panels: NDArray) -> None:
    """Lay `X[rows]` across the lanes of panels of shape (n_panels, n_features, width)."""
    n_panels, n_features, width = panels.shape
    padded = np.pad(rows, (0, n_panels * width - len(rows)))

    def copy(start: int, stop: int) -> None:
        taken = _take(X, padded[start * width : stop * width])
        panels[start:stop] = taken.reshape(-1, width, n_features).swapaxes(1, 2)

    parallel_ranges(copy, n_panels, _rows_per_task(n_panels, n_features * width))


def _take(X: NDArray, rows: NDArray) -> NDArray:
    """`take` is several times faster on short rows, but first copies all of a strided X."""
    return X.take(rows, axis=0) if X.flags.c_contiguous else X[rows]


def _rows_per_task(n_rows: int, n_entries: int) -> int:
    most = _CACHED_ENTRIES // n_entries
    return plan(n_rows, SCALAR * n_entries, overhead=PYTHON_CALL, most=most).size
