import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from skunsup import TSNEEmbedding
from skunsup._core.parallel.threads import own_threads
from skunsup._tsne import neighbours

DIGITS, LABELS = load_digits(return_X_y=True)
X, NEW = DIGITS[:300], DIGITS[300:340]


@pytest.fixture(scope="module")
def model():
    return TSNEEmbedding().fit(X)


def assert_as_good(other, model):
    # The descent is chaotic, so rounding leads to another map of nearly the same divergence.
    assert other.kl_divergence_ == pytest.approx(model.kl_divergence_, rel=0.07)
    assert trustworthiness(X, other.embedding_) > 0.99


def test_map_is_as_good_as_scikit_learns(model):
    assert_as_good(TSNE(random_state=0).fit(X), model)
    assert trustworthiness(X, model.embedding_) > 0.99
    assert (model.perplexity_, model.learning_rate_, model.n_iter_) == (30, 75, 550)


def test_more_dimensions_and_more_steps_lower_the_divergence():
    settings = [(1, 550), (2, 250), (2, 550), (3, 550)]
    fits = [TSNEEmbedding(n, max_iter=steps).fit(X) for n, steps in settings]
    assert (np.diff([fit.kl_divergence_ for fit in fits]) < 0).all()
    assert [fit.transform(NEW).shape[1] for fit in fits] == [1, 2, 2, 3]


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(X * 1e140, id="huge"),
        pytest.param(X * 1e-140, id="tiny"),
        pytest.param(np.float32(X * 1e30), id="huge float32"),
        pytest.param(np.float32(X * 1e-30), id="tiny float32"),
        pytest.param(X + 1e12, id="offset"),
        pytest.param(np.float32(X + 1e5), id="offset float32"),
        pytest.param(np.asfortranarray(X.astype(">i2")), id="big-endian integers"),
        pytest.param(sparse.csc_matrix(X), id="sparse"),
    ],
)
def test_unit_offset_and_container_do_not_matter(model, table):
    fit = TSNEEmbedding().fit(table)
    assert_as_good(fit, model)
    assert fit.embedding_.dtype == (np.float32 if table.dtype == np.float32 else np.float64)
    assert_array_equal(fit.transform(table), fit.embedding_)


def test_a_row_that_is_nearest_to_all_others_settles(rng):
    """As an empty document is, among unit rows. At the common rate it overshoots for ever."""
    table = np.vstack([rng.standard_normal((300, 200)), np.zeros(200)])
    fit = TSNEEmbedding().fit(table)
    further = TSNEEmbedding(init=fit.embedding_, early_exaggeration=1, learning_rate=1).fit(table)
    assert fit.kl_divergence_ == pytest.approx(further.kl_divergence_, rel=0.01)


def test_a_far_outlier_does_not_flatten_the_rest():
    embedding = TSNEEmbedding().fit_transform(np.vstack([X, X[:1] * 1e30]))
    assert trustworthiness(X, embedding[:-1]) > 0.99


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", "seuclidean", "canberra"])
def test_a_metric_is_as_its_precomputed_distances(metric):
    table, new = X[:, X.std(axis=0) > 0], NEW[:, X.std(axis=0) > 0]
    params = {"V": table.var(axis=0, ddof=1)} if metric == "seuclidean" else {}
    name = metric.replace("manhattan", "cityblock")
    fit = TSNEEmbedding(metric=metric).fit(table)
    twin = TSNEEmbedding(metric="precomputed").fit(squareform(pdist(table, name, **params)))
    assert fit.kl_divergence_ == pytest.approx(twin.kl_divergence_, rel=0.06)
    twin.embedding_ = fit.embedding_
    gaps = fit.transform(new) - twin.transform(cdist(new, table, name, **params))
    assert np.median(abs(gaps)) < 1e-3  # Ties in whole numbers may choose other neighbours.


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["jaccard", "hamming", "russellrao"])
def test_boolean_rows_take_boolean_metrics(metric, container):
    fit = TSNEEmbedding(metric=metric).fit(container(X > 8))
    assert_array_equal(fit.transform(container(X > 8)), fit.embedding_)
    classifier = KNeighborsClassifier().fit(fit.embedding_, LABELS[:300])
    assert classifier.score(fit.transform(container(NEW > 8)), LABELS[300:340]) > 0.7


