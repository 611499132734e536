"""The density linkage, counts, least sizes and `max_distance`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from skunsup import LinkageClustering
from skunsup._linkage.linkages import LINKAGES
from skunsup.datasets import load_penguins


def reachability(D, min_samples):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    return squareform(np.maximum(D, np.maximum.outer(cores, cores)), checks=False)


@pytest.mark.parametrize("size", [None, 9])
@pytest.mark.parametrize("graph", [None, np.ones((80, 80))])
def test_density_is_single_linkage_on_mutual_reachability(rng, size, graph):
    X = rng.normal(size=(80, 3))
    model = LinkageClustering(1, linkage="density", min_cluster_size=size, connectivity=graph)
    expected = hierarchy.linkage(reachability(cdist(X, X), size or 5))
    assert_allclose(hierarchy.cophenet(model.fit(X).linkage_matrix_), hierarchy.cophenet(expected))


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [
        *((linkage, "euclidean") for linkage in (*LINKAGES, "density")),
        *((linkage, "precomputed") for linkage in ("ward", "average", "centroid", "density")),
        *(("average", metric) for metric in ("cosine", "seuclidean", "mahalanobis", "gower")),
    ],
)
def test_a_count_is_so_many_copies(rng, route, linkage, metric):
    X, counts = rng.normal(size=(150, 3)), rng.integers(4, size=150)
    copies = X.repeat(counts, axis=0)
    if metric == "precomputed":
        X, copies = cdist(X, X), cdist(copies, copies)
    counted = LinkageClustering(4, linkage=linkage, metric=metric).fit(X, counts=counts)
    repeated = LinkageClustering(4, linkage=linkage, metric=metric).fit(copies)
    rows = np.arange(150).repeat(counts)
    heights = squareform(hierarchy.cophenet(counted.linkage_matrix_))[np.ix_(rows, rows)]
    expected = squareform(hierarchy.cophenet(repeated.linkage_matrix_))
    assert_allclose(heights, expected * (rows != rows[:, None]), atol=1e-12)
    assert_array_equal(counted.predict(X), counted.labels_)


@pytest.mark.parametrize("linkage", ["ward", "centroid"])
def test_counts_hold_for_sparse_rows_and_along_a_graph(rng, route, linkage):
    X, counts = rng.normal(size=(40, 3)), rng.integers(1, 4, size=40)
    expected = hierarchy.linkage(X.repeat(counts, axis=0), linkage)[-39:, 2]
    for table, graph in (sparse.csr_array(X), None), (X, np.ones((40, 40))):
        model = LinkageClustering(linkage=linkage, connectivity=graph).fit(table, counts=counts)
        assert_allclose(model.distances_, expected)


def test_rows_that_count_for_nothing_leave_the_graph(rng):
    X, counts = rng.normal(size=(40, 3)), np.arange(40) % 9 > 0
    graph = kneighbors_graph(X, 12)
    model = LinkageClustering(3, connectivity=graph).fit(X, counts=counts)
    expected = LinkageClustering(3, connectivity=graph[counts][:, counts]).fit(X[counts])
    assert_allclose(model.distances_[5:], expected.distances_)


@pytest.fixture
def blobs_and_outliers():
    X, y = make_blobs(150, centers=[[0, 0], [6, 0], [0, 6]], cluster_std=0.4, random_state=0)
    return np.vstack([[[40, 0], [41, 0], [0, 60], [-30, -30]], X]), np.r_[1, 1, 2, 0, y]


@pytest.mark.parametrize("linkage", ["single", "density", "average", "ward", "centroid"])
def test_outliers_use_up_no_cluster_and_join_the_nearest(blobs_and_outliers, linkage):
    X, y = blobs_and_outliers
    model = LinkageClustering(3, linkage=linkage, min_cluster_size=5).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert list(dict.fromkeys(model.labels_)) == [0, 1, 2]
    plain = LinkageClustering(3, linkage=linkage).fit(X)
    assert adjusted_rand_score(y, plain.labels_) < 0.9
    for labels in model.cut(), model.cut(3), plain.cut(min_cluster_size=5), model.predict(X):
        assert_array_equal(labels, model.labels_)
    assert_array_equal(model.cut(3, min_cluster_size=1), plain.labels_)


def test_a_least_size_holds_for_heights_counts_and_given_distances(blobs_and_outliers):
    X, y = blobs_and_outliers
    model = LinkageClustering(linkage="single", distance_threshold=2, min_cluster_size=5)
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1
    assert not model.cut(min_cluster_size=51).any()
    assert model.fit(X, counts=np.r_[2, 3, np.ones(152)]).n_clusters_ == 4
    model.set_params(metric="precomputed").fit(D := cdist(X, X))
    for labels in model.labels_, model.cut(), model.cut(3, X=D):
        assert adjusted_rand_score(y, labels) == 1
    with pytest.raises(ValueError, match=r"cut\(..., X=X\)"):
        model.cut(3)


def test_impossible_sizes_and_counts_are_refused(blobs_and_outliers):
    X, _ = blobs_and_outliers
    with pytest.raises(ValueError, match=r"only 3 branch.*min_cluster_size=40.*n_clusters=4"):
        LinkageClustering(4, min_cluster_size=40).fit(X)
    with pytest.raises(ValueError, match="Negative values in counts"):
        LinkageClustering().fit(X, counts=-np.ones(len(X)))
    with pytest.raises(ValueError, match="more than the 2 training rows"):
        LinkageClustering(3).fit(X, counts=np.arange(len(X)) < 2)


@pytest.mark.parametrize("n", [100, 1200])
def test_rows_beyond_max_distance_get_no_cluster(rng, n):
    X, new = rng.integers(90, size=(n, 2)), rng.integers(-20, 110, size=(n, 2))
    model = LinkageClustering(3).fit(X)
    expected = np.where(cdist(new, X).min(axis=1) <= 5, model.predict(new), -1)
    assert_array_equal(model.predict(new, max_distance=5), expected)
    with pytest.raises(ValueError, match="max_distance"):
        model.predict(new, max_distance=-1)


def test_the_raw_penguins_need_no_preprocessing():
    penguins = load_penguins()
    model = LinkageClustering(3, linkage="average", metric="gower", min_cluster_size=10)
    assert np.bincount(model.fit_predict(penguins.data)).min() >= 10
    assert_array_equal(model.predict(penguins.data), model.labels_)
