"""Gradient descent on the Kullback-Leibler divergence between the affinities and the map."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance, silent
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import (
    gather,
    lanes,
    load_first,
    maximum,
    minimum,
    store_first,
    where,
)
from skunsup._tsne.forces import Forces

_EXAGGERATED_STEPS = 125
_RAMP_STEPS = 60
_LAST_STEPS = 25  # Over which we judge whether the map has settled.
_SETTLED = 0.015  # The most that the divergence may fall in them, as a share of 1 + itself.
_EARLY_MOMENTUM, _LATE_MOMENTA = 0.8, (0.5, 0.9)
_LEAST_GAIN = 0.01
_HUB = 4.0  # A row with over this many times the mean attraction needs a slower pace to be stable.
_LONGEST_STEP = 5.0  # A row that is flung farther than this may never find its way back.


class Map(NamedTuple):
    embedding: NDArray
    divergence: float
    has_settled: bool


def automatic_rate(n_rows: int, exaggeration: float) -> float:
    """About the largest rate that is stable (Belkina et al., 2019)."""
    return n_rows / exaggeration / 4


def descend(
    P: sparse.csr_array,
    start: NDArray,
    *,
    early_exaggeration: float,
    learning_rate: float | None,
    n_steps: int,
    advance: Advance = silent,
) -> Map:
    """Let clusters form under a stronger attraction, then let them unfold."""
    n_early = min(_EXAGGERATED_STEPS, n_steps // 2)
    phase = _Phase(P, start, early_exaggeration, learning_rate)
    phase.run(np.full(n_early, _EARLY_MOMENTUM), advance)
    clustered = phase.forces.embedding
    del phase  # It holds a copy of P.

    # The clusters spring apart when they are let go. Full momentum from the start would tear them.
    momenta = np.interp(np.arange(n_steps - n_early), [0, _RAMP_STEPS], _LATE_MOMENTA)
    phase = _Phase(P, clustered, 1.0, learning_rate)
    phase.run(momenta[:-_LAST_STEPS], advance)
    before = phase.forces.divergence()
    phase.run(momenta[-_LAST_STEPS:], advance)
    after, embedding = phase.forces.divergence(), phase.forces.embedding
    is_level = len(momenta) >= _LAST_STEPS and abs(before - after) <= _SETTLED * (1 + after)
    # The divergence is also level around a single point, which is no minimum unless it is zero.
    is_folded = np.ptp(embedding) < 1 and after > _SETTLED
    return Map(embedding, after, is_level and not is_folded)


class _Phase:
    """Steps at one exaggeration, from rest."""

    def __init__(
        self, P: sparse.csr_array, start: NDArray, exaggeration: float, rate: float | None
    ) -> None:
        self.forces, self.exaggeration = Forces(P, start), float(exaggeration)
        self.rate = rate or automatic_rate(len(start), self.exaggeration)
        self.velocity = np.zeros_like(self.forces.pulls)
        self.gains = np.ones_like(self.forces.pulls)
        self.paces = np.empty(len(start), np.float32)
        self.paces[self.forces.numbers] = _HUB / np.maximum(len(start) * P.sum(axis=1), _HUB)

    def run(self, momenta: NDArray, advance: Advance) -> None:
        forces = self.forces
        for momentum in momenta:
            forces.measure()
            move = partial(
                _move,
                forces.pulls,
                4 * self.rate * self.exaggeration,
                forces.pushes,
                4 * self.rate / forces.normaliser,
                forces.slots,
                forces.tree.nodes[0],
                momentum,
                self.paces,
                self.gains,
                self.velocity,
                forces.places,
            )
            parallel_ranges(move, len(forces.places), 2**17)
            advance()


@kernel
def _move(
    pulls: NDArray,
    pull_weight: float,
    pushes: NDArray,
    push_weight: float,
    slots: NDArray,
    centre: NDArray,
    momentum: float,
    paces: NDArray,
    gains: NDArray,
    velocity: NDArray,
    places: NDArray,
    start: int,
    stop: int,
) -> None:
    """One step with momentum and Jacobs's (1988) gains, which also keeps the map centred."""
    for axis in range(len(pulls)):
        for i in range(start, stop, lanes(pulls)):
            at, count = (axis, i), stop - i
            push = gather(pushes[axis], load_first(slots, i, count))
            force = push * push_weight - load_first(pulls, at, count) * pull_weight
            gain, speed = load_first(gains, at, count), load_first(velocity, at, count)
            gain = where(force * speed > 0, gain + 0.2, maximum(gain * 0.8, _LEAST_GAIN))
            speed = speed * momentum + gain * load_first(paces, i, count) * force
            store_first(gains, at, count, gain)
            store_first(velocity, at, count, minimum(maximum(speed, -_LONGEST_STEP), _LONGEST_STEP))
        for row in range(np.uint64(start), np.uint64(stop)):
            places[row, axis] += velocity[axis, row] - centre[axis]
