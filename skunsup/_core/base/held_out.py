"""The score of a factorisation: how well it predicts hidden columns, less a charge for its size.

    score = -log(1.001 - R2) - k * log(n) / (2 * n)

for k components, learnt from n rows. R2 is the mean over rows of the squared cosine between a row
and its prediction, in which each fold of the columns comes from a code fitted to the other folds.

The plain error falls with every added component, even on new rows, since each row is coded from the
very entries that it is judged on. Hidden entries are not enough either: text always has a finer
topic that predicts a little better, and spare atoms do no harm. So there is a charge. It is half
that of Schwarz's (1978) criterion, as the entries that are judged were not fitted.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_block, as_table, with_values
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.matmul import product

N_FOLDS = 5
_EXACT = 1e-3  # Added to 1 - R2. Exact fits differ only by where their solvers stopped.

Coder: TypeAlias = Callable[[Block], NDArray]


class _Fold(NamedTuple):
    """One way to hide columns, and the model on each side of it."""

    shown: NDArray
    hidden: NDArray
    coder: Coder  # For blocks of the shown columns.
    components: NDArray  # At the hidden columns, in float64.


def fold_numbers(n_features: int) -> NDArray:
    """Each column's fold. Dealing them in turn would hide whole stripes of an image."""
    # Unlike a Generator's, the stream of RandomState is frozen, so scores survive NumPy's upgrades.
    return np.random.RandomState(0).permutation(n_features) % N_FOLDS


def hidden_column_score(
    rows: Rows, components: NDArray, make_coder: Callable[[NDArray], Coder], n_seen: int
) -> float:
    """The score of `components` that were learnt from `n_seen` rows. NaN is left out.

    `make_coder` receives a fold's shown columns, as indices. The coders travel to Dask workers, so
    they must pickle, and hold nothing that is laid out for one kind of CPU.
    """
    numbers, folds, k = fold_numbers(rows.shape[1]), [], len(components)
    for number in range(numbers.max() + 1):
        shown, hidden = np.flatnonzero(numbers != number), np.flatnonzero(numbers == number)
        coder = make_coder(shown) if len(shown) else partial(_zero_codes, k)
        folds.append(_Fold(shown, hidden, coder, components.take(hidden, axis=1).astype(float)))
    explained = _explained_share(*np.hstack(rows.collect(_inner_products, folds)))
    return -math.log(1 - explained + _EXACT) - k * math.log(n_seen) / (2 * n_seen)


def _explained_share(xx: NDArray, xy: NDArray, yy: NDArray) -> float:
    """The mean squared cosine, in which a negative one counts as zero.

    A row weighs its squared length, but no more than the median row. Otherwise a few long
    documents would decide.
    """
    if not xx.any():
        return 0.0
    lengths = np.sqrt(xx) * np.sqrt(np.maximum(yy, 0))
    cosines = np.clip(xy / np.where(lengths > 0, lengths, np.inf), 0, 1)
    median = np.median(xx[xx > 0])
    return float(np.average(cosines**2, weights=np.minimum(xx, median) / median))


def _zero_codes(n_components: int, block: Block) -> NDArray:
    """With a single column, nothing is left to code from."""
    return np.zeros((block.shape[0], n_components))


def _inner_products(block: Block, folds: list[_Fold]) -> NDArray:
    """`x @ x`, `x @ y` and `y @ y`, for each row x and its prediction y."""
    total = np.zeros((3, block.shape[0]))
    for fold in folds:
        W, X = fold.coder(_columns(block, fold.shown)).astype(float), _columns(block, fold.hidden)
        if isinstance(X, Csr):
            total += _sparse_inner_products(X, W, fold.components)
        else:
            X, Y = X.astype(float), W @ fold.components
            is_missing = np.isnan(X)
            X[is_missing] = Y[is_missing] = 0
            total += np.stack([_row_dots(X, X), _row_dots(X, Y), _row_dots(Y, Y)])
    return total


def _sparse_inner_products(X: Csr, W: NDArray, H: NDArray) -> NDArray:
    """The same, without forming `W @ H`."""
    n_rows, is_missing = len(W), np.isnan(X.data)
    row, values = np.arange(n_rows).repeat(np.diff(X.indptr)), X.data.astype(float)
    values[is_missing] = 0
    filled = _row_dots(W[row[is_missing]], H.T[X.indices[is_missing]])
    xx = np.bincount(row, values**2, n_rows)
    xy = _row_dots(product(with_values(X, values), H.T), W)
    yy = _row_dots(W @ (H @ H.T), W) - np.bincount(row[is_missing], filled**2, n_rows)
    return np.stack([xx, xy, yy])


def _row_dots(A: NDArray, B: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", A, B)


def _columns(block: Block, columns: NDArray) -> Block:
    table = as_table(block)
    return as_block(table[:, columns] if isinstance(block, Csr) else table.take(columns, axis=1))
