"""Products with a slab: two registers' worth of rows, turned so that they lie across the lanes.

No lane is wasted however few the columns or components are, and what follows for each row, such as
a sum or a minimum, needs no shuffling.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

from skunsup._core import vectors as v
from skunsup._core.jit import by_type, inline
from skunsup._core.products import TILE_ROWS, aligned_zeros, panel_width, product_tile, tile_rows


class Slab(NamedTuple):
    """Scratch space, in the precision of the products."""

    rows: NDArray  # Their indices, and then those of the next slab, to prefetch.
    across: NDArray  # A few columns, before they are turned.
    down: NDArray  # (n_features, slab's rows)
    products: NDArray  # (n_factors, slab's rows)


def make_slab(n_features: int, n_factors: int, dtype: DTypeLike, n_across: int = 1) -> Slab:
    n_rows = panel_width(dtype)
    width, depth = n_across + -n_across % (n_rows // 2), n_features + -n_features % (n_rows // 2)
    height = n_factors + TILE_ROWS + -(n_factors + TILE_ROWS) % n_rows
    space = aligned_zeros((width + depth + height, n_rows), dtype)
    across = space[:width].reshape(n_rows, width)
    return Slab(np.empty(2 * n_rows, np.uint32), across, space[width:-height], space[-height:])


@inline
def line_up(slab: Slab, start: int, stop: int) -> int:
    """List as many rows from `start` as fit, and return their number."""
    v.store(slab.rows, 0, v.convert(v.iota(v.wide(v.wide(slab.down))), np.int32) + start)
    return min(stop - start, len(slab.across))


@inline
def turn(X: NDArray, rows: NDArray, centre: NDArray, weights: Any, slab: Slab) -> Any:
    """Fill the slab with `(X[rows] - centre) * weights`, computed in the precision of `centre`.

    Return the rows' squared lengths. `weights` may be a scalar. Spare lanes hold anything.
    """
    n_features, squares = X.shape[1], v.wide(slab.down)
    like = v.convert(v.splat(slab.down, 0.0), centre)
    for j in range(0, n_features, v.lanes(like)):
        left = n_features - j
        middle, factors = v.load_first(centre, j, left, like), spread(weights, j, like)
        for r in range(len(rows)):
            # The hardware does not follow so many rows at once.
            for line in range(0, v.lanes(like), 16 if v.is_single(X) else 8):
                v.prefetch(X, (slab.rows[v.lanes(squares) + r], j + line))
            x = v.load_first(X, (rows[r], j), left, like)
            v.store(slab.across, (r, 0), (x - middle) * factors)
        transpose(slab.across, slab.down[j:])
        for column in range(j, min(j + v.lanes(like), n_features)):
            x = v.load(slab.down, (column, 0), squares)
            squares = v.fma(x, x, squares)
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


@inline
def multiply_slab(factors: NDArray, first: int, stop: int, slab: Slab) -> None:
    """The products of these rows of `factors` with the slab's rows."""
    for k in range(first, stop, TILE_ROWS):
        tile = product_tile(factors, tile_rows(k, stop), slab.down, 0)
        v.store_rows(slab.products, (k - first, 0), tile)


@by_type
def write_products(products: NDArray, out: Any, start: int, n_rows: int) -> Any:
    """To the rows of `out` from `start`. Its rows are contiguous, or else its columns are."""

    def by_rows(products: NDArray, out: NDArray, start: int, n_rows: int) -> None:
        for k in range(0, out.shape[1], v.lanes(products)):
            for top in range(0, n_rows, v.lanes(products)):
                square = v.load_transposed(products, (k, top))
                for r in range(min(v.lanes(products), n_rows - top)):
                    v.store_first(out, (start + top + r, k), out.shape[1] - k, square[r])

    def by_columns(products: NDArray, out: NDArray, start: int, n_rows: int) -> None:
        for k in range(out.shape[1]):
            v.store_first(out.T, (k, start), n_rows, v.load(products, (k, 0), v.wide(products)))

    return by_rows if out.layout == "C" else by_columns
