"""A fitted factorisation, and the codes and score of rows under it."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.held_out import Fold, hidden_column_score
from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR
from skunsup._nmf.coding import Coder
from skunsup._nmf.divergence import divergence
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER, Penalty
from skunsup._nmf.working_rows import in_unit, stays_sparse, visited_entries

SMOOTHING = 0.01  # The share of a scored prediction that comes from the training means.


class Factorisation(NamedTuple):
    components: NDArray  # H, for X in its own unit.
    beta: float
    code_penalty: Penalty  # Per column.
    unit: float  # The working unit, which the rest is in.
    means: NDArray  # Of the columns of the rows seen.
    statistics: NDArray  # See `Estimate`.
    n_seen: int

    @property
    def working_components(self) -> NDArray:
        return self.components if self.unit == 1 else self.components / math.sqrt(self.unit)

    def working_coder(self, H: NDArray, means: NDArray, dtype: np.dtype) -> Coder:
        penalty = self.code_penalty.in_unit(self.unit, self.beta)
        return Coder(H, means, beta=self.beta, penalty=penalty, dtype=dtype)


def encode(rows: Rows, model: Factorisation) -> Any:
    """The codes, as an array or a lazy Dask array."""
    H, beta, k = model.components, model.beta, len(model.components)
    coder = Coder(H, model.means, beta=beta, penalty=model.code_penalty, dtype=rows.dtype)
    is_densified = rows.is_sparse and not stays_sparse(beta)
    rows = rows.in_large_blocks(row_entries=k + is_densified * rows.shape[1])
    return rows.fill(coder.write, tail=(k,), dtype=rows.dtype)


def score(rows: Rows, model: Factorisation) -> float:
    """Minus the mean loss of hidden columns."""
    beta, k, means = model.beta, len(model.components), model.means

    def make_coder(shown: NDArray) -> Coder:
        return model.working_coder(shown[:-1], shown[-1], rows.dtype)

    # A column that was empty in training gets the mean of the emptiest other one.
    means = np.maximum(means, means[means > 0].min() if means.any() else 1.0)
    components = np.vstack([model.working_components, means])  # The means are cut into folds too.
    n_entries, n_products = visited_entries(rows, beta), 1 if beta == FROBENIUS else 30 + 4 * k
    fold_cost = n_entries * (SCALAR + n_products * k * MULTIPLY_ADD) + 30 * k * SCALAR
    setup_cost = 100 * PYTHON_CALL + components.size * SCALAR
    rows = in_unit(rows, model.unit).planned(
        5 * fold_cost, block_cost=setup_cost, row_entries=k + n_entries * (beta != FROBENIUS)
    )
    result = hidden_column_score(rows, components, make_coder, partial(_hidden_loss, beta))
    return float(result * np.float64(model.unit) ** beta)


def _hidden_loss(beta: float, block: Block, W: NDArray, fold: Fold) -> float:
    H = fold.components[:-1]
    W = W[:, : len(H)]  # With a single column the codes are zeros, and the means have one too.
    if beta > KULLBACK_LEIBLER:
        return divergence(block, W, H, beta)
    # These losses are infinite where zero is wrongly predicted.
    W = np.column_stack([W * (1 - SMOOTHING), np.full(len(W), SMOOTHING)])
    return divergence(block, W, fold.components, beta)
