"""The Gram solver: decompose the Gram matrix, and go back to the data for what it has lost."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.progress import silent
from skunsup._core.parallel.threads import parallel_map
from skunsup._pca.deflation import deflate
from skunsup._pca.leaks import without_leaks
from skunsup._pca.operators import Table
from skunsup._pca.orthogonal import pieces
from skunsup._pca.scatter import Gram
from skunsup._pca.spectrum import (
    Effort,
    Goal,
    Pairs,
    all_pairs,
    leading_pairs,
    n_leading,
    resolved,
    rounding_errors,
)

_N_PROBES = 16  # They understate a sum of squares tenfold about twice in a million times.


def suits_lanczos(size: int, count: int) -> bool:
    """Whether so few pairs of a stored matrix come sooner from Lanczos than from LAPACK."""
    return size > 500 + 20 * count


def decompose_gram(gram: Gram, table: Table, goal: Goal, effort: Effort) -> Pairs:
    """The leading eigenpairs of the table's Gram matrix."""
    effort.count_pass()
    stored_effort = Effort(effort.tol, table.size, effort.random_state, silent)
    few = suits_lanczos(table.size, goal.count)
    if few:
        pairs = deflate(_Stored(gram.whole(), table.floor), goal, stored_effort)
    else:
        pairs = leading_pairs(gram.upper, goal)
    clear = _n_clear(pairs, gram, table.floor, effort.tol)
    if clear == len(pairs.values) and not stored_effort.ran_out:
        effort.eps = None if few else float(np.finfo(gram.dtype).eps)
        return pairs
    if not stored_effort.ran_out and _spans_table(pairs, clear, gram, table, effort):
        pairs.values[clear:] = 0
        return pairs
    if few:
        return without_leaks(deflate(table, goal, effort), table, effort)
    if gram.dtype == np.float32 and 4 * clear < 3 * table.size:  # Cheaper than to refine so many.
        return decompose_gram(table.gram(np.float64), table, goal, effort)
    if len(pairs.values) < table.size:
        pairs = all_pairs(gram.upper)
    return _refine(pairs, clear, table, goal, effort)


def _n_clear(pairs: Pairs, gram: Gram, floor: float, tol: float) -> int:
    """How many leading values are accurate: all, if the others are surely below the floor."""
    errors = rounding_errors(pairs.values, pairs.vectors**2 @ gram.sizes, gram.dtype)
    clear = n_leading(resolved(pairs.values, errors, tol))
    rest_is_null = (np.abs(pairs.values[clear:]) + errors[clear:] <= floor).all()
    return len(errors) if rest_is_null else clear


def _spans_table(pairs: Pairs, clear: int, gram: Gram, table: Table, effort: Effort) -> bool:
    """Whether nothing lies outside the clear pairs. A few random directions tell that for all."""
    noise = table.size * float(np.finfo(gram.dtype).eps) * pairs.values[0]
    if table.size - clear < 2 * _N_PROBES or pairs.values[clear] > noise:
        return False
    large = pairs.first(clear)
    probes = np.random.default_rng(0).standard_normal((table.size, _N_PROBES))
    back, square = table.products(probes - large.vectors.T @ (large.vectors @ probes))
    effort.count_pass()
    # Each is about the sum of all the other values, once the lean towards the large is taken out.
    sums = square.diagonal() - (1 / large.values) @ (large.vectors @ back) ** 2
    return bool(np.abs(sums).mean() <= table.floor)


def _refine(pairs: Pairs, clear: int, table: Table, goal: Goal, effort: Effort) -> Pairs:
    """Squaring has drowned the small values. Each pass without the large ones recovers more."""
    (values, vectors), was_stuck = pairs, False
    while clear < goal.size(values[:clear]):
        large, small = vectors[:clear], vectors[clear:]
        back, square = table.products(small.T)
        effort.count_pass()

        # The small vectors lean a little towards the large: take the Schur complement.
        coupling = large @ back
        # A greater lean is towards an axis of mere rounding errors, and would cost orthogonality.
        is_slight = np.abs(coupling) < effort.tol**0.5 * values[:clear, None]
        lean = np.divide(coupling, values[:clear, None], np.zeros_like(coupling), where=is_slight)
        gram = Gram(square - coupling.T @ lean, square.diagonal(), square.dtype)
        rest = all_pairs(gram.upper)
        large[:], small[:] = large + lean @ small, rest.vectors @ (small - lean.T @ large)
        values[clear:] = rest.values
        # If the complement has cancelled, the vectors lean less now, and a second pass is sharper.
        gained = _n_clear(rest, gram, table.floor, effort.tol) or int(was_stuck)
        clear, was_stuck = clear + gained, not gained
    order = np.argsort(-values, kind="stable")
    order = order[: goal.size(values[order])]
    return Pairs(values[order], vectors[order])


class _Stored:
    """A whole symmetric matrix, as an `Operator`."""

    def __init__(self, matrix: NDArray, floor: float) -> None:
        self.matrix, self.floor, self.is_sparse = matrix, floor, False
        self.size, self.dtype, self.work = len(matrix), matrix.dtype, 4.0 * matrix.size

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        cuts = pieces(self.size, self.size)
        return np.concatenate(parallel_map(lambda cut: self.matrix[cut] @ vectors, cuts))
