"""Products with a transposed tile: two registers' worth of rows, with one row in each lane.

No lane is wasted however few the columns or components are, and what follows for each row, such as
a sum or a minimum, needs no shuffling.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.parallel.per_thread import zeros_per_thread
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import by_type, inline

_PART = 64  # Columns of a long row that are transposed together, and stay in the first cache.


class TransposedTile(NamedTuple):
    """Scratch space, in the precision of the products."""

    rows: NDArray  # Their indices, and then those of the next tile, to prefetch.
    across: NDArray  # A few columns, before they are transposed.
    down: NDArray  # (depth, n_lanes)
    products: NDArray  # (n_factors, n_lanes)


def cached_depth(n_features: int) -> int:
    return n_features if n_features <= 3 * _PART else _PART


def make_transposed_tiles(
    n_threads: int, depth: int, n_factors: int, dtype: DTypeLike, n_across: int = 1
) -> TransposedTile:
    """A tile for each thread, along the first axis of each field. See `slot_of`."""
    n_rows = panel_width(dtype)
    width, depth = n_across + -n_across % (n_rows // 2), depth + -depth % (n_rows // 2)
    height = n_factors + TILE_ROWS + -(n_factors + TILE_ROWS) % n_rows
    return TransposedTile(
        zeros_per_thread((n_threads, 2 * n_rows), np.uint32),
        zeros_per_thread((n_threads, n_rows, width), dtype),
        zeros_per_thread((n_threads, depth, n_rows), dtype),
        zeros_per_thread((n_threads, height, n_rows), dtype),
    )


@inline
def line_up(tile: TransposedTile, start: int, stop: int) -> int:
    """List as many rows from `start` as fit, and return their number."""
    v.store(tile.rows, 0, v.convert(v.iota(v.wide(v.wide(tile.down))), np.int32) + start)
    return min(stop - start, len(tile.across))


@inline
def multiply_rows(
    X: NDArray, rows: NDArray, centre: NDArray, weights: Any, factors: NDArray, tile: TransposedTile
) -> Any:
    """Fill the products of `factors` with `(X[rows] - centre) * weights`, as many columns at a time
    as the tile is deep. Return those rows' squared lengths. Spare lanes hold anything.

    The rows are centred in the precision of `centre`. `weights` may be a scalar.
    """
    squares, like = v.wide(tile.down), v.convert(v.splat(tile.down, 0.0), centre)
    for begin in range(0, X.shape[1], len(tile.down)):
        part = factors[:, begin : begin + len(tile.down)]
        end = begin + part.shape[1]
        # What will take this part's place. The hardware does not follow so many rows at once.
        is_last = end == X.shape[1]
        upcoming = tile.rows[len(tile.across) :] if is_last else rows
        ahead = -begin if is_last else len(tile.down)
        for j in range(begin, end, v.lanes(like)):
            middle, scale = v.load_first(centre, j, end - j, like), spread(weights, j, like)
            for r in range(len(rows)):
                for line in range(0, v.lanes(like), 16 if v.is_single(X) else 8):
                    v.prefetch(X, (upcoming[r], j + ahead + line))
                x = v.load_first(X, (rows[r], j), end - j, like)
                v.store(tile.across, (r, 0), (x - middle) * scale)
            transpose(tile.across, tile.down[j - begin :])
        for j in range(0, end - begin, 2):  # In pairs, to wait for half as many sums.
            x, y = v.load(tile.down, (j, 0), squares), v.load(tile.down, (j + 1, 0), squares)
            squares += v.fma(x, x, y * y)
        for k in range(0, len(factors), TILE_ROWS):
            sums = product_tile(part, tile_rows(k, len(factors)), tile.down, 0)
            for r in range(TILE_ROWS):
                earlier = v.load(tile.products, (k + r, 0), squares)
                v.store(tile.products, (k + r, 0), sums[r] + earlier if begin else sums[r])
    return squares


@by_type
def spread(weights: Any, j: int, like: Any) -> Any:
    """The weights from column j, of an array or of a scalar."""
    if isinstance(weights, types.Array):
        return lambda weights, j, like: v.load_first(weights, j, len(weights) - j, like)
    return lambda weights, j, like: v.splat(like, weights)


@inline
def transpose(source: NDArray, target: NDArray) -> None:
    for j in range(0, source.shape[1], v.lanes(source)):
        for i in range(0, len(source), v.lanes(source)):
            v.store_rows(target, (j, i), v.load_transposed(source, (i, j)))


@by_type
def write_products(products: NDArray, out: Any, start: int, n_rows: int) -> Any:
    """To the rows of `out` from `start`. Its rows are contiguous, or else its columns are."""

    def by_rows(products: NDArray, out: NDArray, start: int, n_rows: int) -> None:
        for k in range(0, out.shape[1], v.lanes(products)):
            for top in range(0, n_rows, v.lanes(products)):
                square = v.load_transposed(products, (k, top))
                for r in range(min(v.lanes(products), n_rows - top)):
                    v.prefetch(out, (start + n_rows + top + r, k))
                    v.store_first(out, (start + top + r, k), out.shape[1] - k, square[r])

    def by_columns(products: NDArray, out: NDArray, start: int, n_rows: int) -> None:
        for k in range(out.shape[1]):
            v.prefetch(out.T, (k, start + 2 * n_rows))
            v.prefetch(out.T, (k, start + 2 * n_rows + v.lanes(products)))
            v.store_first(out.T, (k, start), n_rows, v.load(products, (k, 0), v.wide(products)))

    return by_rows if out.layout == "C" else by_columns
