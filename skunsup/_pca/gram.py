"""The Gram solver: decompose the Gram matrix, and go back to the data for what it cannot resolve."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.progress import silent
from skunsup._core.threads import parallel_map
from skunsup._pca.deflation import deflate
from skunsup._pca.operators import Table
from skunsup._pca.orthogonal import pieces
from skunsup._pca.scatter import Gram
from skunsup._pca.spectrum import Effort, Goal, Pairs, all_pairs, leading_pairs, n_resolved


def suits_lanczos(size: int, count: int) -> bool:
    """Whether so few pairs of a stored matrix come sooner from Lanczos than from LAPACK."""
    return size > 500 + 20 * count


def decompose_gram(gram: Gram, table: Table, goal: Goal, effort: Effort) -> Pairs:
    """The leading eigenpairs of the table's Gram matrix."""
    effort.count_pass()
    in_memory = Effort(effort.tol, table.size, effort.rng, silent)
    few = suits_lanczos(table.size, goal.count)
    if few:
        pairs = deflate(_Stored(gram.whole(), table.floor), goal, in_memory)
    else:
        pairs = leading_pairs(gram.upper, goal)
    resolved = n_resolved(pairs.values, pairs.vectors**2 @ gram.sizes, gram.dtype, effort.tol)
    if resolved == len(pairs.values) and not in_memory.ran_out:
        return pairs
    if few:
        return deflate(table, goal, effort)
    if len(pairs.values) < table.size:
        pairs = all_pairs(gram.upper)
    return _refine(pairs, resolved, table, goal, effort)


def _refine(pairs: Pairs, resolved: int, table: Table, goal: Goal, effort: Effort) -> Pairs:
    """Squaring has drowned the small eigenvalues. Each pass without the large ones recovers more."""
    values, vectors = pairs
    while resolved < goal.size(values[:resolved]):
        large, small = vectors[:resolved], vectors[resolved:]
        back, square = table.products(small.T)
        effort.count_pass()

        # The small vectors lean a little towards the large: take the Schur complement.
        coupling = large @ back
        lean = coupling / values[:resolved, None]
        rest = all_pairs(square - coupling.T @ lean)
        large[:], small[:] = large + lean @ small, rest.vectors @ (small - lean.T @ large)
        values[resolved:] = rest.values
        if rest.values[0] <= table.floor:
            break
        resolved += max(1, n_resolved(rest.values, rest.vectors**2 @ square.diagonal(), float))
    order = np.argsort(-values, kind="stable")
    order = order[: goal.size(values[order])]
    return Pairs(values[order], vectors[order])


class _Stored:
    """A whole symmetric matrix, as an `Operator`."""

    def __init__(self, matrix: NDArray, floor: float) -> None:
        self.matrix, self.floor = matrix, floor
        self.size, self.dtype, self.work = len(matrix), matrix.dtype, 4.0 * matrix.size

    def times(self, vectors: NDArray, dtype: DTypeLike) -> NDArray:
        cuts = pieces(self.size, self.size)
        return np.concatenate(parallel_map(lambda cut: self.matrix[cut] @ vectors, cuts))
