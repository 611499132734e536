import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from skunsup import LloydKMeans
from skunsup._core.data.blocks import as_block
from skunsup._core.neighbors.screen import frame_around
from skunsup._kmeans import bounded
from skunsup._kmeans import transport as flow
from skunsup._kmeans.size_bounds import SizeBounds
from skunsup._kmeans.transport import Transport


def best_labels(costs, least, most):
    """Each cluster has `most` seats. Stand-ins fill the spare ones, but not the first `least`."""
    n_rows, k = costs.shape
    stand_ins = np.tile(np.where(np.arange(most) < least, np.inf, 0), (k * most - n_rows, k))
    return linear_sum_assignment(np.r_[costs.repeat(most, axis=1), stand_ins])[1][:n_rows] // most


def assert_optimal(X, centres, labels, prices, least, most):
    costs, rows = cdist(X, centres, "sqeuclidean"), np.arange(len(X))
    sizes = np.bincount(labels, minlength=len(centres))
    assert least <= sizes.min() <= sizes.max() <= most
    best = costs[rows, best_labels(costs, least, most)].sum()
    assert costs[rows, labels].sum() == pytest.approx(best, rel=1e-11)
    priced = costs + prices
    assert (priced[rows, labels] <= priced.min(axis=1) + 1e-12 * costs.max()).all()


@pytest.fixture
def uneven():
    return make_blobs([250, 90, 40, 20], n_features=4, random_state=0)[0]


@settings(max_examples=150)
@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 3, 60]),
    st.integers(1, 40),
    st.tuples(st.integers(0, 4), st.integers(0, 4)),
    st.sampled_from(["smooth", "ties", "outlier"]),
    st.sampled_from([0, 1, 100]),
)
def test_the_assignment_is_optimal_from_any_prices(seed, p, k, slack, kind, price_range):
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(rng.integers(k, 200), p))
    X = X.round() if kind == "ties" else X
    X[0] *= 1000 if kind == "outlier" else 1
    centres, prices = X[rng.choice(len(X), k)], price_range * rng.normal(size=k)
    bounds = SizeBounds(max(len(X) // k - slack[0], 1), -(-len(X) // k) + slack[1])
    frame = frame_around(centres, X.dtype, False, X.max())
    transport = Transport(as_block(X), centres, frame, prices, bounds)
    assert_optimal(X, centres, transport.labels, transport.central_prices(), *bounds)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_given_start_takes_the_textbooks_steps():
    X = np.random.default_rng(0).exponential(size=(640, 3))  # Enough for prices from a sample.
    centres = X[:3]
    for _ in range(3):
        labels = best_labels(cdist(X, centres, "sqeuclidean"), 200, 220)
        centres = np.array([X[labels == k].mean(axis=0) for k in range(3)])
    model = LloydKMeans(3, init=X[:3], min_size=200, max_size=220, max_iter=3, tol=0).fit(X)
    assert_allclose(model.cluster_centers_, centres)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize(("least", "most"), [(100, 100), (70, None), (None, 130)])
def test_predict_gives_the_optimal_labels(uneven, metric, container, least, most):
    X = container(uneven)
    model = LloydKMeans(4, min_size=least, max_size=most, metric=metric, random_state=0).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.cluster_sizes_, np.sort(np.bincount(model.labels_))[::-1])
    points = normalize(uneven) if metric == "cosine" else uneven
    costs = cdist(points, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, best_labels(costs, least or 1, most or 190))
    assert_array_equal(model.labels_, (costs + model.prices_).argmin(axis=1))
    inertia = costs[np.arange(400), model.labels_].sum() / (1 + (metric == "cosine"))
    assert model.inertia_ == pytest.approx(inertia, rel=1e-5)


def test_weights_move_the_centres_and_sizes_count_rows(uneven):
    weights = np.random.default_rng(0).integers(0, 5, 400)
    model = LloydKMeans(4, max_size=100, tol=0, random_state=0)
    labels = model.fit_predict(uneven, sample_weight=weights)
    assert_array_equal(np.bincount(labels), 100)
    assert_array_equal(model.predict(uneven), labels)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, weights))
    means = [np.average(uneven[labels == k], 0, weights[labels == k]) for k in range(4)]
    assert_allclose(model.cluster_centers_, means)


