import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import normalize

from skunsup import LloydKMeans
from skunsup._core.base.validation import training_rows
from skunsup._core.data.rows import LocalRows
from skunsup._kmeans import sampling
from skunsup._kmeans.driver import kmeans
from skunsup._kmeans.weighted_rows import weigh
from skunsup.datasets import load_usarrests

STARTS = ["k-means++", "random", "random-partition"]


@pytest.fixture
def blobs():
    return make_blobs(300, centers=[[0, 0], [4, 0], [0, 4]], cluster_std=0.3, random_state=0)


@given(
    st.integers(0, 2**31), st.integers(1, 40), st.integers(2, 70), st.sampled_from([0, 1e-4, 1e-2])
)
def test_a_given_start_takes_scikit_learns_steps(seed, p, k, tol):
    X = np.random.default_rng(seed).standard_normal((600, p))
    ours, theirs = (cls(k, init=X[:k], tol=tol).fit(X) for cls in (LloydKMeans, KMeans))
    if ours.inertia_ > X.var(axis=0).sum() * len(X) / 500:  # Else `tol` is stricter on purpose.
        assert ours.n_iter_ == theirs.n_iter_
        assert_array_equal(ours.labels_, theirs.labels_)
        assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.inertia_ <= theirs.inertia_ * (1 + 1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(st.integers(0, 2**31), st.sampled_from(STARTS))
def test_inertia_never_rises(seed, init):
    X = np.random.default_rng(seed).exponential(size=(300, 3))
    options = {"init": init, "n_init": 1, "random_state": seed}
    models = [LloydKMeans(9, max_iter=n, refine=False, **options) for n in (1, 2, 3, 5, 300)]
    inertias = [
        model.fit(X).inertia_ for model in [*models, LloydKMeans(9, refine=True, **options)]
    ]
    if init == "k-means++":  # A long run takes momentum, so it is not the short ones continued.
        assert (np.diff(inertias[:4]) <= 1e-9).all()
        del inertias[1:4]
    assert (np.diff(inertias) <= 1e-9).all()


def test_momentum_ends_where_lloyd_would_stop_and_sooner(rng):
    X, n_iters = rng.standard_normal((4000, 6)), []
    for seed in range(5):
        data = weigh(training_rows(LloydKMeans(), X))
        plain, accelerated = (
            kmeans(data, X[seed:][:9], max_iter=999, tol=0, accelerate=h) for h in (0, 1)
        )
        again = KMeans(9, init=accelerated.centres, tol=0).fit(X)
        assert_allclose(again.cluster_centers_, accelerated.centres, atol=1e-12)
        assert accelerated.inertia < 1.02 * plain.inertia  # They may end in different minima.
        n_iters.append([plain.n_iter, accelerated.n_iter])
    plain_total, accelerated_total = np.sum(n_iters, axis=0)
    assert accelerated_total < 0.7 * plain_total


def test_usarrests_reaches_rs_inertias(oracles):
    X = load_usarrests().data
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    for k, inertia in pd.read_csv(oracles / "usarrests_kmeans.csv").to_numpy()[:, :2]:
        model = LloydKMeans(int(k), init="random-partition", n_init=50, refine=True, random_state=0)
        # R also moves single rows (Hartigan-Wong), which gains a little where clusters are tiny.
        assert model.fit(X).inertia_ == pytest.approx(inertia, rel=1e-9 if k <= 4 else 0.04)


@pytest.mark.parametrize("init", STARTS)
@pytest.mark.parametrize("n", [40, 6000])  # Seeded from all rows, and from a sample.
def test_weights_are_copies_in_any_order(rng, init, n):
    X, weights = rng.standard_normal((n, 3)), rng.integers(0, 5, n)
    X[weights == 0] += 1e9
    model = LloydKMeans(6, init=init, n_init=2, random_state=0)
    expected = model.fit(rng.permutation(X.repeat(weights, axis=0))).cluster_centers_
    inertia, sizes = model.inertia_, model.cluster_sizes_
    assert_allclose(model.fit(X, sample_weight=weights).cluster_centers_, expected, atol=1e-9)
    assert model.inertia_ == pytest.approx(inertia)
    assert_array_equal(model.cluster_sizes_, sizes)


@pytest.mark.parametrize("max_sorted", [2**20, 10])
def test_seeding_finds_a_tiny_far_group_among_many_rows(rng, monkeypatch, max_sorted):
    monkeypatch.setattr(sampling, "MAX_SORTED", max_sorted)
    X = rng.standard_normal((100_000, 2))
    X[:50_000] += 2000
    X[:2] = 1000
    for seed in range(60):  # In a few, the rough seeds include the group.
        model = LloydKMeans(3, refine=False, random_state=seed).fit(X)
        assert_array_equal(model.cluster_sizes_, [50_000, 49_998, 2])


def test_draws_by_position_do_not_depend_on_the_blocks(rng, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SORTED", 10)
    masses, draws = rng.integers(0, 3, 1000) * (np.arange(1000) >= 100) * 1.0, []
    for block_rows in 1000, 48:
        rows = LocalRows(np.zeros((1000, 1))).recut(block_rows)
        draws.append(
            sampling.Sampler(rows, np.random.RandomState(0)).draw(
                rows.split(masses), int(masses.sum())
            )
        )
    assert_array_equal(draws, [np.arange(1000).repeat(masses.astype(int))] * 2)


def test_refinement_mends_a_start_that_lloyd_cannot(blobs):
    X, y = blobs
    start = [[0, -0.2], [0, -0.3], [2, 2]]
    assert adjusted_rand_score(y, LloydKMeans(3, init=start).fit_predict(X)) < 0.6
    assert adjusted_rand_score(y, LloydKMeans(3, init=start, refine=True).fit_predict(X)) == 1


def test_empty_documents_do_not_swallow_every_topic(rng):
    topics = rng.integers(0, 8, 1200)
    words = np.hstack(
        [rng.integers(0, 25, (1200, 6)) + 60 * topics[:, None], rng.integers(480, 4000, (1200, 12))]
    )
    X = sparse.csr_array((np.ones(words.size), (np.arange(1200).repeat(18), words.ravel())))
    X = sparse.vstack([normalize(X), sparse.csr_array((100, X.shape[1]))])
    labels = LloydKMeans(8, random_state=0).fit_predict(X)
    assert adjusted_rand_score(topics, labels[:1200]) > 0.8


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine_matches_a_plain_spherical_kmeans(rng, container):
    X = rng.standard_normal((200, 5)) * rng.exponential(size=(200, 1))
    X[-3:] = 0
    centres = normalize(X[:4])
    for _ in range(100):
        labels = cosine_distances(X, centres).argmin(axis=1)
        centres = normalize([normalize(X)[labels == k].sum(axis=0) for k in range(4)])
    model = LloydKMeans(4, init=X[:4], metric="cosine", tol=0).fit(container(X))
    assert_allclose(model.cluster_centers_, centres)
    assert_array_equal([model.labels_, model.predict(container(X))], [labels, labels])
    assert_array_equal(model.cluster_sizes_, np.bincount(labels))
    assert_allclose(model.transform(container(X)), cosine_distances(X, centres), atol=1e-12)
    assert model.inertia_ == pytest.approx(cosine_distances(X, centres).min(axis=1).sum())


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("method", ["predict", "transform"])
def test_cosine_checks_new_rows(rng, value, method):
    model = LloydKMeans(2, metric="cosine", random_state=0).fit(rng.random((20, 3)))
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        getattr(model, method)([[1, 2, 3], [0, value, 0]])


def test_partial_fit_keeps_running_means(rng, blobs):
    X, y = blobs
    model = LloydKMeans(3, init=[[0, 0], [4, 0], [0, 4]])
    for batch in np.array_split(X, 150):
        model.partial_fit(batch)
    assert_allclose(model.cluster_centers_, [X[y == k].mean(axis=0) for k in range(3)])
    assert_array_equal(model.cluster_sizes_, [100, 100, 100])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_rows", [4, 150])  # Few sparse rows are measured with no screen.
def test_partial_fit_takes_the_steps_of_numpy(rng, container, dtype, metric, n_rows):
    def seen(rows):
        return normalize(rows) if metric == "cosine" else rows

    centres = seen(rng.random((5, 61)).astype(dtype) / 4)
    model = LloydKMeans(5, init=centres.copy(), metric=metric)
    sums, sizes = np.zeros(centres.shape), np.zeros(5)
    for _ in range(6):
        X = (rng.random((n_rows, 61)) * (rng.random((n_rows, 61)) < 0.2)).astype(dtype)
        weights, rows = rng.integers(3, size=n_rows) + (np.arange(n_rows) == 0), seen(X)
        shares = np.eye(5)[cdist(rows, centres).argmin(axis=1)].T * weights
        sums, sizes = sums + shares @ rows, sizes + shares.sum(axis=1)
        centres[sizes > 0] = seen(sums[sizes > 0] / sizes[sizes > 0, None])
        model.partial_fit(container(X), sample_weight=weights)
        squares = cdist(rows, centres, "cosine" if metric == "cosine" else "sqeuclidean")
        assert_allclose(model.cluster_centers_, centres, rtol=1e-6, atol=1e-9)
        assert_array_equal(model.cluster_sizes_, sizes)
        assert_array_equal(model.labels_, squares.argmin(axis=1))
        assert model.inertia_ == pytest.approx(weights @ squares.min(axis=1), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_a_streams_given_start_is_scaled_in_float64(unit):
    X = np.float32([[3, 4], [-4, 3]]) * np.float32(unit)
    model = LloydKMeans(2, init=X, metric="cosine").partial_fit(X[:1])
    assert_allclose(model.cluster_centers_, [[0.6, 0.8], [-0.8, 0.6]], rtol=1e-6)


def test_a_centre_that_has_never_won_a_row_moves_to_a_far_one(container):
    model = LloydKMeans(2, random_state=0).partial_fit(container(np.ones((4, 2))))
    model.partial_fit(container(np.array([[1.0, 1], [1, 1], [9, 0]])))
    assert_allclose(model.cluster_centers_, [[1, 1], [9, 0]], atol=1e-12)


def test_partial_fit_finds_the_groups_of_a_sorted_stream():
    X, y = make_blobs(1200, 10, centers=6, shuffle=False, random_state=0)
    model = LloydKMeans(6, random_state=0)
    for batch in np.array_split(X, 24):
        model.partial_fit(batch)
    assert adjusted_rand_score(y, model.predict(X)) == 1


def test_a_large_offset_in_float32_changes_no_label(blobs):
    X = (blobs[0] + 1e5).astype(np.float32)
    model = LloydKMeans(3, random_state=0).fit(X)
    assert adjusted_rand_score(blobs[1], model.labels_) == 1
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_tight_groups_in_regions_far_apart(blobs, container):
    X, y = np.vstack([blobs[0], blobs[0] + 1e10]), np.r_[blobs[1], blobs[1] + 3]
    model = LloydKMeans(6, random_state=0).fit(container(X))
    assert adjusted_rand_score(y, model.labels_) == 1
    assert_allclose(model.transform(container(X)), cdist(X, model.cluster_centers_))


@pytest.mark.parametrize("far", [1e6, 1e18])
def test_a_far_outlier_neither_stops_lloyd_early_nor_spoils_the_sums(rng, far):
    X = np.vstack([rng.random((2000, 2)), [far, far]])
    model = LloydKMeans(6, init=X[:6]).fit(X)
    means = [X[model.labels_ == k].mean(axis=0) for k in range(6)]
    assert_allclose(model.cluster_centers_, means, atol=2e-3)


@pytest.mark.parametrize("init", STARTS)
def test_fewer_distinct_rows_than_clusters(rng, init):
    X = rng.standard_normal((3, 4)).repeat(10, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = LloydKMeans(5, init=init, random_state=0).fit(X)
    assert_array_equal(model.cluster_sizes_, [10, 10, 10, 0, 0])
    assert_array_equal(model.cluster_centers_[model.labels_], X)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("init", [*STARTS, np.full((30, 2), 9.0)])
def test_every_row_can_be_its_own_cluster(rng, init):
    assert LloydKMeans(30, init=init, random_state=0).fit(rng.random((30, 2))).inertia_ == 0


def test_running_out_of_iterations_warns(rng):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        LloydKMeans(20, max_iter=2, random_state=0).fit(rng.random((500, 2)))


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"n_clusters": 11}, None, "n_samples=10 should be >= n_clusters=11"),
        ({"init": np.ones((3, 2))}, None, "number of clusters 2"),
        ({"init": lambda X, k, random_state: X[:k, :1]}, None, "features of the data 2"),
        ({"init": [[0, np.nan], [1, 1]]}, None, "centers contain NaN"),
        ({}, np.ones(9), r"expected \(10,\)"),
        ({}, np.arange(10) - 1, "Negative values in sample_weight"),
        ({}, np.zeros(10), "sample_weight is zero"),
        ({"metric": "cosine"}, None, "none has a direction"),
    ],
)
def test_bad_input_is_refused_by_name(options, weights, message):
    with pytest.raises(ValueError, match=message):
        LloydKMeans(**{"n_clusters": 2, **options}).fit(np.zeros((10, 2)), sample_weight=weights)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rounding_does_not_make_copies_look_distinct(rng, metric):
    X = sparse.csr_array(rng.standard_normal((3, 4)).repeat(10, axis=0))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        assert LloydKMeans(5, metric=metric, random_state=0).fit(X).n_iter_ < 10


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine_centres_stop_trading_the_copies_of_one_row(container):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((10, 47))[rng.integers(0, 10, 36)]
        model = LloydKMeans(36, init=X, metric="cosine", tol=0)
        with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
            model.fit(container(X), sample_weight=np.exp(3 * rng.standard_normal(36)))


