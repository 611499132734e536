"""What EM's starts are made from: rough partitions of the standardised rows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._mixture.merging import merged, merged_by_ward
from skunsup._mixture.model import Mixture
from skunsup._mixture.problem import Problem
from skunsup._mixture.seeding import draw_seeds

_MOST_STRETCH = 1.8


def random_cells(
    problem: Problem, n_components: int, rng: np.random.RandomState, stretch: NDArray | float = 1
) -> Mixture:
    """Rough k-means, with so many cells that every group has one of its own."""
    seeds = draw_seeds(problem, 2 * n_components + 2, rng, stretch)
    return problem.lloyd(seeds, _n_lloyd_steps(problem), stretch)


def ward_start(problem: Problem, cells: Mixture, n_components: int) -> Mixture:
    """Close to the best k-means partition."""
    centres = merged_by_ward(cells, n_components, "diag").means
    return problem.around(problem.lloyd(centres, 2 * _n_lloyd_steps(problem)).means)


def _n_lloyd_steps(problem: Problem) -> int:
    """In many columns a seed is mostly noise, and a component keeps the rows it starts with."""
    return min(1 + problem.rows.shape[1] // 8, 10)


def opposite_stretches(d: int, rng: np.random.RandomState) -> tuple[NDArray, NDArray]:
    """Factors for the columns. Under equal ones, all seeds cut a table in much the same way."""
    factors = _MOST_STRETCH ** (2 * rng.permutation(d) / max(d - 1, 1) - 1)
    return factors, 1 / factors


def split_and_merged(problem: Problem, mixture: Mixture, rng: np.random.RandomState) -> Mixture:
    """Halve each component, and merge the halves anew. This finds long groups that k-means cuts."""
    halves = problem.around(_halves(problem, mixture, rng))
    return merged(halves, len(mixture.weights), problem.covariance_type)


def _halves(problem: Problem, cells: Mixture, rng: np.random.RandomState) -> NDArray:
    """Two centres for each cell. They start on its long axis, and take two of Lloyd's steps."""
    axes, C = rng.standard_normal(cells.means.shape), cells.covariances
    if C.ndim == 3:
        C = np.tril(C) + np.tril(C, -1).swapaxes(1, 2)
    for _ in range(4):  # The power method.
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-100
        axes = (C @ axes[:, :, None])[:, :, 0] if C.ndim == 3 else C * axes
    axes /= np.sqrt(np.linalg.norm(axes, axis=1, keepdims=True)) + 1e-100  # One deviation long.
    centres = np.vstack([cells.means + 0.8 * axes, cells.means - 0.8 * axes])
    return problem.lloyd(centres, 2).means
