"""Dictionary learning on mini-batches: code some rows, then update the atoms (Mairal et al. 2010).

That paper sums its statistics over all past batches, whose old codes hold the atoms back. Here each
step uses its own batch, and the noise falls because batches grow and the atoms are averaged.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._dictionary.acceleration import Averaging, Momentum
from skunsup._dictionary.atom_update import update_atoms
from skunsup._dictionary.batches import Batches, batch_sizes, steady_size
from skunsup._dictionary.settings import Settings
from skunsup._dictionary.statistics import batch_statistics
from skunsup._dictionary.validation import Validation

_ROUND_STEPS = 10
_STORED_ROUND_STEPS = 3  # On rows that are not in memory, where each step is a pass.
_AMPLE = 4  # A sample is enough if it errs by so many times less than `tol`.
_WARM_UP_TOL, _WARM_UP_FALL, _WARM_UP_STAGES = 1e-2, 10, 6


class Learned(NamedTuple):
    atoms: NDArray
    n_steps: int = 0
    n_rows: int = 0  # In all the steps' batches.
    converged: bool = False


def learn(
    rows: Rows, in_memory: Rows, start: Learned, settings: Settings, tol: float, max_rows: int
) -> Learned:
    """Learn from the rows that are `in_memory`, and then from all if those are too few."""
    learned = _run_rounds(in_memory, start, settings, tol, max_rows)
    # Overfitting is about n_atoms / n_samples of the loss.
    is_ample = _AMPLE * len(start.atoms) < tol * in_memory.shape[0]
    if in_memory.shape != rows.shape and not is_ample and learned.n_rows < max_rows:
        learned = _run_rounds(rows, learned, settings, tol, max_rows)
    return learned


def warm_up(rows: Rows, start: Learned, settings: Settings, max_rows: int) -> Learned:
    """Come down to a small penalty in stages. Its residuals are small, so atoms move slowly."""
    learned = start
    for stage in range(_WARM_UP_STAGES if settings.problem.alpha else 1):
        if easier := settings.with_penalty(settings.automatic_alpha / _WARM_UP_FALL**stage):
            learned = _run_rounds(rows, learned, easier, _WARM_UP_TOL, max_rows)
    return learned


def _run_rounds(
    rows: Rows, start: Learned, settings: Settings, tol: float, max_rows: int
) -> Learned:
    """Run rounds on ever larger batches, until one gains too little or `max_rows` are drawn."""
    atoms, n_steps, n_drawn, _ = start
    batches, steady = Batches(rows, settings.rng), steady_size(rows, len(atoms))
    validation = Validation(rows, atoms, settings, tol, steady)
    round_steps = _ROUND_STEPS if rows.in_memory else _STORED_ROUND_STEPS
    for size in batch_sizes(rows, steady, settings.batch_size):
        if validation.converged or n_drawn >= max_rows:
            break
        steps = min(round_steps, math.ceil((max_rows - n_drawn) / size))
        atoms, usage = _round(batches, atoms, settings, size, steps)
        atoms = validation.review(atoms, usage, steps * size, may_stop=size >= steady)
        n_steps, n_drawn = n_steps + steps, n_drawn + steps * size
    return Learned(validation.best_atoms, n_steps, n_drawn, validation.converged)


def _round(
    batches: Batches, atoms: NDArray, settings: Settings, size: int, n_steps: int
) -> tuple[NDArray, NDArray]:
    """Mairal's algorithm 1. Return better atoms, and each one's mean squared code."""
    positive, is_exact = settings.positive_dict, size == batches.n_rows
    acceleration = Momentum(atoms, positive) if is_exact else Averaging(atoms, n_steps)
    usage = np.zeros(len(atoms))
    for _ in range(n_steps):
        batch = batches.draw(size)
        statistics = batch_statistics(batches.rows, batch, settings.coder(atoms))
        atoms = update_atoms(atoms, statistics, positive)
        atoms = acceleration.next_start(atoms)
        usage += statistics.A.diagonal()
        settings.advance(size)
    return acceleration.result(), usage / (n_steps * size)
