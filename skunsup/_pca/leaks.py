"""Telling a tiny eigenvalue that Lanczos has found from a large one's rounding error."""

import numpy as np

from skunsup._pca.operators import Table
from skunsup._pca.spectrum import EPS, Effort, Pairs

_SUSPECT = (1e3 * EPS) ** 2  # Of the largest eigenvalue.
_CANCELLED = 1e-12


def without_leaks(pairs: Pairs, table: Table, effort: Effort) -> Pairs:
    """A null axis that leans on a large one has a share of its scores.

    So a suspect value counts only for the scores that no earlier axis explains.
    """
    values, vectors = pairs
    suspect = (table.floor < values) & (values < _SUSPECT * values[0])
    if effort.ran_out or not suspect.any():
        return pairs
    square = table.products(vectors.T)[1]
    effort.count_pass()
    noise = _CANCELLED * square.diagonal()
    for k in range(len(values)):  # Elimination, which leaves the unexplained part on the diagonal.
        if square[k, k] > noise[k]:
            later = square[k, k + 1 :]
            square[k + 1 :, k + 1 :] -= np.outer(later / square[k, k], later)
    own = np.where(square.diagonal() > noise, square.diagonal(), 0)
    return Pairs(np.where(suspect & (own < values / 2), own, values), vectors)
