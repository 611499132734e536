"""What PCA does to dense rows: standardise them, and split them along some axes."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, product_tile, tile_rows
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    line_up,
    multiply_rows,
    write_products,
)
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel


def standardised(block: NDArray, mean: NDArray, weights: NDArray, dtype: DTypeLike) -> NDArray:
    """(block - mean) * weights, computed in float64."""
    out = np.empty(block.shape, dtype)
    _standardise(read_only(block), read_only(mean, float), read_only(weights, float), out)
    return read_only(out)


@kernel
def _standardise(X: NDArray, mean: NDArray, weights: NDArray, out: NDArray) -> None:
    for i in range(len(X)):
        for j in range(0, X.shape[1], v.lanes(mean)):
            left = X.shape[1] - j
            centred = v.load_first(X, (i, j), left, mean) - v.load_first(mean, j, left)
            v.store_first(out, (i, j), left, centred * v.load_first(weights, j, left))


@kernel
def split_rows(
    X: NDArray,
    mean: NDArray,
    weights: NDArray,
    axes: NDArray,
    transposed_axes: NDArray,
    tile: TransposedTile,
    scores: NDArray,
    squares: NDArray,
) -> None:
    """For each row z = (x - mean) * weights: scores = axes @ z, squares = |z - axes.T @ scores|^2.

    The tile must be as deep as the rows are long.
    """
    n_features, like = X.shape[1], v.wide(axes)
    for start in range(0, len(X), v.lanes(like)):
        rows = tile.rows[: line_up(tile, start, len(X))]
        multiply_rows(X, rows, mean, weights, axes, tile)
        write_products(tile.products, scores, start, len(rows))
        sums = v.convert(like, squares)
        for j in range(0, n_features, TILE_ROWS):
            fitted = product_tile(transposed_axes, tile_rows(j, n_features), tile.products, 0)
            for r in range(min(TILE_ROWS, n_features - j)):
                residual = v.convert(v.load(tile.down, (j + r, 0), like) - fitted[r], sums)
                sums = v.fma(residual, residual, sums)
        v.store_first(squares, start, len(rows), sums)
