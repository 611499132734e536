"""Out of Lloyd's local minima: merge two clusters that are one, and split one that is two."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.blocks import Block, read_only, row_dot
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.assignment import Bounds
from skunsup._kmeans.exchange import Splits, carry_out, cheapest_merges, exchanges
from skunsup._kmeans.lloyd import Run, Stopping, lloyd
from skunsup._kmeans.offsets import Sums, no_sums, tally
from skunsup._kmeans.partition import Partition

_SPLIT_STEPS = 4


def refine(
    partition: Partition, run: Run, stopping: Stopping, rng: np.random.RandomState, advance: Advance
) -> Run:
    """From a converged partition, move centres and rerun Lloyd for as long as the inertia falls."""
    stalling = False
    while run.converged and len(partition.points) > 2 and partition.is_full():
        proposal = _propose(partition, run.inertias, rng, stalling)
        if proposal is None:
            break
        before = partition.points.copy()
        partition.jump(proposal)
        trial = lloyd(partition, stopping, advance)
        if not (trial.converged and trial.inertias.sum() < run.inertias.sum() * (1 - 1e-6)):
            partition.jump(before)
            break
        run, stalling = trial, trial.inertias.sum() > 0.99 * run.inertias.sum()
    return run


def _propose(
    partition: Partition, inertias: NDArray, rng: np.random.RandomState, stalling: bool
) -> NDArray | None:
    """New centres, or None if no exchange looks worth another run. Once `stalling`, few do."""
    merges, typical = cheapest_merges(partition.points, partition.mass), inertias.mean()
    hopeful = inertias >= (2 * typical if stalling else max(merges.cost.min() / 2, typical))
    if not hopeful.any():
        return None
    splits = _bisect(partition, hopeful, rng)
    points, mass, changed = partition.points.copy(), partition.mass.copy(), False
    for exchange in exchanges(splits.gain, merges):
        gain, cost = exchange.gain, exchange.cost
        # Lloyd will win back part of the cost, so one large gain is worth a try even at a loss.
        mends_a_cluster = gain > typical / 2 and gain > (cost if changed else cost / 2)
        if not (mends_a_cluster or gain > 4 * cost or gain > cost + inertias.sum() / 500):
            break
        if stalling and gain < 2 * max(cost, typical):
            break
        carry_out(exchange, splits, points, mass)
        changed = True
    return points if changed else None


def _bisect(partition: Partition, chosen: NDArray, rng: np.random.RandomState) -> Splits:
    """A few steps of 2-means within each chosen cluster, all in the same passes."""
    rows, weights, sums = partition.data.rows, partition.data.weights, partition.sums
    means, slots = partition.means(), np.where(chosen, chosen.cumsum() - 1, -1)
    middles, anchors, mass = means[chosen], partition.anchors[chosen], sums.mass[chosen]
    normals = np.tile(rng.uniform(-1, 1, means.shape[1]), (len(mass), 1))
    levels = np.einsum("ij,ij->i", normals, middles)
    for _ in range(_SPLIT_STEPS):
        above = rows.sum(_sum_one_side, partition.bounds, weights, slots, anchors, normals, levels)
        normals = above.means(anchors, middles)
        normals -= middles
        # The other part's mean lies opposite, `lever` times as far.
        below = (mass - above.mass).clip(0) * (above.n_rows < sums.n_rows[chosen])
        lever = above.mass / np.where(below > 0, below, np.inf)
        levels = np.einsum("ij,ij->i", normals, middles)
        levels += np.einsum("ij,ij->i", normals, normals) * (1 - lever) / 2
    splits = Splits(np.array([means, means]), np.zeros((2, len(means))))
    splits.means[:, chosen] = middles + normals, middles - normals * lever[:, None]
    splits.masses[:, chosen] = above.mass, below
    return splits


def _sum_one_side(
    block: Block, bounds: Bounds, weights: NDArray, slots: NDArray, *planes: NDArray
) -> Sums:
    sums = no_sums(*planes[0].shape)
    _tally_above(block, bounds.labels, read_only(weights), slots, *planes, sums)
    return sums


@kernel
def _tally_above(
    X: Block,
    labels: NDArray,
    weights: NDArray,
    slots: NDArray,
    anchors: NDArray,
    normals: NDArray,
    levels: NDArray,
    sums: Sums,
) -> None:
    for i in range(len(weights)):
        k = slots[labels[i]]
        if k >= 0:
            is_above = row_dot(X, i, normals[k]) > levels[k]
            if is_above | (X.shape[1] < 48):  # Adding zeros to a short row beats a branch.
                tally(X, i, weights[i] * is_above, anchors, k, sums)