@pytest.mark.parametrize("value", [0.1, 1 / 3, 3e100])
def test_many_centres_on_a_constant_table(value):
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        assert LloydKMeans(70, random_state=0).fit(np.full((80, 17), value)).inertia_ == 0


def test_a_centre_is_relocated_from_any_distance(blobs):
    labels = LloydKMeans(3, init=[[1e18, 1e18], [0, 0], [4, 0]]).fit_predict(blobs[0])
    assert adjusted_rand_score(blobs[1], labels) == 1


def test_a_long_float32_stream_keeps_moving():
    model = LloydKMeans(1).partial_fit(np.full((1, 1), 1000, np.float32), sample_weight=1e6)
    for _ in range(500):
        model.partial_fit(np.full((10, 1), 1002, np.float32))
    assert model.cluster_centers_[0, 0] == pytest.approx(1000 + 2 * 5000 / 1_005_000, abs=1e-4)


def test_a_cosine_stream_equals_one_fit_even_with_empty_documents(blobs):
    X = blobs[0][blobs[1].argsort()]
    model = LloydKMeans(1, metric="cosine")
    for batch in *np.split(X, 10), np.zeros((2, 2)):
        model.partial_fit(batch)
    assert_allclose(model.cluster_centers_, LloydKMeans(1, metric="cosine").fit(X).cluster_centers_)
    assert_array_equal(model.cluster_sizes_, [302])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_few_rows_get_the_labels_that_they_get_among_many(dtype, metric):
    X = sparse.random_array((300, 501), density=0.02, random_state=0, format="csr", dtype=dtype)
    X = sparse.csr_array(X.multiply(np.arange(501) < 500))
    # With no word in common, a row is as far from every centre, but for rounding.
    new = sparse.vstack([sparse.eye_array(1, 501, k=500, dtype=dtype), X], "csr")
    for seed in range(10):
        model = LloydKMeans(8, metric=metric, random_state=seed).fit(X)
        for rows in new, new.toarray():
            assert_array_equal(model.predict(rows[:5]), model.predict(rows)[:5])
            assert_allclose(model.transform(rows[:5]), model.transform(rows)[:5], rtol=1e-4)


