"""Kaiser's (1958) varimax: turn the scores so that each feature follows few of them."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.signs import signs
from skunsup._core.linalg.transposed_matmul import transposed_product
from skunsup._pca.driver import Axes
from skunsup._pca.loadings import correlations

_LEAST_GAIN = 1e-11


def varimax_rotation(axes: Axes, max_iter: int) -> NDArray:
    """The orthogonal R for which R @ loadings are the rotated ones. Null axes are left alone.

    They come by falling share of the variance, and each one's largest loading is positive.
    """
    rotation, rank = np.eye(len(axes.components)), axes.rank
    if rank:
        loadings = correlations(axes, 0.0)[:rank]
        lengths = np.linalg.norm(loadings, axis=0)
        loaded = lengths > axes.columns.eps**0.5  # Normalising would magnify mere rounding errors.
        turn = varimax((loadings[:, loaded] / lengths[loaded]).T.copy(), max_iter).T
        turn = turn[np.argsort(-(turn**2) @ axes.singular_values[:rank] ** 2, kind="stable")]
        rotation[:rank, :rank] = turn * signs(turn @ loadings)[:, None]
    return rotation


def varimax(L: NDArray, max_iter: int) -> NDArray:
    """The orthogonal T that maximises the summed variances of the columns of (L @ T) ** 2.

    Each step takes the orthogonal matrix nearest to the gradient.
    """
    T, reached = np.eye(L.shape[1]), 0.0
    for _ in range(max_iter):
        Z = product(L, T)
        squares = Z * Z
        squares -= squares.mean(axis=0)
        U, values, Vt = np.linalg.svd(transposed_product(L, np.multiply(Z, squares, out=Z)))
        if values.sum() <= (1 + _LEAST_GAIN) * reached + _LEAST_GAIN:
            return T
        T, reached = U @ Vt, values.sum()
    warnings.warn(
        f"The varimax rotation has not converged in max_iter={max_iter} steps. Raise max_iter, or "
        "lower n_components.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return T
