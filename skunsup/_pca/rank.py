"""Which axes hold only the rounding errors of the data.

Each column has errors in proportion to its own values, so no single threshold will do: the errors
of large columns can exceed a true axis of small ones, and mix with it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from skunsup._pca.columns import Columns
from skunsup._pca.rounding import EPS

# Bounds on an axis's error over its singular value.
_UNAFFECTED, _SURELY_NULL = 1e-3, 1e6


def separate_null_axes(values: NDArray, axes: NDArray, columns: Columns) -> NDArray:
    """Which axes stand above the noise floor. Mixed ones, and their singular values, are rewritten.

    A direction x is null if |A x| < |x * rounding|, allowing for chance.
    """
    spread = 1 + (axes.shape[1] / columns.n_rows) ** 0.5  # Marchenko and Pastur's upper edge.
    rounding = spread * columns.rounding
    is_real = values > spread * columns.least_rounding
    errors = np.sqrt(np.einsum("ij,ij,j->i", axes, axes, rounding**2))
    if not (is_real & (errors >= values)).any():
        return is_real

    near = np.flatnonzero(is_real & (errors > _UNAFFECTED * values))
    near = near[np.argsort(-values[near], kind="stable")]
    sizes = np.maximum(values[near], errors[near] / _SURELY_NULL)[:, None]
    directions, ratios, _ = np.linalg.svd(axes[near] * rounding / sizes, full_matrices=False)
    n_null = int(np.count_nonzero(ratios >= 1))
    if n_null < len(near):
        # The real directions are directions[:, n_null:] / sizes, and these are orthogonal to them.
        normals = sizes * _within_reach(directions[:, :n_null], values[near], errors[near])
        rotation = linalg.qr(normals, pivoting=True)[0]
        real = rotation[:, n_null:]
        real[:] = real @ linalg.lapack.dgejsv(values[near, None] * real, joba=2, jobu=3)[2]
        axes[near] = rotation.T @ axes[near]
        values[near] = np.linalg.norm(values[near, None] * rotation, axis=0)
    null = near[:n_null]
    is_real[null] = False
    # The solver's own errors in the columns of the null axes hide anything smaller.
    return is_real & (values > 16 * EPS * (np.abs(axes[null]) @ columns.lengths).max(initial=0))


def _within_reach(null: NDArray, values: NDArray, errors: NDArray) -> NDArray:
    """The columns of `null`, recombined to have one axis each, less the axes that it cannot affect.

    Rounding tilts axis j towards a smaller null axis m by at most values[m] / values[j]. If errors
    of that share are slight, j's errors are its own, and it must not be turned to lessen them.
    """
    own = linalg.qr(null.T, mode="r", pivoting=True)[1][: null.shape[1]]
    tilts = np.linalg.solve(null[own].T, null.T).T
    reach = np.sqrt(values[own]) * np.sqrt(errors[own] / _UNAFFECTED)
    return np.where((values > errors)[:, None] & (values[:, None] > reach), 0, tilts)


def hides_real_axes(values: NDArray, axes: NDArray, rank: int, columns: Columns) -> bool:
    """Whether a real axis is smaller than these null ones, as some column is left unexplained."""
    unexplained = columns.lengths**2 - values[:rank] ** 2 @ axes[:rank] ** 2
    noise = (_UNAFFECTED * columns.lengths + 10 * columns.rounding) ** 2
    return bool(values[-1] > columns.least_rounding and (unexplained > noise).any())
