"""Rows that lie apart from each other, drawn as in k-means++ but several at a time."""

import numpy as np
from numpy.typing import NDArray

from skunsup._mixture.expectation import log_densities
from skunsup._mixture.problem import Problem


def draw_seeds(
    problem: Problem, n_seeds: int, rng: np.random.RandomState, stretch: NDArray | float = 1
) -> NDArray:
    """Standardised rows, each drawn in proportion to its weight and its squared distance from the
    earlier ones. The problem's rows are in memory.
    """
    X, (centre, spread, _) = problem.table, problem.columns

    def squares_from(points: NDArray) -> NDArray:
        gaussians = problem.sharp(points, stretch)
        return np.maximum(gaussians.log_norms()[0] - log_densities(X, gaussians), 0)

    # Draws go through the distinct rows in an order of their own, so a weight of 2 is two copies.
    keys = squares_from(rng.standard_normal((1, X.shape[1])))
    _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(copies, problem.shares)
    seeds, closest = np.empty((0, X.shape[1])), np.ones(len(distinct))
    while len(seeds) < n_seeds:
        masses = weights * closest
        n_draws = min(max(len(seeds), 2), max(n_seeds // 5, 4), n_seeds - len(seeds))
        drawn = np.unique(stratified(masses if masses.any() else weights, n_draws, rng))
        new = (X[distinct[drawn]] - centre) / spread
        new[np.isnan(new)] = 0
        squares = squares_from(new)[distinct]
        closest = np.minimum(closest, squares) if len(seeds) else squares
        closest[drawn], seeds = 0, np.concatenate([seeds, new])
    return seeds


def stratified(masses: NDArray, n_draws: int, rng: np.random.RandomState) -> NDArray:
    """Indices in proportion to the masses, one from each equal slice of their sum."""
    cumulative = masses.cumsum()
    quantiles = (np.arange(n_draws) + rng.random_sample(n_draws)) / n_draws
    return cumulative.searchsorted(quantiles * cumulative[-1] * (1 - 1e-15), side="right")
