"""The starts: greedy k-means++, random rows, and a random partition."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.assignment import first_bounds
from skunsup._kmeans.centres import Centres, arrange
from skunsup._kmeans.data import Data
from skunsup._kmeans.lloyd import Stopping, lloyd
from skunsup._kmeans.offsets import Sums, anchors_at
from skunsup._kmeans.partition import Partition, Spread, measure, row_squares
from skunsup._kmeans.sampling import Sampler, at_quantiles, gathered, points_at, row_keys
from skunsup._kmeans.table import rough_distances

_POOL = 32  # Candidates that are measured in one pass.
_PICKS = 10  # The most that become seeds.
_ROUGH_GROUP = 384  # Centres whose products stay in the cache.


def kmeans_plus_plus(
    data: Data, spread: Spread, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), on a weighted sample if the table is large.

    The sample is drawn against a first rough set of seeds, as a coreset is (Bachem et al. 2018), so
    that a small group far from the others is in it.
    """
    sampler, n_draws = Sampler(data.rows, rng), _sample_size(n_clusters)
    # Few seeds take so few passes that a sample saves time only on a much larger table.
    if data.size < (8 if n_clusters <= _PICKS else 2) * n_draws and sampler.order is not None:
        order, weights = sampler.order, gathered(data.rows, data.weights)
        rows = data.rows if data.rows.in_memory else data.rows.take(np.arange(len(weights)))
    else:
        rows, weights = _coreset(data, sampler, n_clusters, n_draws)
        order = np.arange(n_draws)
    seeds, cost = _greedy(rows, weights, order, data.radius, n_clusters, rng)
    # Seeds that do no better than the mean are mostly noise, as in text. The one nearest the mean
    # would win every row, so draw them all in towards it, and let their directions decide.
    mean, variance = spread
    if cost > 0.9 * variance:
        seeds = mean + (seeds - mean) / 16
    if data.size < 8 * n_draws:
        return seeds
    # Lloyd's first steps are its dearest, and a sample takes them nearly as well.
    partition = Partition(data._replace(rows=rows.held(), weights=rows.split(weights)), seeds)
    lloyd(partition, Stopping(30, 1e-4, variance, hurry=True))
    return partition.points


