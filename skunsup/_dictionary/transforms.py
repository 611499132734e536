"""What a finished dictionary does to all the rows of a table."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.base.held_out import hidden_column_score
from skunsup._core.base.validation import is_dask_array
from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._dictionary.coder import Coder, Problem, in_blocks


def dense_codes(rows: Rows, coder: Coder) -> Any:
    return in_blocks(rows, coder.n_atoms).fill(
        _write_codes, coder, tail=(coder.n_atoms,), dtype=rows.dtype
    )


def sparse_codes(rows: Rows, coder: Coder) -> Any:
    rows = in_blocks(rows, coder.n_atoms)
    codes = rows.apply(_stacked_codes, coder, tail=(coder.n_atoms,), dtype=rows.dtype)
    if is_dask_array(codes):  # Dask takes its chunks for dense until it is told.
        return codes.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0), dtype=rows.dtype))
    return codes


def code_energies(rows: Rows, coder: Coder) -> NDArray:
    """Each atom's sum of squared codes."""
    return in_blocks(rows, coder.n_atoms).sum(_energies, coder)


def score(rows: Rows, atoms: NDArray, problem: Problem) -> float:
    rows = in_blocks(rows, len(atoms))
    return hidden_column_score(rows, atoms, partial(Coder, problem=problem))


def _write_codes(block: Block, out: NDArray, coder: Coder) -> None:
    codes, _ = coder.solve(block)
    out[:] = 0
    out[np.repeat(np.arange(len(out)), np.diff(codes.indptr)), codes.indices] = codes.data


def _stacked_codes(rows: Rows, coder: Coder) -> Any:
    return sparse.vstack(rows.collect(_canonical_codes, coder, rows.dtype))


def _canonical_codes(block: Block, coder: Coder, dtype: DTypeLike) -> Any:
    codes = coder(block).astype(dtype)
    codes.eliminate_zeros()
    codes.sort_indices()
    return codes


def _energies(block: Block, coder: Coder) -> NDArray:
    codes, _ = coder.solve(block)
    return np.bincount(codes.indices, codes.data**2, coder.n_atoms).astype(np.float64)
