import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from skunsup import DeflationPCA


def with_holes(X, share=0.25):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X).astype(X.dtype)


def low_rank(rng, shape, noise=0.0):
    X = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1])) + 5
    return X + noise * rng.standard_normal(shape)


@pytest.mark.parametrize("shape", [(200, 20), (40, 100)])
@pytest.mark.parametrize("n_components", [3, 5, None])
@pytest.mark.parametrize("scale", [False, True])
def test_a_quarter_of_a_low_rank_table_is_filled_in(rng, dtype, shape, n_components, scale):
    X = low_rank(rng, shape).astype(dtype)
    pca = DeflationPCA(n_components, scale=scale, random_state=0)
    filled = pca.inverse_transform(pca.fit_transform(with_holes(X)))
    assert filled.dtype == dtype
    assert_allclose(filled, X, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-140, 1e140])
@pytest.mark.parametrize(("n_features", "atol"), [(10, 1e-8), (40, 1e-4)])
def test_the_unit_and_offset_do_not_matter(rng, unit, n_features, atol):
    # With many columns, rounding steers the search, so fits agree only as far as they converge.
    X = with_holes(low_rank(rng, (100, n_features), noise=0.1))
    scores = DeflationPCA(3).fit_transform((X + 1000) * unit)
    assert_allclose(scores / unit, DeflationPCA(3).fit_transform(X), atol=atol)


@pytest.mark.parametrize("n_components", [2, 9, 12])
@pytest.mark.parametrize("scale", [False, True])
def test_rows_with_holes_follow_the_gaussian_conditionals(table, container, n_components, scale):
    pca = DeflationPCA(n_components, scale=scale, whiten=True).fit(table)
    X, mean, covariance = with_holes(table[:30], 0.3), pca.mean_, pca.get_covariance()
    X[0] = table[0]
    filled, likelihoods = X.copy(), []
    for row in filled:
        seen = ~np.isnan(row)
        inner = covariance[seen][:, seen]
        likelihoods.append(stats.multivariate_normal(mean[seen], inner).logpdf(row[seen]))
        pull = np.linalg.solve(inner, (row - mean)[seen])
        row[~seen] = mean[~seen] + covariance[~seen][:, seen] @ pull
    assert_allclose(pca.transform(container(X)), pca.transform(filled), atol=1e-7)
    assert_allclose(pca.score_samples(container(X)), likelihoods)
    errors = np.nansum(((X - pca.inverse_transform(pca.transform(X))) / pca.scale_) ** 2, axis=1)
    assert_allclose(pca.reconstruction_error(container(X)), errors, atol=1e-9)


def test_a_row_with_nothing_is_the_mean(table):
    pca, nothing = DeflationPCA(3).fit(table), np.full((1, 12), np.nan)
    assert_array_equal(pca.transform(nothing), 0)
    assert pca.score(nothing) == pytest.approx(0, abs=1e-9)


def test_the_fit_is_the_maximum_that_a_general_optimiser_finds(rng):
    X = with_holes(low_rank(rng, (40, 5), noise=0.3))
    seen = ~np.isnan(X)

    def covariance(x):
        return np.outer(x[5:10], x[5:10]) + np.exp(x[10]) * np.eye(5)

    def loss(x):
        inner = np.where(seen[:, None] & seen[:, :, None], covariance(x), np.eye(5))
        gaps = np.nan_to_num(X - x[:5])[..., None]
        return np.linalg.slogdet(inner)[1].sum() + (gaps * np.linalg.solve(inner, gaps)).sum()

    best, pca = optimize.minimize(loss, np.repeat([5.0, 1, 0], [5, 5, 1])).x, DeflationPCA(1).fit(X)
    assert_allclose(pca.mean_, best[:5], atol=2e-3)
    assert_allclose(pca.get_covariance() * 39 / 40, covariance(best), atol=5e-3)


def test_a_search_finds_the_dimension_despite_holes(rng):
    X = with_holes(low_rank(rng, (150, 12), noise=0.2))
    search = GridSearchCV(DeflationPCA(), {"n_components": [1, 2, 3, 6]}, cv=3).fit(X)
    assert search.best_params_ == {"n_components": 3}


def test_all_components_of_columns_in_very_different_units():
    X = np.c_[load_breast_cancer().data, np.ones(569)]
    pca, expected = DeflationPCA().fit(with_holes(X, 0.02)), DeflationPCA().fit(X)
    assert pca.rank_ == 30
    assert_allclose(pca.explained_variance_[:30], expected.explained_variance_[:30], rtol=0.2)