def test_a_function_and_its_parameters_serve_as_metric(rng):
    def gap(x, y, p):
        return np.sum(abs(x - y) ** p) ** (1 / p)

    table, start = rng.random((30, 3)), {"init": "random", "random_state": 0}
    ours = TSNEEmbedding(metric=gap, metric_params={"p": 1}, **start).fit(table)
    assert ours.kl_divergence_ == pytest.approx(
        TSNEEmbedding(metric="manhattan", **start).fit(table).kl_divergence_, rel=0.01
    )


def test_nan_euclidean_takes_missing_values(rng):
    table = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    fit = TSNEEmbedding(metric="nan_euclidean").fit(table)
    assert trustworthiness(X, fit.embedding_) > 0.98
    assert_array_equal(fit.transform(np.where(np.isnan(table), -np.nan, table)), fit.embedding_)


def test_words_get_a_message_that_says_what_to_pass():
    with pytest.raises(ValueError, match=r"list of text.*metric='precomputed'"):
        TSNEEmbedding(metric=lambda a, b: float(a != b)).fit(["one", "two", "three"])


def test_gower_maps_the_raw_penguins(shared_data):
    frame = pytest.importorskip("pandas").read_csv(shared_data / "penguins.csv")
    table, terms = frame.sample(frac=1, random_state=0), []
    for _, column in table.items():
        x, is_number = column.to_numpy(), column.dtype.kind in "if"
        unit = column[:200].max() - column[:200].min() if is_number else 1
        term = abs(x[:, None] - x) / unit if is_number else x[:, None] != x
        terms.append(np.where(np.outer(column.notna(), column.notna()), term, np.nan))
    D = np.nanmean(terms, axis=0)[:, :200]
    fit = TSNEEmbedding(metric="gower").fit(table[:200])
    twin = TSNEEmbedding(metric="precomputed").fit(D[:200])
    assert fit.kl_divergence_ == pytest.approx(twin.kl_divergence_, rel=0.1)
    twin.embedding_ = fit.embedding_
    placed = pickle.loads(pickle.dumps(fit)).transform(table)
    assert np.quantile(abs(placed - twin.transform(D)), 0.9) < 1e-3
    with pytest.raises(ValueError, match="same order"):
        fit.transform(table[table.columns[::-1]])


def test_spearman_ignores_a_rising_function():
    fits = [TSNEEmbedding(metric="spearman").fit(table) for table in (X, np.exp(X))]
    assert_array_equal(fits[0].embedding_, fits[1].embedding_)
    assert_array_equal(fits[0].transform(NEW), fits[1].transform(np.exp(NEW)))


def test_a_graph_of_neighbours_is_as_good_as_the_rows(model):
    pipeline = make_pipeline(
        KNeighborsTransformer(n_neighbors=91), TSNEEmbedding(metric="precomputed")
    )
    embedding = pipeline.fit_transform(X)
    assert_as_good(pipeline[-1], model)
    assert_array_equal(pipeline.transform(X), embedding)
    pipeline[-1].embedding_ = model.embedding_
    assert np.median(abs(pipeline.transform(NEW) - model.transform(NEW))) < 1e-3


def test_one_start_gives_one_map_from_rows_distances_or_a_graph(rng):
    table, start = rng.standard_normal((100, 3)), {"init": "random", "random_state": 0}
    expected, D = TSNEEmbedding(**start).fit_transform(table), cdist(table, table)
    for given_as in D, sparse.lil_array(D):
        fit = TSNEEmbedding(metric="precomputed", **start).fit(given_as)
        assert_array_equal(fit.embedding_, expected)


