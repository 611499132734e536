"""Telling a tiny eigenvalue that Lanczos has found from a large one's rounding error."""

import numpy as np

from skunsup._pca.operators import Table
from skunsup._pca.rounding import EPS
from skunsup._pca.spectrum import Budget, Pairs

_SUSPECT = (1e3 * EPS) ** 2  # Of the largest eigenvalue.
_CANCELLED = 1e-12


def without_spurious(pairs: Pairs, table: Table, budget: Budget) -> Pairs:
    """Rounding mixes a large eigenvector into a null one, which inflates its eigenvalue.

    So a suspect value counts only for the scores that no earlier axis explains.
    """
    values, vectors = pairs
    suspect = (table.floor < values) & (values < _SUSPECT * values[0])
    if budget.ran_out or not suspect.any():
        return pairs
    square = table.products(vectors.T)[1]
    budget.count_pass()
    noise = _CANCELLED * square.diagonal()
    for k in range(len(values)):  # Elimination, which leaves the unexplained part on the diagonal.
        if square[k, k] > noise[k]:
            later = square[k, k + 1 :]
            square[k + 1 :, k + 1 :] -= np.outer(later / square[k, k], later)
    own = np.where(square.diagonal() > noise, square.diagonal(), 0)
    return Pairs(np.where(suspect & (own < values / 2), own, values), vectors)
