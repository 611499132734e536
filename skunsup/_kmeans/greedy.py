"""Greedy k-means++ (Arthur and Vassilvitskii 2007), with several seeds for each pass over the rows.

Candidates are drawn in proportion to their squared distances from the seeds so far, and those that
lower the inertia most become seeds.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.stratified import at_quantiles
from skunsup._core.neighbors.distance_table import write_distances
from skunsup._core.neighbors.screen import make_screen
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.sampling import points_at
from skunsup._kmeans.weighted_rows import sums_about

_FIRST_CANDIDATES, FIRST_PICKS = 32, 10  # In one pass. Both grow with the number of seeds.
_MOST_GROWTH = 6


def greedy_seeds(
    rows: Rows,
    weights: NDArray,
    order: NDArray,
    unit: float,
    n_seeds: int,
    rng: np.random.RandomState,
) -> tuple[NDArray, float]:
    """The seeds, and the mean squared distance to the nearest.

    Draws go through the rows in `order`. The `unit` is near the size of their values.
    """
    weights = read_only(weights)
    n_trials = min(2 + int(math.log(n_seeds)), 5)
    seeds = order[at_quantiles(weights[order], rng.random_sample(1))]
    # With a column to spare, every block's part has one layout, and so needs one compilation.
    space = np.empty((_n_candidates(n_seeds), len(weights) + 1), np.float32)[:, :-1]
    closest, first = np.zeros(len(weights)), points_at(rows, seeds).astype(np.float64)
    rows.sum(sums_about, rows.split(weights), first, rows.split(closest))
    closest = closest / unit / unit
    while len(seeds) < n_seeds and (masses := weights * closest).any():
        quantiles = rng.random_sample(_n_candidates(len(seeds)))
        candidates = order[at_quantiles(masses[order], quantiles)]
        distances = _distances(rows, candidates, unit, space)
        gains = np.full(len(candidates), np.inf)
        # The late seeds matter least, so they are chosen among fewer.
        n_picks = FIRST_PICKS if len(candidates) == _FIRST_CANDIDATES else len(candidates) // 2
        picks = np.empty(min(n_picks, n_seeds - len(seeds)), np.intp)
        at_draw = closest[candidates]
        n_picked = _pick(distances, weights, closest, candidates, at_draw, n_trials, gains, picks)
        seeds = np.concatenate([seeds, picks[:n_picked]])
    return points_at(rows, np.resize(seeds, n_seeds)), weights @ closest / weights.sum() * unit**2


def _n_candidates(n_seeds: int) -> int:
    return _FIRST_CANDIDATES * min(max(n_seeds // _FIRST_CANDIDATES, 1), _MOST_GROWTH)


def _distances(rows: Rows, indices: NDArray, unit: float, space: NDArray) -> NDArray:
    """From some of the rows to all of them, to about three digits."""
    distances = space[: len(indices)]
    rows.sum(_write_distances, rows.split(distances.T), points_at(rows, indices), unit)
    return distances


def _write_distances(block: Block, out: NDArray, points: NDArray, unit: float) -> None:
    write_distances(block, make_screen(points.astype(np.float64, copy=False), block), out, unit)


@kernel
def _pick(
    distances: NDArray,
    weights: NDArray,
    closest: NDArray,
    candidates: NDArray,
    closest_at_draw: NDArray,
    n_trials: int,
    gains: NDArray,
    picks: NDArray,
) -> int:
    """Pick candidates, for as long as the rest are worth `n_trials` new draws. Return how many.

    A candidate's gain is the sum of weight * max(closest - distance^2, 0). Gains only fall, so only
    the leader's is measured again, until it stays in the lead (Minoux 1978).
    """
    n_rows, like = len(weights), v.wide(closest)
    for n_picked in range(len(picks)):
        worth, best, measured = 0.0, 0, -1
        for c in range(len(candidates)):
            worth += closest[candidates[c]] / closest_at_draw[c]
        if worth < n_trials:
            return n_picked
        while True:
            to_beat = -1.0
            for c in range(len(candidates)):
                # By a margin: two lone rows tie, and rounding must not choose.
                if gains[c] > to_beat:
                    best, to_beat = c, gains[c] * (1 + 1e-4)
            if best == measured:
                break
            sums, measured = like, best
            for i in range(0, n_rows, v.lanes(like)):
                distance = v.load_first(distances, (best, i), n_rows - i, like)
                gain = v.load_first(closest, i, n_rows - i, like) - distance * distance
                sums = v.fma(v.maximum(gain, 0.0), v.load_first(weights, i, n_rows - i, like), sums)
            gains[best] = v.total(sums)
        picks[n_picked], gains[best] = candidates[best], 0.0
        for i in range(0, n_rows, v.lanes(like)):
            distance = v.load_first(distances, (best, i), n_rows - i, like)
            least = v.minimum(distance * distance, v.load_first(closest, i, n_rows - i, like))
            v.store_first(closest, i, n_rows - i, least)
    return len(picks)
