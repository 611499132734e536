"""Centred rows times a few axes: the `transform` of PCA and of ICA."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import row_dot
from skunsup._core.data.value_range import SAFE_SQUARE
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    cached_depth,
    line_up,
    make_transposed_tile,
    multiply_rows,
    spread,
    write_products,
)
from skunsup._core.parallel.threads import parallel_ranges, scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

_FEW = 4  # Rows that would leave a slab nearly empty, or axes that do not repay turning it.
_LONG_ROW = 128
_AXES_ENTRIES = 2**20  # For a thread.
_slab = scratch(make_transposed_tile)


def project(X: NDArray, centre: NDArray, weights: Any, axes: NDArray, out: NDArray) -> bool:
    """out = ((X - centre) * weights) @ axes.T, in the precision of `axes`.

    Return whether X needs checking: some row's squared length or first product is NaN or huge.
    """
    n_rows, n_features = X.shape
    if n_rows > _FEW and (len(axes) > _FEW or n_features < _LONG_ROW):
        slab = _slab(cached_depth(n_features), len(axes), axes.dtype)
        return _by_slabs(X, centre, weights, axes, slab, out)

    def some_axes(start: int, stop: int) -> bool:
        centred = np.empty((n_rows if n_rows <= _FEW else 1, n_features), axes.dtype)
        return _by_dots(X, centre, weights, axes, start, stop, centred, out)

    return any(parallel_ranges(some_axes, len(axes), _FEW + _AXES_ENTRIES // n_features))


@kernel
def _by_slabs(
    X: NDArray, centre: NDArray, weights: Any, axes: NDArray, slab: TransposedTile, out: NDArray
) -> bool:
    like, suspects = v.wide(axes), 0
    for start in range(0, len(X), v.lanes(like)):
        rows = slab.rows[: line_up(slab, start, len(X))]
        squares = multiply_rows(X, rows, centre, weights, axes, slab)
        write_products(slab.products, out, start, len(rows))
        suspects |= v.bits(~(squares + abs(v.load(slab.products, (0, 0), like)) < SAFE_SQUARE))
    return suspects != 0


@kernel
def _by_dots(
    X: NDArray,
    centre: NDArray,
    weights: Any,
    axes: NDArray,
    start: int,
    stop: int,
    centred: NDArray,
    out: NDArray,
) -> bool:
    """For the axes from `start` to `stop`, and as many rows at a time as `centred` has."""
    like, is_suspect = v.splat(centre, 0.0), False
    for first in range(0, len(X), len(centred)):
        for r in range(len(centred)):
            for j in range(0, X.shape[1], v.lanes(like)):
                left = X.shape[1] - j
                x = v.load_first(X, (first + r, j), left, like) - v.load_first(centre, j, left)
                v.store_first(centred, (r, j), left, x * spread(weights, j, like))
            is_suspect |= not row_dot(centred, r, centred[r]) < SAFE_SQUARE
        for k in range(start, stop):
            for r in range(len(centred)):
                out[first + r, k] = product = row_dot(axes, k, centred[r])
                is_suspect |= product != product
    return is_suspect
