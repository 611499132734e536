"""Each row of a block, without its missing entries, as a problem for Newton's method."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, span, stored_values
from skunsup._core.linalg.nnls_active_set import free_set_in, free_set_space
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import lanes, wide
from skunsup._nmf.newton import RowProblem, minimise, problem_in, problem_space
from skunsup._nmf.objective import KULLBACK_LEIBLER

_MOST_TRUST = 0.1  # The weight of a guess at a missing entry, where an observed one has 1.


class Components(NamedTuple):
    """H in float64, in some order and scale, and each component's penalties."""

    Ht: NDArray
    sums: NDArray  # Of each component.
    is_reached: NDArray  # Whether any is positive in a column. No code affects the other columns.
    mean_shares: NDArray  # Each column's share of the mean row.
    l1: NDArray
    l2: NDArray
    order: NDArray  # The code for component a is written as `out[i, order[a]] = w[a] * scales[a]`.
    scales: NDArray
    beta: float


def write_newton_codes(block: Block, model: Components, out: NDArray) -> None:
    n_rows, k = out.shape
    longest = np.diff(block.indptr).max() if isinstance(block, Csr) else block.shape[1]
    n_entries = stored_values(block).size / n_rows
    tasks = plan(n_rows, k * (200 * SCALAR + n_entries * (SCALAR + 4 * k * MULTIPLY_ADD)))
    n_threads = n_threads_for(tasks)
    spaces = *problem_space(n_threads, k, int(longest)), free_set_space(n_threads, k)
    _code_rows(tasks, block, model, *spaces, out)


@parallel_kernel
def _code_rows(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    model: Components,
    by_entry: NDArray,
    by_component: NDArray,
    free_sets: tuple[NDArray, NDArray],
    out: NDArray,
) -> None:
    k = out.shape[1]
    free_set = free_set_in(free_sets, thread, k)
    row = problem_in(slot_of(by_entry, thread), slot_of(by_component, thread), k)
    for i in range(start, stop):
        n, unit = _gather(X, i, model, row)
        n_missing, whole_sum = 0, 0.0
        for attempt in range(2):  # One call of `minimise`, as each takes a second to compile.
            loss = minimise(row, n, model.beta, free_set) if unit > 0 else 0.0
            if attempt == 0 or _fills_wildly(model, row, n_missing, whole_sum):
                for a in range(k):
                    row.code[a] = row.w[a] if unit > 0 else 0.0
            if attempt or model.beta <= 0 or n == X.shape[1] or not 0 < loss < math.inf:
                break
            # A component that lies almost wholly in missing entries can take a huge code to fit a
            # little noise. So the row is solved again, with a guess at each of them.
            n_missing = _list_missing(X, i, row.missing)
            n, whole_sum = _add_guesses(model, row, n, n_missing, loss)
            if whole_sum == 0:
                break
        for a in range(k):
            out[i, model.order[a]] = row.code[a] * unit * model.scales[a]


@inline
def _list_missing(X: Block, i: int, columns: NDArray) -> int:
    (start, stop), n_missing = span(X, i), 0
    for position in range(start, stop):
        j, value = entry(X, i, position)
        if value != value:
            columns[n_missing] = j
            n_missing += 1
    return n_missing


@inline
def _add_guesses(
    model: Components, row: RowProblem, n: int, n_missing: int, loss: float
) -> tuple[int, float]:
    """Add the mean row's value for each missing entry, weighted by the row's noise over its size.

    Return the new number of entries, and the sum expected of the whole row or else zero.
    """
    beta, observed_sum, observed_share = model.beta, 0.0, 1.0
    for m in range(n_missing):
        observed_share -= model.mean_shares[row.missing[m]]
    if n_missing == 0 or not observed_share > 0:
        return n, 0.0
    for e in range(n):
        observed_sum += row.x[e]
    whole_sum, noise = observed_sum / observed_share, 2 * loss / (len(model.Ht) - n_missing)
    for m in range(n_missing):
        j = row.missing[m]
        guess = whole_sum * model.mean_shares[j]
        if guess > 0:
            # Scaling an entry and its prediction by s weighs their divergence by s ** beta.
            s = min(noise / guess**beta, _MOST_TRUST) ** (1 / beta)
            for a in range(len(row.H)):
                row.H[a, n] = s * model.Ht[j, a]
                row.linear[a] += row.H[a, n] if beta == KULLBACK_LEIBLER else 0.0
            row.x[n] = s * guess
            n += 1
    _pad(row, n)
    return n, whole_sum


@inline
def _fills_wildly(model: Components, row: RowProblem, n_missing: int, whole_sum: float) -> bool:
    """Whether `row.code` fills some entry with more than its guess plus twice `row.w`'s value."""
    for m in range(n_missing):
        j = row.missing[m]
        excess = -whole_sum * model.mean_shares[j]
        for a in range(len(row.H)):
            excess += (row.code[a] - 2 * row.w[a]) * model.Ht[j, a]
        if excess > 0:
            return True
    return False


@inline
def _gather(X: Block, i: int, model: Components, row: RowProblem) -> tuple[int, float]:
    """Set up row i's problem in the unit of its largest entry. Return its length and that unit."""
    k, beta, n, unit = len(row.H), model.beta, 0, 0.0
    # Kullback-Leibler's sum of predictions is linear in the code, and is all that a zero adds.
    is_kl = beta == KULLBACK_LEIBLER
    for a in range(k):
        row.linear[a] = model.sums[a] if is_kl else 0.0
    start, stop = span(X, i)
    for position in range(start, stop):
        j, value = entry(X, i, position)
        if value != value:
            for a in range(k):
                row.linear[a] = max(row.linear[a] - model.Ht[j, a], 0.0)
        elif model.is_reached[j] and (value > 0 or not is_kl):
            for a in range(k):
                row.H[a, np.uint64(n)] = model.Ht[j, a]
            row.x[n], unit = value, max(unit, value)
            n += 1
    for e in range(n):
        row.x[e] /= unit
    _pad(row, n)
    for a in range(k):
        row.linear[a] += min(model.l1[a] * unit ** (1 - beta), 1e100) if model.l1[a] else 0.0
        row.ridge[a] = min(model.l2[a] * unit ** (2 - beta), 1e100) if model.l2[a] else 0.0
    return n, unit


@inline
def _pad(row: RowProblem, n: int) -> None:
    for e in range(n, n + -n % lanes(wide(row.x))):
        row.x[e] = 0.0
        for a in range(len(row.H)):
            row.H[a, e] = 0.0
