from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances, haversine_distances

from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.kernels import ABSOLUTE, SQUARED
from skunsup._core.metrics.pairwise import prepare
from skunsup._core.metrics.params import fit_metric
from skunsup._core.neighbors import brute_force, direct
from skunsup._core.neighbors.brute_force import search_graph, search_matrix
from skunsup._core.neighbors.equal_rows import group_equal, row_keys
from skunsup._core.neighbors.search import approximate_nearest_others, nearest, nearest_others

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True, scope="module")
def index_small_tables_too():
    with mock.patch("skunsup._core.neighbors.search._SMALL_JOB", 0):
        yield


def search(X, k, metric="euclidean"):
    return nearest_others(prepare(X, fit_metric(metric, None, X)), k)


def off_diagonal(D):
    return D + np.diag(np.full(len(D), np.inf))


def assert_nearest(found, D):
    k = found.indices.shape[1]
    assert_allclose(found.distances, np.sort(D)[:, :k], rtol=1e-9)
    assert_allclose(found.distances, np.take_along_axis(D, found.indices, axis=1), rtol=1e-9)
    assert np.diff(np.sort(found.indices)).all()


@pytest.mark.parametrize("n_features", [1, 4, 7, 17, 33, 65])
@pytest.mark.parametrize(("n", "k"), [(2, 1), (7, 6), (31, 2), (32, 31), (33, 5), (250, 91)])
def test_search_matches_scipy_around_the_tile_sizes(rng, dtype, n, k, n_features):
    X = rng.standard_normal((n, n_features)).astype(dtype)
    assert_nearest(search(X, k), off_diagonal(cdist(X, X)))


@pytest.mark.parametrize(
    "distort",
    [
        pytest.param(lambda X: X + 1e12, id="offset"),
        pytest.param(lambda X: X * 1e140, id="huge"),
        pytest.param(lambda X: X * 1e-140, id="tiny"),
        pytest.param(lambda X: X * 1e-6 + 1e4 * (X[:, :1] > 0), id="two scales"),
        pytest.param(lambda X: X * np.resize([1e8, 1, 1, 1e-8], X.shape[1]), id="units"),
        pytest.param(lambda X: np.vstack([X, X[:1] * 1e40]), id="outlier"),
        pytest.param(np.round, id="ties"),
    ],
)
@pytest.mark.parametrize("n_features", [4, 5, 70])
def test_search_is_exact_where_float32_is_not(rng, distort, n_features):
    X = distort(rng.standard_normal((700, n_features)))
    assert_nearest(search(X, 10), off_diagonal(cdist(X, X)))


@pytest.mark.parametrize("n_features", [1, 4, 7, 17, 65])
def test_a_few_queries_find_what_many_do_even_under_ties(rng, dtype, n_features):
    X, Y = np.split((0.1 * rng.integers(3, size=(300, n_features))).astype(dtype), [40])
    metric = fit_metric("l2", None, Y)
    queries, reference = prepare(X, metric), prepare(Y, metric)
    many = nearest(queries, reference, 9)
    few = nearest(queries.take(slice(3)), reference, 9)
    assert_array_equal(few, [values[:3] for values in many])


@pytest.mark.parametrize("n_features", [3, 5, 70])
def test_queries_too_far_for_float32_still_find_their_neighbours(rng, n_features):
    Y = rng.standard_normal((50, n_features))
    X, metric = Y * np.geomspace(1, 1e100, 50)[:, None] + 1, fit_metric("l2", None, Y)
    found = nearest(prepare(X, metric), prepare(Y, metric), 5)
    assert_nearest(found, cdist(X, Y))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock", "canberra"])
def test_metrics_match_scipy(rng, monkeypatch, metric, container):
    monkeypatch.setattr(brute_force, "_TILE_COLUMNS", 128)
    X = rng.random((300, 30)) * (rng.random((300, 30)) < 0.5)
    assert_nearest(search(container(X), 9, metric), off_diagonal(cdist(X, X, metric)))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_with_no_direction_are_at_distance_one(rng, container):
    X = rng.standard_normal((20, 4))
    X[[3, 8]] = 0
    assert_nearest(search(container(X), 15, "cosine"), off_diagonal(cosine_distances(X)))


def test_haversine_matches_scikit_learn_across_the_date_line_and_the_poles(rng, dtype):
    X = rng.uniform([-np.pi / 2, -np.pi], [np.pi / 2, np.pi], (300, 2)).astype(dtype)
    assert_nearest(search(X, 250, "haversine"), off_diagonal(haversine_distances(np.float64(X))))