def _coreset(data: Data, sampler: Sampler, n_clusters: int, n_draws: int) -> tuple[Rows, NDArray]:
    few = data.rows.take(sampler.draw(data.weights, n_draws // 4))
    ones = np.ones(few.shape[0])
    seeds, _ = _greedy(few, ones, np.arange(len(ones)), data.radius, n_clusters, sampler.rng)
    rough = arrange(seeds, data.rows, data.radius, -(-n_clusters // _ROUGH_GROUP))
    fits = data.rows.keep(_fit_roughly, data.weights, rough)
    sizes, inertia = data.rows.states().sum(_totals, fits, data.weights, n_clusters)
    terms = inertia / sizes.sum() or 1.0, sizes.mean() / np.where(sizes > 0, sizes, np.inf)
    masses = data.rows.states().keep(_importance, fits, data.weights, *terms)
    sample, ones = data.rows.take(sampler.draw(masses, n_draws)), np.ones(n_draws)
    block = sample.whole()
    return sample, 1 / _importance(_fit_roughly(block, ones, rough), ones, *terms)


def _sample_size(n_clusters: int) -> int:
    return max(4096, 16 * n_clusters)


class _RoughFit(NamedTuple):
    labels: NDArray
    squares: NDArray


def _fit_roughly(block: Block, weights: NDArray, centres: Centres) -> _RoughFit:
    bounds = first_bounds(block, centres)
    return _RoughFit(bounds.labels[: len(weights)], row_squares(block, bounds, weights, centres))


def _totals(fit: _RoughFit, weights: NDArray, n_clusters: int) -> tuple[NDArray, float]:
    return np.bincount(fit.labels, weights, n_clusters), weights @ fit.squares


def _importance(fit: _RoughFit, weights: NDArray, typical: float, rarity: NDArray) -> NDArray:
    """High for a row that is far from its rough centre, or in a small cluster."""
    return weights * (fit.squares * (1 / typical) + (1 + rarity).take(fit.labels))


def _greedy(
    rows: Rows,
    weights: NDArray,
    order: Any,
    unit: float,
    n_clusters: int,
    rng: np.random.RandomState,
) -> tuple[NDArray, float]:
    """The seeds, and the mean squared distance to the nearest. Draws go through rows in `order`."""
    rows, n_trials = rows.held(), min(2 + int(math.log(n_clusters)), 5)
    seeds = list(order[at_quantiles(weights[order], rng.random_sample(1))])
    # Twice, since a single row of distances would have another layout.
    closest = np.square(
        rough_distances(rows, points_at(rows, 2 * seeds), unit)[0], dtype=np.float64
    )
    picks = np.empty(_PICKS, np.intp)
    while len(seeds) < n_clusters and (masses := weights * closest).any():
        pool = order[at_quantiles(masses[order], rng.random_sample(_POOL))]
        distances = rough_distances(rows, points_at(rows, pool), unit)
        wanted, gains = picks[: n_clusters - len(seeds)], np.full(_POOL, np.inf)
        n_picked = _pick(distances, weights, closest, pool, n_trials, wanted, gains, closest[pool])
        seeds += list(wanted[:n_picked])
    cost = weights @ closest / weights.sum() * unit**2
    return points_at(rows, np.resize(seeds, n_clusters)), cost


@kernel
def _pick(
    distances: NDArray,
    weights: NDArray,
    closest: NDArray,
    pool: NDArray,
    n_trials: int,
    picks: NDArray,
    gains: NDArray,
    closest_at_draw: NDArray,
) -> int:
    """Pick the candidates that lower the inertia most, while the pool is worth `n_trials` draws.

    Gains only fall, so a candidate whose last one is too small need not be measured again.
    """
    n_rows, like = len(weights), v.wide(closest)
    for n_picked in range(len(picks)):
        fresh, best, to_beat = 0.0, 0, -1.0
        for c in range(_POOL):
            fresh += closest[pool[c]] / closest_at_draw[c]
        if fresh < n_trials:
            return n_picked
        for c in range(_POOL):
            if gains[c] > to_beat:
                sums = like
                for i in range(0, n_rows, v.lanes(like)):
                    distance = v.load_first(distances, (c, i), n_rows - i, like)
                    gain = v.load_first(closest, i, n_rows - i, like) - distance * distance
                    sums = v.fma(
                        v.maximum(gain, 0.0), v.load_first(weights, i, n_rows - i, like), sums
                    )
                gains[c] = v.total(sums)
            if gains[c] > to_beat:  # By a margin: two lone rows tie, and rounding must not choose.
                best, to_beat = c, gains[c] * (1 + 1e-4)
        picks[n_picked] = pool[best]
        for i in range(0, n_rows, v.lanes(like)):
            distance = v.load_first(distances, (best, i), n_rows - i, like)
            least = v.minimum(distance * distance, v.load_first(closest, i, n_rows - i, like))
            v.store_first(closest, i, n_rows - i, least)
    return len(picks)


def random_rows(data: Data, spread: Spread, n_clusters: int, rng: np.random.RandomState) -> NDArray:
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
    return points_at(data.rows, indices[np.resize(chosen, n_clusters)])


def random_partition(
    data: Data, spread: Spread, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    """The means of a random labelling, in which equal rows share a label."""
    mean, variance = spread
    # So long a direction that the projections' last whole digits are random.
    direction = rng.uniform(-1e4, 1e4, len(mean)) * n_clusters / (math.sqrt(variance) or 1.0)
    points = np.tile(mean, (n_clusters, 1))
    sums = data.rows.sum(_sum_at_random, data.weights, points, direction)
    return sums.means(anchors_at(points, data.rows.is_sparse), points)


def _sum_at_random(block: Block, weights: NDArray, points: NDArray, direction: NDArray) -> Sums:
    keys = row_keys(block, direction) - points[0] @ direction
    labels = (np.floor(keys) % len(points)).astype(np.int32)
    return measure(block, labels, weights, points, np.einsum("ij,ij->i", points, points))[0]
