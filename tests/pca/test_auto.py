"""Parallel analysis."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from skunsup import DeflationPCA
from skunsup._core.data.rows import LocalRows
from skunsup._pca.driver import principal_axes
from skunsup._pca.shuffled import Shuffled


def planted(rng, n_rows, n_features, rank):
    signal = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, n_features))
    return signal + np.geomspace(0.3, 3, n_features) * rng.standard_normal(signal.shape)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((500, 40), 0), ((500, 40), 4), ((60, 600), 0), ((60, 600), 5), ((900, 150), 32)],
)
def test_it_finds_the_factors_under_unequal_noise(rng, shape, rank, scale):
    X = planted(rng, *shape, rank)
    pca = DeflationPCA("auto", scale=scale, random_state=0).fit(X)
    selection = pickle.loads(pickle.dumps(pca)).selection_
    assert pca.n_components_ == max(rank, 1)
    assert (selection.scores.max() > 0) == (rank > 0)
    assert selection.scores.argmax() == selection.best_index in selection.close
    components = pca.components_
    pca.set_params(**selection.params[selection.best_index]).fit(X)
    assert_array_equal(pca.components_, components)
    assert not hasattr(pca, "selection_")


@pytest.mark.parametrize("shape", [(500, 200), (80, 400)])
def test_factors_in_a_few_columns_let_no_noise_in(rng, shape):
    X = rng.standard_normal(shape)
    X[:, :80] += rng.standard_normal((len(X), 4)).repeat(20, axis=1)
    assert DeflationPCA("auto", scale=True).fit(X).n_components_ == 4


def test_a_noisy_column_does_not_hide_the_factors_after_it(rng):
    X = np.c_[planted(rng, 500, 40, 4), 100 * rng.standard_normal(500)]
    assert DeflationPCA("auto").fit(X).n_components_ == 5


@pytest.mark.parametrize("shape", [(400, 30), (50, 300), (300, 300)])
@pytest.mark.parametrize("kind", ["normal", "lognormal", "sparse"])
def test_the_edge_is_near_the_top_of_real_shuffles(rng, shape, kind):
    X = rng.standard_normal(shape) if kind == "normal" else rng.lognormal(size=shape)
    if kind == "sparse":
        X *= rng.random(shape) < np.geomspace(0.005, 0.2, shape[1])
        X = X[:, X.any(axis=0)]
    rows, Z = LocalRows(X), (X - X.mean(axis=0)) / X.std(axis=0)
    columns = principal_axes(rows, 1, scale=True, rng=0).columns
    (edge,) = Shuffled(rows, columns, None).edges(np.array([len(X) - 1.0]))
    tops = [np.linalg.norm(rng.permuted(Z, axis=0), 2) ** 2 / len(X) for _ in range(20)]
    assert np.quantile(tops, 0.8) < edge < 1.2 * max(tops)


@pytest.mark.parametrize("n_topics", [1, 6])
def test_rare_words_do_not_hide_topics(rng, n_topics):
    common = np.geomspace(1, 0.1, 60) * (1 + 3 * (np.arange(60) % 6 == np.c_[:n_topics]))
    rates = np.c_[common, np.full((n_topics, 2000), 0.002)]
    X = sparse.csr_array(rng.poisson(rates[rng.integers(n_topics, size=1000)]).astype(float))
    pca = DeflationPCA("auto", random_state=0).fit(X)
    assert (pca.selection_.scores.max() > 0) == (n_topics > 1)
    assert pca.n_components_ == max(n_topics - 1, 1)


def test_neither_order_nor_container_nor_solver_matters(rng):
    rates = np.geomspace(0.002, 0.05, 200) * (1 + 60 * (rng.random((4, 200)) < 0.15))
    X = rng.poisson(rates[rng.integers(4, size=600)]).astype(float)
    expected = DeflationPCA("auto").fit(X).selection_
    assert expected.best_index + 1 == 3
    for same, solver in (
        (rng.permutation(X), "deflation"),
        (sparse.csr_array(X), "auto"),
        (da.from_array(X, chunks=(250, 200)), "auto"),
    ):
        found = DeflationPCA("auto", solver=solver, random_state=0).fit(same).selection_
        assert_allclose(found.scores, expected.scores, atol=0.01)


@pytest.mark.parametrize("rank", [0, 4])
def test_missing_values(rng, rank):
    X = np.where(rng.random((300, 30)) < 0.15, np.nan, planted(rng, 300, 30, rank))
    assert DeflationPCA("auto", scale=True).fit(X).n_components_ == max(rank, 1)


def test_degenerate_tables_keep_one_component_and_batches_are_refused(table):
    for X in np.ones((5, 3)), table[:, :1], table[:2]:
        assert DeflationPCA("auto").fit(X).n_components_ == 1
    with pytest.raises(AttributeError, match="partial_fit") as refusal:
        DeflationPCA("auto").partial_fit(table)
    assert "needs all the rows in one fit" in str(refusal.value.__cause__)


@pytest.mark.parametrize(
    "options", [{"center": False}, {"rotation": "varimax"}, {"n_components": "auto"}], ids=str
)
def test_scikit_learns_checks_pass_with_each_option(options):
    check_estimator(DeflationPCA(**options), on_skip=None)
