import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import scale

from skunsup import LloydKMeans


@pytest.fixture(scope="module")
def benchmarks(shared_data):
    return np.load(shared_data / "clustering_benchmarks.npz")


def best_size(X, sizes):
    folds = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(LloydKMeans(random_state=0), {"n_clusters": list(sizes)}, cv=folds)
    return search.fit(X).best_params_["n_clusters"]


@pytest.mark.parametrize("name", ["s1", "a1", "a3", "d31", "hepta", "unbalance"])
def test_auto_finds_the_true_size(benchmarks, name):
    model = LloydKMeans("auto", random_state=0).fit(benchmarks[f"{name}_X"])
    assert model.n_clusters_ == benchmarks[f"{name}_y"].max()


@pytest.mark.parametrize("name", ["s1", "a1", "d31", "hepta", "tetra", "twodiamonds"])
def test_a_bare_search_finds_the_true_size(benchmarks, name):
    true_size = benchmarks[f"{name}_y"].max()
    assert best_size(benchmarks[f"{name}_X"], range(1, true_size + 8)) == true_size


def test_a_bare_search_on_wine_and_digits():
    assert best_size(scale(load_wine().data), range(1, 11)) == 3
    assert 9 <= best_size(load_digits().data, range(2, 21)) <= 12


@pytest.mark.parametrize("name", ["s1", "s2", "s3", "s4", "a1", "a3", "unbalance", "d31"])
def test_defaults_find_every_true_cluster(benchmarks, name):
    X, y = benchmarks[f"{name}_X"], benchmarks[f"{name}_y"]
    truth, found = [X[y == label].mean(axis=0) for label in np.unique(y)], 0
    for seed in range(20):
        gaps = cdist(LloydKMeans(len(truth), random_state=seed).fit(X).cluster_centers_, truth)
        found += len(set(gaps.argmin(axis=0))) == len(set(gaps.argmin(axis=1))) == len(truth)
    assert found >= 19
