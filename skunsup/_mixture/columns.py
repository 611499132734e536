"""Each column's centre and spread. The fit sees only standardised rows, so no unit matters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.parallel.planner import SCALAR

_SAMPLE = 256  # Rows that show how densely a column's values lie.


class Columns(NamedTuple):
    centre: NDArray
    spread: NDArray  # NaN for a column with no value.
    observed: NDArray  # The share of the rows' weight.


def measure_columns(rows: Rows, weights: NDArray | None, *, share_unit: bool) -> Columns:
    """The mean and the standard deviation, unless outliers or wide gaps inflate that."""
    present = None if weights is None else np.flatnonzero(weights)
    n_rows = rows.shape[0] if present is None else len(present)
    positions = np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE)).astype(np.intp)
    sample = rows.take(positions if present is None else present[positions]).whole()
    ordered = np.array(sample.T, np.float64, order="C")
    ordered.sort(axis=1)
    centre = np.nan_to_num(_medians(ordered))

    rows = rows.planned(3 * SCALAR * rows.shape[1], row_entries=4 * rows.shape[1])
    shares = None if weights is None else rows.split(weights / weights.max())
    mass, sums, squares = rows.sum(_sums, shares, centre)
    total = rows.shape[0] if weights is None else (weights / weights.max()).sum()
    mass = np.where(mass > 0, mass, np.nan)
    deviation = np.sqrt(np.maximum(squares / mass - (sums / mass) ** 2, 0))
    spread = np.minimum(deviation, 10 * _occupied_lengths(ordered - centre[:, None]))
    centre += np.where(spread == deviation, sums / mass, 0)
    if share_unit:
        spread = np.where(np.isnan(spread), np.nan, np.sqrt(np.mean(np.nan_to_num(spread) ** 2)))
    return Columns(centre, np.where(spread == 0, 1.0, spread), mass / total)


def _medians(ordered: NDArray) -> NDArray:
    """The upper median of each sorted row, in which NaN comes last."""
    counts = np.count_nonzero(ordered == ordered, axis=1)
    return ordered[np.arange(len(ordered)), counts // 2]


def _occupied_lengths(deviations: NDArray) -> NDArray:
    """The number of gaps between distinct values, times their median. For normal values it is about
    2.4 standard deviations. Far values and gaps between groups do not add to it.
    """
    gaps = np.diff(deviations, axis=1, append=np.nan)
    gaps[gaps <= 1e-5 * np.abs(deviations)] = np.nan  # One value, rounded in two ways.
    gaps.sort(axis=1)
    counts = np.count_nonzero(gaps == gaps, axis=1)
    return np.where(counts > 0, counts * _medians(gaps), np.inf)


def _sums(block: NDArray, weights: NDArray | None, centre: NDArray) -> NDArray:
    weights = np.ones(len(block)) if weights is None else weights
    deviations = block - centre
    mass = np.full(len(centre), weights.sum())
    if (is_missing := np.isnan(deviations)).any():
        mass, deviations[is_missing] = weights @ ~is_missing, 0
    sums = weights @ deviations
    return np.array([mass, sums, weights @ np.square(deviations, out=deviations)])
