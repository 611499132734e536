import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import cosine_distances

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.hierarchy.spanning_tree import reachability_tree
from skunsup._core.metrics.pairs import pairs_of
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.parallel import threads


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize("min_samples", [1, 5, 40])
def test_mutual_reachability_gives_the_heights_of_hdbscan(rng, route, metric, d, min_samples):
    X = rng.normal(size=(300, d)) + 4 * rng.normal(size=(5, d)).repeat(60, axis=0)
    D = squareform(pdist(X, metric))
    cores = np.sort(D, axis=1)[:, min_samples - 1]
    reachability = np.maximum(D, np.maximum.outer(cores, cores))
    pairs = pairs_of(X, Metric(metric, {}))
    tree, found = reachability_tree(pairs, min_samples, np.ones(300), lambda n: None)
    assert_allclose(found, cores)
    assert_allclose(tree.costs, reachability[tree.first, tree.second])
    expected = hierarchy.linkage(squareform(reachability, checks=False))
    assert_allclose(np.sort(tree.costs), expected[:, 2])


@pytest.mark.parametrize("min_samples", [1, 6])
def test_tied_edges_give_one_tree_on_any_number_of_threads(rng, monkeypatch, min_samples):
    X, trees = np.unique(rng.integers(150, size=(20_000, 2)), axis=0) / 1, []
    pairs = pairs_of(X, Metric("euclidean", {}))
    for n_threads in 1, 4:
        monkeypatch.setattr(threads, "effective_n_threads", lambda n=n_threads: n)
        trees.append(reachability_tree(pairs, min_samples, np.ones(len(X)), lambda n: None)[0])
    assert_array_equal(*trees)


def test_rows_with_no_direction_are_all_one_apart(rng, route):
    X = rng.normal(size=(60, 5)) * (np.arange(60) % 20 > 0)[:, None]
    tree, cores = reachability_tree(pairs_of(X, Metric("cosine", {})), 25, np.ones(60), int)
    D = cosine_distances(X)
    assert_allclose(cores, np.sort(D)[:, 24])
    expected = hierarchy.linkage(
        squareform(np.maximum(D, np.maximum.outer(cores, cores)), checks=False)
    )
    assert_allclose(np.sort(tree.costs), expected[:, 2])


def test_edges_sort_stably_by_every_bit_of_their_costs(rng):
    costs = rng.choice([-1, -0.0, 0, 0.1, 3, np.inf], 500) * (1 + rng.integers(3, size=500) / 2**52)
    edges = Edges(np.arange(500), np.arange(500), costs).by_cost()
    assert_array_equal(edges.first, np.argsort(costs, kind="stable"))
