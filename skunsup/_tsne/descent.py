"""Gradient descent on the Kullback-Leibler divergence between affinities and the map."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.jit import kernel
from skunsup._core.products import aligned_zeros
from skunsup._core.progress import Advance, silent
from skunsup._core.threads import parallel_ranges
from skunsup._tsne.attraction import attract, coordinate_pairs, padded_places
from skunsup._tsne.repulsion import LEAF, build_tree, measure_tree, repulsion

EXAGGERATED_STEPS = 250
LAST_STEPS = 25  # Over which we judge whether the map has settled.

_MOMENTUM = 0.8
_LEAST_GAIN = 0.01
_LONGEST_STEP = 5.0  # A row that is flung farther than this may never find its way back.
_SORT_EVERY = 25


class Map(NamedTuple):
    embedding: NDArray
    divergence: float
    last_fall: float  # Of the divergence, over the last steps. Infinite if too few were taken.


class Forces:
    """The two parts of the gradient, for places that the caller moves.

    The gradient is `4 * (pulls - pushes[:-1, slots].T / normaliser)`.
    """

    def __init__(self, P: sparse.csr_array, embedding: NDArray) -> None:
        self.places, self.n_axes = padded_places(embedding), max(2, embedding.shape[1])
        self.pairs, self.pulls = coordinate_pairs(self.places), np.zeros_like(self.places)
        self.P = (
            P.indptr.astype(np.int64),
            np.pad(P.indices.astype(np.int32, copy=False), (0, LEAF)),
            P.data,
        )
        self.sort()
        self.pushes = aligned_zeros((self.n_axes + 1, len(self.tree.order)), np.float32)

    def sort(self) -> None:
        n = len(self.places)
        self.tree, self.slots = build_tree(self.places, self.n_axes), np.empty(n, np.int64)
        self.slots[self.tree.order[:n]] = np.arange(n)

    def measure(self) -> None:
        def both(start: int, stop: int) -> float:
            attract(*self.P, self.pairs, start, stop, self.pulls)
            return repulsion(self.tree, self.tree.axes, start, stop, self.pushes)

        n = len(self.places)
        measure_tree(self.places, *self.tree)
        # Each place meets itself too, with a weight of 1 that can swamp the others in float32.
        self.normaliser = max(
            sum(parallel_ranges(both, n, max(2048, n // 4096 * 128))) - n, 1e-6 * n
        )

    def divergence(self) -> float:
        indptr, indices, affinities = self.P

        def part(start: int, stop: int) -> float:
            entries, counts = slice(indptr[start], indptr[stop]), np.diff(indptr[start : stop + 1])
            gaps = self.places[start:stop].repeat(counts, 0) - self.places.take(indices[entries], 0)
            p, spread = affinities[entries], sum((gap * gap for gap in gaps.T), 1)
            return np.sum(p * np.log(p * spread * np.float32(self.normaliser)), dtype=np.float64)

        self.measure()
        return max(float(sum(parallel_ranges(part, len(self.places), 1024))), 0.0)


def automatic_rate(n_rows: int, exaggeration: float) -> float:
    """The largest rate that is stable (Belkina et al., 2019; Linderman and Steinerberger, 2019)."""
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
    forces, n_early = Forces(P, start), min(EXAGGERATED_STEPS, n_steps // 3)
    places, before = forces.places, np.inf
    for step in range(n_steps):
        if step in (0, n_early):
            exaggeration = float(early_exaggeration) if step < n_early else 1.0
            rate = learning_rate or automatic_rate(len(places), exaggeration)
            velocity, gains = np.zeros_like(places), np.ones_like(places)
        if step % _SORT_EVERY == _SORT_EVERY - 1:
            forces.sort()
        if step == n_steps - LAST_STEPS >= n_early:
            before = forces.divergence()
        forces.measure()
        weights = 4 * rate * exaggeration, 4 * rate / forces.normaliser
        centre = forces.tree.nodes[0]
        _move(forces.pulls, forces.pushes, forces.slots, *weights, centre, gains, velocity, places)
        advance()
    after = forces.divergence()
    return Map(places[:, : start.shape[1]], after, before - after)


@kernel
def _move(
    pulls: NDArray,
    pushes: NDArray,
    slots: NDArray,
    pull_weight: float,
    push_weight: float,
    centre: NDArray,
    gains: NDArray,
    velocity: NDArray,
    places: NDArray,
) -> None:
    """One step with momentum and Jacobs's (1988) gains, which also keeps the map centred."""
    for i in range(len(places)):
        for axis in range(len(pushes) - 1):
            force = push_weight * pushes[axis, np.uint64(slots[i])] - pull_weight * pulls[i, axis]
            gain, speed = gains[i, axis], velocity[i, axis]
            onwards = force * speed > 0
            gain = max(gain * (0.8 + 0.2 * onwards) + 0.2 * onwards, _LEAST_GAIN)
            speed = min(max(_MOMENTUM * speed + gain * force, -_LONGEST_STEP), _LONGEST_STEP)
            gains[i, axis], velocity[i, axis] = gain, speed
            places[i, axis] += speed - centre[axis]
