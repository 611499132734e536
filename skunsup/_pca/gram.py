"""The Gram solver: decompose the Gram matrix, and go back to the data for what it has lost."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.progress import silent
from skunsup._core.linalg.matmul import product
from skunsup._pca.deflation import deflate
from skunsup._pca.operators import Table
from skunsup._pca.rounding import EPS, allowed_error, n_leading, resolved, rounding_errors
from skunsup._pca.scatter import Gram
from skunsup._pca.spectrum import (
    Budget,
    Goal,
    Pairs,
    Spectrum,
    all_pairs,
    leading_pairs,
    spectrum_of,
)
from skunsup._pca.spurious import without_spurious

_N_PROBES = 16  # They understate a sum of squares tenfold about twice in a million times.


def suits_lanczos(size: int, count: int) -> bool:
    """Whether so few pairs of a stored matrix come sooner from Lanczos than from LAPACK."""
    return size > 500 + 20 * count


def decompose_gram(gram: Gram, table: Table, goal: Goal, budget: Budget) -> Pairs:
    """The leading eigenpairs of the table's Gram matrix. A constant column is a null axis."""
    constant = np.flatnonzero(~gram.varies)
    of_others = Goal(min(goal.count, table.size - len(constant)), goal.total)
    pairs = _decompose(gram, table, of_others, budget)
    if not len(null := constant[: goal.size(pairs.values) - len(pairs.values)]):
        return pairs
    return pairs.then(Pairs(np.zeros(len(null)), np.equal.outer(null, range(table.size))))


def _decompose(gram: Gram, table: Table, goal: Goal, budget: Budget) -> Pairs:
    budget.count_pass()
    stored_budget = Budget(budget.tol, table.size, budget.random_state, silent)
    by_lanczos = suits_lanczos(table.size, goal.count)
    if by_lanczos:
        pairs = deflate(_Stored(gram.whole(), table.floor), goal, stored_budget)
        budget.spectrum = stored_budget.spectrum
    else:
        pairs, budget.spectrum = _of_varying_columns(gram, goal)
    n_accurate = _n_accurate(pairs, gram, table.floor, budget.tol)
    if n_accurate == len(pairs.values) and not stored_budget.ran_out:
        budget.eps = None if by_lanczos else float(np.finfo(gram.dtype).eps)
        return pairs
    if not stored_budget.ran_out and _spans_table(pairs, n_accurate, gram, table, budget):
        pairs.values[n_accurate:] = 0
        return pairs
    if by_lanczos:
        return without_spurious(deflate(table, goal, budget), table, budget)
    # To start again in float64 is cheaper than to refine more than a quarter.
    if gram.dtype == np.float32 and 4 * n_accurate < 3 * table.size:
        return _decompose(table.gram(np.float64), table, goal, budget)
    if len(pairs.values) < gram.varies.sum():
        pairs = _of_varying_columns(gram, Goal(table.size))[0]
    return _refine(pairs, n_accurate, table, goal, budget)


def _of_varying_columns(gram: Gram, goal: Goal) -> tuple[Pairs, Spectrum]:
    if len(varies := np.flatnonzero(gram.varies)) == len(gram.upper):
        return leading_pairs(gram.upper, goal)
    (values, short), spectrum = leading_pairs(gram.upper.T[varies].take(varies, axis=1).T, goal)
    vectors = np.zeros((len(values), len(gram.upper)))
    vectors[:, varies] = short
    return Pairs(values, vectors), spectrum


def _n_accurate(pairs: Pairs, gram: Gram, floor: float, tol: float) -> int:
    """How many leading values are accurate: all, if the others are surely below the floor."""
    errors = rounding_errors(pairs.values, pairs.vectors**2 @ gram.sizes, gram.dtype)
    # A later value that is lost in its error may in truth be as large, and mix with this one.
    hidden = np.maximum.accumulate(errors[::-1])[::-1]
    n_accurate = n_leading(resolved(pairs.values, errors, tol) & (pairs.values > 100 * hidden))
    rest_is_null = (np.abs(pairs.values[n_accurate:]) + errors[n_accurate:] <= floor).all()
    return len(errors) if rest_is_null else n_accurate


def _spans_table(pairs: Pairs, n_accurate: int, gram: Gram, table: Table, budget: Budget) -> bool:
    """Whether nothing lies outside the accurate pairs, as a few random directions tell."""
    noise = table.size * float(np.finfo(gram.dtype).eps) * pairs.values[0]
    if table.size - n_accurate < 2 * _N_PROBES or pairs.values[n_accurate] > noise:
        return False
    large = pairs.first(n_accurate)
    probes = np.random.default_rng(0).standard_normal((table.size, _N_PROBES))
    back, square = table.products(probes - large.vectors.T @ (large.vectors @ probes))
    budget.count_pass()
    # Each is about the sum of all the other values, once the large pairs' share is taken out.
    sums = square.diagonal() - (1 / large.values) @ (large.vectors @ back) ** 2
    return bool(np.abs(sums).mean() <= table.floor)


def _refine(pairs: Pairs, n_accurate: int, table: Table, goal: Goal, budget: Budget) -> Pairs:
    """Squaring has lost the small values. Each pass without the large ones recovers more.

    Rounding has mixed the large vectors L into the small ones S. So S is rotated by the
    eigenvectors of the Schur complement S G S.T - C.T inv(L G L.T) C, where C = L G S.T.
    """
    (values, vectors), stuck_at = pairs, np.inf
    while n_accurate < goal.size(values[:n_accurate]):
        large, small = vectors[:n_accurate], vectors[n_accurate:]
        back, square = table.products(small.T)
        budget.count_pass()

        coupling, large_values = large @ back, values[:n_accurate, None]
        # A greater angle is to an axis of mere rounding errors, and would cost orthogonality.
        is_slight = np.abs(coupling) < budget.tol**0.5 * large_values
        angles = np.divide(coupling, large_values, np.zeros_like(coupling), where=is_slight)
        removed = coupling.T @ angles  # It is only as accurate as the large values.
        sizes = square.diagonal() + allowed_error(budget.tol) / EPS * np.abs(removed.diagonal())
        schur = Gram(square - removed, sizes, square.dtype)
        rest = all_pairs(schur.upper)
        large[:], small[:] = large + angles @ small, rest.vectors @ (small - angles.T @ large)
        values[n_accurate:] = rest.values
        # If the complement has cancelled, the angles are smaller now. Go on while they shrink.
        size = square.trace()
        gained = _n_accurate(rest, schur, table.floor, budget.tol) or int(size >= stuck_at / 100)
        n_accurate, stuck_at = n_accurate + gained, np.inf if gained else size
    budget.spectrum = spectrum_of(values)
    order = np.argsort(-values, kind="stable")
    order = order[: goal.size(values[order])]
    return Pairs(values[order], vectors[order])


class _Stored:
    """A whole symmetric matrix, as an `Operator`."""

    def __init__(self, matrix: NDArray, floor: float) -> None:
        self.matrix, self.floor, self.is_sparse = matrix, floor, False
        self.size, self.dtype, self.work = len(matrix), matrix.dtype, 4.0 * matrix.size

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        return product(self.matrix, vectors)
