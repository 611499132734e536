"""Better atoms for fixed codes, by block coordinate descent (Mairal et al. 2010, algorithm 2)."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, add_row, as_table, entry, row_dot
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.parallel.threads import parallel_sum
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import kernel
from skunsup._dictionary.batches import Part, rows_within
from skunsup._dictionary.coder import Coder, block_rows, cast, evened

_TASKS, _TASK_ROWS = 8, 512
_DISTANT_ENTRIES = 2**23  # In a block of a file or of a Dask array.
_GROUP = 32  # Atoms whose gradients come from one matrix product.


class Statistics(NamedTuple):
    """All that the atoms' update needs to know of rows X with codes Z."""

    code_gram: NDArray  # Z.T @ Z
    targets: NDArray  # Z.T @ X


def batch_statistics(rows: Rows, batch: NDArray | Part, coder: Coder) -> Statistics:
    """Code a batch where its rows are. Tasks are large, as each fills sums of its own."""
    if isinstance(batch, Part):
        rows = rows.recut(rows_within(rows, _DISTANT_ENTRIES))
        return rows.sum(_part_statistics, rows.starts(), batch, coder)
    size = evened(max(_TASK_ROWS, len(batch) // _TASKS, rows.shape[1] // 32), len(batch))
    tasks = [batch[start : start + size] for start in range(0, len(batch), size)]
    return parallel_sum(partial(_statistics, rows, coder), tasks)


def _part_statistics(block: Block, start: int, part: Part, coder: Coder) -> Statistics | None:
    indices = part.between(start, start + block.shape[0]) - start
    return _statistics(LocalRows(as_table(block)), coder, indices) if len(indices) else None


def _statistics(rows: Rows, coder: Coder, indices: NDArray) -> Statistics:
    n_atoms, size = coder.n_atoms, block_rows(rows, coder.n_atoms)
    sums = Statistics(np.zeros((n_atoms, n_atoms)), aligned_zeros(coder.shape, coder.dtype))
    for start in range(0, len(indices), size):
        block = cast(rows.take(indices[start : start + size]).whole(), coder.dtype)
        add_statistics(block, coder.solve(block)[0], *sums)
    return sums


@kernel
def add_statistics(X: Block, codes: Csr, code_gram: NDArray, targets: NDArray) -> None:
    for i in range(X.shape[0]):
        for position in range(codes.indptr[i], codes.indptr[i + 1]):
            atom, weight = entry(codes, i, position)
            add_row(codes, i, weight, code_gram[atom])
            add_row(X, i, weight, targets[atom])


def descend(atoms: NDArray, sums: Statistics, inertia: NDArray | float, positive: bool) -> NDArray:
    """Move each atom in turn to its best place, against a cost of `inertia * |move|^2 / 2`."""
    atoms, curvature = atoms.copy(), sums.code_gram.diagonal() + inertia
    curvature[curvature == 0] = np.inf
    for start in range(0, len(atoms), _GROUP):
        group = slice(start, start + _GROUP)
        moves = sums.targets[group] - sums.code_gram[group] @ atoms
        moves /= curvature[group, None]
        move_atoms(
            atoms[group], moves, sums.code_gram[group, group] / curvature[group, None], positive
        )
    return atoms


@kernel
def move_atoms(atoms: NDArray, moves: NDArray, coupling: NDArray, positive: bool) -> None:
    """Make each move, less what the earlier ones did for it, and return to unit length."""
    lowest = 0.0 if positive else -np.inf
    for k in range(len(atoms)):
        atom, move = atoms[k], moves[k]
        for earlier in range(k):
            add_row(moves, earlier, -coupling[k, earlier], move)
        for j in range(len(atom)):
            move[j] = max(atom[j] + move[j], lowest)
        length = math.sqrt(row_dot(moves, k, move))
        for j in range(len(atom)):
            moved = move[j] * (1 / length) if length > 0 else atom[j]
            move[j], atom[j] = moved - atom[j], moved


def unit_rows(vectors: NDArray, positive: bool = False) -> NDArray:
    """The nearest rows of length 1, in float64. Rows of zeros stay."""
    vectors = np.maximum(vectors, 0) if positive else vectors
    peaks = abs(vectors).max(axis=1, keepdims=True)  # Dividing first keeps the squares in range.
    vectors = np.divide(vectors, np.where(peaks > 0, peaks, 1), dtype=np.float64, order="C")
    vectors /= np.sqrt(np.maximum(np.einsum("ij,ij->i", vectors, vectors), 1))[:, None]
    return vectors
