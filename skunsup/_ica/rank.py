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
_KURTOSIS_OF_ROUNDING = -1.3, 1.0  # Sums of uniform errors have from -1.2 to 0.


def is_rounding(rows: Rows, pca: Axes) -> NDArray:
    """A mask of the first `pca.rank` axes."""
    deviations = np.sqrt(pca.columns.squares / rows.shape[0])
    of_deviations = _DEVIATION_ERROR * deviations
    offsets, most = abs(pca.columns.mean), _COARSEST * deviations
    of_offsets = np.where(_EPS / 2 * offsets < most, np.minimum(_OFFSET_ERROR * offsets, most), 0)
    mask = _is_within(pca, of_deviations + of_offsets, rows.shape[0])
    if mask.any():
        # The offset may have been added in float64, so the values must also look like rounding.
        doubtful = np.flatnonzero(mask & ~_is_within(pca, of_deviations, rows.shape[0]))
        if len(doubtful):
            axes = pca.components[doubtful] / pca.singular_values[doubtful, None]
            kurtosis = (
                rows.shape[0] * rows.planned().sum(_fourth_powers, pca.columns.mean, axes) - 3
            )
            mask[doubtful] = kurtosis == np.clip(kurtosis, *_KURTOSIS_OF_ROUNDING)
    return mask


def _is_within(pca: Axes, errors: NDArray, n_samples: int) -> NDArray:
    """Which axes could be made of independent errors with these deviations, one for each column."""
    deviations = pca.singular_values[: pca.rank] / np.sqrt(n_samples)
    mask = np.zeros(pca.rank, bool)
    if deviations[-1] <= errors.max():
        # The errors' share of the variance of whitened directions is `sizes ** 2`.
        whitened_errors = pca.components[: pca.rank] * errors / deviations[:, None]
        directions, sizes, _ = np.linalg.svd(whitened_errors, full_matrices=False)
        noise = directions[:, sizes >= 1]
        mask[np.argsort(-(noise**2).sum(axis=1))[: noise.shape[1]]] = True
    return mask


def _fourth_powers(block: NDArray, mean: NDArray, axes: NDArray) -> NDArray:
    return (((block - mean) @ axes.T) ** 4).sum(axis=0)