def test_a_thin_graph_lowers_the_perplexity():
    fit = TSNEEmbedding(metric="precomputed").fit(kneighbors_graph(X, 15, mode="distance"))
    assert fit.perplexity_ == 5
    assert trustworthiness(X, fit.embedding_) > 0.98


@pytest.mark.parametrize("form", ["rows", "matrix", "graph"])
def test_the_default_start_keeps_the_order_along_a_line(rng, form):
    line = rng.random((300, 1))
    table = {
        "rows": line,
        "matrix": cdist(line, line),
        "graph": kneighbors_graph(line, 91, mode="distance"),
    }[form]
    fit = TSNEEmbedding(1, metric="euclidean" if form == "rows" else "precomputed").fit(table)
    assert abs(spearmanr(line, fit.embedding_).statistic) > 0.999


def test_rounded_distances_are_accepted(rng, model):
    D = cdist(X, X) * (1 + 2e-16 * rng.standard_normal((300, 300)))
    np.fill_diagonal(D, -4e-16)
    assert_as_good(TSNEEmbedding(metric="precomputed").fit(D), model)


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (np.ones(3), "squareform"),
        ([1.0, 2.0, 3.0], "squareform"),
        (np.ones((3, 2)), "should be square"),
        (np.eye(3) - 1, "Negative values"),
        (np.triu(np.ones((3, 3)), 1), "not symmetric"),
        (sparse.csr_array(np.ones((3, 2))), "square distance matrix"),
        (sparse.csr_array(np.eye(3) - 1), "Negative values"),
        (sparse.csr_array(np.triu(np.ones((3, 3)))), "Row 2 of the precomputed graph has no"),
    ],
)
def test_wrong_distances_are_refused(distances, message):
    with pytest.raises(ValueError, match=message):
        TSNEEmbedding(metric="precomputed").fit(distances)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wrong_distances_to_new_rows_are_refused(container):
    fit = TSNEEmbedding(metric="precomputed").fit(cdist(X[:9], X[:9]))
    with pytest.raises(ValueError, match="Negative values"):
        fit.transform(container(-np.ones((1, 9))))
    with pytest.raises(ValueError, match="Row 0 of the precomputed graph has no neighbours"):
        fit.transform(sparse.csr_array((1, 9)))


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e4, 1e100, 1e306])
def test_a_given_start_works_at_any_scale(model, scale):
    assert_as_good(TSNEEmbedding(init=PCA(2).fit_transform(X) * scale).fit(X), model)


@pytest.mark.parametrize(("n", "perplexity"), [(300, 30), (300, 5), (300, 2), (12, 30)])
def test_a_finished_map_can_be_continued(n, perplexity):
    start = TSNEEmbedding(perplexity=perplexity).fit_transform(X[:n])
    fit = TSNEEmbedding(perplexity=perplexity, init=start, early_exaggeration=1, max_iter=60)
    assert np.median(abs(fit.fit_transform(X[:n]) - start)) < 0.01 * np.ptp(start)


def test_a_stray_place_in_the_start_comes_back(model):
    start = model.embedding_.copy()
    start[0] = 1000
    assert np.ptp(TSNEEmbedding(init=start).fit_transform(X)) < 2 * np.ptp(model.embedding_)


def test_a_perplexity_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"500,000 rows at perplexity=100000 needs .* Lower"):
        TSNEEmbedding(perplexity=1e5).fit(np.arange(500_000)[:, None])


def test_a_start_is_matched_to_a_frame_by_index(model):
    pandas = pytest.importorskip("pandas")
    table, start = pandas.DataFrame(X), pandas.DataFrame(model.embedding_)
    fits = [TSNEEmbedding(init=init).fit(table) for init in (start, start[::-1])]
    assert_array_equal(fits[0].embedding_, fits[1].embedding_)


def test_a_start_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"init has shape \(300, 3\).*\(300, 2\)"):
        TSNEEmbedding(init=X[:, :3]).fit(X)


