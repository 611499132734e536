"""Probabilistic PCA of a table with missing entries, by expectation maximisation."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.data.moments import block_moments
from skunsup._core.data.rows import Rows
from skunsup._pca.columns import describe
from skunsup._pca.driver import principal_axes
from skunsup._pca.gaussian import FLOOR, Gaussian, complete
from skunsup._pca.operators import standardised
from skunsup._pca.orthogonal import orthonormalise
from skunsup._pca.spectrum import Effort, all_pairs
from skunsup._pca.summary import Summary

_LEAST_GAIN = 1e-8  # In log-likelihood, for each observed entry.
_COOLING = 0.7  # Spare components shrink in step with the noise, and freeze if it falls too fast.


def fit_incomplete(rows: Rows, count: int, scale: bool, effort: Effort, names: Any) -> Summary:
    """The summary that the most likely model with so many components expects of the whole table."""
    (n_rows, n_features), observed = rows.shape, rows.sum(block_moments)
    if not observed.count.all():
        j = int(observed.count.argmin())
        raise ValueError(f"Column {j if names is None else names[j]!r} of X is all NaN. Drop it.")
    columns = describe(observed, n_rows, float(np.finfo(rows.dtype).eps), scale)
    varies = np.flatnonzero(observed.squares)
    if not len(varies):
        return Summary(columns, (np.zeros((1, n_features)),))

    counts, divisors = observed.count[varies], columns.scale[varies]
    spreads = np.sqrt(observed.squares[varies] / counts)
    # Where the largest columns drown the smallest, any covariance matrix is allowed instead.
    for size, units in (count, divisors * (spreads / divisors).max()), (len(varies), spreads):
        # With as many components as a column has values, any completion would fit them exactly.
        too_many = min(size, len(varies)) >= counts.mean() - 1
        size = max(min(count, int(counts.mean()) // 2), 1) if too_many else size
        if size >= len(varies) - 1:  # Such a model is the same in all units, so it takes the best.
            size, units = len(varies), spreads
        frame = varies, observed.mean[varies], units
        table = rows.derive(_standardised, *frame, width=len(varies), dtype=np.float64)
        mean, gaussian = _maximise(table, size, counts.sum(), effort)
        floor = FLOOR * gaussian.variances[0]
        if gaussian.noise > floor or (spreads / units).min() ** 2 > 100 * floor:
            break

    if too_many:
        completed = complete(table.take(np.arange(n_rows)).whole() - mean, gaussian).rows
        part, rest = completed - completed.mean(axis=0), np.zeros(len(varies))
    else:
        part, rest = _expected_squares(gaussian, n_rows)
    root, mean_shift, dropped = np.zeros((len(part), n_features)), *np.zeros((2, n_features))
    root[:, varies], mean_shift[varies], dropped[varies] = (
        part * units,
        mean * units,
        rest * units**2,
    )
    squares = (root**2).sum(axis=0) + dropped
    columns = replace(columns, mean=observed.mean + mean_shift, squares=squares)
    return Summary(columns, (root,), float((dropped / columns.scale**2).sum()))


def _expected_squares(gaussian: Gaussian, n_rows: int) -> tuple[NDArray, NDArray]:
    """A root of the Gram matrix along the axes, and each column's squares outside them."""
    axes, variances, noise = gaussian
    floor = 1.001 * FLOOR * variances[0]  # What lies on it has no variance of its own.
    root = np.sqrt(n_rows * variances * (variances > floor))[:, None] * axes
    has_noise = noise > floor and len(axes) < axes.shape[1]
    return root, n_rows * noise * has_noise * np.maximum(1 - (axes**2).sum(axis=0), 0)


def _maximise(table: Rows, count: int, n_observed: int, effort: Effort) -> tuple[NDArray, Gaussian]:
    """Each step takes the expected covariance of the whole table, and then its leading axes.

    It seeks them among the present axes, their residuals and the axes before, as LOBPCG does.
    """
    (n_rows, n_features), table = table.shape, table.held()
    start = principal_axes(table.derive(np.nan_to_num), count, rng=effort.rng, tol=1e-6)
    mean, variances = np.zeros(n_features), start.singular_values**2 / n_rows
    gaussian = _most_likely(start.components, variances, start.columns.total_squares / n_rows, 0.0)
    basis = _search_space(gaussian.axes.T)
    likelihood = -np.inf
    for _ in range(effort.max_iter):
        reached, sums, squares, product = table.sum(_expect, mean, gaussian, basis)
        effort.count_pass()
        shift = sums / n_rows
        product = product / n_rows - np.outer(shift, shift @ basis)
        variances, rotation = all_pairs(basis.T @ product).first(count)
        axes = rotation @ basis.T
        before = [gaussian.axes.T] if basis.shape[1] > count else []  # At first they are the same.
        basis = _search_space(axes.T, product @ rotation.T - axes.T * variances, *before)
        mean = mean + shift
        gaussian = _most_likely(axes, variances, squares / n_rows - shift @ shift, gaussian.noise)
        if reached - likelihood <= max(effort.tol, _LEAST_GAIN) * n_observed:
            break
        likelihood = reached
    else:
        warnings.warn(
            f"The estimates of the missing values have not converged in max_iter={effort.max_iter} "
            "passes. Raise max_iter or tol, or lower n_components.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return mean, gaussian


def _most_likely(axes: NDArray, variances: NDArray, total: float, last_noise: float) -> Gaussian:
    n_dropped = axes.shape[1] - len(axes)
    noise = (total - variances.sum()) / n_dropped if n_dropped else variances[-1]
    return Gaussian(axes, variances, max(noise, _COOLING * last_noise)).floored()


def _search_space(*blocks: NDArray) -> NDArray:
    n_features, count = blocks[0].shape
    if n_features <= max(3 * count, 24):
        return np.eye(n_features)
    return orthonormalise(np.hstack(blocks))


def _standardised(block: NDArray, varies: NDArray, mean: NDArray, units: NDArray) -> NDArray:
    return standardised(block[:, varies], mean, 1 / units, np.float64)


def _expect(
    block: NDArray, mean: NDArray, gaussian: Gaussian, basis: NDArray
) -> tuple[float, NDArray, float, NDArray]:
    """The log-likelihood, and the expected sums, total squares and Gram matrix times the basis."""
    rows, log_density, variance, covariance_times = complete(block - mean, gaussian, basis)
    product = rows.T @ (rows @ basis) + covariance_times
    return log_density.sum(), rows.sum(axis=0), np.vdot(rows, rows) + variance, product
