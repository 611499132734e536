"""Centring, and the Gram matrix of a block of rows."""

from typing import Any

from numpy.typing import NDArray

from skunsup._core.blocks import Csr, entry
from skunsup._core.jit import inline, kernel
from skunsup._core.products import TILE_ROWS, product_tile, tile_rows
from skunsup._core.vectors import convert, fma, lanes, load, load_first, store, store_first, wide


@inline
def _deviations(X: NDArray, i: int, j: int, centre: NDArray) -> Any:
    """One vector of row i minus `centre`, from column j, with zeros past the row's end."""
    count = X.shape[1] - j
    return load_first(X, (i, j), count, centre) - load_first(centre, j, count)


@kernel
def standardise(X: NDArray, centre: NDArray, weights: NDArray, out: NDArray) -> None:
    """out = (X - centre) * weights, computed in float64."""
    for i in range(len(X)):
        for j in range(0, X.shape[1], lanes(centre)):
            count = X.shape[1] - j
            weighted = _deviations(X, i, j, centre) * load_first(weights, j, count)
            store_first(out, (i, j), count, weighted)


@kernel
def add_dense_gram(
    X: NDArray, centre: NDArray, tile: NDArray, moments: NDArray, out: NDArray
) -> None:
    """Add the Gram matrix of X - centre to the upper triangle of `out`, and a little below it.

    The columns' sums and sums of squares go to the two rows of `moments`. Products are in the
    precision of the scratch `tile`, and each tile's are added in float64. The last three
    arguments are padded to whole panels of `tile`.
    """
    n_features, width = X.shape[1], lanes(wide(tile))
    for first in range(0, len(X), len(tile)):
        depth = min(len(tile), len(X) - first)
        for i in range(depth):
            for j in range(0, n_features, lanes(centre)):
                x = _deviations(X, first + i, j, centre)
                store(tile, (i, j), x)
                store(moments, (0, j), x + load(moments, (0, j)))
                store(moments, (1, j), fma(x, x, load(moments, (1, j))))
        transposed = tile[:depth].T
        for column in range(0, n_features, width):
            stop = min(column + width, n_features)
            for start in range(0, stop, TILE_ROWS):
                sums = product_tile(transposed, tile_rows(start, stop), tile, column)
                for r in range(min(TILE_ROWS, stop - start)):
                    x = convert(sums[r], out)
                    store(out, (start + r, column), x + load(out, (start + r, column), x))


@kernel
def add_sparse_gram(X: Csr, out: NDArray) -> None:
    """Add X.T @ X to the upper triangle of `out`."""
    for i in range(X.shape[0]):
        stop = X.indptr[i + 1]
        for position in range(X.indptr[i], stop):
            j, value = entry(X, i, position)
            row, factor = out[j], 1.0 * value
            for later in range(position, stop):
                column, other = entry(X, i, later)
                row[column] += factor * other
