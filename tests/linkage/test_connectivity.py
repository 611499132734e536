import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AgglomerativeClustering
from sklearn.neighbors import kneighbors_graph

from skunsup import LinkageClustering
from skunsup._linkage.linkages import LINKAGES

pytestmark = pytest.mark.kernels


def assert_like_scikit_learn(X, **options):
    ours = LinkageClustering(**options).fit(X)
    theirs = AgglomerativeClustering(None, **options).fit(X)
    assert_array_equal(ours.children_, np.sort(theirs.children_))
    assert_allclose(ours.distances_, theirs.distances_)
    assert ours.n_clusters_ == theirs.n_clusters_
    assert ours.n_connected_components_ == theirs.n_connected_components_


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [("ward", "euclidean"), ("average", "l1"), ("complete", "cosine"), ("single", "euclidean")],
)
class TestAgainstScikitLearn:
    def test_on_a_connected_graph(self, rng, linkage, metric):
        X = rng.normal(size=(150, 4))
        graph = kneighbors_graph(X, 4)
        assert_like_scikit_learn(
            X, linkage=linkage, metric=metric, connectivity=graph, distance_threshold=1.0
        )

    def test_on_a_graph_in_pieces(self, rng, linkage, metric):
        X = rng.normal(size=(90, 4))
        graph = kneighbors_graph(X, 1)
        with pytest.warns(UserWarning, match="connected components"):
            assert_like_scikit_learn(
                X, linkage=linkage, metric=metric, connectivity=graph, distance_threshold=1.0
            )


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_a_complete_graph_constrains_nothing(rng, linkage, form):
    X = rng.uniform(size=(40, 90)) * (rng.uniform(size=(40, 90)) < 0.08)
    given = {"dense": X, "sparse": sparse.csr_array(X), "precomputed": squareform(pdist(X))}[form]
    metric = "precomputed" if form == "precomputed" else "euclidean"
    model = LinkageClustering(linkage=linkage, metric=metric, connectivity=np.ones((40, 40)))
    assert_allclose(model.fit(given).linkage_matrix_, hierarchy.linkage(X, linkage))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_clusters_on_a_path_are_runs(rng, linkage):
    def path(X):
        return sparse.eye_array(len(X), k=1)

    model = LinkageClustering(7, linkage=linkage, connectivity=path)
    assert (np.diff(model.fit_predict(rng.integers(3, size=(60, 2)))) >= 0).all()


def test_an_empty_graph_is_completed(rng):
    X = rng.normal(size=(20, 2))
    with pytest.warns(UserWarning, match="is 20 > 1"):
        model = LinkageClustering(linkage="average", connectivity=np.eye(20)).fit(X)
    assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, "average"))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((4, 4)), r"\(4, 4\), while X has 5 rows"),
        (np.full((5, 5), np.nan), "connectivity contains NaN"),
        (np.ones(5), "connectivity is not a matrix"),
    ],
)
def test_wrong_graphs_are_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        LinkageClustering(connectivity=graph).fit(np.eye(5))
