"""The conductance index, and the automatic choices that rest on it."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import (
    load_breast_cancer,
    load_iris,
    load_wine,
    make_blobs,
    make_circles,
    make_moons,
)
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale

from skunsup import DeflationPCA, DensityClustering, LinkageClustering, LloydKMeans
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.conductance import conductances
from skunsup._core.selection.index import Index
from skunsup._core.selection.topics import has_topics
from skunsup.model_selection import cluster_sensitivity, cluster_stability, make_cluster_scorer

FOLDS = KFold(5, shuffle=True, random_state=0)
AUTOMATIC = [LloydKMeans("auto", random_state=0), LinkageClustering("auto", linkage="auto")]


@pytest.fixture(params=AUTOMATIC, ids=["kmeans", "linkage"])
def automatic(request):
    return clone(request.param)


def index_of(X):
    return Index(LocalRows(X), Metric("euclidean", {}))


def edge_weights(X):
    D, k = cdist(X, X), 1 + round(np.log2(len(X)))
    rank = D.argsort(axis=1).argsort(axis=1)
    is_neighbour = (rank > 0) & (rank <= k)
    scales = (D * is_neighbour).sum(axis=1) / k
    W = is_neighbour * np.exp(-((D / np.minimum.outer(scales, scales)) ** 2))
    return (W + W.T) / 2


def test_the_graph_linkage_is_average_linkage_on_the_weights(rng):
    X = rng.uniform(size=(150, 3))
    Z = LinkageClustering(linkage="graph").fit(X).linkage_matrix_
    expected = hierarchy.linkage(squareform(1 - edge_weights(X), checks=False), "average")
    assert_allclose(np.exp(-hierarchy.cophenet(Z)), 1 - hierarchy.cophenet(expected), atol=1e-8)


def test_parts_of_the_graph_merge_nearest_first_and_copies_at_once(blobs):
    model = LinkageClustering(2, linkage="graph").fit(X := np.vstack([blobs, blobs[:7]]))
    assert adjusted_rand_score(X[:, 0] > 15, model.labels_) == 1
    assert np.count_nonzero(model.distances_ == 0) == 7
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert hierarchy.is_monotonic(model.linkage_matrix_)
    counted = clone(model).fit(blobs, counts=1 + (np.arange(120) < 7))
    assert_allclose(counted.distances_, model.distances_[7:])


def test_conductances_match_a_search_of_the_whole_matrix(rng):
    index, labels = index_of(rng.uniform(size=(90, 2))), rng.integers(4, size=90)
    W, (_, nodes) = edge_weights(index.sample.table), hierarchy.to_tree(index.tree, rd=True)
    bounds = np.r_[0, np.bincount(labels).cumsum()]
    found = conductances(index.graph, labels, labels.argsort(), bounds)
    for c in range(4):
        own, degrees = labels == c, W.sum(axis=1)
        branches = [own & np.isin(range(90), node.pre_order()) for node in nodes]

        def conductance(part, own=own, degrees=degrees):
            cut = W[part][:, own & ~part].sum() + 0.2 * degrees[own].mean()
            return cut / min(degrees[part].sum(), degrees[own & ~part].sum())

        inner = min(conductance(part) for part in branches if 3 <= part.sum() <= own.sum() - 3)
        volumes = np.bincount(labels, degrees)
        links = np.bincount(labels, W[own].sum(axis=0)) * (np.arange(4) != c)
        lesser, slack = np.minimum(volumes, volumes[c]), 0.2 / own.sum()
        assert found.inner[c] == pytest.approx(inner, rel=1e-5)
        assert conductance(own & found.halves) == pytest.approx(inner)
        assert found.neighbours[c] == links.argmax()
        assert found.outer[c] == pytest.approx(max(links / np.sqrt(lesser * volumes[c])) + slack)


def test_one_partition_gets_one_score(blobs):
    expected, scorer = LloydKMeans(3).fit(blobs).score(blobs), make_cluster_scorer()
    D = cdist(blobs, blobs)
    given = LinkageClustering(3, linkage="single", metric="precomputed").fit(D)
    scores = [LinkageClustering(3).fit(blobs).score(blobs), given.score(D), scorer(given, D)]
    scores += [scorer(model.fit(blobs), blobs) for model in (KMeans(3), DBSCAN(2))]
    assert_allclose(scores, expected)
    assert LloydKMeans(1).fit(blobs).score(blobs) == 0 < expected < 1


def test_noise_earns_nothing(blobs):
    scorer = make_cluster_scorer()
    whole, cores, none = (scorer(DBSCAN(eps).fit(blobs), blobs) for eps in (2, 0.4, 1e-3))
    assert whole > cores
    assert none == 0


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 4), st.sampled_from([2, 5, 50]))
def test_ties_and_copies_do_not_let_the_order_of_the_rows_count(seed, n_rows, n_columns, n_values):
    rng = np.random.default_rng(seed)
    X, counts = rng.integers(n_values, size=(n_rows, n_columns)), rng.integers(1, 4, n_rows)
    copies = rng.permutation(np.repeat(X, counts, axis=0))
    model = LloydKMeans("auto", random_state=0).fit(X, sample_weight=counts)
    assert_allclose(clone(model).fit(copies).selection_.scores, model.selection_.scores)
    assert model.score(copies) == pytest.approx(model.score(X, sample_weight=counts))
    tree = LinkageClustering("auto", linkage="graph")
    expected = tree.fit(X, counts=counts).selection_.scores
    assert_allclose(tree.fit(copies).selection_.scores, expected)


def test_finds_the_groups_and_repeats_as_an_explicit_fit(automatic):
    X, y = make_blobs(700, 4, centers=13, cluster_std=0.5, shuffle=False, random_state=0)
    selection = automatic.fit(X).selection_
    assert automatic.n_clusters_ == 13
    assert adjusted_rand_score(y, automatic.labels_) == 1
    assert selection.scores[selection.best_index] == pytest.approx(automatic.score(X))
    assert selection.best_index == selection.scores.argmax()
    assert selection.best_index in selection.close
    assert {selection.params[i]["n_clusters"] for i in selection.close} <= {12, 13, 14}
    labels = automatic.labels_
    automatic.set_params(**selection.params[selection.best_index]).fit(X)
    assert_array_equal(automatic.labels_, labels)
    assert not hasattr(automatic, "selection_")


def test_finds_a_hundred_and_three_groups_in_a_sample_of_the_rows(automatic):
    X, _ = make_blobs(6000, 6, centers=103, cluster_std=0.2, random_state=0)
    assert automatic.fit(X).n_clusters_ == 103


@pytest.mark.parametrize("shape", [(400, 2), (500, 6), (300, 40)])
def test_a_single_cloud_is_one_cluster(automatic, shape, rng):
    for X in rng.gamma(2, size=shape), rng.normal(size=shape) * np.linspace(4, 1, shape[1]):
        assert automatic.fit(X).n_clusters_ == 1
        assert LloydKMeans(3, random_state=0).fit(X).score(X) < 0


@pytest.mark.parametrize("n_clusters", [2, "auto"])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        make_moons(400, noise=0.06, random_state=0),
        make_circles(600, noise=0.04, factor=0.4, random_state=0),
    ],
    ids=["moons", "rings"],
)
def test_linkage_finds_curved_groups(X, y, n_clusters):
    model = LinkageClustering(n_clusters, linkage="auto").fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.linkage_ != "ward"
    assert_array_equal(model.cut(), model.labels_)


def test_a_chance_gap_in_a_thin_curve_is_no_boundary(rng):
    line = rng.uniform(size=(200, 1)) * [10, 10] + rng.normal(0, 0.1, (200, 2))
    X, y = np.vstack([line, rng.normal([7, 3], 0.1, (50, 2))]), np.arange(250) < 200
    assert adjusted_rand_score(y, LinkageClustering("auto", linkage="auto").fit_predict(X)) == 1


def test_the_classic_tables_get_their_known_groups(automatic):
    assert automatic.fit(scale(load_wine().data)).n_clusters_ == 3
    assert 2 <= automatic.fit(load_iris().data).n_clusters_ <= 4  # Two of three species touch.
    X, y = load_breast_cancer(return_X_y=True)
    assert adjusted_rand_score(y, automatic.fit_predict(scale(X))) > 0.5


@pytest.mark.parametrize("n_columns", [2, 3, 10])
@pytest.mark.parametrize("sizes", [[960, 40], [850, 90, 40, 20]])
def test_a_group_of_most_rows_stays_whole(automatic, sizes, n_columns):
    centres = np.pad([[0, 0], [14, 0], [0, 14], [14, 14]], [(0, 0), (0, n_columns - 2)])
    X, y = make_blobs(sizes, centers=centres[: len(sizes)], random_state=0)
    assert adjusted_rand_score(y, automatic.fit_predict(X)) > 0.99


@pytest.mark.parametrize("distance", [1e3, 1e10])
def test_a_far_outlier_hides_no_valley(distance):
    X, y = make_circles(600, noise=0.06, factor=0.5, random_state=0)
    scores = []
    for Y, labels in (X, y), (np.vstack([X, [distance, 0]]), np.append(y, 0)):
        index = index_of(Y)
        scores.append(index.score(labels[index.sample.indices]))
    assert scores[1] == pytest.approx(scores[0], abs=0.03)


def test_a_lattice_is_one_cluster(automatic, rng):
    for X in np.indices((25, 25)).reshape(2, -1).T, np.round(rng.normal(0, 4, (1500, 2))):
        assert automatic.fit(X).n_clusters_ == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_levels_of_a_rating_or_a_count_are_no_groups(automatic, container, rng):
    X, y = make_blobs(900, 6, centers=3, random_state=1)
    for levels in rng.binomial(4, 0.5, 900), np.log1p(rng.poisson(2, 900)):
        column = levels[:, None] / levels.std()
        assert automatic.fit(container(np.c_[rng.normal(size=(900, 2)), column])).n_clusters_ == 1
        assert (
            adjusted_rand_score(y, automatic.fit_predict(container(np.c_[scale(X), column]))) == 1
        )


def test_levels_score_alike_in_any_units_and_under_gower(rng):
    X, y = make_blobs(600, 4, centers=3, random_state=1)
    X = np.c_[X, 4 * rng.binomial(4, 0.5, 600)]
    scores = [LinkageClustering(3).fit(Y).score(Y) for Y in (X, 1e5 + 7 * X, sparse.csr_array(X))]
    assert_allclose(scores, scores[0], atol=1e-5)
    X[:5, -1] = np.nan
    model = LinkageClustering("auto", linkage="average", metric="gower").fit(pd.DataFrame(X))
    assert adjusted_rand_score(y, model.labels_) == 1


def test_a_skipped_level_or_a_flag_does_part_groups(automatic, rng):
    noise = rng.normal(size=(600, 2))
    for column in rng.choice([1, 2, 3, 7, 8, 9], 600), 10 * rng.integers(2, size=600):
        assert adjusted_rand_score(column > 5, automatic.fit_predict(np.c_[noise, column])) == 1


def test_independent_answers_are_one_cluster_and_classes_of_them_are_not(automatic, rng):
    assert automatic.fit(rng.random((1000, 7)) < 0.4).n_clusters_ == 1
    y = rng.integers(3, size=1000)
    answers = rng.random((1000, 12)) < 0.05 + 0.9 * np.eye(3)[y].repeat(4, axis=1)
    assert adjusted_rand_score(y, automatic.fit_predict(answers)) > 0.9


@pytest.mark.parametrize("n_replicates", [2, 3])
def test_replicates_count_as_copies(automatic, n_replicates, rng):
    X, y = make_blobs(400, 15, centers=4, random_state=1)
    errors = rng.normal(0, 0.05, (400 * n_replicates, 15))
    assert automatic.fit(rng.normal(size=X.shape).repeat(n_replicates, 0) + errors).n_clusters_ == 1
    labels = automatic.fit_predict(X.repeat(n_replicates, axis=0) + errors)
    assert adjusted_rand_score(y.repeat(n_replicates), labels) == 1


@pytest.mark.parametrize("n_columns", [2, 20])
def test_many_equal_rows_are_a_group_only_apart_from_the_others(automatic, n_columns, rng):
    cloud, zeros = rng.normal(size=(600, n_columns)), np.zeros((150, n_columns))
    labels = automatic.fit_predict(np.vstack([cloud + 8, zeros]))
    assert adjusted_rand_score(np.arange(750) < 600, labels) == 1
    assert automatic.fit(np.vstack([cloud, zeros])).n_clusters_ == 1


def test_weights_make_groups_only_where_neighbours_share_them(rng):
    X, model = rng.normal(size=(1500, 2)), LloydKMeans("auto", random_state=0)
    assert model.fit(X, sample_weight=rng.lognormal(0, 1.5, 1500)).n_clusters_ == 1
    labels = model.fit_predict(X, sample_weight=np.tanh(X[:, 0]) ** 4)
    assert adjusted_rand_score(X[:, 0] > 0, labels) > 0.9


@pytest.mark.parametrize("n_rows", [30, 100, 1000])
def test_random_labels_and_tiny_clusters_score_low(n_rows, rng):
    index = index_of(make_blobs(n_rows, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)[0])
    true = (index.sample.table > 4.5) @ [1, 2]
    assert np.mean([index.score(rng.permutation(true)) for _ in range(5)]) < 0
    assert index.score(np.arange(n_rows)) < 0.5 * index.score(true)


def test_the_score_does_not_depend_on_units_or_offsets():
    X, _ = make_blobs(1500, 3, cluster_std=3, random_state=0)  # Its boundaries are thinned.
    scores = [LinkageClustering(3).fit(Y).score(Y) for Y in (X, 1e-9 * X, 1e5 - 7 * X)]
    assert_allclose(scores, scores[0], atol=1e-5)


def test_a_search_finds_a_least_size_that_parts_the_groups():
    X, y = make_blobs(600, centers=[[0, 0], [7, 0], [0, 7], [7, 7]], random_state=0)
    grid = {"min_cluster_size": [2, 30, 250]}
    best = GridSearchCV(DensityClustering(), grid, cv=FOLDS).fit(X).best_estimator_
    assert best.min_cluster_size == 30
    assert adjusted_rand_score(y, best.labels_) > 0.9


def test_the_linkage_is_chosen_within_a_connectivity_graph():
    X, y = make_moons(400, noise=0.05, random_state=0)
    model = LinkageClustering("auto", linkage="auto", connectivity=kneighbors_graph(X, 60))
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1


def test_few_rows_and_few_distinct_rows(automatic):
    for X in [[1.0, 2]], [[0.0], [1]], np.ones((30, 2)), np.eye(5):
        assert automatic.fit(X).n_clusters_ == 1
    assert automatic.fit(np.repeat([[0, 0], [5, 1], [9, 9]], 30, axis=0)).n_clusters_ == 3


def test_rows_of_one_direction_are_one_cluster_under_the_cosine(automatic):
    automatic.set_params(metric="cosine").fit(np.arange(1.0, 41)[:, None] * [1, 0])
    assert automatic.n_clusters_ == 1


def test_ratings_and_sparse_text(automatic, rng):
    y = rng.integers(3, size=400)
    ratings = np.clip(
        np.round(1.5 + 3 * np.eye(3)[y].repeat(2, 1) + rng.normal(0, 0.7, (400, 6))), 1, 5
    )
    assert automatic.fit(ratings).n_clusters_ == 3
    counts = rng.poisson(0.02 + 0.15 * np.eye(3)[y].repeat(100, axis=1))
    counts[0] = 0
    text = TfidfTransformer().fit_transform(sparse.csr_array(counts))
    assert adjusted_rand_score(y, automatic.set_params(metric="cosine").fit_predict(text)) > 0.9


def test_topics_count_as_groups_though_they_leave_no_valley(automatic, shared_data):
    path = shared_data / "newsgroups20_counts.npz"
    counts, y = sparse.csr_array(sparse.load_npz(path)), np.load(path)["y"]
    rows = np.flatnonzero(np.isin(y, [1, 9, 14, 15]) & (counts.sum(axis=1) > 0))[::2]
    labels = automatic.fit_predict(TfidfTransformer().fit_transform(counts[rows]))
    assert automatic.n_clusters_ > 2
    assert adjusted_mutual_info_score(y[rows], labels) > 0.3  # Each newsgroup has finer topics.


def test_texts_on_one_topic_and_a_wide_cloud_with_outliers_are_one_cluster(automatic, rng):
    counts = sparse.csr_array(rng.poisson(20 / np.arange(20, 1520), (800, 1500)))
    assert automatic.fit(TfidfTransformer().fit_transform(counts)).n_clusters_ == 1
    X = rng.normal(size=(1000, 50)) / np.sqrt(rng.chisquare(3, (1000, 1)))
    assert automatic.fit(X).n_clusters_ == 1


def test_a_wide_cloud_with_heavy_tails_has_no_topics(rng):
    X = np.exp(rng.normal(size=(800, 1)) + rng.normal(size=(800, 50)))
    for cloud in X, X / X.sum(axis=1, keepdims=True):
        index = index_of(cloud)
        assert not has_topics(index.points, index.neighbours, index.dimension, np.arange(800))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wide_rows_are_measured_on_their_principal_axes(container, rng):
    X = 1e4 + rng.normal(size=(500, 300)) * np.r_[6, 5, 4, np.ones(297)]
    index = index_of(container(X))
    expected = PCA(3, svd_solver="full").fit_transform(X[index.sample.indices])
    assert_allclose(abs(np.corrcoef(index.points.T[:3], expected.T).diagonal(3)), 1, atol=1e-3)


def test_other_metrics_choose_alike_whether_measured_or_given(blobs):
    model = LinkageClustering("auto", linkage="average", metric="cityblock").fit(blobs)
    D = cdist(blobs, blobs, "cityblock")
    given = clone(model).set_params(metric="precomputed").fit(D)
    # Boundaries are measured in float32.
    assert_allclose(given.selection_.scores, model.selection_.scores, atol=1e-6)
    search = GridSearchCV(given, {"n_clusters": range(1, 6)}, cv=FOLDS).fit(D)
    assert search.best_params_ == {"n_clusters": 3}


def test_the_tools_take_mixed_frames(rng):
    frame = pd.DataFrame({"kind": ["a", "b"] * 30, "size": np.r_[np.nan, rng.normal(size=59)]})
    model = LinkageClustering(2, linkage="average", metric="gower").fit(frame)
    assert make_cluster_scorer()(model, frame) == pytest.approx(model.score(frame))
    assert_array_equal(cluster_stability(model, frame, 3, random_state=0).jaccard, 1)


def test_each_size_of_a_sensitivity_grid_chooses_its_own_linkage(blobs):
    result = cluster_sensitivity(LinkageClustering(linkage="auto"), blobs, {"n_clusters": [2, 7]})
    assert_array_equal(result.labels[1], LinkageClustering(7, linkage="auto").fit_predict(blobs))


def test_a_choice_pickles_under_public_names(automatic, blobs):
    data = pickle.dumps(automatic.fit(blobs))
    names = {text for _, text, _ in pickletools.genops(data) if "skunsup" in str(text)}
    assert names == {"skunsup", "skunsup.model_selection"}
    assert pickle.loads(data).selection_.params == automatic.selection_.params


def test_a_stream_keeps_the_size_of_its_first_batch(blobs):
    assert LloydKMeans("auto").partial_fit(blobs).partial_fit(blobs[:2]).n_clusters_ == 3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LloydKMeans("auto", init=np.eye(2)), "init is an array"),
        (LinkageClustering("auto", distance_threshold=1), "each say where to cut"),
        (LinkageClustering(linkage="auto", distance_threshold=1), "Name the linkage"),
        (LinkageClustering(linkage="graph", connectivity=np.eye(120)), "its own graph"),
        (LinkageClustering(9, linkage="auto", min_cluster_size=30), "cannot give n_clusters=9"),
    ],
)
def test_refuses_settings_that_conflict(model, message, blobs):
    with pytest.raises(ValueError, match=message):
        model.fit(blobs)


def test_a_search_prefers_single_linkage_on_rings_and_one_cluster_on_noise(rng):
    X, _ = make_circles(800, noise=0.03, factor=0.3, random_state=0)
    grid = {"n_clusters": range(1, 6), "linkage": ["ward", "single"]}
    search = GridSearchCV(LinkageClustering(), grid, cv=FOLDS)
    assert search.fit(X).best_params_ == {"linkage": "single", "n_clusters": 2}
    assert search.fit(rng.gamma(2, size=(500, 6))).best_params_["n_clusters"] == 1


@pytest.mark.parametrize("scoring", [None, make_cluster_scorer()])
@pytest.mark.parametrize("model", [LloydKMeans(4, random_state=0), LinkageClustering(4)])
def test_folds_in_row_order_are_noticed(model, scoring, recwarn):
    X, _ = make_blobs(300, centers=4, shuffle=False, random_state=1)
    cross_val_score(model, X, cv=FOLDS, scoring=scoring)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"row order.*shuffle=True"):
        cross_val_score(model, X, scoring=scoring)


def test_a_search_over_an_earlier_step_does_not_reward_throwing_data_away():
    model = Pipeline([("pca", DeflationPCA()), ("cluster", LloydKMeans(3, random_state=0))])
    grid, fair = {"pca__n_components": [1, 2, 3, 5]}, make_cluster_scorer(space="input")
    for scoring in None, fair:
        search = GridSearchCV(model, grid, cv=FOLDS, scoring=scoring).fit(scale(load_wine().data))
        assert search.best_params_["pca__n_components"] > 1
