"""What Hotelling's T^2 and the squared residual Q of a new Gaussian row rarely exceed.

Components are fitted to the training rows, so new rows have smaller scores and larger residuals.
Random matrix theory says by how much, from the variances that the components leave out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from skunsup._pca.driver import Axes

_LEAST_FREEDOM = 3  # The estimate of a third moment needs so many rows beyond the components.


class PowerSums(NamedTuple):
    """The sums of some variances, of their squares and of their cubes."""

    first: float
    second: float
    third: float


def limits_for_new_rows(axes: Axes, dropped_squares: float, level: float) -> tuple[float, float]:
    """For T^2 and for Q. All the axes must be real."""
    columns, k, n = axes.columns, axes.rank, axes.columns.n_rows
    freedom = n - 1 - k
    if k < len(columns.mean) and freedom < _LEAST_FREEDOM:
        raise ValueError(
            f"{k} components of {n:g} rows leave too few rows to estimate the residual from. "
            f"Fit at least {k + 1 + _LEAST_FREEDOM} rows, or lower n_components."
        )
    # The error of the mean adds 1 / n to every variance.
    of_mean, rounding = 1 + 1 / n, float(100 * columns.rounding @ columns.rounding / n)
    if not dropped_squares:
        return of_mean * _t2_limit(np.ones(k), n, level), rounding

    # From here the unit of variance is the training rows' mean Q.
    variances, diagonal = axes.singular_values**2 / dropped_squares, _residual_squares(axes)
    dropped = _dropped_values(axes, dropped_squares) / dropped_squares
    noise = _noise(dropped, diagonal / (diagonal.sum() or 1), k, freedom)
    bias = _eigenvalue_bias(variances, noise, freedom)
    q = _q_limit(_new_residual(variances, bias, noise, freedom), freedom, level)
    if (columns.scale != 1).any():  # A column whose noise was small by chance is magnified.
        shares = diagonal / np.where(columns.spreads > 0, columns.spreads, 1) ** 2
        q *= 1 + 2 * (shares @ diagonal) / (diagonal.sum() or 1) / (n - 3)
    t2 = _t2_limit(bias**-2, n, level)
    return of_mean * t2, float(of_mean * q * dropped_squares / (n - 1)) + rounding


def _residual_squares(axes: Axes) -> NDArray:
    """What the axes leave of each column."""
    explained = axes.singular_values**2 @ np.square(axes.components, dtype=np.float64)
    return np.maximum(axes.columns.spreads**2 - explained, 0)


def _dropped_values(axes: Axes, dropped_squares: float) -> NDArray:
    """The later eigenvalues that the solver saw, and equal ones in place of the others."""
    seen, columns = np.empty(0), axes.columns
    if axes.spectrum is not None:
        seen = linalg.eigvalsh_tridiagonal(*axes.spectrum, lapack_driver="sterf")[::-1][axes.rank :]
        seen = seen[seen > columns.eps * np.abs(axes.spectrum[1]).max(initial=0)]
        seen = seen[seen.cumsum() < 1.01 * dropped_squares]
    n_dropped = min(int(columns.n_rows) - 1, len(columns.mean)) - axes.rank
    n_unseen = max(n_dropped - len(seen), 1)
    return np.append(seen, np.full(n_unseen, max(dropped_squares - seen.sum(), 0) / n_unseen))


def _noise(dropped: NDArray, diagonal: NDArray, k: int, m: float) -> PowerSums:
    """Of the population's eigenvalues, from a sample's with m degrees of freedom and a sum of 1.

    The estimates are unbiased for a Wishart matrix. The matrix's `diagonal` bounds them from below.
    """
    squares, cubes = (dropped**2).sum(), (dropped**3).sum()
    second = (squares - 1 / m) * m**2 / ((m - 1) * (m + 2))
    third = (cubes - 3 * squares / m + 2 / m**2) * m**4 / ((m - 1) * (m - 2) * (m + 2) * (m + 4))
    second = max(second, (diagonal**2).sum() * m / (m + 2), 1 / (len(diagonal) - k))
    third = max(third, (diagonal**3).sum() * m**2 / ((m + 2) * (m + 4)), second**2)
    return PowerSums(1.0, second, min(third, second**1.5))


def _eigenvalue_bias(variances: NDArray, noise: PowerSums, m: float) -> NDArray:
    """b = |1 + sum(l / (variance - l)) / m|, over the dropped eigenvalues l.

    The population's eigenvalue is variance / b, and new scores have variance / b^2. Weighted by
    their size, the l are taken to form a semicircle, as those of equal noise do.
    """
    gap = variances - (noise.second + 1 / m)
    spread = noise.third - noise.second**2 + noise.second / m
    root = np.sqrt(gap - 2 * spread**0.5 + 0j) * np.sqrt(gap + 2 * spread**0.5 + 0j)
    return np.maximum(np.abs(1 + 2 / (gap + root) / m), 1)


def _new_residual(variances: NDArray, bias: NDArray, noise: PowerSums, m: float) -> PowerSums:
    """A new row has the noise that the axes absorbed, and the signal that their errors miss."""
    absorbed = variances * (1 - 1 / bias)
    total = 1 + absorbed.sum()
    missed, typical = absorbed / bias * total * m / (m - 1), total * noise.second
    return PowerSums(
        total + missed.sum(),
        total**2 * noise.second + ((typical + missed) ** 2 - typical**2).sum(),
        total**3 * noise.third + ((typical + missed) ** 3 - typical**3).sum(),
    )


def _q_limit(residual: PowerSums, m: float, level: float) -> float:
    """A shifted chi-squared has Q's first three moments. As its scale is estimated, it is an F."""
    first, second, third = residual
    freedom, varying = second**3 / third**2, second**2 / third
    # Its shape is estimated too, unless it has one term. In simulations that doubles the error.
    of_estimate = freedom * m / (2 - 1 / freedom)
    return first - varying + varying * special.fdtri(freedom, of_estimate, level)


def _t2_limit(shrinkages: NDArray, n: float, level: float) -> float:
    """Hotelling's F distribution, for scores whose variances have shrunk by these factors."""
    k, total = len(shrinkages), shrinkages.sum()
    if not k:
        return 0.0
    quantile = special.fdtri(total**2 / (shrinkages @ shrinkages), n - k, level)
    return float(total * (n - 1) / (n - k) * quantile)