@pytest.mark.parametrize("max_iter", [1, 60])
def test_too_few_steps_warn(max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        TSNEEmbedding(max_iter=max_iter).fit(X)


@pytest.mark.parametrize("rate", [1e-9, 1e-3])
def test_a_map_that_never_unfolds_warns(rate):
    with pytest.warns(ConvergenceWarning, match="leave learning_rate at 'auto'"):
        TSNEEmbedding(learning_rate=rate).fit(X)


def test_equal_rows_count_once_and_share_a_place(rng, model):
    copies = np.r_[np.arange(300), rng.integers(5, size=1500)]
    table = X[copies]
    table[300:][table[300:] == 0] = -0.0
    assert_array_equal(TSNEEmbedding().fit_transform(table), model.embedding_[copies])


@pytest.mark.parametrize("n_neighbors", [None, 3, 20])
def test_rows_at_distance_zero_share_a_place(n_neighbors):
    table = np.repeat([[0.0, 0], [1, 0], [0, 3]], 10, axis=0)
    graph = KNeighborsTransformer(n_neighbors=n_neighbors)
    D = graph.fit_transform(table) if n_neighbors else cdist(table, table)
    fit = TSNEEmbedding(metric="precomputed").fit(D)
    assert_array_equal(pdist(fit.embedding_) == 0, pdist(table) == 0)
    assert_array_equal(fit.transform(D), fit.embedding_)


def test_copies_count_once_in_a_graph_too(rng):
    table, start = rng.standard_normal((60, 3)), {"init": "random", "random_state": 0}
    copies, new = np.r_[np.arange(60), rng.integers(9, size=90)], rng.standard_normal((20, 3))
    graph = KNeighborsTransformer(n_neighbors=149, algorithm="kd_tree")
    pipeline = make_pipeline(graph, TSNEEmbedding(metric="precomputed", **start))
    expected = TSNEEmbedding(**start).fit(table)
    assert_array_equal(pipeline.fit_transform(table[copies]), expected.embedding_[copies])
    assert_allclose(pipeline.transform(new), expected.transform(new), atol=1e-4)


def test_a_chain_of_zeros_does_not_join_rows_that_are_far_apart():
    line = np.arange(100.0)[:, None]
    fit = TSNEEmbedding(1, metric="precomputed").fit(cdist(line, line) // 2)
    assert abs(spearmanr(line, fit.embedding_).statistic) > 0.999


def test_copies_share_a_place_though_their_distances_round_differently(rng):
    table = np.tile(X[:20], (2, 1))
    D = cdist(table, table) * (1 + 1e-15 * rng.standard_normal((40, 40)))
    embedding = TSNEEmbedding(metric="precomputed").fit_transform(D)
    assert_array_equal(pdist(embedding) == 0, pdist(table) == 0)


def test_a_graph_that_was_made_dense_is_refused():
    graph = kneighbors_graph(X, 30, mode="distance")
    with pytest.raises(ValueError, match=r"distances between different rows are 0.*csr_array"):
        TSNEEmbedding(metric="precomputed").fit(graph.maximum(graph.T).toarray())
    fit = TSNEEmbedding(metric="precomputed").fit(graph)
    with pytest.raises(ValueError, match="distances between different rows are 0"):
        fit.transform(graph[:5].toarray() * 1.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_precomputed_distances_pass_scikit_learns_checks():
    check_estimator(TSNEEmbedding(metric="precomputed"))


def test_constant_data_gives_one_point():
    fit = TSNEEmbedding().fit(np.full((30, 4), 2.0))
    assert_array_equal(fit.embedding_, np.zeros((30, 2)))
    assert_array_equal(fit.transform(np.eye(4)), np.zeros((4, 2)))
    assert fit.kl_divergence_ == 0


@given(st.integers(2, 40), st.integers(1, 4), st.integers(1, 3), st.integers(0, 2**31))
def test_a_handful_of_tied_rows_gives_a_finite_map(n, n_features, n_components, seed):
    table = np.random.default_rng(seed).integers(3, size=(n, n_features))
    fit = TSNEEmbedding(n_components).fit(table)
    assert np.isfinite(fit.embedding_).all()
    assert np.isfinite(fit.transform(table + 0.3)).all()
    assert not pdist(fit.embedding_)[pdist(table) == 0].any()
    assert fit.perplexity_ == max(1, (len(np.unique(table, axis=0)) - 1) / 3)


def test_training_rows_keep_their_places_in_any_container(model):
    for table in np.float32(X[::-1]), sparse.csr_array(X[::-1]):
        assert_array_equal(model.transform(table), model.embedding_[::-1])


def test_a_row_at_distance_zero_takes_the_training_rows_place():
    fit = TSNEEmbedding(metric="cosine").fit(X)
    assert_array_equal(fit.transform(2 * X), fit.embedding_)


def test_training_rows_keep_their_places_under_rounding(rng):
    table = rng.standard_normal((200, 40))
    pipeline = make_pipeline(PCA(10), TSNEEmbedding())
    embedding = pipeline.fit_transform(table)
    assert_array_equal(pipeline.transform(table), embedding)
    assert_array_equal(pipeline.transform(np.float32(table[:3])), embedding[:3])


def test_a_sparse_fit_is_pickled_as_plain_arrays():
    fit = TSNEEmbedding().fit(sparse.csr_array(X[:50]))
    pickled = pickle.dumps(fit)
    assert b"scipy" not in pickled
    assert_array_equal(pickle.loads(pickled).transform(NEW), fit.transform(NEW))


def test_new_rows_do_not_act_on_each_other(model):
    one_by_one = np.vstack([model.transform(row[None]) for row in NEW])
    assert_array_equal(model.transform(NEW), one_by_one)
    assert np.median(abs(model.transform(sparse.csr_array(NEW)) - one_by_one)) < 1e-5


def test_a_fit_keeps_its_own_rows_and_parameters(model):
    table = X.copy()
    fit = TSNEEmbedding()
    fit.fit_transform(table)[:] = table[:] = 0
    fit.set_params(n_components=3, metric="precomputed", perplexity=2)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).transform(NEW), model.transform(NEW))
    fit.embedding_ = fit.embedding_[:5]
    with pytest.raises(ValueError, match=r"embedding_ has shape \(5, 2\)"):
        fit.transform(NEW)


def test_held_out_digits_land_among_their_kind():
    pipeline = make_pipeline(TSNEEmbedding(), KNeighborsClassifier())
    splits = [train_test_split(np.arange(len(DIGITS)), random_state=seed) for seed in range(3)]
    assert cross_val_score(pipeline, DIGITS, LABELS, cv=splits).mean() >= 0.9763  # openTSNE's.


def test_held_out_mnist_lands_among_its_kind(shared_data):
    mnist = np.load(shared_data / "mnist_test10k.npz")
    scores = PCA(50).fit_transform(mnist["X"] / np.float32(255))
    train, test, known, wanted = train_test_split(scores, mnist["y"], random_state=0)
    pipeline = make_pipeline(TSNEEmbedding(), KNeighborsClassifier()).fit(train, known)
    assert pipeline.score(test, wanted) >= 0.9472  # openTSNE's.


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_threads_do_not_change_the_map(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)
    table, results = rng.standard_normal((5000, 5)), []
    for n_threads in 1, 8:
        with own_threads(n_threads):
            fit = TSNEEmbedding(max_iter=30, random_state=0).fit(table)
            results.append(np.vstack([fit.embedding_, fit.transform(table[:900] + 0.1)]))
    assert_array_equal(*results)


def test_verbose_shows_each_stage(capsys):
    TSNEEmbedding(verbose=True).fit(X).transform(NEW)
    shown = capsys.readouterr().err
    assert all(f"t-SNE {stage}: 100%" in shown for stage in ("neighbours", "steps", "places"))


def test_dask_arrays_are_refused(model):
    table = pytest.importorskip("dask.array").from_array(X)
    for method in TSNEEmbedding().fit, model.transform:
        with pytest.raises(ValueError, match="needs all rows at once"):
            method(table)
