"""Exact sparse codes of many rows on the same atoms D, on all the allowed threads.

Each code z minimises |x - z D|^2 / 2 + alpha |z|_1, or comes from orthogonal matching pursuit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, read_only
from skunsup._core.linalg.lasso_active_set import CODE, N_VECTORS, STRIDE, solve_row
from skunsup._core.linalg.matmul import product
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan, steps_per_interrupt
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import inline, kernel

_TYPICAL_SIZE = 12  # Of a code, for planning only.
_UNSOLVED = -1
_BUDGET = 1000 * steps_per_interrupt(1000 * 2 * MULTIPLY_ADD)  # Multiplications, from the cache.


class Problem(NamedTuple):
    """What a code minimises: the lasso, or with `alpha = 0` and `n_nonzero`, OMP's error."""

    alpha: float
    n_nonzero: int | None
    positive: bool


class Codes(NamedTuple):
    matrix: Csr  # Its indices are not sorted.
    gains: NDArray  # How far each row's objective is below that of the code 0.


class Lasso:
    """For atoms D and their transpose, both C-ordered and in float64.

    Its layout depends on the processor, so it must not be sent to another.
    """

    def __init__(self, atoms: NDArray, transposed: NDArray, problem: Problem) -> None:
        (n_atoms, n_features), self.problem = atoms.shape, problem
        self.max_size = min(n_atoms, n_features, problem.n_nonzero or n_atoms)
        size = min(self.max_size, _TYPICAL_SIZE)
        self.row_cost = size * (100 * SCALAR + n_atoms * STREAMED * size / 4)
        self._padded_gram = aligned_empty((n_atoms, _padded(n_atoms)), float)
        self.gram = product(atoms, transposed, out=self._padded_gram[:, :n_atoms])
        self._padded_gram[:, n_atoms:] = 0

    def solve(self, correlations: NDArray) -> Codes:
        """For the rows X of `correlations = X @ D.T`."""
        n_rows, (alpha, n_nonzero, positive) = len(correlations), self.problem
        tasks, width = plan(n_rows, self.row_cost), _padded(self.max_size + 1)
        n_threads, problem = n_threads_for(tasks), (float(alpha), positive, n_nonzero or 0)
        scratch = (
            zeros_per_thread((n_threads, self._padded_gram.shape[1]), float),
            empty_per_thread((n_threads, self.max_size, width), float),
            zeros_per_thread((n_threads, N_VECTORS, width), float),
            zeros_per_thread((n_threads, width), np.int32),
        )
        data, indices = np.empty(n_rows * self.max_size), np.empty(n_rows * self.max_size, np.int32)
        indptr, gains = np.full(n_rows + 1, _UNSOLVED, np.int64), np.empty(n_rows)
        out = data, indices, indptr[1:], gains
        budgets = np.full(n_threads, -1, np.int64)
        while budgets.min() < 0:  # A row's cost is unknown, and Ctrl-C must be seen.
            budgets[:] = _BUDGET
            _solve_rows(tasks, correlations, self._padded_gram, *problem, budgets, *scratch, *out)
        n_stored = _close_gaps(data, indices, indptr, tasks.size, self.max_size)
        parts = read_only(data[:n_stored]), read_only(indices[:n_stored]), read_only(indptr)
        return Codes(Csr(*parts, (n_rows, len(self.gram))), gains)


def _padded(length: int) -> int:
    return length + -length % STRIDE


@parallel_kernel
def _solve_rows(
    start: int,
    stop: int,
    thread: int,
    correlations: NDArray,
    gram: NDArray,
    alpha: float,
    positive: bool,
    n_nonzero: int,
    budgets: NDArray,
    padded_rows: NDArray,
    bases: NDArray,
    vectors: NDArray,
    active_sets: NDArray,
    data: NDArray,
    indices: NDArray,
    sizes: NDArray,
    gains: NDArray,
) -> None:
    """Solve the unsolved rows while the thread's budget of multiplications lasts.

    A task writes its codes one after another, from where full codes of all earlier rows would end.
    """
    row, basis, budget = slot_of(padded_rows, thread), slot_of(bases, thread), budgets[thread]
    own_vectors, active = slot_of(vectors, thread), slot_of(active_sets, thread)
    z, position = own_vectors[CODE], start * len(basis)
    for i in range(start, stop):
        if sizes[i] == _UNSOLVED:
            if budget < 0:
                break
            for j in range(len(gram)):
                row[j] = correlations[np.uint64(i), j]
            size = solve_row(row, gram, alpha, positive, n_nonzero, basis, own_vectors, active)
            gain = 0.0
            for a in range(size):
                data[position + a], indices[position + a] = z[a], active[a]
                gain += 0.5 * (z[a] * row[active[a]] - alpha * abs(z[a]))
            sizes[i], gains[i] = size, gain
            budget -= (size + 1) * (size + 1) * len(row)
        position += sizes[i]
    budgets[thread] = budget


@kernel
def _close_gaps(
    data: NDArray, indices: NDArray, indptr: NDArray, task_size: int, max_size: int
) -> int:
    """Move the tasks' codes together, and turn their sizes in `indptr` into positions."""
    indptr[0], n_rows = 0, len(indptr) - 1
    for i in range(n_rows):
        indptr[i + 1] += indptr[i]
    for start in range(task_size, n_rows, task_size):
        first, last, old = indptr[start], indptr[min(start + task_size, n_rows)], start * max_size
        _move_down(data[old:], data[first:last])
        _move_down(indices[old:], indices[first:last])
    return indptr[n_rows]


@inline
def _move_down(source: NDArray, target: NDArray) -> None:
    for j in range(0, len(target), v.lanes(target)):
        left = len(target) - j
        v.store_first(target, j, left, v.load_first(source, j, left))
