import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from skunsup import LinkageClustering, LloydKMeans
from skunsup.datasets import load_usarrests
from skunsup.model_selection import cluster_sensitivity
from skunsup.model_selection._sensitivity import adjusted_rand_indices


@pytest.mark.parametrize("tree", [LinkageClustering(2), AgglomerativeClustering()])
def test_equals_a_plain_loop(tree):
    X, scaler = load_usarrests(as_frame=True).data, MinMaxScaler()
    model = Pipeline([("scale", StandardScaler()), ("cluster", tree)])
    grid = [
        {
            "scale": [scaler, "passthrough"],
            "cluster__n_clusters": np.array([4, 1, 3]),
            "cluster__linkage": ["ward", "single"],
        },
        {"cluster": [KMeans(3, random_state=0), DBSCAN(1)], "scale__with_std": [True, False]},
        {},
    ]
    params, labels, agreement = cluster_sensitivity(model, X, grid)
    assert not hasattr(scaler, "scale_")
    assert params == list(ParameterGrid(grid))
    expected = [clone(clone(model).set_params(**each)).fit_predict(X) for each in params]
    assert_array_equal(labels, expected)
    assert_allclose(
        agreement[:3], [[adjusted_rand_score(a, b) for b in labels] for a in labels[:3]]
    )
    assert_array_equal(agreement, agreement.T)


def test_shares_earlier_steps_and_trees(blobs, monkeypatch):
    calls, fit = [], LinkageClustering.fit
    monkeypatch.setattr(LinkageClustering, "fit", lambda *args: calls.append("tree") or fit(*args))
    step = FunctionTransformer(lambda X: calls.append("step") or X)
    grid = {"tree__n_clusters": [2, 3, 4], "tree__linkage": ["ward", "single"]}
    cluster_sensitivity(Pipeline([("step", step), ("tree", LinkageClustering())]), blobs, grid)
    assert calls == ["step", "tree", "tree"]


def test_all_settings_share_a_seed(rng):
    X, grid = rng.uniform(size=(200, 5)), {"max_iter": [300, 301]}
    assert_array_equal(cluster_sensitivity(LloydKMeans(9), X, grid).agreement, 1)


def test_refuses_bad_grids(blobs):
    with pytest.raises(ValueError, match="param_grid is empty"):
        cluster_sensitivity(KMeans(), blobs, [])
    with pytest.raises(ValueError, match="Invalid parameter 'linkage'"):
        cluster_sensitivity(KMeans(), blobs, {"linkage": ["ward"]})


def test_a_step_that_works_in_place_spoils_neither_the_rows_nor_other_settings(rng):
    X = np.column_stack([np.repeat([0.0, 1], 30), rng.uniform(0, 100, 60)])
    before = X.copy()
    model = Pipeline([("scale", None), ("cluster", LinkageClustering(2))])
    result = cluster_sensitivity(model, X, {"scale": [StandardScaler(copy=False), None]})
    assert (before == X).all()
    assert result.agreement[0, 1] < 0.2


@given(st.integers(0, 2**31), st.integers(1, 200))
def test_agreement_is_scikit_learns_adjusted_rand_index(seed, n):
    rng = np.random.default_rng(seed)
    labels = np.array([np.arange(n), *(rng.integers(-1, k, n) for k in (0, 0, 2, 3, n, n))])
    expected = [[adjusted_rand_score(a, b) for b in labels] for a in labels]
    np.testing.assert_allclose(adjusted_rand_indices(labels), expected, atol=1e-12)