@pytest.mark.parametrize("unit", [1e5, 1e8])
@pytest.mark.parametrize("n_large", [1, 2])
def test_a_few_components_of_columns_in_very_different_units(rng, unit, n_large):
    units = np.repeat([unit, 1], [n_large, 12 - n_large])
    X = low_rank(rng, (300, 12), noise=0.05) * units
    holed = with_holes(X, 0.1)
    pca, expected = DeflationPCA(5).fit(holed), DeflationPCA(5).fit(X)
    assert_allclose(pca.explained_variance_[:3], expected.explained_variance_[:3], rtol=0.05)
    assert pca.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.1)
    filled = pca.inverse_transform(pca.transform(holed))
    assert ((filled - X) / units).std(axis=0).max() < 0.07  # About the noise.


def test_a_wide_table_with_one_huge_column(rng):
    units = np.repeat([1e8, 1], [1, 59])
    X = low_rank(rng, (30, 60), noise=0.01) * units
    pca = DeflationPCA(4).fit(with_holes(X, 0.1))
    expected = DeflationPCA(4).fit(X).explained_variance_
    assert_allclose(pca.explained_variance_[:3], expected[:3], rtol=0.02)


def test_the_likelihood_of_a_row_with_holes_is_marginal_in_any_units(table):
    units = np.repeat([1e8, 1], [1, 11])
    pca = DeflationPCA(4).fit(table * units)
    covariance, mean = pca.get_covariance() / np.outer(units, units), pca.mean_ / units
    for seen in np.arange(12) != 0, np.arange(12) != 5:
        marginal = stats.multivariate_normal(mean[seen], covariance[seen][:, seen])
        expected = marginal.logpdf(table[:, seen]) - np.log(units[seen]).sum()
        scores = pca.score_samples(np.where(seen, table * units, np.nan))
        assert_allclose(scores, expected, rtol=1e-4)


@pytest.mark.parametrize("size", [0.99, "mle"])
def test_the_size_is_chosen_despite_holes(rng, size):
    X = low_rank(rng, (400, 10), noise=0.05)
    assert DeflationPCA(size).fit(with_holes(X, 0.05)).n_components_ == 3


def test_constant_data_with_holes():
    pca = DeflationPCA(2).fit(with_holes(np.full((30, 4), 2.0)))
    assert pca.rank_ == 0
    assert_array_equal(pca.inverse_transform(pca.transform([[2, np.nan, 2, 2]])), 2)


def test_running_out_of_passes_warns(table):
    with pytest.warns(ConvergenceWarning, match="missing values have not converged in max_iter=2"):
        DeflationPCA(3, max_iter=2).fit(with_holes(table))


def test_partial_fit_refuses_holes(table):
    with pytest.raises(ValueError, match="contains NaN"):
        DeflationPCA(3).partial_fit(with_holes(table))


@pytest.mark.parametrize("size", [None, 0.9, 100])
@pytest.mark.parametrize("shape", [(200, 100), (100, 200)])
def test_many_components_fill_as_well_and_as_soon_as_the_true_number(rng, size, shape):
    truth = low_rank(rng, shape)
    X = with_holes(truth + 0.1 * rng.standard_normal(shape), 0.2)
    three, many = (DeflationPCA(k, random_state=0).fit(X) for k in (3, size))
    errors = [(m.inverse_transform(m.transform(X)) - truth)[np.isnan(X)] for m in (three, many)]
    assert errors[1].std() < 1.02 * errors[0].std()
    assert many.n_iter_ < 2 * three.n_iter_


def test_a_copied_column_among_unrelated_ones_is_filled_from_its_copy(rng):
    X = rng.standard_normal((3000, 26))
    X[:, 0] = X[:, 1] + 0.01 * X[:, 0]
    holed = X.copy()
    holed[::10, 0] = np.nan
    pca = DeflationPCA(random_state=0).fit(holed)
    assert_allclose(pca.inverse_transform(pca.transform(holed)), X, atol=0.05)


def test_one_hole_hardly_changes_any_component(table):
    expected = DeflationPCA().fit(table).explained_variance_
    table[0, 0] = np.nan
    assert_allclose(DeflationPCA().fit(table).explained_variance_, expected, rtol=0.05)
