"""Dictionary learning on mini-batches: code some rows, then move the atoms (Mairal et al. 2010).

In place of that paper's running sums, whose old codes hold the atoms back, `learn` calms the noise
by letting the batches grow and by averaging the atoms.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.rows import Rows
from skunsup._dictionary.batches import Batches, random_rows
from skunsup._dictionary.coder import Coder, Problem
from skunsup._dictionary.descent import batch_statistics, descend, unit_rows
from skunsup._dictionary.relocation import ROUNDING, Coded, best_moves, coded, relocated

_STEPS = 10  # In a round.
_DISTANT_STEPS = 3  # In a round on rows that are not in memory, where each step is a pass.
_MAX_GROWTH = 16
_AMPLE = 4  # A sample is enough if it errs by so many times less than `tol`.
_MOMENTUM = 0.8
_WARM_UP_TOL, _WARM_UP_FALL, _WARM_UP_STAGES = 1e-2, 10, 6
_LEAST_REGRET = 0.2  # As a share of the penalty on a centred row. Far below, steps only crawl.
_GAIN_GROWS, _LOSS_SHRINKS = 4, 5  # About how many times, as learning goes on after a move.
_ROWS_PER_TOL = 40_000  # A round that codes fewer is cheap, and is worth a smaller gain.


class Settings(NamedTuple):
    problem: Problem
    positive_dict: bool
    batch_size: int | None
    rng: Generator
    advance: Advance
    usual_alpha: float = 0.0  # The automatic penalty, which follows the spread of an entry.
    dtype: DTypeLike = np.float64  # Of the products with the rows of a batch.


class Learned(NamedTuple):
    atoms: NDArray
    n_steps: int = 0
    n_rows: int = 0  # In all the steps' batches.
    converged: bool = False


def learn(
    rows: Rows,
    at_hand: Rows,
    atoms: NDArray,
    settings: Settings,
    tol: float,
    max_rows: int,
    warm_up: bool,
) -> Learned:
    """Learn from the rows at hand, and then from the whole table if those are too few."""
    learned, (alpha, _, positive) = Learned(atoms), settings.problem
    # Codes that are hardly penalised leave little residual, so they move the atoms only slowly.
    falling = settings.usual_alpha / _WARM_UP_FALL ** np.arange(_WARM_UP_STAGES if alpha else 1)
    for larger in falling[falling > 3 * alpha].tolist() if warm_up else []:
        easier = settings._replace(problem=Problem(larger, None, positive))
        learned = _converge(at_hand, learned, easier, _WARM_UP_TOL, max_rows // 2)
    learned = _converge(at_hand, learned, settings, tol, max_rows)
    # Atoms fit the chance in a sample by about their number over its size, as a share of the loss.
    is_ample = _AMPLE * len(atoms) < tol * at_hand.shape[0]
    if at_hand.shape != rows.shape and not is_ample and learned.n_rows < max_rows:
        learned = _converge(rows, learned, settings, tol, max_rows)
    return learned


def _converge(rows: Rows, start: Learned, settings: Settings, tol: float, max_rows: int) -> Learned:
    """Run rounds on ever larger batches, until one gains too little or `max_rows` are drawn."""
    (atoms, n_steps, n_drawn, _), batches = start, Batches(rows, settings.rng)
    steady_size = min(max(1024, 4 * len(atoms)), batches.n_rows)
    size, round_steps = settings.batch_size or steady_size, _STEPS
    largest_size = min(max(size, _MAX_GROWTH * steady_size), batches.n_rows)
    if not rows.in_memory:
        size, round_steps = largest_size, _DISTANT_STEPS
    size = min(size, largest_size)
    # Two samples: one to measure progress on, and one to find new atoms in.
    probe, spare = (random_rows(rows, n * steady_size, settings.rng).whole() for n in (2, 1))
    best, least, gambled = atoms, np.inf, False
    if not rows.in_memory:  # The atoms have converged on a sample, so one round may be enough.
        least = coded(probe, Coder(atoms, settings.problem)).regrets.sum()
    while n_drawn < max_rows:
        steps = min(round_steps, math.ceil((max_rows - n_drawn) / size))
        atoms, usage = _round(batches, atoms, settings, size, steps)
        n_steps, n_drawn = n_steps + steps, n_drawn + steps * size

        coder = Coder(atoms, settings.problem)
        judge = coded(probe, coder)
        source = judge if probe.shape[0] == batches.n_rows else coded(spare, coder)
        *moves, doubtful = best_moves(
            atoms, usage * probe.shape[0], source, judge, settings.positive_dict
        )
        regret, enough = judge.regrets.sum(), _worthwhile(judge, steps * size, settings, tol)
        stalled = size >= steady_size and least - regret <= enough
        if regret < least:
            best, least = atoms, regret
        if stalled:
            # The best move may be worth one try even if it does not pay at first.
            moves = moves or [doubtful]
            if gambled or moves[0].gain * _GAIN_GROWS <= max(moves[0].loss / _LOSS_SHRINKS, enough):
                return Learned(best, n_steps, n_drawn, converged=True)
        atoms, gambled = relocated(atoms, moves), stalled
        size = min(size + min(size, steady_size), largest_size)
    return Learned(best, n_steps, n_drawn, converged=False)


def _worthwhile(judge: Coded, n_coded: int, settings: Settings, tol: float) -> float:
    """The least gain on the rows of `judge` that is worth a round of so many rows."""
    n_rows, n_features = judge.rows.shape
    penalty = settings.problem.alpha * settings.usual_alpha * math.sqrt(n_features) * n_rows
    effort = np.clip(n_coded / _ROWS_PER_TOL, 0.05, 1)
    return (
        tol * effort * max(judge.regrets.sum(), _LEAST_REGRET * penalty) + ROUNDING * judge.energy
    )


def _round(
    batches: Batches, atoms: NDArray, settings: Settings, size: int, n_steps: int
) -> tuple[NDArray, NDArray]:
    """Return better atoms, and each one's mean squared code."""
    # Batches of all the rows have no noise, which momentum would amplify and averaging remove.
    momentum, n_averaged = (_MOMENTUM, 1) if size == batches.n_rows else (0, math.ceil(n_steps / 2))
    ahead, total, usage = atoms, np.zeros_like(atoms), np.zeros(len(atoms))
    for step in range(n_steps):
        coder = Coder(ahead, settings.problem, settings.dtype)
        sums = batch_statistics(batches.rows, batches.draw(size), coder)
        previous, atoms = atoms, descend(ahead, sums, 0, settings.positive_dict)
        ahead = atoms
        if momentum and step > 0:
            ahead = unit_rows(atoms + momentum * (atoms - previous), settings.positive_dict)
        if step >= n_steps - n_averaged:
            total += atoms
        usage += sums.code_gram.diagonal()
        settings.advance(size)
    return unit_rows(total), usage / (n_steps * size)
