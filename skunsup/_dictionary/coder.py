"""Sparse codes of blocks of rows on one dictionary."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Csr, as_block, as_table, read_only, with_values
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.lasso import Codes, Lasso, Problem
from skunsup._core.linalg.matmul import product
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, STREAMED, plan


class Coder:
    """It works in float64, since a Gram matrix squares the condition number.

    Only the products of rows and atoms are in `dtype`.
    """

    def __init__(self, atoms: NDArray, problem: Problem, dtype: DTypeLike = np.float64) -> None:
        self.atoms, self.problem, self.dtype = atoms, problem, np.dtype(dtype)
        atoms, self._scales = read_only(atoms, np.float64), None
        if problem.n_nonzero:  # OMP picks atoms by their direction, whatever their length.
            lengths = np.sqrt(squared_lengths(atoms))
            self._scales = 1 / np.where(lengths > 0, lengths, np.inf)
            atoms = atoms * self._scales[:, None]
        transposed = as_block(atoms.T)
        self._lasso = Lasso(atoms, transposed, problem)
        self._transposed = as_block(transposed, dtype)
        self.gram = self._lasso.gram
        # The values that `solve` makes for each row: its correlations, and room for a full code.
        self.row_entries = len(atoms) + 2 * self._lasso.max_size

    def __reduce__(self) -> tuple[type, tuple[NDArray, Problem, np.dtype]]:
        """A Dask worker lays the solver out for its own processor."""
        return Coder, (self.atoms, self.problem, self.dtype)

    def __call__(self, block: Block, out: NDArray | None = None) -> NDArray:
        """The codes, as a dense array."""
        return _dense(self.solve(block).matrix, out)

    def solve(self, block: Block) -> Codes:
        codes, gains = self._lasso.solve(self._correlations(block))
        if self._scales is not None:
            codes = with_values(codes, codes.data * self._scales[codes.indices])
        return Codes(codes, gains)

    def unshrunk(self, block: Block) -> NDArray:
        """Dense codes of the rows plus their residuals (Osher et al. 2005).

        While a code keeps the same atoms, that undoes the lasso's shrinkage exactly.
        """
        if not self.problem.alpha:
            return self(block)
        correlations = self._correlations(block)
        explained = product(self._lasso.solve(correlations).matrix, self.gram)
        return _dense(self._lasso.solve(2 * correlations - explained).matrix, explained)

    def _correlations(self, block: Block) -> NDArray:
        return product(block, self._transposed, out=np.empty((block.shape[0], len(self.atoms))))

    def row_cost(self, n_entries: float) -> float:
        return self._lasso.row_cost + MULTIPLY_ADD * n_entries * len(self.atoms)

    def in_large_blocks(self, rows: Rows) -> Rows:
        return rows.in_large_blocks(row_entries=self.row_entries)

    def planned(self, rows: Rows, n_solves: int = 1) -> Rows:
        """For steps that do much else in NumPy or SciPy, which threads then call side by side."""
        cost, overhead = self.row_cost(rows.entries_per_row), 20 * PYTHON_CALL * n_solves
        return rows.planned(n_solves * cost, block_cost=overhead, row_entries=self.row_entries)


def squared_lengths(block: Block) -> NDArray:
    if isinstance(block, Csr):
        return as_table(with_values(block, np.square(block.data, dtype=float))).sum(axis=1)
    return np.einsum("ij,ij->i", block, block).astype(float, copy=False)


def cast(block: Block, dtype: DTypeLike) -> Block:
    return block if block.dtype == dtype else as_block(as_table(block), dtype)


def _dense(codes: Csr, out: NDArray | None) -> NDArray:
    out = np.empty(codes.shape) if out is None else out
    _write_dense(plan(len(out), 2 * STREAMED * out.shape[1]), codes, out)
    return out


@parallel_kernel
def _write_dense(start: int, stop: int, thread: int, codes: Csr, out: NDArray) -> None:
    for i in range(start, stop):
        row = out[i]
        for j in range(len(row)):
            row[j] = 0
        for position in range(codes.indptr[i], codes.indptr[i + 1]):
            row[codes.indices[position]] = codes.data[position]
