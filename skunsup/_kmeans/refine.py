"""Out of Lloyd's local minima: merge two clusters that are one, and split one that is two."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._kmeans.bisection import bisect
from skunsup._kmeans.convergence import Run, Stopping
from skunsup._kmeans.exchange import carry_out, cheapest_merges, exchanges
from skunsup._kmeans.lloyd import lloyd
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.sums import ClusterSums


def refine(
    partition: Partition,
    run: Run,
    stopping: Stopping,
    rng: np.random.RandomState,
    advance: Advance,
    *,
    accelerate: bool,
) -> Run:
    """From a converged partition, move centres and rerun Lloyd for as long as the inertia falls."""
    stalling = False  # Whether the last round gained under 1%.
    while run.converged and len(partition.points) > 2 and partition.is_full():
        proposal = _propose(partition, run.inertias, rng, stalling)
        if proposal is None:
            break
        before = partition.points.copy()
        partition.jump(proposal)
        trial = lloyd(partition, stopping, advance, accelerate=accelerate)
        if not (trial.converged and trial.inertias.sum() < run.inertias.sum() * (1 - 1e-6)):
            partition.jump(before)
            break
        run, stalling = trial, trial.inertias.sum() > 0.99 * run.inertias.sum()
    return run


def _propose(
    partition: Partition, inertias: NDArray, rng: np.random.RandomState, stalling: bool
) -> NDArray | None:
    """New centres, or None if no exchange looks worth another run. Once `stalling`, few do."""
    typical = inertias.mean()
    # A split gains at most its cluster's inertia.
    candidates = inertias >= (2 * typical if stalling else typical)
    if not candidates.any():
        return None
    merges = cheapest_merges(partition.points, partition.mass)
    candidates &= inertias >= merges.cost.min() / 2
    if not candidates.any():
        return None
    sums, anchors = ClusterSums(partition.sums.table[candidates]), partition.anchors[candidates]
    splits = bisect(partition.data, partition.bounds, candidates, sums, anchors, rng)
    gains, places = np.zeros(len(inertias)), candidates.cumsum() - 1
    gains[candidates] = splits.gain
    points, mass, changed = partition.points.copy(), partition.mass.copy(), False
    for exchange in exchanges(gains, merges):
        gain, cost = exchange.gain, exchange.cost
        # Lloyd will win back part of the cost, so one large gain is worth a try even at a loss.
        mends_a_cluster = gain > typical / 2 and gain > (cost if changed else cost / 2)
        if not (mends_a_cluster or gain > 4 * cost or gain > cost + inertias.sum() / 500):
            break
        if stalling and gain < 2 * max(cost, typical):
            break
        carry_out(exchange, splits, places[exchange.split], points, mass)
        changed = True
    return points if changed else None
