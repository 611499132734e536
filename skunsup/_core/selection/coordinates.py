"""Points with about the same distances as the rows, under any metric."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.metrics.pairs import Pairs

_LANDMARKS, _AXES = 96, 24


def coordinates(pairs: Pairs, order: NDArray) -> NDArray:
    """Landmark MDS (de Silva and Tenenbaum, 2004), with the longest axis first.

    The landmarks are evenly spaced in `order`.
    """
    n = pairs.n_rows
    landmarks = order[np.linspace(0, n, min(n, _LANDMARKS), endpoint=False).astype(np.intp)]
    squares = pairs.block(pairs.sources(np.arange(n)), pairs.targets(landmarks))
    squares = (squares / (squares.max() or 1)) ** (1 if pairs.is_squared else 2)
    squares -= squares[landmarks].mean(axis=0)
    products = (squares.mean(axis=1, keepdims=True) - squares) / 2
    values, axes = np.linalg.eigh(products[landmarks])
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:_AXES]
    return products @ (axes[:, kept] / np.sqrt(values[kept]))