def test_a_far_start_takes_fewer_paths_than_it_misplaces_rows(monkeypatch):
    X, paths, augment = np.random.default_rng(0).exponential(size=(20_000, 2)), [], flow._augment

    def counted(X, transfers, network, *args):
        paths.append(network.excess.clip(0).sum())
        augment(X, transfers, network, *args)

    monkeypatch.setattr(flow, "_augment", counted)
    frame = frame_around(X[:10], X.dtype, False, X.max())
    found = Transport(as_block(X), X[:10], frame, np.zeros(10), SizeBounds(2000, 2000))
    costs = cdist(X, X[:10], "sqeuclidean")
    assert sum(paths) < (np.bincount(costs.argmin(axis=1)) - 2000).clip(0).sum() / 5
    assert_array_equal(np.bincount(found.labels), 2000)
    costs += found.prices
    assert_allclose(costs[np.arange(len(X)), found.labels], costs.min(axis=1), atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_steps_on_the_edges_alone_end_at_a_fixed_point_of_all_rows(monkeypatch, container):
    rng, sizes = np.random.default_rng(0), []
    X, weights = rng.standard_normal((3000, 3)), rng.integers(0, 3, 3000)
    monkeypatch.setattr(
        bounded, "Transport", lambda X, *args: sizes.append(X.shape[0]) or Transport(X, *args)
    )
    model = LloydKMeans(6, max_size=500, tol=0, refine=False, random_state=0)
    labels = model.fit_predict(container(X))
    assert sizes.count(750) > sizes.count(3000)
    assert_allclose(model.cluster_centers_, [X[labels == k].mean(axis=0) for k in range(6)])
    assert_array_equal(np.bincount(model.fit_predict(X, sample_weight=weights)), 500)
    assert_array_equal(model.predict(X), model.labels_)


def test_bounds_that_do_not_bind_change_nothing():
    X = np.random.default_rng(0).random((2000, 3))  # It has many local minima.
    free = LloydKMeans(9, tol=0, random_state=0).fit(X)
    loose = LloydKMeans(9, min_size=2, max_size=1999, tol=0, random_state=0).fit(X)
    assert_array_equal(loose.labels_, free.labels_)
    assert_array_equal(loose.prices_, 0)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-100), (0, 1e100)])
def test_offsets_and_units_change_no_label(uneven, offset, unit):
    model = LloydKMeans(4, max_size=110, random_state=0)
    expected, X = model.fit_predict(uneven), uneven * unit + offset
    assert_array_equal(model.fit_predict(X), expected)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("distinct", [[[1, 2]], [[0, 0], [1, 0], [1, 0], [5, 5]]])
def test_copies_are_split_to_meet_the_bounds(distinct, metric):
    X = np.tile(np.array(distinct, float), (1200 // len(distinct), 1))
    model = LloydKMeans(5, max_size=240, metric=metric, tol=0, random_state=0).fit(X)
    assert_array_equal(np.bincount(model.labels_), 240)
    assert np.isfinite(model.prices_).all()


def test_rounding_in_sparse_means_does_not_keep_copies_moving():
    X, weights = np.full((400, 2), 0.3), np.random.default_rng(0).random(400)
    model = LloydKMeans(10, max_size=40, tol=0, random_state=0)
    assert model.fit(sparse.csr_array(X), sample_weight=weights).n_iter_ < 3


def test_a_memory_map_gives_the_same_fit(uneven, tmp_path):
    np.save(tmp_path / "X.npy", uneven)
    model, mapped = LloydKMeans(4, min_size=90, random_state=0), np.load(tmp_path / "X.npy", "r")
    assert_array_equal(model.fit_predict(mapped), model.fit_predict(uneven))


def test_a_dask_array_can_be_predicted_but_not_fitted(uneven):
    chunked = pytest.importorskip("dask.array").from_array(uneven, chunks=(150, 4))
    model = LloydKMeans(4, min_size=90, random_state=0).fit(uneven)
    assert_array_equal(model.predict(chunked).compute(), model.labels_)
    with pytest.raises(ValueError, match=r"X is a Dask array. Pass X.compute\(\)"):
        model.fit(chunked)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (
            {"min_size": 134},
            "3 clusters of min_size=134 need 402 rows, but X has 400.* 133 or less",
        ),
        (
            {"max_size": 133},
            "3 clusters of max_size=133 hold 399 rows, but X has 400.* 134 or more",
        ),
        ({"min_size": 9, "max_size": 8}, "min_size=9 is more than max_size=8"),
        ({"min_size": 9, "n_clusters": "auto"}, "Give n_clusters a number"),
    ],
)
def test_bounds_that_cannot_be_met_are_refused(uneven, params, message):
    with pytest.raises(ValueError, match=message):
        LloydKMeans(**{"n_clusters": 3} | params).fit(uneven)


