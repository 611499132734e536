"""Parallel analysis (Horn 1965): keep the components that stand out from shuffled columns.

Along an axis v, shuffled columns have the variance sum(v^2 * their variances). The true variance
over that is a Rayleigh quotient of the correlation matrix, so in a shuffled table it stays below
`Shuffled.edges`, however unequal the columns are.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.selection.result import Selection
from skunsup._pca.fitting import Fit
from skunsup._pca.loadings import score_squares
from skunsup._pca.route import choose_route
from skunsup._pca.shuffled import Shuffled, falling_eigenvalues
from skunsup._pca.weights import Counts

_LOOK_AHEAD = 8  # Noisy columns may take a few components before the next one that stands out.
_FIRST_COUNT, _GROWTH = 24, 3


def select_size(rows: Rows, counts: Counts, fit_with: Callable[[int], Fit], most: int) -> Selection:
    """A size's score is the sum, over its components, of the logarithms of `_quotients`."""
    count = _FIRST_COUNT
    if choose_route(rows, min(count, most), "auto").solver == "gram":  # More cost little more.
        count = max(count, min(rows.shape) // 5)
    fit = fit_with(min(count, most))
    shuffled = Shuffled(rows, fit.axes.columns, counts)
    while True:
        scores = np.log(_quotients(fit, shuffled)).cumsum()
        best = _first_peak(scores)
        if best + _LOOK_AHEAD < len(scores) or count >= most or fit.axes.rank < count:
            break
        count *= _GROWTH
        fit = fit_with(min(count, most))
    scores = scores[: best + 1 + _LOOK_AHEAD]
    error = (2 / fit.axes.columns.n_rows) ** 0.5  # Of the logarithm of a variance.
    params = [{"n_components": k + 1} for k in range(len(scores))]
    return Selection(params, scores, best, np.flatnonzero(scores >= scores[best] - 2 * error))


def _quotients(fit: Fit, shuffled: Shuffled) -> NDArray:
    """Each component's variance, over the most that shuffled columns would give it.

    That is the larger of two bounds. Horn's is the shuffled eigenvalue of the same rank. It is too
    low after weak components, where the edge of what the earlier ones leave is the better one.
    """
    axes, columns = fit.axes, fit.axes.columns
    if not axes.rank:
        return 1 / shuffled.edges(np.zeros(1))
    squares, shares = score_squares(*fit)[: axes.rank], axes.components[: axes.rank] ** 2
    n, p = columns.freedom, max(int(np.count_nonzero(columns.spreads)), 1)
    earlier = np.arange(axes.rank)
    whole, explained = shares @ columns.spreads**2, np.triu(shares @ shares.T, 1)
    dimensions_left = np.maximum(1 - earlier / n, 1 / n) * np.maximum(1 - earlier / p, 1 / p)
    left = np.minimum((whole - squares @ explained) / dimensions_left, whole)
    bounds = shuffled.edges(whole) * np.maximum(whole * falling_eigenvalues(n, p, axes.rank), left)
    return np.maximum(squares / np.where(bounds > 0, bounds, np.inf), columns.eps)


def _first_peak(scores: NDArray) -> int:
    """The first record that the next `_LOOK_AHEAD` scores do not beat."""
    best = 0
    while step := int(scores[best : best + 1 + _LOOK_AHEAD].argmax()):
        best += step
    return best
