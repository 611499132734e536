import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skunsup._core.neighbors.costs import BETWEEN_CENTRES
from skunsup._core.neighbors.kd_search import kd_nearest
from skunsup._core.neighbors.kd_tree import make_kd_tree, split_at_medians

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("n_values", [1, 2, 5, 10**6])
def test_the_root_splits_at_the_median_among_any_ties(rng, n_values):
    X = rng.integers(n_values, size=(500, 3))
    order, (starts, axes) = split_at_medians(X)
    left, right = np.split(X[order, axes[1]], [starts[len(axes) // 2]])
    assert_array_equal(np.sort(order), np.arange(500))
    assert left.max() <= right.min()


@pytest.mark.parametrize("n", [3, 7, 33, 400])
@pytest.mark.parametrize("d", [1, 3, 8, 9, 17])
def test_search_matches_numpy(rng, n, d):
    X = rng.normal(size=(n, d))
    order, splits = split_at_medians(X)
    X, (offsets, weights), groups = X[order], rng.uniform(size=(2, n)), np.arange(n) * 3 // n
    terms = np.column_stack([offsets, weights, groups])
    expected = (cdist(X, X, "sqeuclidean") + offsets + offsets[:, None]) / np.add.outer(
        weights, weights
    )
    expected[groups == groups[:, None]] = np.inf
    queries, limit = np.arange(1, n), 1.01 * np.median(expected.min(axis=1))
    found, costs = kd_nearest(
        make_kd_tree(X, terms, splits), queries, BETWEEN_CENTRES, np.full(n, limit)
    )
    least = expected[queries].min(axis=1)
    assert_allclose(costs, np.minimum(least, limit))
    assert_array_equal(found, np.where(least < limit, expected[queries].argmin(axis=1), -1))