@pytest.mark.parametrize("init", STARTS)
def test_rows_midway_between_centres_get_the_label_that_predict_gives(container, init):
    for seed in range(150):
        X = np.random.default_rng(seed).integers(8, size=(12, 1)).astype(float)
        model = LloydKMeans(3, init=init, n_init=1, refine=False, random_state=seed)
        labels = model.fit_predict(container(X))
        assert_array_equal(model.predict(container(X)), labels)
        means = [X[labels == k].mean(axis=0) for k in range(3)]
        assert_allclose(model.cluster_centers_, means, atol=1e-12)
        assert (np.diff(model.cluster_sizes_) <= 0).all()


@pytest.mark.parametrize("far", [10, 20, 30])
def test_an_early_outlier_does_not_keep_a_centre_that_a_stream_needs(far):
    X, y = make_blobs(20_000, 10, centers=8, random_state=0)
    X[5] *= far
    model = LloydKMeans(8, random_state=0)
    for batch in np.array_split(X, 200):
        model.partial_fit(batch)
    assert adjusted_rand_score(y, model.predict(X)) > 0.99


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_centres_too_large_for_memory_are_refused_at_once(method):
    X = sparse.eye_array(1000, 10**9, format="csr")
    with pytest.raises(MemoryError, match=r"1,000 centres of 1,000,000,000 .* Lower n_clusters"):
        getattr(LloydKMeans(1000), method)(X)


