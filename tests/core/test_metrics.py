from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from skunsup._core.metrics.mixed_columns import describe_columns, encode_columns
from skunsup._core.metrics.pairwise import distances, prepare
from skunsup._core.metrics.params import fit_metric
from skunsup._core.metrics.precomputed import check_distance_matrix

TUNED = ["euclidean", "sqeuclidean", "cityblock", "cosine", "correlation", "hamming"]
containers = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def measured(X, Y, name, params=None):
    metric = fit_metric(name, params, Y)
    return distances(prepare(X, metric), prepare(Y, metric))


def holey(rng, *shape):
    X = rng.uniform(size=shape) * (rng.uniform(size=shape) < 0.6)
    X[:, 0] += 0.1
    return X


@pytest.mark.kernels
@containers
@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 3), (5, 17, 9), (7, 16, 4), (49, 33, 20)])
def test_tuned_metrics_match_scipy(rng, container, name, n, m, d):
    X, Y = holey(rng, n, d), holey(rng, m, d)
    for first in X, container(X):
        assert_allclose(measured(first, container(Y), name), cdist(X, Y, name), 1e-10, 1e-14)


@containers
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize(
    ("name", "params"),
    [
        *[(name, {}) for name in ("l1", "l2", "canberra", "dice", "jaccard", "nan_euclidean")],
        *[(name, {}) for name in ("seuclidean", "mahalanobis", "hamming", "braycurtis")],
        *[("minkowski", {"p": p}) for p in (1, 2, 3, np.inf)],
        *[("minkowski", {"p": p, "w": np.arange(6.0)}) for p in (1, 2, 3)],
        (lambda x, y, power: np.abs(x - y).max() ** power, {"power": 2}),
    ],
)
def test_other_metrics_match_scikit_learn(rng, container, name, params):
    X = holey(rng, 20, 6)
    expected = pairwise_distances(X, metric=name, **params)
    assert_allclose(measured(container(X), container(X), name, params), expected, 1e-9, 1e-7)


@containers
@pytest.mark.parametrize("name", ["euclidean", "cityblock"])
def test_small_distances_survive_a_large_offset(rng, container, name):
    X = rng.normal(size=(20, 5)) + 1e9
    assert_allclose(measured(container(X), container(X), name), cdist(X, X, name), 1e-12)


@containers
@pytest.mark.parametrize(("name", "value"), [("cosine", 0.0), ("correlation", 0.1)])
def test_rows_with_no_direction_are_at_distance_one(rng, container, name, value):
    X = holey(rng, 8, 7)
    X[:2] = value
    D = measured(container(X), container(X), name)
    assert (D[:2] == 1).all()
    assert (D[:, :2] == 1).all()


@containers
@pytest.mark.parametrize("name", ["jaccard", "dice", "braycurtis", "sokalsneath"])
def test_two_empty_rows_are_at_distance_zero(container, name):
    X = container(np.array([[0.0, 0], [0, 0], [1, 1]]))
    assert_allclose(measured(X, X, name), [[0, 0, 1], [0, 0, 1], [1, 1, 0]])


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_estimated_metrics_ignore_units_and_constant_columns(rng, name):
    X = rng.normal(size=(30, 3))
    awkward = np.c_[X * [1e-8, 1, 1e8], np.full(30, 0.1)]
    assert_allclose(measured(awkward, awkward, name), squareform(pdist(X, name)), 1e-9)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("cosine", {"p": 3}, "takes no 'p'"),
        ("minkowski", {"p": -1}, "holds -1.0. It must be positive"),
        ("seuclidean", {"V": [1, 2]}, r"has shape \(2,\)"),
        ("haversine", None, "needs 2 columns"),
        (lambda x, y: np.nan, None, "gives nan between the rows"),
        (lambda x, y: -1.0, None, "gives -1.0 between the rows"),
    ],
)
def test_wrong_metrics_are_refused(rng, name, params, message):
    X = rng.normal(size=(5, 3))
    with pytest.raises(ValueError, match=message):
        measured(X, X, name, params)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    ("where", "message"), [((3, 290), "not symmetric"), ((4, 4), "diagonal"), ((0, 1), "Negative")]
)
def test_precomputed_faults_pass_only_as_rounding(rng, unit, where, message):
    X = rng.normal(size=(300, 3))
    X[1] = X[0]
    D, sign = squareform(pdist(X)) * unit, -1 if message == "Negative" else 1
    D[where] += sign * 4e-16 * unit
    check_distance_matrix(D)
    D[where] += sign * 0.01 * unit
    with pytest.raises(ValueError, match=message):
        check_distance_matrix(D)


