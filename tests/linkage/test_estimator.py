import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import kneighbors_graph

from skunsup import LinkageClustering
from skunsup._linkage import driver
from skunsup._linkage.linkages import LINKAGES


def by_cluster(D, labels, reduce):
    return np.column_stack([reduce(D[:, labels == k], axis=1) for k in np.unique(labels)])


@pytest.mark.parametrize("linkage", ["single", "centroid"])
def test_cuts_give_exactly_k_under_ties_and_inversions(rng, linkage):
    X = np.arange(6.0)[:, None] if linkage == "single" else rng.normal(size=(40, 5))
    model = LinkageClustering(linkage=linkage).fit(X)
    for k in range(1, len(X) + 1):
        assert list(dict.fromkeys(model.cut(k))) == list(range(k))
    assert_array_equal(model.cut(), model.labels_)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_cut_by_height_makes_no_merge_at_or_above_it(rng, linkage):
    X = rng.normal(size=(40, 5))
    model = LinkageClustering(linkage=linkage).fit(X)
    for height in [0, *model.distances_, np.inf]:
        flat = hierarchy.fcluster(model.linkage_matrix_, np.nextafter(height, -1), "distance")
        labels = model.cut(height=height)
        assert len(set(zip(flat, labels, strict=True))) == flat.max() == labels.max() + 1
    refitted = LinkageClustering(linkage=linkage, distance_threshold=1.8).fit(X)
    assert_array_equal(refitted.labels_, model.cut(height=1.8))
    assert refitted.n_clusters_ == refitted.labels_.max() + 1


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock", "canberra"])
@pytest.mark.parametrize("fitted_as", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("asked_as", [np.asarray, sparse.csr_array])
def test_new_rows_are_measured_against_the_members(rng, metric, fitted_as, asked_as):
    X, new = rng.normal(size=(50, 6)), rng.normal(size=(203, 6))
    X[::3, 2] = new[::2, 1] = 0
    model = LinkageClustering(4, linkage="average", metric=metric).fit(fitted_as(X))
    D = cdist(new, X, metric)
    assert_allclose(model.transform(asked_as(new)), by_cluster(D, model.labels_, np.min))
    assert_array_equal(model.predict(asked_as(new)), model.labels_[D.argmin(axis=1)])
    assert_array_equal(model.predict(asked_as(X)), model.labels_)


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_many_rows_get_the_same_answers_as_few(rng, dtype, metric):
    X, new = (rng.integers(1, 30, size=(1500, 3)).astype(dtype) for _ in range(2))
    new[5] = 0
    model = LinkageClustering(3, linkage="average", metric=metric).fit(X)
    for method in model.transform, model.predict:
        assert_array_equal(method(new), np.concatenate([*map(method, np.split(new, 30))]))
    assert model.transform(new).dtype == dtype


@pytest.mark.kernels
@pytest.mark.parametrize("asked_as", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("d", "k"), [(2, 150), (5, 3)])
def test_a_row_between_clusters_takes_the_lowest(rng, asked_as, d, k):
    X, new = 2 * rng.integers(40 // d, size=(900, d)), rng.integers(80 // d, size=(2000, d))
    model = LinkageClustering(k).fit(X)
    expected = by_cluster(cdist(new, X), model.labels_, np.min).argmin(axis=1)
    assert_array_equal(model.predict(asked_as(new)), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("d", [2, 70])
def test_searches_among_many_members_agree_with_measuring_all(rng, d):
    X, new = 2.0 * rng.integers(30, size=(2600, d)), rng.integers(60, size=(600, d))
    X[1300:, 0] = 118 - X[:1300, 0]
    X[1300:, 1:], new[::2, 0] = X[:1300, 1:], 59  # Half the new rows lie between mirror images.
    X[:, 0] += 500 * np.sign(X[:, 0] - 59)
    model = LinkageClustering(2).fit(X)
    expected = by_cluster(cdist(new, X), model.labels_, np.min)
    assert_allclose(model.transform(new), expected)
    assert_array_equal(model.predict(new), expected.argmin(axis=1))


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("cut", [{"distance_threshold": 1}, {"n_clusters": 1}])
def test_one_row_is_one_cluster(linkage, cut):
    for metric, X, new in ("euclidean", [[1, 2]], [[4, 6]]), ("precomputed", [[0]], [[5]]):
        for graph in None, [[1]]:
            model = LinkageClustering(linkage=linkage, metric=metric, connectivity=graph, **cut)
            assert model.fit(X).labels_.tolist() == model.cut(height=0).tolist() == [0]
            assert model.linkage_matrix_.shape == (0, 4)
            assert (model.predict(new), model.transform(new), model.score(new)) == (0, 5, 0)


def test_a_neighbour_graph_made_dense_is_refused(rng):
    X = rng.normal(size=(60, 4)) + 9 * rng.integers(3, size=(60, 1))
    graph = kneighbors_graph(X, 14, mode="distance").toarray()
    model = LinkageClustering(12, linkage="average", metric="precomputed")
    with pytest.raises(ValueError, match="not a neighbour"):
        model.fit(np.maximum(graph, graph.T))
    for n_clusters, new in (12, graph), (12, graph[:1]), (2, graph):
        with pytest.raises(ValueError, match="not a neighbour"):
            model.set_params(n_clusters=n_clusters).fit(cdist(X, X)).predict(new)


@pytest.mark.filterwarnings("ignore:.*n_clusters")
@pytest.mark.parametrize("n_cycles", [4, 47])  # Of 141 rows, a stride would see only the fives.
@pytest.mark.parametrize("noise", [0, 1e-9])
def test_copies_in_several_clusters_are_no_missing_edges(n_cycles, noise):
    X = np.tile([[5.0], [0], [0]], (n_cycles, 1))
    D = cdist(X, X)
    model = LinkageClustering(len(X) - 1, linkage="average", metric="precomputed")
    model.fit(D + noise * (1 - np.eye(len(X))))
    assert_array_equal(model.transform(D), by_cluster(D, model.labels_, np.min))
    assert model.predict(D[1:2]) == model.labels_[X[:, 0] == 0].min()


def test_a_pickle_that_did_not_count_zeros_takes_any_distances():
    state = LinkageClustering(metric="precomputed").fit(1 - np.eye(9)).__getstate__()
    old = LinkageClustering.__new__(LinkageClustering)
    old.__setstate__({name: state[name] for name in state.keys() - {"_most_zeros"}})
    assert old.predict(np.zeros((1, 9))) == 0


def test_float32_distances_give_the_same_tree_in_float64(rng):
    X = rng.normal(size=(60, 300)).astype(np.float32)
    X[1::10] = X[::10]
    D, model = 1 - cosine_similarity(X), LinkageClustering(linkage="average", metric="precomputed")
    D[0, 1] = D[1, 0] = -3.6e-7
    assert_array_equal(model.fit(D).linkage_matrix_, model.fit(D.astype(float)).linkage_matrix_)


def test_gower_takes_categories_and_gaps():
    frame = pd.DataFrame({"kind": list("aabb"), "size": [0, 1, np.nan, 4]})
    model = LinkageClustering(linkage="complete", metric="gower").fit(frame)
    assert_allclose(model.distances_, [0, 1 / 8, 1])
    assert_array_equal(model.predict(frame[::-1]), [1, 1, 0, 0])


def test_a_cut_that_parts_equal_rows_warns(rng, recwarn):
    X = np.repeat(rng.normal(size=(3, 2)), 10, axis=0)
    LinkageClustering(3).fit(X)
    assert not recwarn
    with pytest.warns(UserWarning, match="only 3 distinct"):
        assert LinkageClustering(5).fit(X).labels_.max() == 4


def test_distances_passed_as_rows_warn(rng):
    X = rng.normal(size=(70, 2))
    with pytest.warns(UserWarning, match="set metric='precomputed'"):
        LinkageClustering().fit(cdist(X, X))


def test_precomputed_distances_serve_new_rows_too(rng):
    X, new = rng.normal(size=(60, 3)), rng.normal(size=(25, 3))
    given = LinkageClustering(4, metric="precomputed").fit(cdist(X, X))
    measured = LinkageClustering(4).fit(X)
    for method in "transform", "predict":
        assert_allclose(getattr(given, method)(cdist(new, X)), getattr(measured, method)(new))
    # A score needs the distances among its rows, which are known only for training rows.
    assert given.score(cdist(X[::2], X)) == pytest.approx(measured.score(X[::2]))
    with pytest.raises(ValueError, match="Negative values"):
        given.predict(-cdist(new, X))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_the_fit_is_not_moved_by_later_rows_parameters_or_writes(rng, metric):
    X, new = rng.normal(size=(30, 3)), 9 * rng.normal(size=(5, 3))
    model = LinkageClustering(3, linkage="average", metric=metric).fit(X)
    fixed = (
        {"V": X.var(0, ddof=1)} if metric == "seuclidean" else {"VI": np.linalg.inv(np.cov(X.T))}
    )
    expected = by_cluster(cdist(new, X, metric, **fixed), model.labels_, np.min)
    X[:], model.labels_[:] = 0, 99
    assert_allclose(model.set_params(metric="precomputed", n_clusters=9).transform(new), expected)


def search(X, **cuts):
    grid = {**cuts, "linkage": ["single", "complete", "average", "ward"]}
    folds = KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(LinkageClustering(), grid, cv=folds).fit(X).best_estimator_


def with_outliers(X):
    directions = np.random.default_rng(0).normal(size=(3, X.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.vstack([X, X.mean(axis=0) + 10 * np.ptp(X, axis=0).max() * directions])


def test_a_search_finds_the_groups_despite_three_far_outliers():
    X, y = make_blobs(300, centers=[[0, 0], [4, 0], [0, 4]], cluster_std=0.3, random_state=0)
    model = search(with_outliers(X), n_clusters=range(2, 9))
    assert adjusted_rand_score(y, model.labels_[:-3]) == 1


# Folds that hold an outlier out need one cluster fewer than the refit, but the same height. On
# tetra, whose groups touch, they carry the vote on the number.
@pytest.mark.parametrize(
    ("name", "cuts"),
    [
        ("hepta", {"n_clusters": range(2, 12)}),
        ("twodiamonds", {"n_clusters": range(2, 12)}),
        ("tetra", {"distance_threshold": np.geomspace(0.5, 50, 21)}),
    ],
)
def test_a_search_finds_benchmark_groups_despite_outliers(shared_data, name, cuts):
    with np.load(shared_data / "clustering_benchmarks.npz") as sets:
        X, y = sets[f"{name}_X"], sets[f"{name}_y"]
    assert adjusted_rand_score(y, search(with_outliers(X), **cuts).labels_[:-3]) > 0.98


def test_memory_builds_each_tree_once(rng, tmp_path, monkeypatch):
    built, finish = [], driver.linkage_matrix
    monkeypatch.setattr(
        driver, "linkage_matrix", lambda merges, **_: built.append(1) or finish(merges)
    )
    X = rng.normal(size=(30, 2))
    for k in 2, 3, 4:
        labels = LinkageClustering(k, memory=tmp_path).fit_predict(X)
    assert len(built) == 1
    assert_array_equal(labels, LinkageClustering(4).fit_predict(X))
    other = LinkageClustering(linkage="single", memory=tmp_path).fit(X)
    assert_allclose(other.linkage_matrix_, hierarchy.linkage(X))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_the_progress_bar_counts_every_merge(rng, route, capsys, linkage):
    LinkageClustering(linkage=linkage, verbose=True).fit(rng.normal(size=(100, 4)))
    assert "99/99" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_clusters": 2, "distance_threshold": 1}, np.eye(3), "Set one of them to None"),
        ({"n_clusters": 4}, np.eye(3), "n_clusters=4 is more than the 3 training rows"),
        ({"metric": "cosine"}, np.eye(3), "linkage='ward' can only work with Euclidean"),
        ({"metric": "precomputed"}, np.ones((3, 2)), "should be square"),
        ({"metric": "precomputed"}, np.tri(3, k=-1), "not symmetric"),
        ({"metric": "precomputed"}, np.eye(3) - 1, "Negative values"),
        ({"metric_params": {"w": [1e300] * 3}}, np.eye(3) * 1e99, "too large to square"),
        ({"linkage": "single"}, np.eye(3) * 1e200, "too large to square"),
        ({"linkage": "single", "metric": lambda X: X}, np.ones((3, 2)), "returned shape"),
        ({"metric": "precomputed"}, np.ones(3), "squareform"),
        ({"linkage": "single", "metric": "haversine"}, [[48.9, 2.4], [0, 0]], "takes radians"),
        ({}, np.ones((1, 3)), "1 sample"),
    ],
)
def test_wrong_input_is_refused(options, X, message):
    with pytest.raises(ValueError, match=message):
        LinkageClustering(**options).fit(X)


@pytest.mark.parametrize(
    "options",
    [{"n_clusters": 0}, {"n_clusters": 4}, {"height": np.nan}, {"n_clusters": 2, "height": 1}],
)
def test_wrong_cuts_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinkageClustering().fit(np.eye(3)).cut(**options)
