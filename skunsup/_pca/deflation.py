"""The deflation solver: find leading directions, remove them, and go on with what is left."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.orthogonal import orthonormalise, project_out_fully
from skunsup._pca.lanczos import Lanczos, Operator, Ritz, block_width
from skunsup._pca.rounding import EPS, n_leading, resolved, rounding_errors
from skunsup._pca.spectrum import Budget, Goal, Pairs


def deflate(operator: Operator, goal: Goal, budget: Budget, found: Pairs | None = None) -> Pairs:
    """The leading eigenpairs of G, going on from those already `found`.

    Each round finds the leading pairs of P G P, where P = I - V.T V removes the vectors V found so
    far. One round usually finds all. Eigenvalues that its rounding errors hide, or more equal ones
    than its block has vectors, are left for the next.
    """
    found, dtype = found or Pairs(np.empty(0), np.empty((0, operator.size))), operator.dtype
    while len(found.values) < goal.size(found.values):
        rest = goal.after(found.values)
        width = block_width(operator.is_sparse, dtype, rest.count)
        ritz = Lanczos(operator, dtype, width, found, budget).converge(rest)
        if budget.ran_out or ritz.pairs.values[0] <= operator.floor:
            found = found.then(ritz.pairs)
        elif dtype == np.float32 and _n_accurate(ritz, found, budget) < len(ritz.sizes):
            dtype = np.dtype(np.float64)
        else:
            found = found.then(_certain_pairs(ritz, width, operator, found, budget))
    return found.first(goal.size(found.values))


def _certain_pairs(
    ritz: Ritz, width: int, operator: Operator, found: Pairs, budget: Budget
) -> Pairs:
    """The leading pairs that another round could not improve: at least one."""
    values, vectors = ritz.pairs
    count = min(max(_n_accurate(ritz, found, budget), 1), _n_complete(values, width, budget.tol))
    if count == len(values):
        return ritz.pairs
    # A power step leaves less of these directions behind, for the next round to take for new ones.
    stepped = operator.times(vectors[:count].T, ritz.dtype)
    budget.count_pass()
    project_out_fully(stepped, found.vectors.T)
    stepped = orthonormalise(stepped, found.vectors.T)
    project_out_fully(stepped, found.vectors.T)
    return Pairs(values[:count], stepped.T)


def _n_accurate(ritz: Ritz, found: Pairs, budget: Budget) -> int:
    """How many stand above the rounding errors of this round, and of removing the larger pairs."""
    values = ritz.pairs.values
    errors = rounding_errors(values, ritz.sizes, ritz.dtype)
    # Those of the removal shrink with the round's largest value, so a later round has smaller ones.
    removal = min(1e3 * EPS * np.sqrt(found.values.max(initial=0) * values[0]), 1e-6 * values[0])
    return n_leading(resolved(values, errors, budget.tol) & (values > removal))


def _n_complete(values: NDArray, width: int, tol: float) -> int:
    """How many come before the first place where a copy of an eigenvalue could be missing."""
    equal = values[width - 1 :] >= (1 - min(10 * tol, 1e-4)) * values[: 1 - width]
    first = n_leading(~equal)
    if first == len(equal):
        return len(values)
    return first + n_leading(equal[first:]) + width - 1
