"""Rows that lie apart from each other, drawn as in k-means++ but several at a time."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.stratified import at_quantiles, stratified_quantiles
from skunsup._mixture.problem import Problem


def draw_seeds(
    problem: Problem, n_seeds: int, rng: np.random.RandomState, stretch: NDArray | float = 1
) -> NDArray:
    """Standardised rows, each drawn in proportion to its weight and its squared distance from the
    earlier ones. The problem's rows are in memory.
    """
    X, (centre, spread, _) = problem.table, problem.columns
    distinct, weights = problem.distinct_rows
    seeds, closest = np.empty((0, X.shape[1])), np.ones(len(distinct))
    while True:
        masses = weights * closest
        n_draws = min(max(len(seeds), 2), max(n_seeds // 5, 4), n_seeds - len(seeds))
        quantiles = stratified_quantiles(n_draws, rng)
        drawn = sorted({*at_quantiles(masses if masses.any() else weights, quantiles).tolist()})
        new = (X[distinct[drawn]] - centre) / spread
        new[np.isnan(new)] = 0
        is_first, seeds = len(seeds) == 0, np.concatenate([seeds, new])
        if len(seeds) == n_seeds:
            return seeds
        squares = problem.squares_from(new, stretch)[distinct]
        closest = squares if is_first else np.minimum(closest, squares)
        closest[drawn] = 0
