"""Gradient descent on the Kullback-Leibler divergence between the affinities and the map."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance, silent
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._tsne.forces import LEAST_Z, Forces
from skunsup._tsne.tree import LEAF, Tree, measure_nodes

_EXAGGERATED_STEPS = 125
_RAMP_STEPS = 60
_LAST_STEPS = 25  # Over which we judge whether the map has settled.
_SETTLED = 0.015  # The most that the divergence may fall in them, as a share of 1 + itself.
_EARLY_MOMENTUM, _LATE_MOMENTA = 0.8, (0.5, 0.9)
_LEAST_GAIN = 0.01
_HUB = 4.0  # A row with over this many times the mean attraction needs a lower rate to be stable.
_LONGEST_STEP = 5.0  # A row that is flung farther than this may never find its way back.
_GAIN, _VELOCITY = 0, 1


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
    is_collapsed = np.ptp(embedding) < 1 and after > _SETTLED
    return Map(embedding, after, is_level and not is_collapsed)


class _Phase:
    """Steps at one exaggeration, from rest."""

    def __init__(
        self, P: sparse.csr_array, start: NDArray, exaggeration: float, rate: float | None
    ) -> None:
        self.forces, self.exaggeration = Forces(P, start), float(exaggeration)
        self.rate = rate or automatic_rate(len(start), self.exaggeration)
        # A row takes 5 ns, and several times that if another core has its forces in its cache.
        self.tasks = plan(len(self.forces.tree.order), 20 * SCALAR, multiple=LEAF)
        self.damping = _HUB / np.maximum(len(start) * self.forces.row_sums, _HUB)
        self.state = aligned_zeros((2, *self.forces.repulsion.shape), np.float32)  # By slot.
        self.state[_GAIN] = 1

    def run(self, momenta: NDArray, advance: Advance) -> None:
        forces = self.forces
        for momentum in momenta.tolist():
            forces.measure()
            _step(
                self.tasks,
                forces.attraction,
                4 * self.rate * self.exaggeration,
                forces.repulsion,
                4 * self.rate,
                forces.w_sums,
                momentum,
                self.damping,
                self.state,
                forces.places,
                forces.tree,
            )
            if (old_slots := forces.sort_if_stale()) is not None:
                self.state = self.state.take(old_slots, axis=2)
            advance()


@parallel_kernel
def _step(
    start: int,
    stop: int,
    thread: int,
    attraction: NDArray,
    attraction_weight: float,
    repulsion: NDArray,
    rate: float,
    w_sums: NDArray,
    momentum: float,
    damping: NDArray,
    state: NDArray,
    places: NDArray,
    tree: Tree,
) -> None:
    """velocity = momentum * velocity - gain * rate * gradient, and y += velocity - mean(y).

    A gain grows while the gradient keeps its sign (Jacobs, 1988).
    """
    z = 0.0
    for part in w_sums:
        z += part
    repulsion_weight = rate / max(z, LEAST_Z * len(places))
    for axis in range(len(tree.axes)):
        y, gains, velocities = tree.axes[axis], state[_GAIN, axis], state[_VELOCITY, axis]
        for slot in range(start, stop, v.lanes(y)):
            rows = v.load(tree.order, slot, v.convert(v.splat(y, 0.0), tree.order))
            force = v.load(repulsion, (axis, slot)) * repulsion_weight
            force -= v.gather(attraction[axis], rows) * attraction_weight
            gain, velocity = v.load(gains, slot), v.load(velocities, slot)
            gain = v.where(force * velocity > 0, gain + 0.2, v.maximum(gain * 0.8, _LEAST_GAIN))
            velocity = velocity * momentum + gain * v.gather(damping, rows) * force
            velocity = v.minimum(v.maximum(velocity, -_LONGEST_STEP), _LONGEST_STEP)
            v.store(gains, slot, gain)
            v.store(velocities, slot, velocity)
            v.store(y, slot, v.load(y, slot) + (velocity - tree.nodes[0, axis]))
        for slot in range(start, stop):
            places[np.uint64(tree.order[slot]), axis] = y[np.uint64(slot)]
    measure_nodes(tree, start, stop)