def test_a_stream_takes_no_bounds_and_drops_the_prices(uneven):
    model = LloydKMeans(4, max_size=100, random_state=0).fit(uneven)
    with pytest.raises(ValueError, match=r"partial_fit sees only a batch\. Call fit"):
        model.partial_fit(uneven)
    model.set_params(max_size=None).partial_fit(uneven)
    assert_array_equal(model.predict(uneven), model.labels_)


def test_too_many_pairs_of_clusters_are_refused_at_once():
    with pytest.raises(MemoryError, match="Bounding the sizes of 500,000 clusters"):
        LloydKMeans(500_000, max_size=2).fit(np.arange(1e6)[:, None])


def test_the_bounds_hold_at_max_iter(uneven):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = LloydKMeans(4, init=uneven[:4], max_size=100, max_iter=1).fit(uneven)
    assert_optimal(uneven, model.cluster_centers_, model.labels_, model.prices_, 100, 100)


def test_a_pickle_keeps_its_prices_and_an_older_one_gets_zeros(uneven):
    model = LloydKMeans(4, max_size=100, random_state=0).fit(uneven)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(uneven), model.labels_)
    state, old = model.__getstate__(), LloydKMeans.__new__(LloydKMeans)
    old.__setstate__({k: state[k] for k in state.keys() - {"prices_", "min_size", "max_size"}})
    assert_array_equal(old.prices_, np.zeros(4))
    assert old.max_size is None


def test_new_rows_are_checked(uneven):
    model = LloydKMeans(4, max_size=100, random_state=0).fit(uneven)
    with pytest.raises(ValueError, match="NaN"):
        model.predict([[0, np.nan, 0, 0]])


@pytest.mark.parametrize("refine", [False, True])
def test_weighted_steps_that_wander_end_at_their_least_inertia(monkeypatch, refine):
    rng, inertias = np.random.default_rng(0), []
    X, weights = rng.standard_normal((600, 2)), np.exp(8 * rng.standard_normal(600))

    def recorded(X, centres, *args):
        transport = Transport(X, centres, *args)
        inertias.append(weights @ np.square(X - centres[transport.labels]).sum(axis=1))
        return transport

    monkeypatch.setattr(bounded, "Transport", recorded)
    model = LloydKMeans(30, init=X[:30], refine=refine, max_size=20, tol=0, random_state=0)
    model.fit(X, sample_weight=weights)
    assert model.inertia_ == pytest.approx(min(inertias))
    assert model.inertia_ < inertias[-2]
    assert_optimal(X, model.cluster_centers_, model.labels_, model.prices_, 20, 20)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_no_sample_is_taken_to_price_copies(monkeypatch, container):
    X, sizes = np.r_[np.zeros((500, 2)), np.random.default_rng(0).normal(5, size=(100, 2))], []
    search = flow.cheapest_with_margins
    monkeypatch.setattr(
        flow, "cheapest_with_margins", lambda X, *args: sizes.append(X.shape[0]) or search(X, *args)
    )
    centres, frame = X[-3:] * [[0.1], [0.2], [1]], frame_around(X, X.dtype, True)
    found = Transport(as_block(container(X)), centres, frame, np.zeros(3), SizeBounds(1, 300))
    assert sizes == [600]
    assert_optimal(X, centres, found.labels, found.prices, 1, 300)
    # The hub has the excess, so no cluster has rows to compare.
    centres, X = X[-3:] * [[1], [1], [9]], X + np.random.default_rng(0).random(X.shape)
    found = Transport(as_block(container(X)), centres, frame, np.zeros(3), SizeBounds(150, 600))
    assert_optimal(X, centres, found.labels, found.prices, 150, 600)


def test_weighted_steps_do_not_end_far_above_their_start():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, weights = rng.standard_normal((24, 2)), np.exp(8 * rng.standard_normal(24))
        start = X[weights.argsort()[-6:]]
        costs = cdist(X, start, "sqeuclidean")
        first = weights @ costs[np.arange(24), best_labels(costs, 4, 4)]
        model = LloydKMeans(6, init=start, max_size=4).fit(X, sample_weight=weights)
        assert model.inertia_ <= 2 * first
