"""From a table or its summary to a fit: the components to keep, and what they leave unexplained."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skunsup._core.data.rows import Rows
from skunsup._pca.dimension import most_probable_dimension
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.model import Model
from skunsup._pca.operators import Tall
from skunsup._pca.orthogonal import orthonormalise
from skunsup._pca.queries import SquaredErrors, add_up
from skunsup._pca.spectrum import full_precision, resolved
from skunsup._pca.summary import Summary

Size = float | str | None  # What `n_components` can be.


class Fit(NamedTuple):
    axes: Axes
    dropped_squares: float


def fit_rows(rows: Rows, size: Size, **options: Any) -> Fit:
    """`options` are those of `principal_axes`."""
    axes = principal_axes(rows, _to_find(size), **options)
    return _keep(axes, size, _unexplained(rows, axes.columns.mean, axes, 0.0))


def fit_summary(summary: Summary, size: Size, **options: Any) -> Fit:
    columns, n_features = summary.columns, len(summary.columns.mean)
    wanted = min(columns.n_rows, n_features) if size is None else _to_find(size) or n_features
    rows = summary.rows(at_least=int(wanted))
    axes = principal_axes(rows, wanted, centre=False, stands_for=columns, **options)
    return _keep(
        axes, size, _unexplained(rows, np.zeros(n_features), axes, summary.dropped_squares)
    )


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
    kept = axes._replace(
        components=axes.components[:count],
        singular_values=values[:count],
        rank=min(axes.rank, count),
    )
    return Fit(kept, unexplained + float((values[count : axes.rank] ** 2).sum()))


def _unexplained(rows: Rows, mean: np.ndarray, axes: Axes, absent: float) -> float:
    """The squares outside the axes, with those `absent` from the rows. Rounding counts as 0."""
    values, columns = axes.singular_values, axes.columns
    if axes.rank < len(values) or len(values) >= min(columns.n_rows - 1, rows.shape[1]):
        return absent
    left = columns.total_squares - float(values @ values)
    error = min(axes.eps or 1, columns.eps) * columns.total_squares + (columns.rounding**2).sum()
    if resolved(left, error, full_precision(columns.eps)):
        return left

    # The difference has cancelled, so measure the residuals, from axes sharpened by a power step.
    model = Model(mean, columns.scale, axes.components, values**2, 0.0)
    tall = Tall(rows, replace(columns.moments, mean=mean), model.weights, floor=0.0)
    sharper = orthonormalise(tall.products(axes.components.T)[0]).T
    left = rows.sum(add_up, SquaredErrors(model, sharper, np.ones(len(mean)), rows, float))
    outside = np.maximum(1 - (sharper**2).sum(axis=0), 0)
    return absent + (left if left > outside @ columns.rounding**2 else 0.0)
