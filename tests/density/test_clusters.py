"""The fit, against scikit-learn's HDBSCAN and SciPy's single linkage."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import HDBSCAN
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype, tree_to_labels
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from skunsup import DensityClustering, LinkageClustering


def nested_groups(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    centres = 6 * rng.normal(size=(3, d)).repeat(3, axis=0) + 1.5 * rng.normal(size=(9, d))
    groups = rng.integers(9, size=n)
    spreads = np.where(rng.random(n) < 0.1, 3, rng.uniform(0.1, 0.6, 9)[groups])
    return centres[groups] + spreads[:, None] * rng.normal(size=(n, d))


def assert_same_clusters(labels, expected):
    assert_array_equal(labels < 0, expected < 0)
    assert adjusted_rand_score(labels, expected) == 1


def assert_tree_of(model, D, min_samples):
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    costs = squareform(np.maximum(D, np.maximum.outer(cores, cores)), checks=False)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    expected = hierarchy.cophenet(hierarchy.linkage(costs))
    assert_allclose(hierarchy.cophenet(model.linkage_matrix_), expected, atol=1e-9)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 999),
    n=st.sampled_from([12, 40, 200]),
    size=st.integers(2, 12),
    method=st.sampled_from(["eom", "leaf"]),
    allow=st.booleans(),
)
def test_scikit_learn_chooses_the_same_clusters_of_our_tree(seed, n, size, method, allow):
    model = DensityClustering(size, cluster_selection_method=method, allow_single_cluster=allow)
    model.fit(X := nested_groups(n, seed=seed))
    tree = np.array(list(map(tuple, model.linkage_matrix_)), HIERARCHY_dtype)
    labels, probabilities = tree_to_labels(tree, size, method, allow)
    assert_same_clusters(model.labels_, labels)
    assert_allclose(model.probabilities_, probabilities)
    assert list(dict.fromkeys(model.labels_[labels >= 0])) == list(range(model.n_clusters_))
    assert_array_equal(model.predict(X), model.labels_)


def next_split(node, size):
    while node.count >= 2 * size:
        small, large = sorted([node.left, node.right], key=lambda side: side.count)
        if small.count >= size:
            return node
        node = large
    return None


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("epsilon", [0.3, 1, 3, 30])
def test_no_cluster_is_born_below_epsilon(method, epsilon):
    """With a twin, as scikit-learn's own epsilon fails under the newest NumPy."""
    X, model = nested_groups(400), DensityClustering(6, cluster_selection_method=method)
    plain, expected = model.fit_predict(X), np.full(400, -1)
    top = next_split(hierarchy.to_tree(model.linkage_matrix_), 6)
    waiting = [top.left, top.right]
    for number, node in enumerate(waiting):
        rows, split = node.pre_order(), next_split(node, 6)
        if split is None or split.dist < epsilon or np.ptp(plain[rows]) == 0:
            expected[rows] = number
        else:
            waiting += [split.left, split.right]
    assert_same_clusters(
        model.set_params(cluster_selection_epsilon=epsilon).fit_predict(X), expected
    )
    if epsilon > top.dist:
        model.set_params(allow_single_cluster=True).fit(X)
        assert model.n_clusters_ == 1
        near = hierarchy.fcluster(model.linkage_matrix_, epsilon, "distance")
        assert_array_equal(model.labels_ == 0, near == np.bincount(near).argmax())


@pytest.mark.parametrize("d", [2, 12])
def test_the_clusters_are_scikit_learns(route, d):
    X = nested_groups(600, d)
    ours, theirs = (kind(10, min_samples=1) for kind in (DensityClustering, HDBSCAN))
    theirs.set_params(copy=True)
    assert_same_clusters(ours.fit_predict(X), theirs.fit_predict(X))  # No edges tie.
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    labels = [model.set_params(min_samples=None).fit_predict(X) for model in (ours, theirs)]
    assert adjusted_rand_score(*labels) > 0.98  # A row between two clusters may go either way.


@pytest.mark.kernels
@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "cityblock", "canberra", "haversine", "mahalanobis"]
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_tree_is_exact_under_any_metric(route, metric, container):
    X = nested_groups(200) / 20
    X[::9] = X[0]
    model = DensityClustering(7, metric=metric).fit(container(X))
    D = pairwise_distances(X, metric=metric, **model.effective_metric_params_)
    assert_tree_of(model, D, 7)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.kernels
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(2, 150), st.integers(1, 4), st.integers(1, 70), st.integers(1, 9))
def test_ties_and_repeats_give_an_exact_tree_and_one_label_a_row(route, n, d, min_samples, levels):
    X, min_samples = np.random.default_rng(n).integers(levels, size=(n, d)), min(min_samples, n)
    model = DensityClustering(3, min_samples=min_samples).fit(X)
    assert_tree_of(model, cdist(X, X), min_samples)
    assert len(np.unique(np.c_[X, model.labels_], axis=0)) == len(np.unique(X, axis=0))
    assert_array_equal(model.predict(X), model.labels_)
    assert ((model.probabilities_ >= 0) & (model.probabilities_ <= 1)).all()


@pytest.mark.parametrize("d", [2, 5])
def test_neither_row_order_nor_unit_nor_container_decides_a_tie(route, rng, d):
    X, order = nested_groups(1500, d), rng.permutation(1500)
    expected, D = DensityClustering().fit_predict(X), cdist(X, X)
    # Two rows that are each other's last neighbour share a core distance, and may still tie.
    _, which, copies = np.unique(np.sort(D)[:, 4], return_inverse=True, return_counts=True)
    is_alone = copies[which] == 1
    for labels in (
        DensityClustering().fit_predict(X[order] * 0.37)[order.argsort()],
        DensityClustering().fit_predict(sparse.csr_array(X)),
        DensityClustering(metric="precomputed").fit_predict(D),
    ):
        assert_same_clusters(labels[is_alone], expected[is_alone])


def test_the_density_linkage_has_the_same_tree():
    X = nested_groups(100)
    linkage = LinkageClustering(linkage="density", min_cluster_size=8).fit(X)
    assert_array_equal(linkage.linkage_matrix_, DensityClustering(8).fit(X).linkage_matrix_)


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_constant_rows_are_noise_or_one_cluster(metric):
    X, model = np.full((30, 3), 0.1), DensityClustering(metric=metric)
    assert model.fit_transform(X).shape == (30, 0)
    assert (model.n_clusters_, model.score(X), model.predict(X + 1).max()) == (0, 0, -1)
    assert not model.set_params(allow_single_cluster=True).fit_predict(X).any()
    assert_array_equal(model.probabilities_, 1)


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 2), ("euclidean", 60), ("cityblock", 2)])
def test_memory_is_linear_in_the_rows(metric, d):
    X, model = nested_groups(8000, d), DensityClustering(metric=metric)
    model.fit(X)  # So that compiling is not counted.
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2  # An eighth of the matrix.


def test_the_progress_bar_counts_every_merge(route, capsys):
    DensityClustering(verbose=True).fit(nested_groups(20).repeat(5, axis=0))
    assert "99/99" in capsys.readouterr().err


def test_impossible_jobs_are_refused():
    with pytest.raises(ValueError, match="min_cluster_size=9 is more than the 8 rows"):
        DensityClustering(9).fit(nested_groups(8))
    with pytest.raises(TypeError, match="needs every distance"):
        DensityClustering(metric="precomputed").fit(sparse.eye_array(9, format="csr"))
    with pytest.raises(MemoryError, match="neighbours of 1,000,000 rows"):
        DensityClustering(10**6, metric="cityblock").fit(np.arange(1e6)[:, None])
