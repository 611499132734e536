"""Gower's (1971) distance between rows of mixed columns, as R's `daisy` gives it.

d(x, y) = sum_k w_k d_k / sum_k w_k, over the columns that both rows have. By the column's kind:

- interval and ordinal: d_k = |x_k - y_k| / range_k, where ordered levels count 0, 1, 2, ...
- nominal: d_k is 1 if they differ, and else 0
- binary: the same, but a column in which both are false is left out

Rows with no column in common are at distance 1.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.linalg.products import pack
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

INTERVAL, ORDINAL, NOMINAL, BINARY = "interval", "ordinal", "nominal", "binary"

_NO_WEIGHT = 1e-200  # It changes no sum, but rows that are false throughout get 0 and not 0 / 0.


def column_ranges(X: Table) -> NDArray:
    """1 for a column that is constant, or missing throughout."""
    if sparse.issparse(X):
        low, high = (ends.toarray().ravel() for ends in (X.nanmin(axis=0), X.nanmax(axis=0)))
    else:
        low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    ranges = high.astype(np.float64) - low
    return np.where(ranges > 0, ranges, 1.0)


def gower_distances(
    X: NDArray, Y: NDArray, kinds: list[str], ranges: NDArray, weights: NDArray | None
) -> NDArray:
    """For float64 rows, with levels as whole numbers and NaN for missing values."""
    is_nominal, is_binary = (np.array(kinds) == kind for kind in (NOMINAL, BINARY))
    weights = np.ones(len(kinds)) if weights is None else weights / (weights.max() or 1)
    scales, caps = np.where(is_nominal, 1, 1 / ranges), np.where(is_nominal, 1, np.inf)
    columns = np.column_stack([scales, caps, weights, weights * np.where(is_binary, _NO_WEIGHT, 1)])
    out = np.empty((len(X), len(Y)))
    _gower(X, pack(Y.T, np.float64), columns, out)
    return out


@kernel
def _gower(X: NDArray, panels: NDArray, columns: NDArray, out: NDArray) -> None:
    zero = v.wide(panels)
    for panel in range(len(panels)):
        first = panel * v.lanes(zero)
        for i in range(len(X)):
            sums = weights = zero
            for k in range(X.shape[1]):
                scale, cap, weight, weight_of_zeros = columns[k]
                diff = abs(v.load(panels, (panel, k, 0), zero) - X[i, k])
                w = v.where(
                    diff == 0, v.splat(zero, weight if X[i, k] else weight_of_zeros), weight
                )
                sums += v.where(diff >= 0, v.minimum(diff * scale, cap) * weight, 0.0)  # Not NaN.
                weights += v.where(diff >= 0, w, 0.0)
            distances = v.where(weights > 0, sums / weights, 1.0)
            v.store_first(out, (i, first), out.shape[1] - first, distances)
