"""The unit, the precision and the blocks that the solvers work in."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_block, as_dense, as_table, stored_values
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import ValueRange
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

_SPARSE_BETAS = FROBENIUS, KULLBACK_LEIBLER  # The others have no closed form for a row's zeros.


def working_unit(value_range: ValueRange, beta: float) -> float:
    """What to divide X by so that its powers neither overflow nor vanish.

    The solvers take the same steps in any unit, so ordinary data is spared the division.
    """
    exponent = math.log2(value_range.unit)
    return 1.0 if abs(exponent) * max(abs(beta), 2) <= 32 else 4.0 ** (exponent // 2)


def in_unit(rows: Rows, unit: float) -> Rows:
    return rows if unit == 1 else rows.derive(_divided, unit)


def working_dtype(rows: Rows, beta: float, k: int, tol: float, means: NDArray) -> np.dtype:
    """The precision of the first iterations. `Progress` raises it if rounding comes to matter.

    Where arithmetic is most of a fit's time, float32 halves that time, and its rounding is far
    below what an ordinary `tol` leaves open.
    """
    if beta not in _SPARSE_BETAS:  # Powers of the predictions span more than float32 can hold.
        return np.dtype(np.float64)
    is_arithmetic = not rows.is_sparse and k >= 12 and k * rows.n_entries >= 2**24
    is_in_range = means[means > 0].min(initial=math.inf) > 1e-12 * means.max()
    return np.dtype(np.float32) if is_arithmetic and is_in_range and tol >= 1e-5 else rows.dtype


def solver_blocks(rows: Rows, beta: float, k: int) -> Rows:
    """The rows, converted once, in blocks that leave room for a step's temporary arrays."""
    row_entries = k
    if beta != FROBENIUS or rows.value_range.has_missing:
        row_entries += 2 * visited_entries(rows, beta)
    return rows.in_large_blocks().held().in_large_blocks(row_entries=row_entries).held()


def visited_entries(rows: Rows, beta: float) -> int:
    """How many entries of a row a pass visits, on average."""
    return math.ceil(rows.entries_per_row) if beta in _SPARSE_BETAS else rows.shape[1]


def stays_sparse(beta: float) -> bool:
    return beta in _SPARSE_BETAS


def dense_if_needed(block: Block, beta: float) -> Block:
    is_needed = isinstance(block, Csr) and not stays_sparse(beta)
    return as_block(as_dense(block)) if is_needed else block


def check_zeros(block: Block, beta: float) -> None:
    values = stored_values(block)
    if values.size < math.prod(block.shape) or not values.all():
        raise ValueError(
            "When beta_loss <= 0 and X contains zeros, the loss is infinite. With beta_loss="
            f"{beta:g}, add a small value to X or mark its zeros as NaN; or use a positive "
            "beta_loss."
        )


def checked_for_zeros(block: Block, beta: float) -> Block:
    check_zeros(block, beta)
    return block


def _divided(block: Block, unit: float) -> Block:
    # In two steps, since the inverse of a unit may not fit in float32.
    return as_table(block) * unit**-0.5 * unit**-0.5
