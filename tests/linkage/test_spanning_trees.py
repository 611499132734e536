import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from skunsup._core.hierarchy.spanning_tree import reachability_tree
from skunsup._core.metrics.pairs import pairs_of
from skunsup._core.metrics.pairwise import Metric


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
