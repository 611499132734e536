"""Points with about the same distances as the rows, under any metric. The longest axis is first."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.metrics.pairs import Measured, Pairs

_LANDMARKS, _AXES = 96, 24
_SUBSPACE, _N_ITERATIONS = 40, 2


def coordinates(pairs: Pairs, order: NDArray) -> NDArray:
    """No distance is much over 1. Landmarks are evenly spaced in `order`."""
    if isinstance(pairs, Measured) and pairs.points.is_euclidean and not pairs.points.means.any():
        rows = pairs.points.rows
        if rows.shape[1] > _AXES and pairs.n_rows > _LANDMARKS:
            return _principal_scores(rows, _evenly_spaced(order, _SUBSPACE))
    return _landmark_mds(pairs, _evenly_spaced(order, _LANDMARKS))


def _evenly_spaced(order: NDArray, most: int) -> NDArray:
    return order[np.linspace(0, len(order), min(len(order), most), endpoint=False).astype(np.intp)]


def _landmark_mds(pairs: Pairs, landmarks: NDArray) -> NDArray:
    """De Silva and Tenenbaum (2004)."""
    squares = pairs.block(pairs.sources(np.arange(pairs.n_rows)), pairs.targets(landmarks))
    squares = (squares / (squares.max() or 1)) ** (1 if pairs.is_squared else 2)
    squares -= squares[landmarks].mean(axis=0)
    products = (squares.mean(axis=1, keepdims=True) - squares) / 2
    values, axes = np.linalg.eigh(products[landmarks])
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:_AXES]
    if not len(kept):  # Distinct rows can all be at distance 0, as under the cosine.
        return np.zeros((pairs.n_rows, 1))
    return products @ (axes[:, kept] / np.sqrt(values[kept]))


def _principal_scores(X: Table, landmarks: NDArray) -> NDArray:
    """By subspace iteration. In many columns, the landmarks' own axes would be mostly noise."""
    X = (X[:, np.unique(X.indices)] if sparse.issparse(X) else X).astype(np.float64, copy=False)
    scores = np.zeros((X.shape[0], len(landmarks)))
    scores[landmarks, np.arange(len(landmarks))] = 1
    for _ in range(1 + _N_ITERATIONS):
        axes = np.linalg.qr(X.T @ (scores - scores.mean(axis=0))).Q
        scores = X @ axes
    scores -= scores.mean(axis=0)
    scores /= 2 * np.abs(scores).max() or 1
    return scores @ np.linalg.eigh(scores.T @ scores).eigenvectors[:, ::-1][:, :_AXES]