def test_mahalanobis_matches_scipy_in_any_units(rng):
    X = rng.standard_normal((300, 5)) @ rng.standard_normal((5, 5))
    awkward = np.c_[(X + 1e3) * [1e-8, 1, 1e8, 1, 1], np.ones(300)]
    D = cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    assert_nearest(search(awkward, 9, "mahalanobis"), off_diagonal(D))
    with pytest.raises(ValueError, match="gives nan between the rows"):
        nearest_others(prepare(X, fit_metric("mahalanobis", {"VI": -np.eye(5)}, X)), 9)


def test_precomputed_distances_are_searched_dense_or_sparse(rng):
    D, rows = rng.random((300, 300)), np.arange(300)
    assert_nearest(search_matrix(D, rows, rows, 7, rows), off_diagonal(D))
    assert_nearest(search_graph(sparse.csr_array(D * (D < 0.2)), 7, rows), off_diagonal(D))


def test_a_short_row_of_a_graph_is_padded_with_infinity():
    graph, rows = sparse.csr_array([[0, 2.0, 0], [2, 0, 1], [0, 1, 0]]), np.arange(3)
    found = search_graph(graph, 2, rows)
    assert_array_equal(np.sort(found.distances), [[2, np.inf], [1, 2], [1, np.inf]])


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(lambda rng: rng.standard_normal((2000, 30)), id="no structure"),
        pytest.param(lambda rng: rng.random((2000, 2)).repeat(3, 1) + 1e9, id="plane"),
        pytest.param(lambda rng: rng.standard_cauchy((2000, 5)) * 1e-140, id="outliers"),
        pytest.param(lambda rng: rng.normal(rng.normal(0, 9, (200, 9)).repeat(10, 0)), id="clumps"),
    ],
)
def test_approximate_search_has_the_recall_that_is_asked(rng, draw):
    X = draw(rng)
    points, D = prepare(X, fit_metric("l2", None, X)), off_diagonal(cdist(X, X))
    found = approximate_nearest_others(points, 30, 0.9, lambda X: X[::45], np.random.RandomState(0))
    assert_allclose(found.distances, np.take_along_axis(D, found.indices, axis=1))
    assert np.diff(np.sort(found.indices)).all()
    assert 0.88 < np.mean(found.distances <= np.sort(D)[:, 29:30] * (1 + 1e-12)) < 0.99


@given(st.integers(0, 2**31), st.integers(2, 400), st.integers(1, 20), st.integers(1, 30))
def test_ties_go_to_the_first_row(seed, n, n_features, k):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(n, n_features)) + 9 * rng.integers(4, size=(n, 1))
    expected = off_diagonal(cdist(X, X)).argsort(kind="stable")[:, : min(k, n - 1)]
    for table in X, sparse.csr_array(X):
        assert_array_equal(search(table, min(k, n - 1)).indices, expected)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_equal_rows_are_grouped_in_order_of_appearance(rng, container):
    X = rng.integers(-1, 2, size=(200, 4)) * rng.choice([-1.0, 1.0], (200, 4))
    distinct, groups = group_equal(row_keys(LocalRows(container(X))))
    first = (cdist(X, X) == 0).argmax(axis=1)
    assert_array_equal(distinct, np.unique(first))
    assert_array_equal(distinct[groups], first)


@given(st.integers(0, 999), st.integers(1, 90), st.integers(1, 20), st.integers(1, 90))
def test_a_direct_search_of_sorted_chunks_matches_numpy(seed, n, n_features, k):
    rng, k = np.random.default_rng(seed), min(k, n)
    X, Y = (np.sort(rng.integers(9, size=(m, n_features)), axis=0) / 4 for m in (19, n))
    skip = rng.integers(-1, n, 19) if k < n else np.full(19, -1)
    for kind, metric in (SQUARED, "sqeuclidean"), (ABSOLUTE, "cityblock"):
        D = np.where(np.arange(n) == skip[:, None], np.inf, cdist(X, Y, metric))
        with mock.patch.object(direct, "_CHUNK", 25):
            found = direct.search_directly(X, Y, k, skip, kind, None)
        assert_array_equal(found.indices, np.argsort(D, kind="stable")[:, :k])
        assert_array_equal(found.distances, np.sort(D)[:, :k])


@pytest.mark.parametrize("n_features", [3, 60])
def test_a_direct_search_agrees_with_an_index_to_the_bit(rng, dtype, n_features):
    X = rng.standard_normal((300, n_features)).round(1).astype(dtype)
    found = direct.search_directly(X, X, 9, np.arange(300), SQUARED, None)
    assert_array_equal(found, search(X, 9, "sqeuclidean"))
