"""What PCA does to dense rows: standardise them, and split them along some axes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.value_range import SAFE_SQUARE
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    line_up,
    make_transposed_tiles,
    multiply_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel


class Form(NamedTuple):
    """of_scores @ s^2 + of_residual |z - V.T s|^2 + constant, where s = V z."""

    of_scores: NDArray
    of_residual: float
    constant: float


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


def quadratic_form(
    X: NDArray, mean: NDArray, weights: NDArray, axes: tuple[NDArray, NDArray], form: Form
) -> NDArray:
    """`form` of each row z = (x - mean) * weights. It is NaN if an entry is NaN or huge.

    `axes` is V and V.T, both C-ordered and in the type of X.
    """
    (n_rows, n_features), count, out = X.shape, len(axes[0]), np.empty(len(X))
    row_cost = n_features * (2 * STREAMED + 2 * MULTIPLY_ADD * count)
    tasks = plan(n_rows, row_cost, multiple=panel_width(X.dtype))
    tiles = make_transposed_tiles(n_threads_for(tasks), n_features, count, X.dtype)
    _split_rows(tasks, X, mean, weights, axes, form, tiles, out)
    return out


@parallel_kernel
def _split_rows(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    mean: NDArray,
    weights: NDArray,
    axes: tuple[NDArray, NDArray],
    form: Form,
    tiles: TransposedTile,
    out: NDArray,
) -> None:
    tile, n_features, like = slot_of(tiles, thread), X.shape[1], v.wide(axes[0])
    for first in range(start, stop, v.lanes(like)):
        rows = tile.rows[: line_up(tile, first, stop)]
        lengths = v.convert(multiply_rows(X, rows, mean, weights, axes[0], tile), out)
        squares = along = v.convert(like, out)
        for k in range(len(form.of_scores)):
            score = v.load(tile.products, (k, 0), along)
            along = v.fma(score * score, form.of_scores[k], along)
        for j in range(0, n_features if form.of_residual else 0, TILE_ROWS):
            fitted = product_tile(axes[1], tile_rows(j, n_features), tile.products, 0)
            for r in range(TILE_ROWS):
                if j + r < n_features:
                    residual = v.convert(v.load(tile.down, (j + r, 0), like) - fitted[r], out)
                    squares = v.fma(residual, residual, squares)
        value = along + squares * form.of_residual + form.constant
        v.store_first(out, first, len(rows), v.where(lengths < SAFE_SQUARE, value, np.nan))
