"""The default start: greedy k-means++, on a weighted sample if the table is large."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, as_table
from skunsup._core.data.gather import gather
from skunsup._core.data.rows import LocalRows
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.neighbors.screen import make_screen
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._kmeans.acceleration import optimistic_bounds
from skunsup._kmeans.convergence import Stopping
from skunsup._kmeans.greedy import FIRST_PICKS, greedy_seeds
from skunsup._kmeans.lloyd import lloyd
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.sampling import Sampler, gathered
from skunsup._kmeans.sums import ClusterSums, measure
from skunsup._kmeans.weighted_rows import Spread, WeightedRows

_ROUGH_SEEDS = 64  # Enough to show which rows are far from the rest.


def sample_size(n_clusters: int) -> int:
    return max(4096, 16 * n_clusters)


def kmeans_plus_plus(
    data: WeightedRows, spread: Spread, n_clusters: int, rng: np.random.RandomState
) -> NDArray:
    sampler, n_draws = Sampler(data.rows, rng), sample_size(n_clusters)
    # Few seeds take so few passes that a sample saves time only on a much larger table.
    is_small = data.n_copies < (8 if n_clusters <= FIRST_PICKS else 2) * n_draws
    if is_small and sampler.order is not None:
        order, weights = sampler.order, gathered(data.rows, data.weights)
        rows = data.rows if data.rows.in_memory else data.rows.take(np.arange(len(weights)))
    else:
        rows, weights = _coreset(data, sampler, min(n_clusters, _ROUGH_SEEDS), n_draws)
        order = np.arange(n_draws)
    seeds, mean_square = greedy_seeds(rows, weights, order, data.magnitude, n_clusters, rng)
    # Seeds that do no better than the mean are mostly noise, as in text. The one nearest the mean
    # would win every row, so draw them all in towards it, and let their directions decide.
    if mean_square > 0.9 * spread.variance:
        seeds = spread.mean + (seeds - spread.mean) / 16
    if data.n_copies < 8 * n_draws:
        return seeds
    # Lloyd's first steps are its dearest, and a sample takes them nearly as well.
    partition = Partition(
        data._replace(rows=rows, weights=rows.split(weights), n_copies=n_draws), seeds
    )
    with optimistic_bounds(partition):
        lloyd(partition, Stopping(30, 1e-4, spread.variance), accelerate=True)
    return partition.points


class _RoughFit(NamedTuple):
    labels: NDArray
    squares: NDArray  # Each row's squared distance to its seed.
    totals: NDArray  # Each seed's mass and inertia.


def _coreset(
    data: WeightedRows, sampler: Sampler, n_seeds: int, n_draws: int
) -> tuple[LocalRows, NDArray]:
    """A sample that holds even a small group far from the others, and its rows' weights.

    Rows are drawn by their sensitivity to rough seeds, and weighted by its inverse (Bachem, Lucic
    and Krause 2018).
    """
    few = data.rows.take(sampler.draw(data.weights, sample_size(n_seeds) // 4)).in_large_blocks()
    ones, order = np.ones(few.shape[0]), np.arange(few.shape[0])
    seeds, _ = greedy_seeds(few.held(), ones, order, data.magnitude, n_seeds, sampler.rng)
    fits = data.rows.keep(_fit_roughly, data.weights, seeds)
    sizes, inertias = data.rows.states().sum(_totals, fits)
    rarity = sizes.mean() / np.where(sizes > 0, sizes, np.inf)
    terms = inertias.sum() / sizes.sum() or 1.0, rarity
    masses = data.rows.states().keep(_sensitivity, fits, data.weights, *terms)
    sample = gather(data.rows, sampler.draw(masses, n_draws), data.rows.dtype)
    ones = np.ones(n_draws)
    weights = 1 / _sensitivity(_fit_roughly(sample, ones, seeds), ones, *terms)
    return LocalRows(as_table(sample)).in_large_blocks().held(), weights


def _fit_roughly(block: Block, weights: NDArray, seeds: NDArray) -> _RoughFit:
    labels, squares = np.empty(block.shape[0], np.int32), np.zeros(block.shape[0])
    seeds = seeds.astype(np.float64)
    write_nearest(block, make_screen(seeds, block), labels)
    sums = ClusterSums(measure(block, labels, weights, seeds, squares=squares))
    return _RoughFit(labels, squares, np.array([sums.mass, sums.inertia]))


def _totals(fit: _RoughFit) -> NDArray:
    return fit.totals


def _sensitivity(fit: _RoughFit, weights: NDArray, mean_square: float, rarity: NDArray) -> NDArray:
    """weight * (1 + distance^2 / its mean + the mean cluster's size / the row's cluster's)"""
    masses = np.empty(len(weights))

    def fill(start: int, stop: int) -> None:
        some = slice(start, stop)
        terms = fit.squares[some] * (1 / mean_square) + (1 + rarity).take(fit.labels[some])
        np.multiply(terms, weights[some], out=masses[some])

    parallel_ranges(fill, len(masses), plan(len(masses), 4 * SCALAR, overhead=PYTHON_CALL).size)
    return masses
