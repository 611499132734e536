import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from skunsup._core.neighbors.candidates import make_candidates, refill_and_search
from skunsup._core.neighbors.cost_bounds import bound_points
from skunsup._core.neighbors.costs import make_terms

pytestmark = pytest.mark.kernels


@given(
    st.sampled_from([2, 17, 100, 1100]),
    st.integers(1, 90),
    st.sampled_from([1e-100, 1, 1e100]),
    st.sampled_from([0, 30, 1e4, 1e9]),
    st.integers(0, 99),
)
def test_lists_hold_lower_bounds_and_give_the_nearest(n, d, unit, separation, seed):
    rng = np.random.default_rng(seed)
    X = unit * (rng.normal(size=(n, d)) + separation * rng.integers(3, size=(n, 1)))
    offsets, weights = rng.uniform(size=n) * unit**2, 0.5 / rng.integers(1, 50, n)
    queries = rng.permutation(n)[:150]
    costs = cdist(X[queries], X, "sqeuclidean") + offsets + offsets[queries, None]
    costs /= weights + weights[queries, None]
    rows = np.arange(len(queries))
    costs[rows, queries] = np.inf

    terms = make_terms(np.arange(n), offsets, weights)
    state = make_candidates(bound_points(X, terms, are_centres=True))
    found, least = refill_and_search(state, queries)
    assert_allclose([least, costs[rows, found]], [costs.min(axis=1)] * 2, 1e-12)
    for row, a in zip(costs, queries, strict=True):
        bounds, is_listed = np.full(n, state.radii[a]), state.lists.distances[a] < np.inf
        bounds[state.lists.indices[a, is_listed]] = state.lists.distances[a, is_listed]
        assert (bounds <= row * (1 + 1e-12)).all()
