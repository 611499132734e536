"""From a table or its summary to a fit: the components to keep, and what they leave unexplained."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.linalg.orthogonal import orthonormalise
from skunsup._core.linalg.signs import signs
from skunsup._pca.columns import Columns, describe
from skunsup._pca.dimension import most_probable_dimension
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.loadings import score_squares
from skunsup._pca.operators import Tall
from skunsup._pca.rank import hides_real_axes
from skunsup._pca.rounding import EPS, full_precision, resolved
from skunsup._pca.scatter import column_moments
from skunsup._pca.spectrum import Goal
from skunsup._pca.summary import Summary
from skunsup._pca.weights import Counts, total_count

Size = float | str | None  # What `n_components` can be.


class Fit(NamedTuple):
    axes: Axes
    dropped_squares: float


def fit_rows(
    rows: Rows, size: Size, counts: Counts, *, centre: bool, scale: bool, **options: Any
) -> Fit:
    """`options` are those of `principal_axes`."""
    n_rows, eps, columns = total_count(rows, counts), float(np.finfo(rows.dtype).eps), None
    if not centre:
        columns = describe(column_moments(rows, True, counts), n_rows, eps, scale, centre)
    wanted = _to_find(size, n_rows, rows.shape[1], columns)
    options |= {"centre": centre, "scale": scale, "stands_for": columns, "counts": counts}
    axes = _leading_real_axes(rows, min(wanted, *rows.shape), **options)
    fit = Fit(axes, _unexplained(rows, counts, axes.columns.mean, axes, options.get("tol", 0)))
    at_least = wanted if isinstance(size, int | None) and size != 0 else 0
    return _with_null_axes(_keep(fit, size), at_least)


def fit_summary(summary: Summary, size: Size, **options: Any) -> Fit:
    columns, n_features = summary.columns, len(summary.columns.mean)
    wanted = _to_find(size, n_features if size == "mle" else columns.n_rows, n_features, columns)
    rows, centre = summary.rows(at_least=int(wanted))
    axes = _leading_real_axes(rows, wanted, centre=centre, stands_for=columns, **options)
    mean, tol = columns.mean * centre, options.get("tol", 0)
    dropped = _unexplained(rows, None, mean, axes, tol, summary.dropped_squares)
    return _with_null_axes(_keep(Fit(axes, dropped), size), 0)


def _leading_real_axes(rows: Rows, wanted: float | None, **options: Any) -> Axes:
    """`principal_axes`, which looks further if large columns' rounding errors fill its places."""
    axes = principal_axes(rows, wanted, **options)
    count = found = len(axes.components)
    while axes.rank < count and found < min(rows.shape):
        if not hides_real_axes(axes.singular_values, axes.components, axes.rank, axes.columns):
            break
        found = min(2 * found, *rows.shape)
        axes = principal_axes(rows, found, **options)
    return _first(axes, count)


def _first(axes: Axes, count: int) -> Axes:
    if count == len(axes.components):
        return axes
    components, values = axes.components[:count].copy(), axes.singular_values[:count]
    return axes._replace(components=components, singular_values=values, rank=min(axes.rank, count))


def _to_find(size: Size, n_rows: float, n_features: int, columns: Columns | None) -> float:
    """A number of axes, or a share of the table's squares that is surely enough."""
    if size is None or isinstance(size, str):
        return min(int(n_rows), n_features)
    if not 0 < size < 1 or columns is None or columns.is_centred:
        return size or 1
    to_spare = (1 - size) * (columns.spreads @ columns.spreads) / (columns.total_squares or 1)
    return min(1 - to_spare, 1 - EPS) if to_spare else 1


def _keep(fit: Fit, size: Size) -> Fit:
    (axes, dropped), values, columns = fit, fit.axes.singular_values, fit.axes.columns
    if size == "mle":
        count = most_probable_dimension(values, axes.rank, columns.n_rows)
    elif size == 0:
        count = 0
    elif isinstance(size, float | np.floating) and not columns.is_centred:
        goal = Goal(len(values), size * columns.spreads @ columns.spreads)
        count = goal.size(score_squares(*fit))
    else:
        return fit
    return Fit(_first(axes, count), dropped + float((values[count : axes.rank] ** 2).sum()))


def _with_null_axes(fit: Fit, at_least: float) -> Fit:
    """Replace the axes beyond the rank, which rounding chose, by ones that the real axes decide.

    They are the same for any order of the rows. A table with weights may also be short of some.
    """
    axes, (found, n_features) = fit.axes, fit.axes.components.shape
    count, real = max(found, int(at_least)), axes.components[: axes.rank]
    if count == axes.rank:
        return fit
    job = f"Keeping {count:,} components"
    check_room(32 * (count - axes.rank) * n_features, job, "Lower n_components.")
    start = np.random.default_rng(0).random((count - axes.rank, n_features)) - 0.5
    null = orthonormalise(start.T, real.T).T
    components = np.concatenate([real, null * signs(null)[:, None]])
    values = np.append(axes.singular_values, np.zeros(count - found))
    return Fit(axes._replace(components=components, singular_values=values), fit.dropped_squares)


def _unexplained(
    rows: Rows, counts: Counts, mean: NDArray, axes: Axes, tol: float, absent: float = 0.0
) -> float:
    """The squares outside the axes, with those `absent` from the rows. Rounding counts as 0."""
    values, columns = axes.singular_values, axes.columns
    most = min(columns.n_rows - columns.is_centred, rows.shape[1])
    if axes.rank < len(values) or len(values) >= most:
        return absent
    left = columns.total_squares - float(values @ values)
    share = min(axes.eps or 1, columns.eps) + tol**2
    error = share * columns.total_squares + (columns.rounding**2).sum()
    if resolved(left, error, max(tol, full_precision(columns.eps))):
        return left

    # The difference has cancelled, so regress each column on the scores, and measure the residuals.
    unit = power_of_two_above(columns.total_squares**0.5)
    weights = (columns.squares > 0) / (columns.scale * unit)
    tall = Tall(rows, Moments(columns.moments.count, mean, columns.squares), weights, 0.0, counts)
    whitening = axes.components.T * (unit / values)
    back, square = tall.products(whitening)
    residuals = tall.residual_squares(whitening, np.linalg.lstsq(square, back.T, None)[0]) * unit**2
    # The errors of that measurement in a large column could exceed all that the small ones hold.
    offsets = columns.n_rows**0.5 * np.abs(mean) / columns.scale
    residuals[residuals < (EPS * (100 * columns.lengths + 10 * offsets)) ** 2] = 0
    left = float(residuals.sum())
    outside = np.maximum(1 - (axes.components**2).sum(axis=0), 0) * (residuals > 0)
    return absent + (left if left > outside @ columns.rounding**2 else 0.0)
