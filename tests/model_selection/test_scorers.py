import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import LinkageClustering, LloydKMeans, MixtureClustering
from skunsup.model_selection import make_cluster_scorer

REFERENCES = {
    "silhouette": metrics.silhouette_score,
    "calinski_harabasz": metrics.calinski_harabasz_score,
    "davies_bouldin": lambda X, labels: -metrics.davies_bouldin_score(X, labels),
}
each_index = pytest.mark.parametrize("index", REFERENCES)


class Given(ClusterMixin, BaseEstimator):
    def __init__(self, labels):
        self.labels = labels

    def fit(self, X, y=None):
        self.labels_ = np.asarray(self.labels)
        return self


def score(index, X, labels):
    return make_cluster_scorer(index)(Given(labels).fit(X), X)


@each_index
@given(seed=st.integers(0, 99), k=st.integers(2, 12), layout=st.sampled_from(["dense", "sparse"]))
def test_equals_scikit_learn(index, seed, k, layout):
    rng = np.random.default_rng(seed)
    X, labels = rng.normal(size=(25, 9)).clip(min=0), 3 * rng.integers(k, size=25)
    table = sparse.coo_array(X) if layout == "sparse" else X
    assert score(index, table, labels) == pytest.approx(REFERENCES[index](X, labels), abs=1e-6)


@each_index
@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e9, 0), (1, 1e9)])
def test_ignores_unit_and_offset(index, unit, offset, blobs):
    labels = blobs[:, 0] > 4
    expected = REFERENCES[index](blobs, labels)
    assert score(index, blobs * unit + offset, 1 * labels) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("index", [*REFERENCES, metrics.silhouette_score])
def test_trivial_partitions_score_below_a_random_one(index, blobs, rng):
    random = score(index, blobs, rng.integers(3, size=120))
    for labels in ([0] * 120, [-1] * 120, range(120), [-1, 0] * 60):
        assert -np.inf < score(index, blobs, labels) < random


@each_index
def test_clusters_of_equal_rows_score_best(index):
    X = np.repeat([[0.0], [1], [5]], 4, axis=0)
    assert score(index, X, np.repeat([0, 1, 2], 4)) > score(index, X, np.repeat([0, 0, 1], 4))


@each_index
def test_noise_is_charged_by_its_share(index, blobs):
    labels = np.where(np.arange(120) < 30, -1, blobs[:, 0] > 4)
    factor = 4 / 3 if index == "davies_bouldin" else 3 / 4
    expected = factor * REFERENCES[index](blobs[30:], labels[30:])
    assert score(index, blobs, labels) == pytest.approx(expected)


@each_index
@pytest.mark.parametrize(
    ("clusterer", "name"),
    [
        (LloydKMeans(random_state=0), "n_clusters"),
        (LinkageClustering(), "n_clusters"),
        (AgglomerativeClustering(), "n_clusters"),
        (GaussianMixture(random_state=0), "n_components"),
    ],
)
def test_search_finds_the_groups_and_pickles(index, clusterer, name, blobs):
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(
        clusterer, {name: range(1, 5)}, scoring=make_cluster_scorer(index), cv=folds
    )
    search = pickle.loads(pickle.dumps(search.fit(blobs)))
    assert search.best_params_ == {name: 3}
    assert search.cv_results_["rank_test_score"][0] == 4
    assert np.isfinite(search.cv_results_["std_test_score"]).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_spaces_of_a_nested_pipeline(frame, blobs):
    X = frame({"a": blobs[:, 0], "b": blobs[:, 1]})
    scale = StandardScaler()
    model = make_pipeline(scale, "passthrough", make_pipeline(KMeans(3, random_state=0))).fit(X)
    for space, rows in [("transformed", scale.transform(X)), ("input", blobs)]:
        expected = metrics.silhouette_score(rows, model.predict(X))
        assert make_cluster_scorer("silhouette", space)(model, X) == pytest.approx(expected)


