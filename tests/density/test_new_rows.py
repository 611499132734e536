import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold

from skunsup import DensityClustering
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.pairwise import Metric
from skunsup._core.selection.index import Index
from skunsup.datasets import load_penguins


@pytest.fixture
def moons():
    X, y = make_moons(400, noise=0.05, random_state=0)
    return np.vstack([X, [[3, 3], [-3, 2], [0, -3]]]), np.r_[y, -1, -1, -1]


def test_new_rows_join_their_group_or_are_noise(moons):
    model = DensityClustering(10).fit(moons[0])
    new, y = make_moons(200, noise=0.04, random_state=1)
    assert adjusted_rand_score(y, model.predict(new)) == 1
    assert_array_equal(model.predict([[3, 2.9], [9, 9], [0, 1.8]]), -1)


@pytest.mark.parametrize("min_samples", [1, 2, 10])
def test_a_new_row_is_in_the_cluster_that_it_reaches_before_that_merges(moons, rng, min_samples):
    X, new = moons[0], rng.uniform(-1.5, 2.5, (500, 2))
    model = DensityClustering(30, min_samples=min_samples).fit(X)
    cores, D = np.sort(cdist(X, X))[:, min_samples - 1], cdist(new, X)
    own = np.sort(np.c_[np.zeros(500), D])[:, min_samples - 1, None]
    costs = np.maximum(np.maximum(D, cores), own)
    first, second = model.labels_ == 0, model.labels_ == 1
    birth = np.maximum(cdist(X, X), np.maximum.outer(cores, cores))[first][:, second].min()
    joined = model.labels_[np.lexsort((D, costs))[:, 0]]
    assert_array_equal(model.predict(new), np.where(costs.min(axis=1) < birth, joined, -1))


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "precomputed"])
def test_a_new_row_with_too_few_rows_around_it_is_noise(rng, metric):
    X, new = rng.normal(size=(300, 2)), rng.normal(size=(200, 2))
    D, to_new = (
        cdist(A, X, "cityblock" if metric == "cityblock" else "euclidean") for A in (X, new)
    )
    reach = np.median(np.sort(D)[:, 89])  # Half the rows hold together.
    options = {"cluster_selection_epsilon": reach, "allow_single_cluster": True, "metric": metric}
    model = DensityClustering(90, **options).fit(D if metric == "precomputed" else X)
    is_dense = np.sort(to_new)[:, 88] <= reach
    labels = model.predict(to_new if metric == "precomputed" else new)
    assert 0.3 < is_dense.mean() < 0.8
    assert (labels[~is_dense] == -1).all()
    assert (labels[is_dense] == 0).mean() > 0.9  # The others hang from a row of noise.


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_every_form_of_input_gives_the_same_answers(moons, rng, form):
    X, new = moons[0], rng.uniform(-1, 2, (90, 2))
    hold = {"dense": np.asarray, "sparse": sparse.csr_array}.get(form, lambda A: cdist(A, X))
    model = DensityClustering(10, metric=form if form == "precomputed" else "l2").fit(hold(X))
    plain = DensityClustering(10).fit(X)
    expected = np.column_stack([cdist(new, X[plain.labels_ == k]).min(axis=1) for k in (0, 1)])
    assert_allclose(model.transform(hold(new)), expected)
    assert_array_equal(model.predict(hold(new)), plain.predict(new))
    assert model.score(hold(X)) == pytest.approx(plain.score(X))


def test_score_is_the_index_of_the_partition(moons):
    X = moons[0]
    model = DensityClustering(10).fit(X)
    index = Index(LocalRows(X), Metric("euclidean", {}))
    assert model.score(X) == index.score(model.labels_[index.sample.indices]) > 0


def test_a_search_finds_the_groups(moons):
    folds, grid = KFold(2, shuffle=True, random_state=0), {"min_cluster_size": [2, 10, 150]}
    search = GridSearchCV(DensityClustering(), grid, cv=folds).fit(moons[0])
    assert adjusted_rand_score(moons[1], search.predict(moons[0])) == 1


def test_the_raw_penguins_need_no_preprocessing():
    frame = load_penguins().data
    model = DensityClustering(15, metric="gower").fit(frame)
    assert model.n_clusters_ >= 3
    assert_array_equal(model.predict(frame[::-1]), model.labels_[::-1])
