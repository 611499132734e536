"""Rows of a stream that are so large that one would outweigh a component's other rows.

Early batches are coded on poor components, and such a row would keep its error in the statistics
long after the others have faded. So it is scaled down, which keeps its mixture of components.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_table, stored_values, with_values
from skunsup._core.data.rows import Rows

_GROSS = 20  # Times the sum that nine rows in ten stay below.
_LEAST_ROWS = 10  # Fewer do not show what is usual.


def with_outliers_scaled_down(rows: Rows, mean_sum: float = 0.0) -> Rows:
    """`mean_sum` is that of the earlier rows, if there are any."""
    sums = np.concatenate(rows.planned().collect(_row_sums))
    sums = np.sort(sums[sums > 0])
    usual = max(mean_sum, sums[len(sums) * 9 // 10 - 1] if len(sums) >= _LEAST_ROWS else 0.0)
    if not len(sums) or not 0 < _GROSS * usual < sums[-1]:
        return rows
    return rows.derive(_scaled_down, float(usual))


def _row_sums(block: Block) -> NDArray:
    values = np.fmax(stored_values(block), 0, dtype=np.float64)  # NaN becomes 0.
    return np.asarray(as_table(with_values(block, values)).sum(axis=1))


def _scaled_down(block: Block, usual: float) -> Block:
    sums = _row_sums(block)
    factors = usual / np.where(sums > _GROSS * usual, sums, usual)
    spread = factors.repeat(np.diff(block.indptr)) if isinstance(block, Csr) else factors[:, None]
    return as_table(with_values(block, (stored_values(block) * spread).astype(block.dtype)))
