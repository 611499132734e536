"""The score of a factorisation: how well it predicts hidden columns from the others.

The plain reconstruction error falls with every added component, even on new rows, since each row
is coded from the very entries that it is judged on.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, Csr, as_block, as_table, stored_values
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.matmul import product

N_FOLDS = 5

Codes: TypeAlias = NDArray | sparse.csr_array
Coder: TypeAlias = Callable[[Block], Codes]


class Fold(NamedTuple):
    """One way to hide columns, and the model on each side of it."""

    shown: NDArray
    hidden: NDArray
    coder: Coder  # For blocks of the shown columns.
    components: NDArray  # At the hidden columns, in float64.


def fold_numbers(n_features: int) -> NDArray:
    """Each column's fold. Dealing them in turn would hide whole stripes of an image."""
    # Unlike a Generator's, the stream of RandomState is frozen, so scores survive NumPy's upgrades.
    return np.random.RandomState(0).permutation(n_features) % N_FOLDS


def half_squared_error(block: Block, codes: Codes, components: NDArray) -> float:
    """`0.5 * |block - codes @ components|^2`, without the NaN of a dense block."""
    codes = codes.astype(np.float64, copy=False)
    components = components.astype(np.float64, copy=False)
    if not isinstance(block, Csr):
        residual = codes @ components
        residual -= block
        if np.isnan(squares := np.vdot(residual, residual)):
            residual[np.isnan(block)] = 0
            squares = np.vdot(residual, residual)
        return 0.5 * float(squares)
    # |X - W H|^2 = |X|^2 - 2 <X H.T, W> + <W.T W, H H.T>
    W = codes if isinstance(codes, np.ndarray) else codes.toarray()
    values = block.data.astype(np.float64, copy=False)
    cross, model = (
        np.vdot(product(block, components.T), W),
        np.vdot(W.T @ W, components @ components.T),
    )
    return 0.5 * max(float(values @ values - 2 * cross + model), 0.0)


def _squared_loss(block: Block, codes: Codes, fold: Fold) -> float:
    return half_squared_error(block, codes, fold.components)


def hidden_column_score(
    rows: Rows,
    components: NDArray,
    make_coder: Callable[[NDArray], Coder],
    loss: Callable[[Block, Codes, Fold], float] = _squared_loss,
) -> float:
    """Minus the mean loss of the entries that are not NaN, each predicted while its fold is hidden.

    `make_coder` receives the components at a fold's shown columns. `loss` sums over a block of its
    hidden columns. It and the coders travel to Dask workers, so they must pickle, and hold
    nothing that is laid out for one kind of CPU.
    """
    numbers, folds = fold_numbers(rows.shape[1]), []
    for number in range(numbers.max() + 1):
        shown, hidden = np.flatnonzero(numbers != number), np.flatnonzero(numbers == number)
        known = components.take(shown, axis=1)
        coder = make_coder(known) if len(shown) else partial(_zero_codes, len(components))
        folds.append(Fold(shown, hidden, coder, components.take(hidden, axis=1).astype(np.float64)))
    total, count = rows.sum(_hidden_loss, folds, loss)
    return -float(total) / max(count, 1)


def _zero_codes(n_components: int, block: Block) -> NDArray:
    """With a single column, nothing is left to code from."""
    return np.zeros((block.shape[0], n_components))


def _hidden_loss(block: Block, folds: list[Fold], loss: Callable[..., float]) -> tuple[float, int]:
    total = 0.0
    for fold in folds:
        codes = fold.coder(_columns(block, fold.shown))
        total += loss(_columns(block, fold.hidden), codes, fold)
    n_missing = np.count_nonzero(np.isnan(stored_values(block)))
    return total, block.shape[0] * block.shape[1] - int(n_missing)


def _columns(block: Block, columns: NDArray) -> Block:
    table = as_table(block)
    return as_block(table[:, columns] if isinstance(block, Csr) else table.take(columns, axis=1))
