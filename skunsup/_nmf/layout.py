"""How the rows are cut into blocks. It follows from the table, never from the thread count."""

import math

from skunsup._core.blocks import as_dense
from skunsup._core.products import TILE_ROWS
from skunsup._core.rows import Rows
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

_MOST_BLOCKS = 16  # Unless they would outgrow the cache.
_BLOCK_WORK = 2**21, 2**30  # Multiplications. Fewer are not worth a thread, and more delay Ctrl-C.
_CACHED_ROWS, _CACHED_ENTRIES, _MOST_ENTRIES = 4096, 2**19, 2**22


def cut_for(rows: Rows, beta: float, n_components: int, *, coding: bool = False) -> Rows:
    """The rows as the solvers, or else the coders, want them for this loss."""
    (n_rows, n_features), k = rows.shape, n_components
    # The other losses have no closed form for the sum over a sparse row's zeros.
    densify = rows.is_sparse and beta not in (FROBENIUS, KULLBACK_LEIBLER)
    entries = n_features if densify else max(rows.n_entries / n_rows, 1)
    work = (entries * (4 if entries < n_features else 1) + 2 * k) * max(k, 16)
    if coding:
        work = work + 10 * k * max(k, 100) if beta == FROBENIUS else work * (30 + k)

    wanted = min(max(int(n_rows * work / _BLOCK_WORK[0]), 1), _MOST_BLOCKS)
    size = min(n_rows / wanted, _CACHED_ROWS, _CACHED_ENTRIES / entries)
    if not coding:  # Each block returns sums as large as H, which many rows have to pay for.
        size = max(size, min((64 if entries < n_features else 384) * n_features / entries, n_rows))
    size = min(size, _MOST_ENTRIES / entries, _BLOCK_WORK[1] / work)
    n_blocks = math.ceil(n_rows / size)
    if wanted > 1:
        n_blocks += n_blocks % 2
    size = math.ceil(n_rows / n_blocks)
    rows = rows.recut(size + -size % TILE_ROWS if size > TILE_ROWS else size)
    if densify:  # Block by block, so they are never held.
        rows = rows.derive(as_dense)
        rows.is_sparse, rows.n_entries = False, n_rows * n_features
        return rows
    return rows if coding else rows.held()
