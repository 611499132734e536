"""Between rounds: measure the atoms on a fixed sample, relocate some, and decide when to stop."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._dictionary.batches import random_rows
from skunsup._dictionary.coder import Coder
from skunsup._dictionary.relocation import ROUNDING, Move, Residuals, Sample, best_moves, relocated
from skunsup._dictionary.settings import Settings

_LEAST_EXCESS = 0.2  # As a share of the penalty on a centred row. Far below it, steps gain little.
_GAIN_GROWS, _LOSS_SHRINKS = 4, 5  # About how many times, as learning goes on after a move.
_ROWS_PER_TOL = 40_000  # A round that codes fewer is cheap, and is worth a smaller gain.


class Validation:
    """Its loss is how far the objective is above the least that any atoms allow."""

    def __init__(
        self, rows: Rows, atoms: NDArray, settings: Settings, tol: float, size: int
    ) -> None:
        self._settings, self._tol = settings, tol
        self._validation, self._training = (
            Sample(random_rows(rows, n * size, settings.rng, np.float64)) for n in (2, 1)
        )
        self._is_whole_table = self._validation.n_rows == rows.shape[0]
        self.best_atoms, self.converged = atoms, False
        self._best_loss, self._tried_a_move = np.inf, False
        if not rows.in_memory:  # The atoms have converged on a sample, so one round may be enough.
            coder = Coder(atoms, settings.problem)
            self._best_loss = Residuals(self._validation, coder).excess_losses.sum()

    def review(self, atoms: NDArray, usage: NDArray, n_coded: int, may_stop: bool) -> NDArray:
        """After a round of `n_coded` rows with this mean `usage`: the atoms to go on from."""
        coder = Coder(atoms, self._settings.problem)
        validation = Residuals(self._validation, coder)
        training = validation if self._is_whole_table else Residuals(self._training, coder)
        usage = usage * self._validation.n_rows
        *moves, doubtful = best_moves(usage, training, validation, self._settings.positive_dict)

        loss = validation.excess_losses.sum()
        least_gain = self._least_gain(loss, n_coded)
        stalled = may_stop and self._best_loss - loss <= least_gain
        if loss < self._best_loss:
            self.best_atoms, self._best_loss = atoms, loss
        if stalled:  # The best move is worth one try if it may come to pay.
            moves = moves or [doubtful]
            self.converged = self._tried_a_move or not _may_pay(moves[0], least_gain)
        self._tried_a_move = stalled
        return relocated(atoms, moves)

    def _least_gain(self, loss: float, n_coded: int) -> float:
        """What is worth a round of so many rows."""
        (n_rows, n_features), settings = self._validation.X.shape, self._settings
        penalty = settings.problem.alpha * settings.automatic_alpha * math.sqrt(n_features) * n_rows
        tol = self._tol * min(max(n_coded / _ROWS_PER_TOL, 0.05), 1)
        return tol * max(loss, _LEAST_EXCESS * penalty) + ROUNDING * self._validation.squares.sum()


def _may_pay(move: Move, least_gain: float) -> bool:
    return move.gain * _GAIN_GROWS > max(move.loss / _LOSS_SHRINKS, least_gain)
