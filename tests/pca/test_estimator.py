import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.decomposition._pca import _assess_dimension
from sklearn.model_selection import GridSearchCV, KFold

from skunsup import DeflationPCA
from skunsup._pca.dimension import log_evidence
from skunsup.datasets import load_usarrests

ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
]


@pytest.mark.parametrize("scale", [False, True])
def test_usarrests_gives_the_results_of_r(oracles, solver, scale):
    def read(part):
        name = f"usarrests_prcomp_{'scaled' if scale else 'raw'}_{part}.csv"
        return pd.read_csv(oracles / name, index_col=0).select_dtypes("number")

    pca = DeflationPCA(scale=scale, solver=solver)
    scores, loadings = pca.fit_transform(load_usarrests().data), read("loadings").to_numpy()
    flips = np.sign((pca.components_.T * loadings).sum(axis=0))
    assert_allclose(pca.components_.T * flips, loadings, atol=1e-10)
    assert_allclose(scores * flips, read("scores"), atol=1e-9)
    assert_allclose(np.sqrt(pca.explained_variance_), read("sdev")["sdev"])


def test_usarrests_gives_the_textbook_figures(oracles):
    book = json.loads((oracles / "islr_usarrests.json").read_text())
    X = load_usarrests(as_frame=True).data
    pca = DeflationPCA(scale=True).fit(X)
    assert_allclose(np.abs(pca.components_.T), np.abs(book["loadings"]), atol=1e-7)
    assert_allclose(pca.explained_variance_ratio_, book["pve"], atol=1e-7)
    assert_allclose(np.abs(pca.transform(X.loc[["California"]])[0, :2]), [2.50, 1.53], atol=0.005)


@pytest.mark.parametrize("n_components", [0, 1, 5, None, 0.9, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(table, solver, container, n_components, whiten):
    ours = DeflationPCA(n_components, whiten=whiten, solver=solver).fit(container(table))
    theirs = PCA(n_components, whiten=whiten, svd_solver="full").fit(table)
    for name in ATTRIBUTES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(table)
    assert_allclose(ours.transform(container(table)), scores, atol=1e-8)
    if n_components != 0:
        assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    theirs.whiten = False  # With it, their model's covariance is no longer that of the data.
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)
    assert_allclose(ours.score_samples(container(table)), theirs.score_samples(table))


@pytest.mark.parametrize("n_components", [3, 12])
def test_a_scaled_model_speaks_in_the_units_of_the_table(table, container, dtype, n_components):
    X, rtol = container(table.astype(dtype)), 1e-8 if dtype == np.float64 else 2e-3
    pca = DeflationPCA(n_components, scale=True, whiten=True).fit(X)
    assert_allclose(pca.scale_, table.std(axis=0, ddof=1), rtol=rtol)
    assert_allclose(pca.transform(X).std(axis=0, ddof=1), 1, rtol=rtol)
    errors = (((table - pca.inverse_transform(pca.transform(X))) / pca.scale_) ** 2).sum(axis=1)
    assert_allclose(pca.reconstruction_error(X), errors, rtol=rtol, atol=1e-7)
    covariance = pca.get_covariance().astype(float)
    assert_allclose(covariance @ pca.get_precision(), np.eye(12), atol=10 * rtol)
    expected = stats.multivariate_normal(pca.mean_, covariance).logpdf(table)
    assert_allclose(pca.score_samples(X), expected, rtol=rtol)
    assert pca.score(X) == pytest.approx(expected.mean(), rel=rtol)


def test_a_row_does_not_depend_on_its_company(rng, container, dtype):
    X = container((rng.random((300, 400)) * (rng.random((300, 400)) < 0.1)).astype(dtype))
    pca = DeflationPCA(7).fit(X)
    alone, among_others = pca.transform(X[100:101]), pca.transform(X)[100:101]
    assert_allclose(alone, among_others, atol=20 * np.finfo(dtype).eps)


def test_the_evidence_is_minkas(rng):
    variances = np.sort(rng.random(9))[::-1]
    expected = [_assess_dimension(variances, k, 40) for k in range(1, 9)]
    assert_allclose(log_evidence(variances, 40), expected)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_mle_finds_the_planted_dimension(rng, noise, unit):
    X = rng.standard_normal((500, 4)) @ rng.standard_normal((4, 20))
    X += noise * rng.standard_normal(X.shape)
    assert DeflationPCA("mle").fit(X * unit).n_components_ == 4


@pytest.mark.parametrize("shape", [(300, 30), (40, 100)])
def test_a_search_finds_the_planted_dimension(rng, shape):
    X = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    X += 0.3 * rng.standard_normal(shape)
    search = GridSearchCV(DeflationPCA(), {"n_components": [1, 2, 3, 5, 10, 30, None]}).fit(X)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"n_components": 3}


def test_a_search_on_digits_stops_short_of_full_rank():
    sizes, folds = [10, 30, 50, 61, 64], KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(DeflationPCA(), {"n_components": sizes}, cv=folds).fit(load_digits().data)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"n_components": 50}


def test_an_anomaly_stands_out_though_no_entry_does(with_spectrum, rng):
    X = with_spectrum(300, 20, [30, 20, 10]) + 0.01 * rng.standard_normal((300, 20))
    X[7] = rng.permutation(X[7])
    pca = DeflationPCA(3).fit(X)
    assert pca.reconstruction_error(X).argmax() == pca.score_samples(X).argmin() == 7


@pytest.mark.parametrize(
    ("n_components", "X", "message"),
    [
        (12, np.eye(20, 8), "n_components=12 is more than the 8 features in X"),
        (6, np.eye(5, 8), "n_components=6 is more than the 5 samples in X"),
        ("mle", np.eye(5, 8), "as many samples as features, but X has 5 and 8"),
        (1.0, np.eye(5), "'n_components' parameter"),
        (1, np.eye(1, 5), "1 sample"),
        (1, sparse.csr_array(np.diag([1, 2, np.nan])), "NaN and is sparse"),
        (1, pd.DataFrame({"a": [1, 2, 3], "b": np.nan}), "Column 'b' of X is all NaN"),
    ],
)
def test_refusals_name_the_cause(n_components, X, message):
    with pytest.raises(ValueError, match=message):
        DeflationPCA(n_components).fit(X)


def test_overwritten_components_are_used_if_they_fit(table):
    pca = DeflationPCA(4).fit(table)
    scores = pca.transform(table)
    pca.components_ = -pca.components_[:2]
    assert_allclose(pca.transform(table), -scores[:, :2])
    pca.components_[0, 0] = np.nan
    with pytest.raises(ValueError, match="components_ holds NaN"):
        pca.transform(table)
    pca.components_ = pca.components_[:, :5]
    with pytest.raises(ValueError, match=r"must be \(any, 12\)"):
        pca.transform(table)


@pytest.mark.parametrize("whiten", [False, True])
def test_a_row_of_a_wide_table_scores_the_same_alone(rng, dtype, whiten):
    X = rng.standard_normal((80, 301)).astype(dtype) + 3
    pca = DeflationPCA(41, scale=True, whiten=whiten).fit(X)
    X[1, 7] = np.nan
    scores = pca.transform(X)
    assert_allclose(pca.transform(X[:1]), scores[:1], atol=50 * np.finfo(dtype).eps)
    assert_allclose(pca.transform(X[1:3]), scores[1:3], atol=1e-5)
