"""Probabilistic PCA of a table with missing entries, by expectation maximisation."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.data.rows import Rows
from skunsup._core.linalg.orthogonal import orthonormalise
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR
from skunsup._pca.completion import COMPLETION_CALLS, complete
from skunsup._pca.driver import principal_axes
from skunsup._pca.gaussian import FLOOR, Gaussian
from skunsup._pca.spectrum import Budget, all_pairs, spectrum_of
from skunsup._pca.weights import Counts, by_block, total_count, weighed

_LEAST_GAIN = 1e-8  # In log-likelihood, for each observed entry.
_COOLING = 0.7  # Spare components shrink in step with the noise, and freeze if it falls too fast.
_N_CANDIDATES = 4  # Axes that are followed beyond the model's own, while its size is open.
_EDGE_MARGIN = 1.1


class Estimate(NamedTuple):
    mean: NDArray
    gaussian: Gaussian


def maximise(
    table: Rows, counts: Counts, size: int | None, n_observed: float, budget: Budget
) -> Estimate:
    """For a model of this size, or for None, with the components that stand above its noise.

    `n_observed` is the mean number of values in a column. The E-step takes the expected covariance
    S of the whole table. The M-step takes the leading eigenpairs of S, and the mean of its other
    eigenvalues as the noise. It seeks them among the present axes, their residuals and the axes
    before, as LOBPCG does.
    """
    n_rows, n_features = total_count(table, counts), table.shape[1]
    count = min(size or 1 + _N_CANDIDATES, *table.shape)
    table = _planned(table, count).held()
    start = principal_axes(
        table.derive(_zero_filled), count, rng=budget.rng, tol=1e-6, counts=counts
    )
    axes, variances = start.components, start.singular_values**2 / n_rows
    total, mean = start.columns.total_squares / n_rows, np.zeros(n_features)
    gaussian = _most_likely(axes[: size or 1], variances[: size or 1], total, 0.0)
    basis, likelihood = _search_space(axes.T), -np.inf
    for _ in range(budget.max_iter):
        reached, shift, total, image = _expect(
            table, counts, Estimate(mean, gaussian), basis, budget
        )

        variances, rotation = all_pairs(basis.T @ image)
        budget.spectrum = spectrum_of(n_rows * variances)
        n_before, mean = len(gaussian.axes), mean + shift
        n_kept = size or _n_above_noise(variances, total, gaussian, n_observed)
        count = size or min(n_kept + max(_N_CANDIDATES, n_kept // 2), len(variances))
        earlier = [axes.T] if basis.shape[1] > len(axes) else []  # At first they are the same.
        axes, variances = rotation[:count] @ basis.T, variances[:count]
        basis = _search_space(axes.T, image @ rotation[:count].T - axes.T * variances, *earlier)
        gaussian = _most_likely(axes[:n_kept], variances[:n_kept], total, gaussian.noise)

        least_gain = max(budget.tol, _LEAST_GAIN) * n_observed * n_features
        if n_kept == n_before and reached - likelihood <= least_gain:
            break
        likelihood = reached if n_kept == n_before else -np.inf
    else:
        warnings.warn(
            f"The estimates of the missing values have not converged in max_iter={budget.max_iter} "
            "passes. Raise max_iter or tol, or lower n_components.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Estimate(mean, gaussian)


def expected_covariance(table: Rows, counts: Counts, estimate: Estimate, budget: Budget) -> NDArray:
    n_features = table.shape[1]
    return _expect(_planned(table, n_features), counts, estimate, np.eye(n_features), budget)[-1]


def _zero_filled(block: NDArray) -> NDArray:
    return np.where(np.isnan(block), 0, block)


def _planned(table: Rows, count: int) -> Rows:
    n_results, overhead = count * table.shape[1], COMPLETION_CALLS * PYTHON_CALL
    return table.planned(
        SCALAR * (n_results + 10 * table.shape[1]), block_cost=overhead + n_results
    )


def _expect(
    table: Rows, counts: Counts, estimate: Estimate, basis: NDArray, budget: Budget
) -> tuple[float, NDArray, float, NDArray]:
    """The log-likelihood, the expected change of the mean, trace(S) and S @ basis."""
    likelihood, sums, squares, image = table.sum(
        _expected_sums, by_block(table, counts), *estimate, basis
    )
    budget.count_pass()
    n_rows = total_count(table, counts)
    shift = sums / n_rows
    image = image / n_rows - np.outer(shift, shift @ basis)
    return likelihood, shift, squares / n_rows - shift @ shift, image


def _expected_sums(
    block: NDArray, counts: Counts, mean: NDArray, gaussian: Gaussian, basis: NDArray
) -> tuple[float, NDArray, float, NDArray]:
    rows, log_density, variance, covariance_times = complete(block - mean, gaussian, basis, counts)
    counted, likelihood = weighed(rows, counts), weighed(log_density[:, None], counts).sum()
    image = counted.T @ (rows @ basis) + covariance_times
    return likelihood, np.ones(len(rows)) @ counted, np.vdot(counted, rows) + variance, image


def _n_above_noise(variances: NDArray, total: float, last: Gaussian, n_observed: float) -> int:
    """The last k whose variance is above Marchenko and Pastur's edge for the noise after k.

    With p dimensions of variance s and n degrees of freedom, the edge is s (1 + sqrt(p / n))^2.
    """
    n_features = last.axes.shape[1]
    k = np.arange(1, min(len(variances), n_features - 1, int(n_observed / 2)) + 1)
    variances, freedom = variances[: len(k)], np.maximum(n_observed - k - 1, 1)
    noise = (total - variances.cumsum()) / (n_features - k)
    noise = np.maximum(noise, max(_COOLING * last.noise, FLOOR * total)) * n_observed / freedom
    edges = _EDGE_MARGIN * noise * (1 + np.sqrt((n_features - k) / freedom)) ** 2
    return int(k[variances > edges].max(initial=1))


def _most_likely(axes: NDArray, variances: NDArray, total: float, last_noise: float) -> Gaussian:
    n_dropped = axes.shape[1] - len(axes)
    noise = (total - variances.sum()) / n_dropped if n_dropped else variances[-1]
    return Gaussian(axes, variances, max(noise, _COOLING * last_noise)).floored()


def _search_space(*blocks: NDArray) -> NDArray:
    n_features, count = len(blocks[0]), max(block.shape[1] for block in blocks)
    if n_features <= max(3 * count, 24):
        return np.eye(n_features)
    return orthonormalise(np.hstack(blocks))
