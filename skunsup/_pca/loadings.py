"""The scores' variances, and their correlations with the columns, from the axes alone."""

import numpy as np
from numpy.typing import NDArray

from skunsup._pca.driver import Axes


def score_squares(axes: Axes, dropped_squares: float) -> NDArray:
    """Each score's sum of squares about its own mean, which is zero if the table was centred."""
    squares, columns = axes.singular_values**2, axes.columns
    if columns.is_centred or not axes.rank:
        return squares
    offset, first = columns.offset, axes.components[0]
    about_mean = squares - (axes.components @ offset) ** 2
    # A large offset would cancel the first, so it is the total less all that lies off its axis.
    outside = offset - (first @ offset) * first
    off_axis = dropped_squares + squares[1 : axes.rank].sum() - outside @ outside
    about_mean[0] = columns.spreads @ columns.spreads - off_axis
    return np.maximum(about_mean, 0)


def correlations(axes: Axes, dropped_squares: float) -> NDArray:
    """Of each score with each column. They are 0 for a null axis, and for a constant column."""
    components, columns = axes.components, axes.columns
    products = components * axes.singular_values[:, None] ** 2
    if not columns.is_centred:
        products -= np.outer(components @ columns.offset, columns.offset)
    lengths = np.sqrt(score_squares(axes, dropped_squares))
    is_real = (np.arange(len(lengths)) < axes.rank) & (lengths > columns.least_rounding)
    products /= np.where(is_real, lengths, np.inf)[:, None]
    products /= np.where(columns.spreads > columns.rounding, columns.spreads, np.inf)
    return np.clip(products, -1, 1, out=products)
