"""Sparse codes of blocks of rows, and their objective."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, Csr, as_table, read_only, stored_values, with_values
from skunsup._core.data.rows import LocalRows, Rows, even_share
from skunsup._core.linalg.products import multiply, pack
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._dictionary.active_set import STRIDE, write_codes
from skunsup._dictionary.batches import rows_within

_BLOCK_ROWS = 48, 480  # With more, a Dask worker maps fresh pages for every block's scratch.
_BLOCK_CORRELATIONS = 2**16  # They stay in the cache beside the Gram matrix.
_BLOCK_ENTRIES = 2**18
_FEW_ATOMS = 32  # Their product reads an entry so seldom that a converted copy does not pay.
_GRAM_PRODUCTS = 2**23  # Worth a thread.


class Problem(NamedTuple):
    """What a code minimises: the lasso, or with `alpha = 0` and `n_nonzero`, OMP's error."""

    alpha: float
    n_nonzero: int | None
    positive: bool


class Coder:
    """Codes rows with one dictionary, in float64: a Gram matrix squares the condition number.

    Only the products of rows and atoms are in `dtype`.
    """

    def __init__(self, atoms: NDArray, problem: Problem, dtype: DTypeLike = np.float64) -> None:
        self.problem, self.shape, self.n_atoms = problem, atoms.shape, len(atoms)
        self.scales, self._atoms = None, atoms
        if problem.n_nonzero:  # OMP picks atoms by their direction, whatever their length.
            lengths = np.sqrt(squared_lengths(read_only(atoms, np.float64)))
            self.scales = 1 / np.where(lengths > 0, lengths, np.inf)
            atoms = atoms * self.scales[:, None]
        self.max_size = min(*atoms.shape, problem.n_nonzero or self.n_atoms)
        panels, self.dtype = pack(atoms.T, np.float64), np.dtype(dtype)
        self.panels = panels if self.dtype == panels.dtype else pack(atoms.T, dtype)
        self.gram = _padded(len(atoms), len(atoms))
        atoms = read_only(atoms, np.float64)
        parallel_ranges(
            lambda start, stop: multiply(atoms[start:stop], panels, self.gram[start:stop]),
            len(atoms),
            max(_GRAM_PRODUCTS // atoms.size, _BLOCK_ROWS[0]),
        )

    def __reduce__(self) -> tuple[type, tuple[NDArray, Problem, np.dtype]]:
        """The panels depend on the processor, so a Dask worker makes its own."""
        return Coder, (self._atoms, self.problem, self.dtype)

    def __call__(self, block: Block) -> Any:
        """The codes, as a SciPy CSR array."""
        return as_table(self.solve(block)[0])

    def solve(self, block: Block) -> tuple[Csr, NDArray]:
        """The codes, with unsorted indices, and how far each lowers its row's objective."""
        n_rows, (alpha, n_nonzero, positive) = block.shape[0], self.problem
        correlations = _padded(n_rows, self.n_atoms)
        block = cast(block, self.dtype) if self.n_atoms > _FEW_ATOMS else block
        multiply(block, self.panels, correlations)
        settings = self.gram, alpha, positive, n_nonzero or 0
        scratch = _padded(self.max_size, self.max_size + 1), _padded(2, self.max_size + 1)
        data, indices = np.empty(n_rows * self.max_size), np.empty(n_rows * self.max_size, np.int32)
        indptr, gains, done = np.zeros(n_rows + 1, np.int64), np.zeros(n_rows), 0
        while done < n_rows:
            done = write_codes(
                done, correlations, *settings, *scratch, data, indices, indptr, gains
            )
        data, indices = data[: indptr[-1]].copy(), indices[: indptr[-1]].copy()
        if self.scales is not None:
            data *= self.scales[indices]
        return Csr(data, indices, indptr, (n_rows, self.n_atoms)), gains

    def solve_in_parallel(self, block: Block) -> tuple[Any, NDArray]:
        """Like `solve`, with the codes as a SciPy CSR array."""
        rows = in_blocks(LocalRows(as_table(block)), self.n_atoms)
        codes, gains = zip(*rows.collect(self.solve), strict=True)
        return sparse.vstack([as_table(part) for part in codes]), np.concatenate(gains)


def block_rows(rows: Rows, n_atoms: int) -> int:
    """How many rows to code at once."""
    size = min(_BLOCK_CORRELATIONS // n_atoms, rows_within(rows, _BLOCK_ENTRIES))
    return min(max(size, _BLOCK_ROWS[0]), _BLOCK_ROWS[1])


def evened(size: int, n_rows: int) -> int:
    """Coding is dear, so a quarter of a part is already worth two threads."""
    return size if n_rows < size // 4 else even_share(n_rows, min(size, -(-n_rows // 2)))


def in_blocks(rows: Rows, n_atoms: int) -> Rows:
    return rows.recut(evened(block_rows(rows, n_atoms), rows.shape[0]))


def cast(block: Block, dtype: DTypeLike) -> Block:
    return with_values(block, stored_values(block).astype(dtype, copy=False))


def squared_lengths(block: Block) -> NDArray:
    if isinstance(block, Csr):
        return as_table(with_values(block, block.data**2)).sum(axis=1)
    return np.einsum("ij,ij->i", block, block)


def _padded(n_rows: int, n_columns: int) -> NDArray:
    return aligned_zeros((n_rows, n_columns + -n_columns % STRIDE), np.float64)
