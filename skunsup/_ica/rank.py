"""Which principal axes hold only the rounding errors of float32.

Recordings are stored in float32, and keep those errors when they are widened and filtered. Where
the channels are dependent, as under an average reference, the errors are all that is left along
some axis, and whitening would blow them up into a source.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._pca.driver import Axes

_EPS = float(np.finfo(np.float32).eps)
# Relative errors, after some arithmetic in float32. Deviations go through more than offsets do.
_DEVIATION_ERROR, _OFFSET_ERROR = 8 * _EPS, 2 * _EPS
_COARSEST = 5e-3  # A column that float32 would blur by more than this share was never stored in it.
_MANY_STEPS = 5
_FAINT = 0.5  # Of a channel's deviation. No stronger axis is put down to an average reference.
_ALONG = 0.9  # The cosine between such an axis and the channels' sum.
_GRID_ROWS = 64
_KURTOSIS_OF_ROUNDING = -1.2, 0.5  # Sums of uniform errors have from -1.2 to 0.


def is_rounding(rows: Rows, pca: Axes) -> NDArray:
    """A mask of the first `pca.rank` axes."""
    deviations = np.sqrt(pca.columns.squares / rows.shape[0])
    of_deviations = _DEVIATION_ERROR * deviations
    offsets, most = abs(pca.columns.mean), _COARSEST * deviations
    of_offsets = np.where(_EPS / 2 * offsets < most, np.minimum(_OFFSET_ERROR * offsets, most), 0)
    steps = _grid_steps(rows)
    # The grid that float32 has at this offset is rounding, whatever the type is now.
    is_float32 = (_EPS / 4 * offsets < steps) & (steps <= _EPS * offsets)
    certain = of_deviations + is_float32 * steps
    # Another is, if some column on it spans many steps, as ratings and codes do not.
    spans = _largest_on_grid(deviations, steps)
    steps = np.where(spans > _MANY_STEPS * steps, steps, 0)
    of_offsets = np.maximum(of_offsets, np.minimum(steps, deviations) / 2)
    # An average reference gives every channel the same error. It has an axis to itself.
    shared = np.minimum(2 * steps, _FAINT * spans / len(steps) ** 0.5)
    shared *= np.abs(pca.components[: pca.rank] @ shared).max() > _ALONG * np.linalg.norm(shared)
    mask = _is_within(pca, np.maximum(certain, of_deviations + of_offsets), shared)
    if mask.any():
        # The offset may have been added in float64, so the values must also look like rounding.
        doubtful = np.flatnonzero(mask & ~_is_within(pca, certain, 0 * shared))
        if len(doubtful):
            axes = pca.components[doubtful] / pca.singular_values[doubtful, None]
            powers = rows.planned().sum(_fourth_powers, pca.columns.mean, axes)
            kurtosis = rows.shape[0] * powers - 3
            chance = 4 * (24 / rows.shape[0]) ** 0.5  # In standard errors.
            mask[doubtful] = abs(kurtosis - np.clip(kurtosis, *_KURTOSIS_OF_ROUNDING)) < chance
    return mask


def _grid_steps(rows: Rows) -> NDArray:
    """The power of two by whose multiples each column's values differ. Whole numbers are exact.

    It shows how coarsely they were rounded, even if their offset has been subtracted since.
    """
    sample = rows.take(np.arange(0, rows.shape[0], rows.shape[0] // _GRID_ROWS + 1)).whole()
    values = sample.astype(np.float64)
    gaps = values - values[0]
    fractions, exponents = np.frexp(np.where(gaps.any(axis=0), gaps, values))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    steps = np.ldexp(digits & -digits, exponents - 53).min(axis=0, where=digits != 0, initial=1)
    return np.where(steps < 1, steps, 0)


def _largest_on_grid(deviations: NDArray, steps: NDArray) -> NDArray:
    """For each column, the largest deviation of those whose step is at least as coarse."""
    order = np.argsort(-steps)
    last = np.searchsorted(-steps[order], -steps, side="right") - 1
    return np.maximum.accumulate(deviations[order])[last]


def _is_within(pca: Axes, own: NDArray, shared: NDArray) -> NDArray:
    """Which axes could be made of errors with these deviations: each column's, and one of all."""
    deviations = pca.singular_values[: pca.rank] / np.sqrt(pca.columns.n_rows)
    mask, axes = np.zeros(pca.rank, bool), pca.components[: pca.rank]
    if deviations[-1] <= own.max() + np.linalg.norm(shared):
        # The errors' share of the variance of whitened directions is `sizes ** 2`.
        whitened_errors = np.column_stack([axes * own, axes @ shared]) / deviations[:, None]
        directions, sizes, _ = np.linalg.svd(whitened_errors, full_matrices=False)
        noise = directions[:, sizes >= 1]
        mask[np.argsort(-(noise**2).sum(axis=1))[: noise.shape[1]]] = True
    return mask


def _fourth_powers(block: NDArray, mean: NDArray, axes: NDArray) -> NDArray:
    return (((block - mean) @ axes.T) ** 4).sum(axis=0)
