"""Move the atoms that would be missed least to where the residuals have most left to explain.

Descent alone stalls with unused atoms, and with two atoms on one pattern while another has none.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, as_table
from skunsup._dictionary.coder import Coder, Problem, cast, squared_lengths
from skunsup._dictionary.descent import unit_rows

ROUNDING = 1e-13  # Of an objective, relative to the squared length of its rows.
_REFINEMENTS = 2


class Coded(NamedTuple):
    """Some rows with their codes. The residuals stay implicit, as the rows may be sparse."""

    rows: Any
    codes: Any
    regrets: NDArray  # How far each row's objective is above the least that any atoms allow.
    energy: float
    problem: Problem

    def new_codes(self, atoms: NDArray, candidates: NDArray) -> NDArray:
        """The coefficient that each candidate would get, alone, from each residual."""
        fits = self.rows @ candidates.T - self.codes @ (atoms @ candidates.T)
        price: Any = self.problem.alpha
        if self.problem.n_nonzero:  # A full code must give up its weakest atom.
            sizes, full = abs(self.codes.data), np.diff(self.codes.indptr) == self.problem.n_nonzero
            kept = sizes[self.codes.indptr[:-1][full, None] + np.arange(self.problem.n_nonzero)]
            price = np.zeros((len(fits), 1))
            price[full, 0] = kept.min(axis=1)
        return fits - np.clip(fits, -np.inf if self.problem.positive else -price, price)

    def sum_residuals(self, atoms: NDArray, weights: NDArray) -> NDArray:
        return weights.T @ self.rows - (weights.T @ self.codes) @ atoms


def coded(block: Block, coder: Coder) -> Coded:
    block, alpha = cast(block, np.float64), coder.problem.alpha
    codes, gains = coder.solve_in_parallel(block)
    squares = squared_lengths(block)
    ideal = 0.5 * np.maximum(np.sqrt(squares) - alpha, 0) ** 2  # With the row itself as an atom.
    return Coded(as_table(block), codes, ideal - gains, squares.sum(), coder.problem)


class Move(NamedTuple):
    """A new direction for an atom. The objective falls by at least `gain - loss`."""

    atom: int
    twin: int  # The atom most like it.
    direction: NDArray
    gain: float
    loss: float


def best_moves(
    atoms: NDArray, usage: NDArray, source: Coded, judge: Coded, positive: bool
) -> list[Move]:
    """The moves that pay on the rows of `judge`, and last the best one that does not.

    Directions come from the rows of `source`. `usage` is each atom's sum of squared codes, over
    as many rows as `judge` has.
    """
    overlaps = atoms @ atoms.T
    overlaps = overlaps if judge.problem.positive else abs(overlaps)
    np.fill_diagonal(overlaps, 0)
    twins = overlaps.argmax(axis=1)
    # An atom's codes can be dropped, or passed to its twin.
    losses = usage * np.clip(1 - overlaps.max(axis=1), 0, 0.5) + ROUNDING * judge.energy

    n_candidates = 8 + len(atoms) // 32 + int(np.sum(usage == 0))
    candidates = _candidates(atoms, source, n_candidates, positive)
    gains, moves = 0.5 * judge.new_codes(atoms, candidates).T ** 2, []
    while True:
        totals = gains.sum(axis=1)
        best, spare = totals.argmax(), losses.argmin()
        moves.append(Move(spare, twins[spare], candidates[best], totals[best], losses[spare]))
        if not totals[best] > losses[spare]:
            return moves
        gains = np.maximum(gains - gains[best], 0)  # No row may count twice.
        losses = np.where(twins == spare, np.maximum(losses, 0.5 * usage), losses)
        losses[[spare, twins[spare]] if usage[spare] else spare] = np.inf


def relocated(atoms: NDArray, moves: list[Move]) -> NDArray:
    atoms = atoms.copy()
    for move in moves:
        atoms[move.atom] = move.direction
    return atoms


def _candidates(atoms: NDArray, source: Coded, count: int, positive: bool) -> NDArray:
    """The residuals of the worst rows, each then learned as a dictionary of one atom."""
    worst = np.argsort(-source.regrets, kind="stable")[:count]
    weights = np.zeros((len(source.regrets), len(worst)))
    weights[worst, np.arange(len(worst))] = 1
    candidates = unit_rows(source.sum_residuals(atoms, weights), positive)
    for _ in range(_REFINEMENTS):
        weights = source.new_codes(atoms, candidates)
        candidates = unit_rows(source.sum_residuals(atoms, weights), positive)
    return candidates
