"""The sufficient statistics of a batch: all that the atoms' update needs of rows X and codes Z."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, add_row, as_table, entry, is_dense, stored_values
from skunsup._core.data.gather import gather
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.parallel.kernels import parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import add
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import by_type, inline
from skunsup._dictionary.batches import Part, rows_within
from skunsup._dictionary.coder import Coder

_PIECE_ENTRIES = 2**22  # Of the rows that are coded together, and of what the coder makes of them.
# A cell of B is a few rows for sparse X. For dense X it is as many columns as eight registers hold.
_CELL_ROWS, _CELL_BYTES = 4, 8 * v.REGISTER_BYTES
_ROWS_AHEAD = 4


class Statistics(NamedTuple):
    """The matrices A and B of Mairal et al. (2010)."""

    A: NDArray  # Z.T @ Z. Its diagonal is each atom's usage.
    B: NDArray  # Z.T @ X


def batch_statistics(rows: Rows, batch: NDArray | Part, coder: Coder) -> Statistics:
    """Code a batch where its rows are, so that only sums travel."""
    if isinstance(batch, Part):
        rows = rows.in_large_blocks()
        return rows.sum(_part_statistics, rows.starts(), batch, coder)
    n_pieces = -(-len(batch) // rows_within(rows, _PIECE_ENTRIES, coder.row_entries))
    size = -(-len(batch) // n_pieces)
    pieces = (gather(rows, batch[i : i + size], coder.dtype) for i in range(0, len(batch), size))
    return functools.reduce(add, (_block_statistics(X, coder) for X in pieces))


def _block_statistics(X: Block, coder: Coder) -> Statistics:
    Z = coder.solve(X).matrix
    row_cost = coder.row_cost(stored_values(X).size / X.shape[0])
    return Statistics(*transposed_products(Z, Z, X, row_cost))


def _part_statistics(block: Block, start: int, part: Part, coder: Coder) -> Statistics | None:
    indices = part.between(start, start + block.shape[0]) - start
    return batch_statistics(LocalRows(as_table(block)), indices, coder) if len(indices) else None


def transposed_products(W: Csr, Z: Csr, X: Block, row_cost: float) -> tuple[NDArray, NDArray]:
    """W.T @ Z and W.T @ X, of rows that took about `row_cost` each to code.

    A task takes one part of the rows and one cell of the results.
    """
    (n_rows, n_sums), n_features = W.shape, X.shape[1]
    by_rows = plan(n_rows, row_cost, overhead=4 * STREAMED * n_sums * (Z.shape[1] + n_features))
    if isinstance(X, Csr):  # Its rows cannot be cut by columns.
        n_cells, width = -(-n_sums // _CELL_ROWS), n_features
    else:
        n_cells = -(-n_features * X.itemsize // _CELL_BYTES)
        width = n_cells * _CELL_BYTES // X.itemsize
    of_Z = aligned_empty((by_rows.n_tasks, n_sums, Z.shape[1]), float)
    of_X = aligned_empty((by_rows.n_tasks, n_sums, width), X.dtype)
    n_items = by_rows.n_tasks * (n_cells + 1)
    work = len(W.data) * (SCALAR * len(Z.data) + STREAMED * stored_values(X).size) / n_rows
    tasks = plan(n_items, (work + STREAMED * (of_Z.size + of_X.size)) / n_items)
    _sum_cells(tasks, W, Z, X, by_rows.size, n_cells, of_Z, of_X)
    return sum_of_parts(of_Z), np.ascontiguousarray(sum_of_parts(of_X)[:, :n_features])


@parallel_kernel
def _sum_cells(
    start: int,
    stop: int,
    thread: int,
    W: Csr,
    Z: Csr,
    X: Block,
    size: int,
    n_cells: int,
    of_Z: NDArray,
    of_X: NDArray,
) -> None:
    """A part's first item is all of W.T @ Z, and the others are the cells of W.T @ X."""
    for item in range(start, stop):
        part, cell = item // (n_cells + 1), item % (n_cells + 1) - 1
        first, last = part * size, min((part + 1) * size, W.shape[0])
        if cell < 0:
            _sum_sparse_rows(W, Z, first, last, 0, of_Z[part])
        else:
            _sum_cell(W, X, first, last, cell, of_X[part])


@by_type
def _sum_cell(
    W: Csr, X: Block, first: int, last: int, cell: int, out: NDArray
) -> Callable[..., None]:
    """Write one cell of W[first:last].T @ X[first:last]."""

    def dense(W: Csr, X: Block, first: int, last: int, cell: int, out: NDArray) -> None:
        zeros = v.wide(v.wide(v.wide(out)))
        left = cell * v.lanes(zeros)
        for k in range(len(out)):
            v.store(out, (k, left), zeros)
        for i in range(first, last):
            for j in range(left, left + v.lanes(zeros), 64 // X.itemsize):
                v.prefetch(X, (i + _ROWS_AHEAD, j))
            x = v.load_first(X, (i, left), X.shape[1] - left, zeros)
            for position in range(W.indptr[i], W.indptr[i + 1]):
                k, weight = entry(W, i, position)
                v.store(out, (k, left), v.fma(x, weight, v.load(out, (k, left), zeros)))

    def sparse(W: Csr, X: Block, first: int, last: int, cell: int, out: NDArray) -> None:
        top = cell * _CELL_ROWS
        _sum_sparse_rows(W, X, first, last, top, out[top : top + _CELL_ROWS])

    return dense if is_dense(X) else sparse


@inline
def _sum_sparse_rows(W: Csr, X: Csr, first: int, last: int, top: int, out: NDArray) -> None:
    """out = W[first:last, top : top + len(out)].T @ X[first:last]"""
    for k in range(len(out)):
        for j in range(out.shape[1]):
            out[k, j] = 0
    for i in range(first, last):
        for position in range(W.indptr[i], W.indptr[i + 1]):
            k = W.indices[position] - top
            if 0 <= k < len(out):
                add_row(X, i, W.data[position], out[k])