def test_silhouette_takes_the_clusterers_metric(blobs):
    distances = metrics.pairwise_distances(blobs, metric="manhattan")
    for model, X in [
        (LinkageClustering(3, linkage="average", metric="manhattan"), blobs),
        (LinkageClustering(3, linkage="average", metric="precomputed"), distances),
        (DBSCAN(3, metric="minkowski", p=1), blobs),
    ]:
        expected = metrics.silhouette_score(distances, model.fit_predict(X), metric="precomputed")
        assert make_cluster_scorer("silhouette")(model, X) == pytest.approx(expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *((name, {}) for name in ["cos", "correlation", "chebyshev", "jensenshannon", "canberra"]),
        *(
            (name, {})
            for name in ["seuclidean", "mahalanobis", "sqeuclidean", "jaccard", "hamming"]
        ),
        ("minkowski", {"p": 3}),
        ("euclidean", {"w": np.arange(8.0)}),
    ],
)
def test_silhouette_takes_every_metric_of_linkage(metric, params, container, rng):
    X = rng.normal(0.5, size=(40, 8)).clip(min=0)
    model = LinkageClustering(3, linkage="complete", metric=metric, metric_params=params)
    labels = model.fit(container(X)).predict(container(X[:30]))
    # What the metric estimates comes from the training rows, not from those that are scored.
    fixed = {
        "seuclidean": {"V": X.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
    }
    rows = X[:30] > 0 if metric == "jaccard" else X[:30]
    distances = cdist(rows, rows, metric, **fixed.get(metric, params))
    np.fill_diagonal(distances, 0)
    expected = metrics.silhouette_score(distances, labels, metric="precomputed")
    assert make_cluster_scorer("silhouette")(model, container(X[:30])) == pytest.approx(expected)


def test_silhouette_takes_what_linkage_takes(blobs):
    gappy = np.where(np.eye(120, 2), np.nan, blobs)[1:]
    flat = np.column_stack([blobs, np.full(120, 4)])
    flat[0] = 1
    correlations = metrics.pairwise.cosine_distances(flat - flat.mean(axis=1, keepdims=True))
    for metric, X, distances in [
        ("nan_euclidean", gappy, metrics.pairwise.nan_euclidean_distances(gappy)),
        ("correlation", flat, correlations),
        ("precomputed", cdist(blobs, blobs) - 4e-16, cdist(blobs, blobs)),
        (lambda X: cdist(X, X), blobs, cdist(blobs, blobs)),
    ]:
        model = LinkageClustering(3, linkage="average", metric=metric).fit(X)
        expected = metrics.silhouette_score(distances, model.predict(X), metric="precomputed")
        assert make_cluster_scorer("silhouette")(model, X) == pytest.approx(expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("index", REFERENCES)
def test_tight_groups_in_regions_far_apart(index, container, blobs):
    labels = np.digitize(blobs[:, 0], [4, 15])
    labels = np.concatenate([labels, labels + 3])
    expected = REFERENCES[index](np.vstack([blobs, blobs + 1e5]), labels)
    expected *= 1e10 if index == "calinski_harabasz" else 1
    X = container(np.vstack([blobs, blobs + 1e10]))
    assert score(index, X, labels) == pytest.approx(expected, rel=1e-3)


def test_texts_are_measured_once_vectorised(texts):
    model = make_pipeline(TfidfVectorizer(), KMeans(2, random_state=0)).fit(texts)
    rows = model[0].transform(texts).toarray()
    expected = metrics.calinski_harabasz_score(rows, model.predict(texts))
    assert make_cluster_scorer("calinski_harabasz")(model, texts) == pytest.approx(expected)
    with pytest.raises(ValueError, match="must be a table of finite numbers"):
        make_cluster_scorer("silhouette", space="input")(model, texts)


def test_silhouette_holds_no_distance_matrix(rng):
    X = rng.normal(size=(6000, 2))
    tracemalloc.start()
    score("silhouette", X, 1 * (X[:, 0] > 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2 / 3


def test_errors_name_the_cause(blobs):
    with pytest.raises(ValueError, match="index='dunn' is not known"):
        make_cluster_scorer("dunn")
    with pytest.raises(ValueError, match="space='raw' is not known"):
        make_cluster_scorer("silhouette", "raw")
    scorer = make_cluster_scorer("silhouette")
    with pytest.raises(NotFittedError):
        scorer(KMeans(), blobs)
    with pytest.raises(TypeError, match="StandardScaler is not a clusterer"):
        scorer(StandardScaler().fit(blobs), blobs)
    distances = metrics.pairwise_distances(blobs)
    model = DBSCAN(2, metric="precomputed").fit(distances)
    with pytest.raises(ValueError, match=r"has shape \(5, 120\)"):
        scorer(model, distances[:5])
    with pytest.raises(ValueError, match="needs features"):
        make_cluster_scorer("davies_bouldin")(model, distances)


@pytest.mark.parametrize("n_folds", [2, 3])  # Two folds give square tables of held-out distances.
def test_a_search_on_precomputed_distances(n_folds, blobs):
    distances, scorer = cdist(blobs, blobs), make_cluster_scorer("silhouette")
    model = LinkageClustering(linkage="average", metric="precomputed")
    folds = KFold(n_folds, shuffle=True, random_state=0)
    search = GridSearchCV(model, {"n_clusters": range(1, 6)}, scoring=scorer, cv=folds)
    scores = search.fit(distances).cv_results_["split0_test_score"]
    assert search.best_params_ == {"n_clusters": 3}
    train, test = next(folds.split(blobs))
    labels = search.best_estimator_.labels_[train]
    means = [distances[np.ix_(test, train[labels == k])].mean(axis=1) for k in range(3)]
    a, b, _ = np.sort(means, axis=0)
    assert scores[[0, 2]] == pytest.approx([-1, np.mean(1 - a / b)])


def test_a_step_that_works_in_place_leaves_the_input_space_alone(blobs):
    X = blobs.copy()
    model = make_pipeline(StandardScaler(copy=False), KMeans(3, random_state=0)).fit(X.copy())
    expected = metrics.silhouette_score(X, model[-1].labels_)
    assert make_cluster_scorer("silhouette", "input")(model, X) == pytest.approx(expected)
    assert (blobs == X).all()


@pytest.mark.parametrize("index", ["calinski_harabasz", "davies_bouldin"])
@pytest.mark.parametrize("column", [[*"abcabc"], [np.nan, 1, 2, 3, 4, 5]])
def test_indices_of_means_refuse_categories_and_gaps(index, column):
    X = pd.DataFrame({"a": range(6), "b": column})
    model = LinkageClustering(2, linkage="average", metric="gower").fit(X)
    with pytest.raises(ValueError, match="needs a complete table of numbers"):
        make_cluster_scorer(index)(model, X)


def test_a_mixture_with_gaps_is_measured_with_the_columns_means_in_them(blobs, rng):
    X = np.where(rng.random(blobs.shape) < 0.1, np.nan, blobs)
    model = MixtureClustering(3, random_state=0).fit(X)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    expected = metrics.silhouette_score(filled, model.predict(X))
    assert make_cluster_scorer("silhouette")(model, X) == pytest.approx(expected)
