"""PCA with missing entries: choose a probabilistic model, and summarise what it expects."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import Rows
from skunsup._pca.columns import describe
from skunsup._pca.completion import complete
from skunsup._pca.dimension import most_probable_dimension
from skunsup._pca.em import Estimate, expected_covariance, maximise
from skunsup._pca.gaussian import FLOOR
from skunsup._pca.kernels import standardised
from skunsup._pca.scatter import observed_moments
from skunsup._pca.spectrum import Budget, all_pairs, spectrum_of
from skunsup._pca.summary import Summary
from skunsup._pca.weights import Counts, total_count, weighed

Imputer = tuple[NDArray, NDArray, NDArray, float]  # The arguments of `Model` after its mean.

_VALUES_PER_LOADING = 4  # With fewer observed values in a column, spare components fit its noise.


class _Expected(NamedTuple):
    """What a model expects of the whole table, in its own units."""

    estimate: Estimate
    root: NDArray  # Of the Gram matrix.
    rest: NDArray  # Each column's squares outside the root.


def fit_incomplete(
    rows: Rows,
    counts: Counts,
    count: int | None,
    scale: bool,
    budget: Budget,
    names: NDArray | None,
) -> tuple[Summary, Imputer | None]:
    """The summary that the most likely model with `count` components expects of the whole table.

    If the data cannot support that model, or `count` is None, the model has the components that
    stand above its noise. It is then returned too, as it estimates entries better than the summary.
    """
    n_rows, n_features = total_count(rows, counts), rows.shape[1]
    observed = observed_moments(rows, counts)
    if not observed.count.all():
        j = int(observed.count.argmin())
        raise ValueError(f"Column {j if names is None else names[j]!r} of X is all NaN. Drop it.")
    columns = describe(observed, n_rows, float(np.finfo(rows.dtype).eps), scale)
    varies = np.flatnonzero(observed.squares)
    if not len(varies):
        return Summary(columns, (np.zeros((1, n_features)),)), None

    n_observed, divisors = observed.count[varies].mean(), columns.scale[varies]
    spreads = np.sqrt(observed.squares[varies] / observed.count[varies])
    if count and (count >= len(varies) - 1 or count > max(n_observed / _VALUES_PER_LOADING, 1)):
        count = None
    # One noise level in the table's units cannot suit columns far apart. Then each is standardised.
    for size, units in (count, divisors * (spreads / divisors).max()), (None, spreads):
        frame = varies, observed.mean[varies], units
        table = rows.derive(_standardised, *frame, width=len(varies), dtype=np.float64)
        least = (spreads / units).min() ** 2
        expected = _with_size(table, counts, size, n_observed, least, budget)
        if expected:
            break
    assert expected

    def in_all_columns(values: NDArray) -> NDArray:
        out = np.zeros((*values.shape[:-1], n_features))
        out[..., varies] = values
        return out

    (mean, gaussian), root = expected.estimate, in_all_columns(expected.root * units)
    dropped = in_all_columns(expected.rest * units**2)
    mean, squares = observed.mean + in_all_columns(mean * units), (root**2).sum(axis=0) + dropped
    own = observed.mean, observed.squares * max(n_rows - 1, 1) / np.maximum(observed.count - 1, 1)
    columns = replace(columns, mean=mean, squares=squares, own=own if size else None)
    # Only a model of the given size has seen variances that its summary lacks.
    seen, to_scaled = budget.spectrum, (units[0] / columns.scale[varies[0]]) ** 2
    budget.spectrum = spectrum_of(seen[0] * to_scaled) if seen and size else None
    summary = Summary(columns, (root,), float((dropped / columns.scale**2).sum()))
    divisors = in_all_columns(units) + (observed.squares == 0) * units.max()
    imputer = divisors, in_all_columns(gaussian.axes), gaussian.variances, gaussian.noise
    return summary, None if size else imputer


def _with_size(
    table: Rows, counts: Counts, size: int | None, n_observed: float, least: float, budget: Budget
) -> _Expected | None:
    """None if the model's noise hides a column, where the `least` of their variances is given."""
    if not size and least < 100 * FLOOR:
        return None
    estimate = maximise(table, counts, size, n_observed, budget)
    _, variances, noise = estimate.gaussian
    if not size:
        if noise >= 2 * least:
            return None
        return _all_components(table, counts, estimate, n_observed, budget)
    floor, n_rows = FLOOR * variances[0], total_count(table, counts)
    return _along_axes(estimate, n_rows) if noise > floor or least > 100 * floor else None


def _along_axes(estimate: Estimate, n_rows: float) -> _Expected:
    axes, variances, noise = estimate.gaussian
    floor = 1.001 * FLOOR * variances[0]  # What lies on it has no variance of its own.
    root = np.sqrt(n_rows * variances * (variances > floor))[:, None] * axes
    outside = np.maximum(1 - (axes**2).sum(axis=0), 0)
    return _Expected(estimate, root, n_rows * noise * (noise > floor) * outside)


def _all_components(
    table: Rows, counts: Counts, estimate: Estimate, n_observed: float, budget: Budget
) -> _Expected:
    """From the expected covariance, or for a wide table from its completed rows."""
    n_rows, n_features = total_count(table, counts), table.shape[1]
    nothing = np.zeros(n_features)
    job, remedy = f"PCA of {n_features:,} columns with missing values", "Ask for few components."
    check_room(48 * min(table.shape) * n_features, job, remedy)
    if n_observed <= n_features and n_rows <= 2 * n_features:
        centred = table.take(np.arange(table.shape[0])).whole() - estimate.mean
        completed = complete(centred, estimate.gaussian).rows
        completed -= np.average(completed, axis=0, weights=counts)
        return _Expected(estimate, weighed(completed, counts, 0.5), nothing)
    variances, axes = all_pairs(expected_covariance(table, counts, estimate, budget))
    # EM sees only the largest variances. The smallest show whether some columns depend on others.
    floored = np.maximum(variances, FLOOR * variances[0])
    size = most_probable_dimension(np.sqrt(floored), n_features, int(n_observed) + 1)
    if size > 2 * len(estimate.gaussian.axes) and n_observed > n_features:
        estimate = maximise(table, counts, size, n_observed, budget)
        variances, axes = all_pairs(expected_covariance(table, counts, estimate, budget))
    variances[variances < 1.001 * FLOOR * variances[0]] = 0
    return _Expected(estimate, np.sqrt(n_rows * variances)[:, None] * axes, nothing)


def _standardised(block: NDArray, varies: NDArray, mean: NDArray, units: NDArray) -> NDArray:
    return standardised(block.take(varies, axis=1), mean, 1 / units, np.float64)
