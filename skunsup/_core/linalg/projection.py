"""Centred rows times a few axes, on all the allowed threads: the `transform` of a linear model."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, read_only
from skunsup._core.data.value_range import SAFE_SQUARE
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.products import TILE_ROWS, panel_width
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    cached_depth,
    line_up,
    make_transposed_tiles,
    multiply_rows,
    write_products,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges, sum_over_ranges
from skunsup._core.simd import vectors as v


def project(
    X: Block, centre: NDArray, weights: NDArray | float, axes: NDArray, out: NDArray
) -> bool:
    """out = ((X - centre) * weights) @ axes.T, in the precision of `axes` (for sparse X, float64).

    Return whether X needs checking: it is sparse, or some row's squared length or first product is
    NaN or huge.
    """
    if isinstance(X, Csr):
        _project_sparse(X, centre, np.broadcast_to(weights, len(centre)), axes, out)
        return True
    row_cost = X.shape[1] * (STREAMED + MULTIPLY_ADD * max(len(axes), TILE_ROWS))
    tasks = plan(len(X), row_cost + STREAMED * len(axes), multiple=panel_width(axes.dtype))
    n_threads = n_threads_for(tasks)
    tiles = make_transposed_tiles(n_threads, cached_depth(X.shape[1]), len(axes), axes.dtype)
    is_suspect = np.zeros(n_threads, bool)
    _project_rows(tasks, X, centre, weights, axes, tiles, out, is_suspect)
    return bool(np.count_nonzero(is_suspect))


@parallel_kernel
def _project_rows(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    centre: NDArray,
    weights: NDArray | float,
    axes: NDArray,
    tiles: TransposedTile,
    out: NDArray,
    is_suspect: NDArray,
) -> None:
    tile, like = slot_of(tiles, thread), v.wide(axes)
    for first in range(start, stop, v.lanes(like)):
        rows = tile.rows[: line_up(tile, first, stop)]
        squares = multiply_rows(X, rows, centre, weights, axes, tile)
        write_products(tile.products, out, first, len(rows))
        if v.bits(~(squares + abs(v.load(tile.products, (0, 0), like)) < SAFE_SQUARE)):
            is_suspect[thread] = True


def _project_sparse(X: Csr, centre: NDArray, weights: NDArray, axes: NDArray, out: NDArray) -> None:
    """To keep X sparse, the product is centred afterwards."""
    offset = origin_scores(centre, weights, axes)
    if len(X.data) < X.shape[1]:  # Transpose only the columns that are used.
        axes, weights = axes[:, X.indices], weights[X.indices]
        X = X._replace(indices=read_only(np.arange(len(X.data)), np.int32))
    product(X, weighted_transpose(axes, weights), offset=offset, out=out)


def origin_scores(centre: NDArray, weights: NDArray, axes: NDArray) -> NDArray:
    """What `project` makes of a row of zeros, in float64."""
    shift, size = -centre * weights, plan(len(centre), len(axes) * STREAMED, overhead=PYTHON_CALL)
    return sum_over_ranges(lambda a, b: axes[:, a:b] @ shift[a:b], len(centre), size.size)


def weighted_transpose(axes: NDArray, weights: NDArray) -> NDArray:
    """(axes * weights).T, C-ordered and in float64."""
    matrix = np.empty(axes.shape[::-1])

    def transpose(a: int, b: int) -> None:
        np.multiply(axes[:, a:b].T, weights[a:b, None], out=matrix[a:b])

    size = plan(len(matrix), len(axes) * SCALAR, overhead=PYTHON_CALL).size
    parallel_ranges(transpose, len(matrix), size)
    return matrix
