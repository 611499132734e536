"""Chosen rows of a table as one block, copied by all the allowed threads."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import FLOATS, Block, as_block, as_table, read_only
from skunsup._core.data.conversion import FEW_ENTRIES
from skunsup._core.data.rows import Rows
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan


def gather(rows: Rows, indices: NDArray, dtype: DTypeLike) -> Block:
    """`rows.take(indices).whole()` in this type. The indices must be in range, and not negative."""
    table = rows.table
    is_plain = type(table) in (np.ndarray, np.memmap) and table.dtype in FLOATS
    if not is_plain or rows._derivations:
        return as_block(as_table(rows.take(indices).whole()), dtype)
    if len(indices) * rows.shape[1] <= FEW_ENTRIES:
        return read_only(table[indices], dtype)
    table, out = table.view(np.ndarray), np.empty((len(indices), rows.shape[1]), dtype)
    table.setflags(write=False)
    _copy_rows(plan(len(out), out.shape[1] * SCALAR), table, read_only(indices, np.intp), out)
    return read_only(out)


@parallel_kernel
def _copy_rows(
    start: int, stop: int, thread: int, table: NDArray, indices: NDArray, out: NDArray
) -> None:
    for i in range(start, stop):
        source, target = table[indices[i]], out[i]
        for j in range(len(target)):
            target[j] = source[j]
