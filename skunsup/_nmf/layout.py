"""The rows as the solvers want them: in their unit, and cut by the table's size alone."""

import math

from skunsup._core.data.blocks import Block, as_dense, as_table, stored_values
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import TILE_ROWS
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

# Work is counted in multiplications. Less is not worth a thread, and more would delay Ctrl-C.
LEAST_WORK, MOST_WORK = 2**21, 2**30
_CACHED_ROWS, _CACHED_ENTRIES, _MOST_ENTRIES = 4096, 2**19, 2**22
_SPARSE_COST = 4  # Of a stored entry, in dense ones.
_CODING_OVERHEAD = 8  # A coder spends so much more Python on each block than a solver does.
_DEPTH = 384  # Dense rows that pay for the sums of a block, which are as large as H.


def n_pieces_for(work: float) -> int:
    """Enough to keep threads busy: 1, or an even number up to 16."""
    return min(max(2 * int(work / (2 * LEAST_WORK)), 1), 16)


def cut_for(rows: Rows, beta: float, k: int, *, coding: bool = False) -> Rows:
    """The rows as the solvers, or else the coders, want them for this loss and k components."""
    n_rows, n_features = rows.shape
    if densify := rows.is_sparse and beta not in (FROBENIUS, KULLBACK_LEIBLER):
        rows = rows.derive(as_dense)  # The other losses have no closed form for a row's zeros.
        rows.is_sparse, rows.n_entries = False, n_rows * n_features
    entries = max(rows.n_entries / n_rows, 1)
    cost = entries * (_SPARSE_COST if rows.is_sparse else 1)
    work = (cost + 2 * k) * max(k, 16)  # Per row: a product, and the update of its codes.
    if coding:
        work = work + 10 * k * max(k, 100) if beta == FROBENIUS else work * (30 + k)

    n_pieces = n_pieces_for(n_rows * work / (_CODING_OVERHEAD if coding else 1))
    size = min(n_rows / n_pieces, _CACHED_ROWS, _CACHED_ENTRIES / entries)
    if not coding:
        size = max(size, _DEPTH * n_features / cost)
    size = min(size, _MOST_ENTRIES / entries, MOST_WORK / work)
    n_blocks = math.ceil(n_rows / size)
    size = math.ceil(n_rows / (n_blocks + n_blocks % 2 if n_pieces > 1 else n_blocks))
    rows = rows.recut(size + -size % TILE_ROWS if size > TILE_ROWS else size)
    return rows if coding or densify else rows.held()


def in_unit(rows: Rows, unit: float) -> Rows:
    if unit == 1:
        return rows
    return rows.derive(_divided, unit)


def _divided(block: Block, unit: float) -> Block:
    # In two steps, since the inverse of a unit may not fit in float32.
    return as_table(block) * unit**-0.5 * unit**-0.5


def refuse_zeros(block: Block, beta: float) -> None:
    values = stored_values(block)
    if values.size < math.prod(block.shape) or not values.all():
        raise ValueError(
            "When beta_loss <= 0 and X contains zeros, the loss is infinite. With beta_loss="
            f"{beta:g}, add a small value to X or mark its zeros as NaN; or use a positive "
            "beta_loss."
        )


def checked_for_zeros(block: Block, beta: float) -> Block:
    refuse_zeros(block, beta)
    return block
