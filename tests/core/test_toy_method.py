"""The worked example of the manual's "Adding a method", which quotes this file."""

from numbers import Integral

import dask.array as da
import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from skunsup._core.base.estimator import Estimator, fitted, fitting
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.data.blocks import add_row
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.parallel.kernels import parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.sklearn_private import Interval


@parallel_kernel
def _add_weighted_rows(start, stop, thread, X, median, task_size, parts):
    sums = parts[start // task_size]  # The weighted rows, and last their weights.
    for i in range(start, stop):
        weight = 1 / max(squared_distance(X, i, median, 0), 1e-300) ** 0.5
        add_row(X, i, weight, sums)
        sums[-1] += weight


def weighted_sums(block, median):
    n_rows, n_features = block.shape
    tasks = plan(n_rows, cost=2 * STREAMED * n_features)
    parts = np.zeros((tasks.n_tasks, n_features + 1))
    _add_weighted_rows(tasks, block, median[None], tasks.size, parts)
    return sum_of_parts(parts)


def weiszfeld(rows, n_iter):
    rows, median = rows.in_large_blocks().held(), np.zeros(rows.shape[1])
    for _ in range(n_iter):
        sums = rows.sum(weighted_sums, median)
        median = sums[:-1] / sums[-1]
    return median


class GeometricMedian(Estimator):
    _parameter_constraints = {"n_iter": [Interval(Integral, 1, None, closed="left")]}

    def __init__(self, n_iter=50):
        self.n_iter = n_iter

    @fitting
    def fit(self, X, y=None):
        self.median_ = weiszfeld(training_rows(self, X, allow_sparse=False), self.n_iter)
        return self

    @fitted
    def transform(self, X):
        rows = query_rows(self, X, allow_sparse=False)
        return rows.fill(subtract, self.median_, tail=rows.shape[1:], dtype=rows.dtype)


def subtract(block, out, median):
    out[:] = block - median


def test_the_toy_finds_the_median_of_an_array_and_of_a_dask_array(rng):
    X = rng.exponential(size=(30_000, 5))
    best = minimize(lambda m: np.linalg.norm(X - m, axis=1).mean(), X.mean(axis=0), tol=1e-9).x
    for table in X, da.from_array(X, chunks=(7_000, -1)):
        assert_allclose(GeometricMedian().fit_transform(table), X - best, atol=1e-5)
