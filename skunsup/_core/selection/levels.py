"""Ratings, counts and other columns with few levels, as they might have been before rounding.

The gap between a rating of 3 and one of 4 is empty in any table, so it is no evidence of groups.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.metrics.gower import BINARY, NOMINAL
from skunsup._core.metrics.library import Metric

_OF_QUANTITIES = (
    *("euclidean", "sqeuclidean", "seuclidean", "nan_euclidean", "mahalanobis"),
    *("cityblock", "minkowski", "chebyshev", "gower"),
)
_MOST_ROWS = 1000  # That are compared with their nearest.
_MOSTLY, _NEARLY_ALL = 0.6, 0.9
_SKIPPED = 1.9  # A gap of so many times the one beside it holds a level that no row has.


def coarse_columns(
    table: Table, metric: Metric, nearest: NDArray, masses: NDArray
) -> tuple[NDArray, bool]:
    """The columns whose levels show among neighbours, and whether the rows fill a lattice.

    Levels show if most rows are at that of their `nearest`. In a lattice, most rows are one level
    of one column from their nearest.
    """
    if metric.name not in _OF_QUANTITIES:
        return np.empty(0, np.intp), False
    some = slice(None, None, -(-len(masses) // _MOST_ROWS))
    shares = masses[some] / masses[some].sum()
    is_filled = shares @ (table[some] != 0) > 1 - _NEARLY_ALL  # So a sparse table stays sparse.
    is_ordered = ~np.isin(metric.params.get("kinds", ""), [NOMINAL, BINARY])
    columns = np.flatnonzero(is_filled & is_ordered)
    X = _dense(table[some], columns)
    differs = _dense(table[nearest[some]], columns) != X
    # Neighbours share the lowest value, as of a blank pixel, however fine the steps are.
    is_raised = np.fmin.reduce(X) < X
    is_coarse = shares @ (is_raised & ~differs) > _MOSTLY * (shares @ is_raised)
    single_steps = shares * (differs.sum(axis=1) == 1)

    n_levels, is_tried = np.zeros(len(columns)), is_coarse | (single_steps.sum() > _MOSTLY)
    n_levels[is_tried] = [_n_levels(x, masses) for x in _dense(table, columns[is_tried]).T]
    if (single_steps @ differs)[n_levels > 0].sum() > _MOSTLY:
        return columns[n_levels > 0], True
    return columns[is_coarse & (n_levels > 2)], False  # Two levels are two kinds of row.


def dequantised(table: Table, columns: NDArray, tie_breaker: NDArray) -> Table:
    """With each value in `columns` moved to a random place among those that round to it."""
    X, n = _dense(table, columns).astype(np.float64), table.shape[0]
    # The order of the table changes with its units, and this one does not.
    ranks = np.lexsort([tie_breaker, *X.T]).argsort()
    draws = np.random.RandomState(0).random_sample(X.shape)[ranks]
    shifts = np.column_stack([*map(_shifts, X.T, draws.T)])
    places = np.tile(columns, n), np.arange(n + 1) * len(columns)
    return table + sparse.csr_array((shifts.ravel(), *places), table.shape)


def _dense(table: Table, columns: NDArray) -> NDArray:
    return table[:, columns].toarray() if sparse.issparse(table) else table[:, columns]


def _n_levels(x: NDArray, masses: NDArray) -> int:
    """0 if their steps are uneven, or if one level holds nearly all the rows."""
    is_present = ~np.isnan(x)
    levels, codes = np.unique(x[is_present], return_inverse=True)
    if len(levels) < 2:
        return 0
    totals = np.bincount(codes, masses[is_present]) / masses[is_present].sum()
    is_even = _steps(levels) == np.diff(levels)
    in_even_steps = totals @ (np.r_[is_even, False] | np.r_[False, is_even])
    return len(levels) if totals.max() < _NEARLY_ALL < in_even_steps else 0


def _steps(levels: NDArray) -> NDArray:
    """The gap from each level to the next, less what is empty for another reason than rounding."""
    gaps = np.diff(levels)
    beside = np.minimum(np.r_[np.inf, gaps[:-1]], np.r_[gaps[1:], np.inf])
    return np.where(gaps < _SKIPPED * beside, gaps, beside)


def _shifts(x: NDArray, draws: NDArray) -> NDArray:
    """Uniform from half a step below to half a step above."""
    levels = np.unique(x[~np.isnan(x)])
    steps, codes = np.pad(_steps(levels), 1, "edge"), np.searchsorted(levels[:-1], x)
    return (draws * (steps[codes] + steps[codes + 1]) - steps[codes]) / 2
