import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.metrics import adjusted_rand_score

from skunsup import MixtureClustering
from skunsup._mixture.copula import has_two_components


def fit(X, kind="full", **fit_params):
    return MixtureClustering("auto", covariance_type=kind, random_state=0).fit(X, **fit_params)


def test_it_finds_the_groups_and_records_the_choice(make_groups, kind):
    X, y = make_groups(500, 5, 4, apart=6)
    model = pickle.loads(pickle.dumps(fit(X, kind)))
    assert adjusted_rand_score(y, model.labels_) > 0.98
    selection = model.selection_
    assert selection.params[selection.best_index] == {"n_components": 4}
    assert selection.best_index == selection.scores.argmax()
    assert selection.best_index in selection.close
    assert model.n_components_ == len(model.weights_) == 4
    assert not hasattr(model.set_params(n_components=2).fit(X), "selection_")


@pytest.mark.parametrize("n_groups", [37, 103])
def test_any_number_can_come_out(n_groups):
    X, _ = make_blobs(20 * n_groups, 6, centers=n_groups, cluster_std=0.3, random_state=0)
    assert fit(X).n_components_ == n_groups


@pytest.mark.parametrize("cloud", ["uniform", "normal", "exponential"])
def test_a_single_cloud_gets_one_component(rng, cloud):
    X = getattr(rng, cloud)(size=(600, 3))
    assert fit(X).n_components_ == 1
    X[rng.random(X.shape) < 0.15] = np.nan
    assert fit(X).n_components_ == 1


def test_groups_that_leave_no_valley_are_found():
    X, y = load_breast_cancer(return_X_y=True)
    model = fit(X)
    assert model.n_components_ == 2
    assert adjusted_rand_score(y, model.labels_) > 0.6


def test_columns_of_noise_do_not_hide_the_groups(rng):
    X, y = make_blobs(600, centers=[[0, 0], [6, 0], [0, 6], [6, 6]], random_state=0)
    assert adjusted_rand_score(y, fit(np.c_[X, rng.normal(size=(600, 6))]).labels_) > 0.95


@pytest.mark.parametrize("seed", [7, 9])
def test_groups_on_a_line_get_one_component_each(seed):
    rng = np.random.default_rng(seed)
    X = 5.0 * rng.integers(3, size=900) + rng.normal(size=900)
    assert fit(X[:, None]).n_components_ == 3


def test_skewed_heavy_tailed_and_discrete_clouds_are_not_two_components(rng):
    normal, mixing = rng.normal(size=(2000, 5)), rng.normal(size=(5, 5))
    heavy_tailed = normal / np.sqrt(rng.chisquare(3, (2000, 1)))
    for X in np.exp(normal) @ mixing, np.exp(normal @ mixing), heavy_tailed, normal.round():
        assert not has_two_components(X, np.random.RandomState(0))


@pytest.mark.parametrize("X", [np.eye(2), np.ones((30, 3)), np.eye(5)])
def test_a_tiny_or_constant_table_gets_one_component(X):
    assert fit(X).n_components_ == 1


def test_the_order_of_the_rows_does_not_matter_even_to_the_sample(make_groups):
    X, y = make_groups(6000, 3, 5, apart=8)
    shuffled, ordered = fit(X), fit(da.from_array(X[y.argsort()], (3000, 3)))
    assert_array_equal(shuffled.selection_.scores, ordered.selection_.scores)
    assert_allclose(shuffled.means_, ordered.means_)
    assert_allclose(shuffled.weights_, np.bincount(y) / len(y), atol=1e-3)


def test_units_gaps_and_absent_rows_do_not_mislead_it(make_groups, rng):
    X, y = make_groups(600, 5, 4, apart=6)
    X[rng.random(X.shape) < 0.1] = np.nan
    assert fit(X * [1e-9, 1, 1e9, 1, 1], sample_weight=y < 3).n_components_ == 3
