"""What a finished dictionary does to all the rows of a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.base.held_out import N_FOLDS, hidden_column_score
from skunsup._core.base.validation import is_dask_array
from skunsup._core.data.blocks import Block, as_table
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._dictionary.coder import Coder, cast


def dense_codes(rows: Rows, coder: Coder) -> Any:
    n_atoms = len(coder.atoms)
    if isinstance(rows, LocalRows):
        check_room(
            rows.shape[0] * n_atoms * rows.dtype.itemsize,
            f"A table of {rows.shape[0]:,} codes on {n_atoms:,} atoms",
            "Set sparse_output=True, or transform fewer rows at a time.",
        )
    return coder.in_large_blocks(rows).fill(_write_codes, coder, tail=(n_atoms,), dtype=rows.dtype)


def sparse_codes(rows: Rows, coder: Coder) -> Any:
    tail = (len(coder.atoms),)
    codes = coder.planned(rows).apply(_stacked_codes, coder, tail=tail, dtype=rows.dtype)
    if is_dask_array(codes):  # Dask takes its chunks for dense until it is told.
        return codes.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0), dtype=rows.dtype))
    return codes


def total_usage(rows: Rows, coder: Coder) -> NDArray:
    """Each atom's sum of squared codes."""
    return coder.in_large_blocks(rows).sum(_usage, coder)


def score(rows: Rows, coder: Coder, n_seen: int) -> float:
    """Shrunken codes would reward spare atoms that are sums of true ones."""

    def make_coder(shown: NDArray) -> Callable[[Block], NDArray]:
        return Coder(coder.atoms.take(shown, axis=1), coder.problem).unshrunk

    return hidden_column_score(coder.planned(rows, 2 * N_FOLDS), coder.atoms, make_coder, n_seen)


def _write_codes(block: Block, out: NDArray, coder: Coder) -> None:
    coder(block, out)


def _stacked_codes(rows: Rows, coder: Coder) -> sparse.csr_array:
    return sparse.vstack(rows.collect(_canonical_codes, coder, rows.dtype))


def _canonical_codes(block: Block, coder: Coder, dtype: DTypeLike) -> sparse.csr_array:
    codes = as_table(coder.solve(block).matrix).copy()
    codes.sort_indices()
    codes.data = codes.data.astype(dtype, copy=False)
    codes.eliminate_zeros()
    return codes


def _usage(block: Block, coder: Coder) -> NDArray:
    codes = coder.solve(cast(block, coder.dtype)).matrix
    return np.bincount(codes.indices, codes.data**2, len(coder.atoms)).astype(np.float64)
