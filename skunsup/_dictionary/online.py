"""Dictionary learning on mini-batches: code some rows, then move the atoms (Mairal et al. 2010).

In place of that paper's running sums, whose old codes hold the atoms back, `learn` calms the noise
by letting the batches grow and by averaging the atoms.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from skunsup._core.progress import Advance
from skunsup._dictionary.batches import Batches
from skunsup._dictionary.coder import Coder, Problem
from skunsup._dictionary.descent import batch_statistics, descend, unit_rows
from skunsup._dictionary.relocation import ROUNDING, best_moves, coded, relocated

_STEPS, _AVERAGED = 10, 5  # In a round.
_MAX_GROWTH = 16
_MOMENTUM = 0.8
_GAIN_GROWS, _LOSS_SHRINKS = 4, 5  # About how many times, as learning goes on after a move.
_ROWS_PER_TOL = 40_000  # A round that codes fewer is cheap, and is worth a smaller gain.


class Settings(NamedTuple):
    problem: Problem
    positive_dict: bool
    batch_size: int | None
    rng: Generator
    advance: Advance


class Learned(NamedTuple):
    atoms: NDArray
    n_steps: int
    converged: bool


def learn(
    batches: Batches, atoms: NDArray, settings: Settings, tol: float, max_rows: int
) -> Learned:
    """Run rounds on ever larger batches, until one gains too little or `max_rows` are drawn."""
    steady_size = min(max(1024, 4 * len(atoms)), batches.n_rows)
    size, n_steps = min(settings.batch_size or steady_size, batches.n_rows), 0
    largest_size = min(max(size, _MAX_GROWTH * steady_size), batches.n_rows)
    # Two samples: one to measure progress on, and one to find new atoms in.
    probe, spare = (batches.sample(n * steady_size) for n in (2, 1))
    best, least, gambled = atoms, np.inf, False
    while batches.n_drawn < max_rows:
        steps = min(_STEPS, math.ceil((max_rows - batches.n_drawn) / size))
        atoms, usage = _round(batches, atoms, settings, size, steps)
        n_steps += steps

        coder = Coder(atoms, settings.problem)
        judge = coded(probe, coder)
        source = judge if probe.shape[0] == batches.n_rows else coded(spare, coder)
        *moves, doubtful = best_moves(
            atoms, usage * probe.shape[0], source, judge, settings.positive_dict
        )
        regret = judge.regrets.sum()
        effort = np.clip(steps * size / _ROWS_PER_TOL, 0.05, 1)
        enough = tol * effort * regret + ROUNDING * judge.energy
        stalled = size >= steady_size and least - regret <= enough
        if regret < least:
            best, least = atoms, regret
        if stalled:
            # The best move may be worth one try even if it does not pay at first.
            moves = moves or [doubtful]
            if gambled or moves[0].gain * _GAIN_GROWS <= max(moves[0].loss / _LOSS_SHRINKS, enough):
                return Learned(best, n_steps, converged=True)
        atoms, gambled = relocated(atoms, moves), stalled
        size = min(size + min(size, steady_size), largest_size)
    return Learned(best, n_steps, converged=False)


def _round(
    batches: Batches, atoms: NDArray, settings: Settings, size: int, n_steps: int
) -> tuple[NDArray, NDArray]:
    """Return better atoms, and each one's mean squared code."""
    # Batches of all the rows have no noise, which momentum would amplify and averaging remove.
    momentum, n_averaged = (_MOMENTUM, 1) if size == batches.n_rows else (0, _AVERAGED)
    ahead, total, usage = atoms, np.zeros_like(atoms), np.zeros(len(atoms))
    for step in range(n_steps):
        sums = batch_statistics(batches.draw(size), Coder(ahead, settings.problem))
        previous, atoms = atoms, descend(ahead, sums, 0, settings.positive_dict)
        ahead = atoms
        if momentum and step > 0:
            ahead = unit_rows(atoms + momentum * (atoms - previous), settings.positive_dict)
        if step >= n_steps - n_averaged:
            total += atoms
        usage += sums.code_gram.diagonal()
        settings.advance(size)
    return unit_rows(total), usage / (n_steps * size)
