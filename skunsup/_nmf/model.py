"""A fitted factorisation, and the codes and score of rows under it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.held_out import N_FOLDS, hidden_column_score
from skunsup._core.data.rows import Rows
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR
from skunsup._nmf.coding import Coder
from skunsup._nmf.objective import FROBENIUS, Penalty
from skunsup._nmf.working_rows import in_unit, stays_sparse, visited_entries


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
    beta, H, k = model.beta, model.working_components, len(model.components)

    def make_coder(shown: NDArray) -> Coder:
        return model.working_coder(H.take(shown, axis=1), model.means[shown], rows.dtype)

    n_entries, n_products = visited_entries(rows, beta), 1 if beta == FROBENIUS else 30 + 4 * k
    fold_cost = n_entries * (SCALAR + n_products * k * MULTIPLY_ADD) + 30 * k * SCALAR
    setup_cost = 100 * PYTHON_CALL + H.size * SCALAR
    rows = in_unit(rows, model.unit).planned(
        N_FOLDS * fold_cost, block_cost=setup_cost, row_entries=k + n_entries
    )
    return hidden_column_score(rows, H, make_coder, model.n_seen)