@given(st.integers(0, 2**31))
@settings(max_examples=8)
def test_optimistic_bounds_end_at_a_fixed_point_of_lloyd(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1500, 4)) @ rng.standard_normal((4, 400))  # They miss most here.
    model = LloydKMeans(70, tol=0, random_state=seed).fit(X)
    squares = cdist(X, model.cluster_centers_, "sqeuclidean")
    assert_array_equal(model.labels_, squares.argmin(axis=1))
    assert_allclose(model.cluster_centers_, [X[model.labels_ == k].mean(axis=0) for k in range(70)])
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 4])
def test_a_short_run_on_wide_rows_still_has_exact_labels(rng, max_iter):
    X = rng.standard_normal((1500, 4)) @ rng.standard_normal((4, 400))
    model = LloydKMeans(70, max_iter=max_iter, random_state=0).fit(X)
    assert model.n_iter_ == max_iter
    assert_array_equal(model.labels_, cdist(X, model.cluster_centers_).argmin(axis=1))
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=70))


def test_a_series_of_weights_is_matched_by_its_index(rng, blobs):
    frame, weights = pd.DataFrame(blobs[0]), pd.Series(rng.exponential(size=300))
    shuffled = weights.sample(frac=1, random_state=0)
    for method in "fit", "partial_fit":
        ours, expected = (
            getattr(LloydKMeans(3, random_state=0), method)(frame, sample_weight=given)
            for given in (shuffled, weights.to_numpy())
        )
        assert_array_equal(ours.cluster_sizes_, expected.cluster_sizes_)
    assert ours.score(frame, sample_weight=shuffled) == ours.score(frame, sample_weight=weights)


def test_a_table_of_distances_that_is_too_large_is_refused_at_once():
    model = LloydKMeans(1).fit([[0.0]])
    model.cluster_centers_ = np.arange(1e6)[:, None]
    with pytest.raises(
        MemoryError, match=r"from 1,000,000 rows to 1,000,000 centres.*Call predict"
    ):
        model.transform(model.cluster_centers_)
