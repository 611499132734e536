"""The starts: greedy k-means++, random rows, and a random partition."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core import vectors as v
from skunsup._core.blocks import Block, as_dense, as_table
from skunsup._core.jit import inline, kernel
from skunsup._core.rows import LocalRows
from skunsup._kmeans.data import Data
from skunsup._kmeans.offsets import Sums, settled
from skunsup._kmeans.partition import Partition, mean_and_variance, measure, nearest_squares
from skunsup._kmeans.sampling import Sampler, at_quantiles, row_keys
from skunsup._kmeans.table import distance_table

_POOL = 32  # Candidates that are measured in one pass.


def kmeans_plus_plus(data: Data, n_clusters: int, rng: np.random.RandomState) -> NDArray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), on a weighted sample if the table is large.

    Half of that sample goes by the distance to a first rough set of seeds, as in a coreset
    (Bachem et al. 2018), so that a small group far from the others is in it.
    """
    sampler, n_draws = Sampler(data.rows, rng), _sample_size(n_clusters)
    if data.size <= 2 * n_draws:
        indices, weights = sampler.everything(data.weights)
        return _greedy(data.rows.take(indices), weights, n_clusters, rng)

    indices = sampler.draw(data.weights, n_draws // 4)
    rough = Partition(
        data, _greedy(data.rows.take(indices), np.ones(len(indices)), n_clusters, rng)
    )
    typical = rough.recount().sum() / rough.mass.sum() or 1.0
    masses = data.rows.keep(_importance, rough.squared_distances(), data.weights, typical)
    sample = data.rows.take(sampler.draw(masses, n_draws))
    nearest = np.concatenate(sample.collect(nearest_squares, rough.centres))
    return _greedy(sample, 1 / (1 + nearest / typical), n_clusters, rng)


def _sample_size(n_clusters: int) -> int:
    return max(4096, 16 * n_clusters)


def _importance(block: Block, squares: NDArray, weights: NDArray, typical: float) -> NDArray:
    return weights * (1 + squares / typical)


def _greedy(
    rows: LocalRows, weights: NDArray, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    table, n_trials = rows.whole(), 2 + int(math.log(n_clusters))
    rows = LocalRows(as_table(table)).held()
    seeds = list(at_quantiles(weights, rng.random_sample(1)))
    closest = distance_table(rows, _points(rows, seeds))[:, 0].astype(np.float64) ** 2
    picks, affected = np.empty(_POOL // n_trials, np.intp), np.empty(len(weights), np.intp)
    while len(seeds) < n_clusters and (masses := weights * closest).any():
        pool = at_quantiles(masses, rng.random_sample(_POOL))
        distances, wanted = (
            distance_table(rows, _points(rows, pool)),
            picks[: n_clusters - len(seeds)],
        )
        scratch = affected, np.empty(_POOL), closest[pool]
        seeds += list(
            wanted[: _pick(distances, weights, closest, pool, n_trials, wanted, *scratch)]
        )
    return _points(rows, np.resize(seeds, n_clusters))


def _points(rows: LocalRows, indices: Any) -> NDArray:
    taken = rows.table[indices]
    return taken.toarray() if rows.is_sparse else taken


@kernel
def _pick(
    distances: NDArray,
    weights: NDArray,
    closest: NDArray,
    pool: NDArray,
    n_trials: int,
    picks: NDArray,
    affected: NDArray,
    gains: NDArray,
    closest_at_draw: NDArray,
) -> int:
    """Pick the candidates that lower the inertia most, while the pool is worth `n_trials` draws."""
    n_affected = len(weights)
    for i in range(n_affected):
        affected[i] = i
    for n_picked in range(len(picks)):
        fresh = 0.0
        for c in range(_POOL):
            fresh += closest[pool[c]] / closest_at_draw[c]
            gains[c] = 0.0
        if fresh < n_trials:
            return n_picked
        n_affected = _add_gains(distances, weights, closest, affected[:n_affected], gains)
        best = 0
        for c in range(_POOL):
            if gains[c] > gains[best] * (
                1 + 1e-4
            ):  # Two lone rows tie, and rounding must not choose.
                best = c
        picks[n_picked] = pool[best]
        for position in range(n_affected):
            i = affected[position]
            distance = np.float64(distances[i, best])
            closest[i] = min(closest[i], distance * distance)
    return len(picks)


@inline
def _add_gains(
    distances: NDArray, weights: NDArray, closest: NDArray, affected: NDArray, gains: NDArray
) -> int:
    """Add up each candidate's gain, and drop from `affected` the rows that none would win."""
    n_kept = 0
    for position in range(len(affected)):
        i, any_gain = affected[position], 0
        for c in range(0, _POOL, v.lanes(gains)):
            distance = v.load(distances, (i, c), gains)
            gain = v.maximum(closest[i] - distance * distance, 0.0)
            v.store(gains, c, v.fma(gain, weights[i], v.load(gains, c)))
            any_gain |= v.bits(gain > 0)
        affected[n_kept] = i
        n_kept += any_gain != 0
    return n_kept


def random_rows(data: Data, n_clusters: int, rng: np.random.RandomState) -> NDArray:
    """Different rows, drawn by weight."""
    sampler, n_draws = Sampler(data.rows, rng), _sample_size(n_clusters)
    if data.size <= 2 * n_draws:
        indices, weights = sampler.everything(data.weights)
    else:
        indices, weights = sampler.draw(data.weights, n_draws), np.ones(n_draws)
    keys = row_keys(data.rows.take(indices).whole(), sampler.direction)
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    shares = np.bincount(copies, weights) / weights.sum()
    chosen = rng.choice(first, min(n_clusters, len(first)), replace=False, p=shares)
    return as_dense(data.rows.take(indices[np.resize(chosen, n_clusters)]).whole())


def random_partition(data: Data, n_clusters: int, rng: np.random.RandomState) -> NDArray:
    """The means of a random labelling, in which equal rows share a label."""
    mean, variance = mean_and_variance(data)
    # So long a direction that the projections' last whole digits are random.
    direction = rng.uniform(-1e4, 1e4, len(mean)) * n_clusters / (math.sqrt(variance) or 1.0)
    points = np.tile(mean, (n_clusters, 1))
    sums = data.rows.sum(_sum_at_random, data.weights, points, direction)
    offsets = settled(sums, points, data.rows.is_sparse)
    return points + offsets / np.where(sums.mass > 0, sums.mass, 1)[:, None]


def _sum_at_random(block: Block, weights: NDArray, points: NDArray, direction: NDArray) -> Sums:
    keys = row_keys(block, direction) - points[0] @ direction
    labels = (np.floor(keys) % len(points)).astype(np.int32)
    return measure(block, labels, weights, points, np.einsum("ij,ij->i", points, points))[0]
