import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import DBSCAN
from sklearn.decomposition import NMF, PCA, FastICA
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skunsup import NNMF, DeflationPCA, FastICAEstimator, SparseDictionary
from skunsup.model_selection import component_stability


def stability(model, X, **options):
    return component_stability(model, X, **{"n_runs": 5, "random_state": 0} | options)


class Scripted(BaseEstimator):
    """The plain fit finds the axes. A run finds them swapped, rescaled, and one of them turned."""

    def __init__(self, is_ica=False):
        self.is_ica = is_ica

    def fit(self, X):
        self.components_ = np.eye(2) if len(X) == 200 else np.array([[3.0, 4], [-2, 0]])
        if self.is_ica:
            self.mixing_ = np.linalg.inv(self.components_)
        return self


def test_similarity_is_the_cosine_or_the_sources_correlation(rng):
    X = rng.normal(size=(200, 2)) * [1, 2] + 50
    result = stability(Scripted(), X)
    assert_allclose(result.stability, [1, 0.8])
    assert_allclose(result.components, [[1, 0], [0.6, 0.8]])
    result = stability(Scripted(is_ica=True), X)
    assert_allclose(result.stability, [1, np.corrcoef(X[:, 1], X @ [3, 4])[0, 1]])
    assert_allclose((X @ result.components.T).std(axis=0), X.std(axis=0))


@pytest.mark.parametrize("model", [NNMF(4, random_state=0), NMF(4, max_iter=5000, tol=1e-2)])
def test_planted_parts_come_back_and_a_spare_one_does_not(model, rng):
    parts = np.repeat(np.eye(3), 15, axis=1)
    X = sparse.csr_array(rng.poisson(rng.gamma(0.3, 10, (200, 3)) @ parts + 0.3).astype(float))
    result = stability(model, X)
    assert np.sort(result.stability)[0] < 0.8 < 0.95 < np.sort(result.stability)[2]
    assert cosine_similarity(parts, result.components).max(axis=1).min() > 0.9
    assert result.components.min() >= 0
    assert not hasattr(model, "components_")


@pytest.mark.parametrize("model", [FastICAEstimator(), FastICA(tol=0.05)])
def test_only_the_non_gaussian_sources_are_stable_in_any_units(model, rng):
    sources = np.hstack([rng.laplace(size=(1500, 2)), rng.normal(size=(1500, 6))])
    X = sources @ rng.normal(size=(8, 8)) * np.logspace(-2, 2, 8)
    result = stability(model, X)
    correlations = np.corrcoef(X @ result.components.T, sources[:, :2], rowvar=False)[:8, 8:]
    assert set(np.abs(correlations).argmax(axis=0)) == set(np.argsort(result.stability)[-2:])
    assert np.sort(result.stability)[-2] > 0.95


def test_the_order_is_the_plain_fits_and_a_seed_does_not_fix_the_runs(rng):
    X, model = rng.normal(size=(150, 12)), SparseDictionary(6, random_state=3)
    result = stability(model, X, n_runs=3)
    assert_array_equal(result.estimator.components_, clone(model).fit(X).components_)
    assert_array_equal(
        cosine_similarity(result.components, result.estimator.components_).argmax(axis=1), range(6)
    )
    assert result.stability.max() < 0.95


def test_pipelines_frames_jobs_and_generators(rng, capsys):
    X = pd.DataFrame(rng.normal(size=(60, 4)), columns=[*"abcd"])
    model = make_pipeline(StandardScaler(), DeflationPCA(0.7))
    expected = stability(
        PCA(3), StandardScaler().fit_transform(X), random_state=np.random.default_rng(0)
    )
    with joblib.parallel_config("threading"):
        found = stability(model, X, n_jobs=2, verbose=True, random_state=np.random.default_rng(0))
    assert_allclose(found.stability, expected.stability)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize("model", [DeflationPCA(9), PCA(9), PCA()])
def test_a_resample_may_have_fewer_rows_than_there_are_components(model, rng):
    assert stability(model, rng.normal(size=(10, 20))).stability.min() < 0.5


@pytest.mark.parametrize("model", [DBSCAN(), StandardScaler()])
def test_refuses_a_model_without_components(model, blobs):
    with pytest.raises(TypeError, match="has no components"):
        stability(model, blobs)