@pytest.mark.parametrize(("n", "k"), [(20, 4), (60, 14), (60, 35), (700, 5), (700, 400)])
@pytest.mark.parametrize("n_features", [2, 40])
def test_a_graph_that_was_made_dense_is_refused(rng, n, k, n_features):
    X = rng.normal(size=(n, n_features)) + 3 * rng.integers(3, size=(n, 1))
    nearest = kneighbors_graph(X, k, mode="distance")
    within = radius_neighbors_graph(X, np.quantile(pdist(X), k / n), mode="distance")
    repeated = kneighbors_graph(X[np.arange(n) // 2], k, mode="distance")
    for graph in nearest, nearest.maximum(nearest.T), within, repeated.maximum(repeated.T):
        with pytest.raises(ValueError, match="distances between different rows are 0"):
            check_distance_matrix(graph.toarray())


@pytest.mark.parametrize("n", [8, 60, 500])
def test_true_zeros_are_accepted(rng, n):
    X = rng.normal(size=(n, 3))
    answers = np.where(rng.random((n, 4)) < 0.15, np.nan, rng.integers(3, size=(n, 4)))
    answers[:, 0] = rng.integers(2, size=n)
    for D in [
        np.zeros((n, n)),
        squareform(pdist(X[rng.choice(3, n, p=[0.9, 0.05, 0.05])])),
        squareform(pdist(X > 1.3, "jaccard")),
        squareform(pdist(X) // 1),
        squareform(np.maximum(pdist(X) - 1, 0)),
        pairwise_distances(answers, metric="nan_euclidean").round(6),
    ]:
        check_distance_matrix(D)


@pytest.mark.parametrize("offset", [0, 100])
def test_float32_rounding_is_accepted_in_either_type(rng, dtype, offset):
    D = 1 - cosine_similarity(np.float32(rng.normal(offset, size=(100, 300)))).astype(dtype)
    assert D.min() < 0
    check_distance_matrix(D)


def test_estimated_metrics_ignore_what_is_only_rounding(rng, dtype):
    X = rng.normal(300, 1, size=(50, 3))
    dependent = np.c_[X, X.sum(axis=1)].astype(dtype)
    expected = squareform(pdist(X, "mahalanobis"))
    assert_allclose(measured(dependent, dependent, "mahalanobis"), expected, atol=1e-3)
    shares = rng.dirichlet(np.ones(7), 50).astype(dtype)
    with_total = np.c_[shares, shares.sum(axis=1)]
    assert np.ptp(with_total[:, -1]) > 0
    expected = squareform(pdist(np.float64(shares), "seuclidean"))
    assert_allclose(measured(with_total, with_total, "seuclidean"), expected, atol=1e-5)


def test_a_covariance_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"1,000,000 columns needs .* DeflationPCA"):
        fit_metric("mahalanobis", None, sparse.eye_array(3, 10**6, format="csr"))


@containers
def test_spearman_matches_scipy_under_ties_and_signs(rng, container):
    X = rng.integers(-3, 4, size=(20, 12)) * (rng.random((20, 12)) < rng.uniform(0.5, 2, (20, 1)))
    expected = 1 - spearmanr(X, axis=1).statistic
    assert_allclose(measured(container(X), container(X), "spearman"), expected, atol=1e-14)
    assert_allclose(measured(X, container(X), "spearman"), expected, atol=1e-14)


@pytest.mark.kernels
@pytest.mark.parametrize("n_features", [1, 31, 32, 33, 200])
@pytest.mark.parametrize("name", ["jaccard", "dice"])
def test_dense_sets_of_any_width_match_scipy(rng, name, n_features):
    X = rng.uniform(size=(37, n_features)) < 0.6
    X[:, -1] = True
    assert_allclose(measured(X[:7], np.asfortranarray(X), name), cdist(X[:7], X, name))


@pytest.mark.kernels
@pytest.mark.parametrize(("i", "j"), [(0, 1), (3, 130), (130, 129), (64, 63), (127, 5)])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_one_wrong_distance_is_found_wherever_it_is(rng, dtype, layout, i, j):
    D = layout(squareform(pdist(rng.normal(size=(131, 3)))), dtype)
    check_distance_matrix(D)
    D[i, j] += 1
    with pytest.raises(ValueError, match=rf"not symmetric.*X\[{i}, {j}\] is {D[i, j]:.6g}"):
        check_distance_matrix(D)
    D[i, j] = D[j, i] = -1
    with pytest.raises(ValueError, match="Negative values"):
        check_distance_matrix(D)


def gower(X, training, **params):
    params |= describe_columns(training)
    tables = (np.asarray(encode_columns(table, params)) for table in (X, training))
    return measured(*tables, "gower", params)


MIXED = {
    "mass": [1.0, 3.0, None, 5.0],
    "colour": ["red", None, "blue", "red"],
    "smokes": [False, False, True, None],
    "size": ["small", "huge", "large", None],
    "zone": [7, 9, 30, 9],
}
SIZES = ["tiny", "small", "medium", "large", "huge"]
# Mass has the range 4, and size the range 3. Zones are categories. Two non-smokers do not count.
BY_HAND = [(1 / 2 + 1 + 1) / 3, (1 + 1 + 2 / 3 + 1) / 4, 2 / 3, (1 + 1 / 3 + 1) / 3, 1 / 4, 1]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_gower_follows_daisys_rules_for_each_kind_of_column(library):
    lib = pytest.importorskip(library)
    if library == "pandas":
        types = {"size": lib.CategoricalDtype(SIZES, ordered=True), "zone": "category"}
        frame = lib.DataFrame(MIXED).astype(types)
    else:
        frame = lib.DataFrame(MIXED).cast({"size": lib.Enum(SIZES), "zone": lib.String})
    assert_allclose(gower(frame, frame), squareform(BY_HAND))


def test_gower_of_new_rows_uses_the_training_ranges_and_weights():
    training = [[0, "a"], [10, "b"], [None, None]]
    D = gower([[30, "c"], [5, "b"]], training, w=[1, 3])
    assert_allclose(D, [[(3 + 3) / 4, (2 + 3) / 4, 1], [(0.5 + 3) / 4, 0.5 / 4, 1]])
    with pytest.raises(ValueError, match="Column 0 of X was interval in fit"):
        gower([["a", 0]], training)


@containers
def test_gower_of_numbers_and_of_booleans_matches_scipy(rng, container):
    X = holey(rng, 37, 5) * [1e-9, 1, 1, 1e9, 0]
    expected = cdist(X, X, "cityblock", w=np.r_[1 / np.ptp(X[:, :4], axis=0), 0] / 5)
    assert_allclose(measured(container(X), container(X), "gower"), expected)
    assert_allclose(gower(X > 0.7, X > 0.7), cdist(X > 0.7, X > 0.7, "jaccard"))


def test_gower_takes_times_in_any_unit():
    days = np.array(["2020-01-01", "2020-01-03", "NaT", "2020-01-09"], "M8[s]")
    frames = [
        pytest.importorskip("pandas").DataFrame({"day": d}) for d in (days, days.astype("M8[ns]"))
    ]
    assert_allclose(gower(*frames)[0], [0, 0.25, 1, 1])


def test_gower_takes_times_that_are_objects():
    pd = pytest.importorskip("pandas")
    days = pd.Series(pd.to_datetime(["2020-01-01", "2020-01-03", None, "2020-01-09"]))
    zoned, hours = days.dt.tz_localize("Asia/Tokyo"), days[0] + (days - days[0]) / 24
    for column in days, days.dt.date, days.dt.to_period("D"), days - days[0], zoned, hours.dt.time:
        frame = pd.DataFrame({"time": column, "text": "a"})
        for X, training in product([frame, frame.to_numpy()], repeat=2):
            assert_allclose(gower(X, training)[0], [0, 0.125, 0, 0.5])
    ordered = days.astype(pd.CategoricalDtype(days.dropna(), ordered=True)).to_frame()
    assert_allclose(gower(ordered, ordered)[0], [0, 0.5, 1, 1])
