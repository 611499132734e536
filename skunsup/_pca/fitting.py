"""From a table or its summary to a fit: the components to keep, and what they leave unexplained."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._pca.dimension import most_probable_dimension
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.model import wide_enough
from skunsup._pca.operators import Tall
from skunsup._pca.rank import hides_real_axes
from skunsup._pca.rounding import EPS, full_precision, resolved
from skunsup._pca.summary import Summary

Size = float | str | None  # What `n_components` can be.


class Fit(NamedTuple):
    axes: Axes
    dropped_squares: float


class Results(NamedTuple):
    """The estimator's attributes that depend on the components."""

    components_: NDArray
    singular_values_: NDArray
    explained_variance_: NDArray
    explained_variance_ratio_: NDArray
    noise_variance_: float
    n_components_: int
    rank_: int
    n_iter_: int


def results_of(fit: Fit, dtype: np.dtype) -> Results:
    axes, columns = fit.axes, fit.axes.columns
    n_components, n_features = axes.components.shape
    squares, freedom = axes.singular_values**2, max(columns.n_rows - 1, 1)
    n_dropped, wide = n_features - n_components, wide_enough(squares[: axes.rank] / freedom, dtype)
    return Results(
        components_=np.ascontiguousarray(axes.components, dtype),
        singular_values_=axes.singular_values.astype(wide),
        explained_variance_=(squares / freedom).astype(wide),
        explained_variance_ratio_=(squares / (columns.total_squares or 1)).astype(dtype),
        noise_variance_=fit.dropped_squares / (freedom * n_dropped) if n_dropped else 0.0,
        n_components_=n_components,
        rank_=axes.rank,
        n_iter_=axes.n_iter,
    )


def fit_rows(rows: Rows, size: Size, **options: Any) -> Fit:
    """`options` are those of `principal_axes`."""
    axes = _leading_real_axes(rows, _to_find(size), **options)
    return _keep(axes, size, _unexplained(rows, axes.columns.mean, axes, 0.0))


def fit_summary(summary: Summary, size: Size, **options: Any) -> Fit:
    columns, n_features = summary.columns, len(summary.columns.mean)
    wanted = min(columns.n_rows, n_features) if size is None else _to_find(size) or n_features
    rows, centre = summary.rows(at_least=int(wanted))
    axes = _leading_real_axes(rows, wanted, centre=centre, stands_for=columns, **options)
    return _keep(
        axes, size, _unexplained(rows, columns.mean * centre, axes, summary.dropped_squares)
    )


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


def _to_find(size: Size) -> float | None:
    return None if size is None or isinstance(size, str) else size or 1


def _keep(axes: Axes, size: Size, unexplained: float) -> Fit:
    values = axes.singular_values
    if size == "mle":
        count = most_probable_dimension(values, axes.rank, axes.columns.n_rows)
    elif size == 0:
        count = 0
    else:
        return Fit(axes, unexplained)
    return Fit(_first(axes, count), unexplained + float((values[count : axes.rank] ** 2).sum()))


def _unexplained(rows: Rows, mean: NDArray, axes: Axes, absent: float) -> float:
    """The squares outside the axes, with those `absent` from the rows. Rounding counts as 0."""
    values, columns = axes.singular_values, axes.columns
    if axes.rank < len(values) or len(values) >= min(columns.n_rows - 1, rows.shape[1]):
        return absent
    left = columns.total_squares - float(values @ values)
    error = min(axes.eps or 1, columns.eps) * columns.total_squares + (columns.rounding**2).sum()
    if resolved(left, error, full_precision(columns.eps)):
        return left

    # The difference has cancelled, so regress each column on the scores, and measure the residuals.
    unit = power_of_two_above(columns.total_squares**0.5)
    weights = (columns.squares > 0) / (columns.scale * unit)
    tall = Tall(rows, replace(columns.moments, mean=mean), weights, floor=0.0)
    whitening = axes.components.T * (unit / values)
    back, square = tall.products(whitening)
    residuals = tall.residual_squares(whitening, np.linalg.lstsq(square, back.T, None)[0]) * unit**2
    # The errors of that measurement in a large column could exceed all that the small ones hold.
    residuals[residuals < (100 * EPS * columns.lengths) ** 2] = 0
    left = float(residuals.sum())
    outside = np.maximum(1 - (axes.components**2).sum(axis=0), 0) * (residuals > 0)
    return absent + (left if left > outside @ columns.rounding**2 else 0.0)
