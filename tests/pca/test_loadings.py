"""Loadings, and their varimax rotation."""

import pickle
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from skunsup import DeflationPCA
from skunsup.inspection import top_features
from skunsup.plot import BiplotDisplay, ScreeDisplay


def correlations(scores, X):
    return np.corrcoef(scores.T, X.T)[: scores.shape[1], scores.shape[1] :]


def kaisers_varimax(loadings):
    """By his closed-form angle for each pair of factors, a different algorithm from ours."""
    lengths = np.linalg.norm(loadings, axis=0)
    L = loadings / lengths
    for _ in range(100):
        for i, j in combinations(range(len(L)), 2):
            z = L[i] + 1j * L[j]
            z *= np.exp(-0.25j * np.angle((z**4).mean() - (z**2).mean() ** 2))
            L[i], L[j] = z.real, z.imag
    return L * lengths


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"rotation": "varimax"}], ids=str)
def test_loadings_are_correlations(table, container, solver, scale, options):
    pca = DeflationPCA(4, scale=scale, solver=solver, **options).fit(container(table))
    assert_allclose(pca.loadings_, correlations(pca.transform(container(table)), table), atol=1e-9)


def test_loadings_with_missing_values_are_near_the_whole_tables(table, rng):
    pca = DeflationPCA(3).fit(np.where(rng.random(table.shape) < 0.02, np.nan, table))
    assert_allclose(pca.loadings_, correlations(pca.transform(table), table), atol=0.03)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_varimax_is_kaisers_and_keeps_the_round_trip(table, method):
    plain, pca = DeflationPCA(4).fit(table), DeflationPCA(4, rotation="varimax")
    scores, expected = (
        getattr(pca, method)(table).transform(table),
        kaisers_varimax(plain.loadings_),
    )
    expected = expected[np.argsort(-(expected**2) @ table.var(axis=0))]
    expected *= np.sign(expected.max(axis=1) + expected.min(axis=1))[:, None]
    assert_allclose(pca.loadings_, expected, atol=2e-5)  # The root of the gain where it stops.
    assert_allclose(np.cov(scores.T), np.eye(4), atol=1e-10)
    assert_allclose(pca.inverse_transform(scores), plain.inverse_transform(plain.transform(table)))
    with pytest.warns(ConvergenceWarning, match="varimax"):
        pca.set_params(max_iter=2).fit(table)


@pytest.mark.parametrize("size", [0, 1, None])
def test_constant_columns_and_null_components_have_no_loadings(table, dtype, size):
    X = np.c_[table[:, :3], table[:, 0], np.full(200, 0.1)].astype(dtype)
    pca, plain = DeflationPCA(size, rotation="varimax").fit(X), DeflationPCA(size).fit(X)
    assert pca.loadings_.dtype == dtype
    assert not pca.loadings_[3:].any()
    assert not pca.loadings_[:, 4].any()
    if size != 0:
        new = table[:, 5:10]
        rebuilt = [model.inverse_transform(model.transform(new)) for model in (pca, plain)]
        assert_allclose(*rebuilt, atol=1e-4)


def test_displays_and_top_features_follow_the_rotation(table):
    pca = DeflationPCA(3, scale=True, rotation="varimax").fit(table)
    loadings = correlations(pca.transform(table), table)
    biplot = BiplotDisplay.from_estimator(pca, table)
    assert_allclose(biplot.loadings, loadings[:2].T, atol=1e-10)
    assert biplot.axis_names[1] == f"RC2 ({(loadings[1] ** 2).mean():.1%})"
    strongest = [f"x{j}" for j in np.abs(loadings).argmax(axis=1)]
    assert_array_equal(top_features(pca, 1).names[:, 0], strongest)
    total = ScreeDisplay.from_estimator(pca).cumulative_line_.get_ydata()[-1]
    assert total == pytest.approx((loadings**2).mean(axis=1).sum())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle_gains_loadings_and_limits():
    path = Path(__file__).parents[1] / "promises/pickles/0.1.0/DeflationPCA.pickle"
    old, X = (
        pickle.loads(path.read_bytes()),
        np.random.default_rng(0).exponential(size=(60, 6)) ** 2,
    )
    new = DeflationPCA(**old.get_params()).fit(X)
    assert_allclose(old.loadings_, correlations(old.transform(X), X), atol=1e-8)
    assert_allclose(old.hotelling_t2(X), new.hotelling_t2(X))
    assert_allclose(old.control_limits(), new.control_limits(), rtol=0.2, atol=1e-9)


@pytest.mark.parametrize("rotation", [None, "varimax"])
@pytest.mark.parametrize("large", [1e15, 1e30])
def test_faint_columns_with_axes_of_their_own_have_true_loadings(rng, solver, rotation, large):
    X = rng.standard_normal((130, 40))
    X[:, [5, 20]] *= large
    pca = DeflationPCA(solver=solver, rotation=rotation, random_state=0).fit(X)
    assert_allclose(pca.loadings_, correlations(pca.transform(X), X), atol=1e-4)


@pytest.mark.parametrize("faint", [1e-7, 1e-15, 1e-25])
def test_faint_columns_have_their_true_loadings(rng, solver, container, dtype, faint):
    X = rng.standard_normal((300, 40)) @ rng.standard_normal((40, 40))
    X = (X * np.where(np.arange(40) % 3, 1, faint)).astype(dtype)
    pca = DeflationPCA(3, solver=solver, random_state=0).fit(container(X))
    expected = np.corrcoef(pca.transform(X).T, X.T, dtype=float)[:3, 3:]
    assert_allclose(pca.loadings_, expected, atol=1e-4)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(3), atol=10 * np.finfo(dtype).eps)
