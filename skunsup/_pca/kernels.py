"""What PCA does to a block of rows: centre it, split it along axes, and add up its products."""

from typing import Any

from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, entry
from skunsup._core.linalg.products import TILE_ROWS, accumulate, product_tile, tile_rows
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    line_up,
    multiply_rows,
    write_products,
)
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    convert,
    fma,
    lanes,
    load,
    load_first,
    prefetch,
    store,
    store_first,
    wide,
)

GROUP_ROWS = 8  # Rows that share the registers of a few columns' centres and sums.


@inline
def _vector(values: NDArray, j: int) -> Any:
    return load_first(values, j, len(values) - j)


@inline
def _deviations(X: NDArray, i: int, j: int, centre: NDArray) -> Any:
    """One vector of row i minus `centre`, from column j. Past their ends, both count as zero."""
    return load_first(X, (i, j), X.shape[1] - j, centre) - _vector(centre, j)


@kernel
def standardise(X: NDArray, centre: NDArray, weights: NDArray, out: NDArray) -> None:
    """out = (X - centre) * weights, computed in float64."""
    for i in range(len(X)):
        for j in range(0, X.shape[1], lanes(centre)):
            weighted = _deviations(X, i, j, centre) * _vector(weights, j)
            store_first(out, (i, j), X.shape[1] - j, weighted)


@kernel
def split_rows(
    X: NDArray,
    frame: tuple[NDArray, NDArray, NDArray],
    onto: NDArray,
    back: NDArray,
    slab: TransposedTile,
    scores: NDArray,
    squares: NDArray,
) -> None:
    """Each standardised row's coordinates along some axes, and the squared length of the rest.

    `frame` is the centre, the weights, and the factors that the rest is measured with. `onto` and
    `back` are the axes, as rows and as columns. The slab must be as deep as the rows are long.
    """
    (centre, weights, metric), n_features, like = frame, X.shape[1], wide(onto)
    for start in range(0, len(X), lanes(like)):
        rows = slab.rows[: line_up(slab, start, len(X))]
        multiply_rows(X, rows, centre, weights, onto, slab)
        write_products(slab.products, scores, start, len(rows))
        sums = convert(like, squares)
        for j in range(0, n_features, TILE_ROWS):
            fitted = product_tile(back, tile_rows(j, n_features), slab.products, 0)
            for r in range(min(TILE_ROWS, n_features - j)):
                rest = convert(load(slab.down, (j + r, 0), like) - fitted[r], sums) * metric[j + r]
                sums = fma(rest, rest, sums)
        store_first(squares, start, len(rows), sums)


@kernel
def add_dense_gram(
    X: NDArray, centre: NDArray, tile: NDArray, moments: NDArray, out: NDArray
) -> None:
    """Add the Gram matrix of X - centre to the lower triangle of `out`, which may have no rows.

    The columns' sums and sums of squares go to the two rows of `moments`. Products are in the
    precision of the scratch `tile`, and each tile's are added in float64. The last three
    arguments are padded to whole panels of `tile`.
    """
    width, line = lanes(wide(tile)), 64 // X.itemsize
    for first in range(0, len(X), len(tile)):
        depth = min(len(tile), len(X) - first)
        for top in range(0, depth, GROUP_ROWS):
            for j in range(0, X.shape[1], lanes(centre)):
                sums, squares = load(moments, (0, j)), load(moments, (1, j))
                for i in range(top, min(top + GROUP_ROWS, depth)):
                    x = _deviations(X, first + i, j, centre)
                    prefetch(X, (first + i + GROUP_ROWS, j))
                    store(tile, (i, j), x)
                    sums, squares = sums + x, fma(x, x, squares)
                store(moments, (0, j), sums)
                store(moments, (1, j), squares)
        transposed, ahead = tile[:depth].T, 0
        for column in range(0, len(out), width):
            for start in range(column, len(out), TILE_ROWS):
                for r in range(TILE_ROWS):
                    for j in range(0, width, 8):
                        prefetch(out, (start + r, column + j))
                products = product_tile(transposed, tile_rows(start, len(out)), tile, column)
                for r in range(min(TILE_ROWS, len(out) - start)):
                    accumulate(out, start + r, column, products[r])
                    prefetch(X, (first + depth, ahead))  # The next tile, a line at a time.
                    ahead = min(ahead + line, depth * X.shape[1])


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


@kernel
def add_sparse_product(X: Csr, vectors: NDArray, offsets: NDArray, out: NDArray) -> None:
    """For Y = X @ vectors - offsets, add X.T @ Y to `out`, and Y's sums to its one further row.

    The columns are padded to whole vectors.
    """
    last = len(out) - 1
    for i in range(X.shape[0]):
        for column in range(0, len(offsets), lanes(out)):
            y = -load(offsets, column)
            for position in range(X.indptr[i], X.indptr[i + 1]):
                j, value = entry(X, i, position)
                y = fma(value, load(vectors, (j, column)), y)
            for position in range(X.indptr[i], X.indptr[i + 1]):
                j, value = entry(X, i, position)
                store(out, (j, column), fma(value, y, load(out, (j, column))))
            store(out, (last, column), y + load(out, (last, column)))
