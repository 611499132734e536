"""The rows on which the starts are compared, if the table is large."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import LocalRows
from skunsup._core.data.stratified import at_quantiles, stratified_quantiles
from skunsup._mixture.expectation import log_densities
from skunsup._mixture.model import Gaussians
from skunsup._mixture.problem import Problem
from skunsup._mixture.seeding import draw_seeds

_LEAST_ROWS = 1024
_PER_COMPONENT = 50, 200  # Rows: one for each column, within these bounds.
_PER_DIMENSION = 10  # Rows for each column of each covariance matrix.
_FAR_SHARE = 8  # One row in so many is chosen for being far from the others.


def search_sample(problem: Problem, n_components: int, rng: np.random.RandomState) -> Problem:
    """Random rows, and those farthest from them, so that a small group apart is not missed.

    Each of the first stands for many rows, and each of the others for itself.
    """
    (n_rows, d), shares = problem.rows.shape, problem.shares
    n_matrices = {"full": n_components, "tied": 1}.get(problem.covariance_type, 0)
    per_component = int(np.clip(d, *_PER_COMPONENT))
    size = max(_LEAST_ROWS, per_component * n_components, _PER_DIMENSION * n_matrices * d)
    if problem.n_present <= 2 * size:
        if problem.rows.in_memory and problem.n_present == n_rows:
            return problem
        present = np.arange(n_rows) if shares is None else np.flatnonzero(shares)
        return _taken(problem, present, None if shares is None else shares[present])

    quantiles = stratified_quantiles(size, rng)
    drawn = (
        (quantiles * n_rows).astype(np.intp) if shares is None else at_quantiles(shares, quantiles)
    )
    rough = _taken(problem, *np.unique(drawn, return_counts=True))
    gaussians = problem.sharp(draw_seeds(rough, 2 * n_components, rng))
    bound = log_densities(rough.table, gaussians).min()
    far = _farthest(problem, gaussians, bound, size // _FAR_SHARE)

    indices, counts = np.unique(np.concatenate([drawn, far]), return_counts=True)
    weights = counts * ((n_rows if shares is None else shares.sum()) / size)
    weights[indices.searchsorted(far)] = 1 if shares is None else shares[far]
    return _taken(problem, indices, weights)


def _taken(problem: Problem, indices: NDArray, weights: NDArray | None) -> Problem:
    rows = LocalRows(problem.rows.take(indices).whole())
    return Problem(rows, weights, problem.columns, problem.covariance_type, problem.reg_covar)


def _farthest(problem: Problem, gaussians: Gaussians, bound: float, most: int) -> NDArray:
    """The rows of least log density, among those below the `bound`."""
    rows = problem.rows
    weights = None if problem.weights is None else rows.split(problem.weights)
    parts = rows.collect(_least_in_block, rows.starts(), weights, gaussians, bound, most)
    logs, indices = map(np.concatenate, zip(*parts, strict=True))
    return indices[logs.argsort(kind="stable")[:most]]


def _least_in_block(
    block: NDArray,
    start: int,
    weights: NDArray | None,
    gaussians: Gaussians,
    bound: float,
    most: int,
) -> tuple[NDArray, NDArray]:
    logs = log_densities(block, gaussians)
    below = np.flatnonzero(logs < bound)
    below = below if weights is None else below[weights[below] > 0]
    least = below[logs[below].argsort(kind="stable")[:most]]
    return logs[least], start + least
