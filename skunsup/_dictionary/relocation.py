"""Move the atoms that would be missed least to where the residuals have most left to explain.

Descent alone stalls with unused atoms, and with two atoms on one pattern while another has none.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, Csr, as_block, as_table, read_only
from skunsup._core.data.rows import LocalRows
from skunsup._core.linalg.matmul import product
from skunsup._dictionary.atom_update import as_atoms
from skunsup._dictionary.coder import Coder, squared_lengths
from skunsup._dictionary.statistics import transposed_products

ROUNDING = 1e-13  # Of an objective, relative to the squared length of its rows.
_REFINEMENTS = 2


class Sample:
    """Rows in float64, that are coded on one dictionary after another."""

    def __init__(self, X: Block) -> None:
        self.X, self.n_rows, self.squares = X, X.shape[0], squared_lengths(X)


class Residuals:
    """A sample's X - Z @ D. It is never formed, since X may be sparse."""

    def __init__(self, sample: Sample, coder: Coder) -> None:
        self.sample, self.coder = sample, coder
        parts = coder.in_large_blocks(LocalRows(as_table(sample.X))).collect(coder.solve)
        self.Z = parts[0].matrix
        if len(parts) > 1:
            self.Z = as_block(sparse.vstack([as_table(part.matrix) for part in parts]))
        # No atom can do more for a row than one that is parallel to it.
        best_gains = 0.5 * np.maximum(np.sqrt(sample.squares) - coder.problem.alpha, 0) ** 2
        self.excess_losses = best_gains - np.concatenate([part.gains for part in parts])

    def new_codes(self, candidates: NDArray) -> NDArray:
        """The coefficient that each candidate atom would get, alone, from each residual."""
        columns, threshold = read_only(candidates.T), self._threshold
        fits = product(self.sample.X, columns)
        fits -= as_table(self.Z) @ product(self.coder.atoms, columns)
        lowest = -np.inf if self.coder.problem.positive else -threshold
        return fits - np.clip(fits, lowest, threshold)

    def weighted_sums(self, weights: NDArray) -> NDArray:
        """weights.T @ (X - Z @ D), for weights that are mostly zero."""
        cost = self.coder.row_cost(0)
        of_Z, of_X = transposed_products(_as_csr(weights), self.Z, self.sample.X, cost)
        return of_X - product(of_Z, self.coder.atoms)

    @cached_property
    def _threshold(self) -> NDArray | float:
        """The correlation with a row's residual that a new atom needs to enter its code."""
        alpha, n_nonzero, _ = self.coder.problem
        if not n_nonzero:
            return alpha
        # A full code of OMP must give up its weakest atom.
        is_full, thresholds = np.diff(self.Z.indptr) == n_nonzero, np.zeros((self.Z.shape[0], 1))
        positions = self.Z.indptr[:-1][is_full, None] + np.arange(n_nonzero)
        thresholds[is_full, 0] = abs(self.Z.data[positions]).min(axis=1)
        return thresholds


class Move(NamedTuple):
    """A new direction for an atom. The objective falls by at least `gain - loss`."""

    atom: int
    twin: int  # The atom most like it.
    direction: NDArray
    gain: float
    loss: float


def best_moves(
    usage: NDArray, training: Residuals, validation: Residuals, positive: bool
) -> list[Move]:
    """The moves that pay on the validation rows, and last the best one that does not.

    Directions come from the training rows. `usage` is each atom's sum of squared codes, over as
    many rows as `validation` has.
    """
    coder = validation.coder
    cosines = coder.gram.copy() if coder.problem.positive else abs(coder.gram)
    np.fill_diagonal(cosines, 0)
    twins = cosines.argmax(axis=1)
    # An atom's codes can be dropped, or passed to its twin.
    losses = usage * np.clip(1 - cosines[np.arange(len(twins)), twins], 0, 0.5)
    losses += ROUNDING * validation.sample.squares.sum()

    candidates = _candidates(training, 8 + len(usage) // 32 + int(np.sum(usage == 0)), positive)
    gains, moves = 0.5 * np.square(validation.new_codes(candidates).T, order="C"), []
    while True:
        totals = gains.sum(axis=1)
        best, atom = totals.argmax(), losses.argmin()
        moves.append(Move(atom, twins[atom], candidates[best], totals[best], losses[atom]))
        if not totals[best] > losses[atom]:
            return moves
        gains = np.maximum(gains - gains[best], 0)  # No row may count twice.
        losses = np.where(twins == atom, np.maximum(losses, 0.5 * usage), losses)
        losses[[atom, twins[atom]] if usage[atom] else atom] = np.inf


def relocated(atoms: NDArray, moves: list[Move]) -> NDArray:
    atoms = atoms.copy()
    for move in moves:
        atoms[move.atom] = move.direction
    return atoms


def _candidates(residuals: Residuals, count: int, positive: bool) -> NDArray:
    """The residuals of the worst rows, each then learned as a dictionary of one atom."""
    worst = np.argsort(-residuals.excess_losses, kind="stable")[:count]
    weights = np.zeros((residuals.sample.n_rows, len(worst)))
    weights[worst, np.arange(len(worst))] = 1
    candidates = as_atoms(residuals.weighted_sums(weights), positive)
    for _ in range(_REFINEMENTS):
        candidates = as_atoms(residuals.weighted_sums(residuals.new_codes(candidates)), positive)
    return candidates


def _as_csr(dense: NDArray) -> Csr:
    (n_rows, n_columns), places = dense.shape, np.flatnonzero(dense != 0)
    indptr = places.searchsorted(np.arange(n_rows + 1) * n_columns)
    data, indices = read_only(dense.ravel()[places]), read_only(places % n_columns, np.int32)
    return Csr(data, indices, read_only(indptr, np.int64), (n_rows, n_columns))
