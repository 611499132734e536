"""`sample_weight` and `center=False`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

from skunsup import DeflationPCA


def assert_same_model(actual, expected, X, tol=1e-7):
    assert (actual.rank_, actual.n_samples_) == (expected.rank_, expected.n_samples_)
    names = "components_", "explained_variance_", "noise_variance_", "scale_", "loadings_"
    for name in names:
        assert_allclose(getattr(actual, name), getattr(expected, name), tol, tol, err_msg=name)
    assert_allclose(actual.transform(X), expected.transform(X), tol, 100 * tol)


@given(
    shape=st.sampled_from([(60, 7), (14, 40)]),
    size=st.sampled_from([3, None, 0.8, "auto"]),
    solver=st.sampled_from(["gram", "deflation"]),
    scale=st.booleans(),
    center=st.booleans(),
    offset=st.sampled_from([0, 30]),
)
def test_weights_are_copies(container, shape, size, solver, scale, center, offset):
    rng = np.random.default_rng(0)
    X, counts = rng.exponential(size=shape).round(1), rng.integers(0, 4, shape[0])
    X[:, 0], X[:, 1] = X[:, 0] + offset, 0.3
    options = {"solver": solver, "scale": scale, "center": center, "random_state": 0}
    weighted = DeflationPCA(size, **options).fit(container(X), sample_weight=counts)
    copies = rng.permutation(X.repeat(counts, axis=0))
    assert_same_model(weighted, DeflationPCA(size, **options).fit(copies), X)


@pytest.mark.parametrize("form", ["float32", "memmap", "dask", "sparse dask"])
def test_real_weights_give_numpys_covariance(table, rng, solver, form, tmp_path):
    weights = rng.exponential(size=len(table))
    np.save(tmp_path / "X.npy", table)
    X = {
        "float32": table.astype(np.float32),
        "memmap": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "dask": da.from_array(table, chunks=(70, 12)),
        "sparse dask": da.from_array(table, chunks=(70, 12)).map_blocks(sparse.csr_array),
    }[form]
    pca = DeflationPCA(4, solver=solver).fit(X, sample_weight=weights / weights.sum())
    covariance = np.cov(table.T, aweights=weights, ddof=0) * 200 / 199
    values, rtol = np.linalg.eigvalsh(covariance)[::-1], 1e-5 if form == "float32" else 1e-10
    assert_allclose(pca.explained_variance_, values[:4], rtol)
    assert_allclose(pca.noise_variance_, values[4:].mean(), rtol)
    assert_allclose(pca.mean_, np.average(table, axis=0, weights=weights), rtol)


@pytest.mark.parametrize("size", [3, None])
def test_weights_are_copies_with_missing_values(table, rng, size):
    X, counts = np.where(rng.random(table.shape) < 0.05, np.nan, table), rng.integers(0, 3, 200)
    weighted = DeflationPCA(size, random_state=0).fit(X, sample_weight=counts)
    copied = DeflationPCA(size, random_state=0).fit(X.repeat(counts, axis=0))
    assert_same_model(weighted, copied, X, 1e-5)


def test_a_series_of_weights_is_matched_by_index_and_batches_may_follow(table, rng):
    counts = pd.Series(rng.integers(1, 4, 200))
    pca = DeflationPCA().fit(pd.DataFrame(table), sample_weight=counts[::-1]).partial_fit(table)
    assert_same_model(pca, DeflationPCA().fit(table.repeat(counts + 1, axis=0)), table)
    with pytest.raises(ValueError, match="sample_weight leaves 1 sample"):
        pca.fit(table, sample_weight=np.eye(200)[0])


@pytest.mark.parametrize("n_rows", [8, 200])
def test_without_centring_it_is_the_truncated_svd(table, container, solver, n_rows):
    X = table[:n_rows]
    pca = DeflationPCA(4, center=False, solver=solver).fit(container(X))
    svd = TruncatedSVD(4, algorithm="arpack", random_state=0).fit(X)
    assert_allclose(pca.transform(container(X)), svd.transform(X), atol=1e-8)
    assert_allclose(pca.singular_values_, svd.singular_values_)
    assert_allclose(pca.explained_variance_ratio_, svd.explained_variance_ratio_)
    assert_allclose(pca.inverse_transform(np.eye(4)), svd.components_, atol=1e-9)
    enough = svd.explained_variance_ratio_[:3].sum() - 1e-6
    assert pca.set_params(n_components=enough).fit(container(X)).n_components_ == 3


def test_a_large_offset_does_not_cancel_the_first_uncentred_variance(table):
    pca = DeflationPCA(3, center=False).fit(table + 1e8)
    assert_allclose(pca.explained_variance_, pca.transform(table + 1e8).var(0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize("n_copies", [1, 6])  # Six are compressed.
def test_uncentred_batches_equal_one_fit(table, container, n_copies):
    X, pca = np.tile(table, (n_copies, 1)), DeflationPCA(center=False, scale=True)
    pca.fit(X[:30])
    for batch in np.split(X[30:], [1, 50]):
        pca.partial_fit(container(batch))
    assert_same_model(pca, DeflationPCA(center=False, scale=True).fit(X), table)
    with pytest.raises(ValueError, match="center has changed"):
        pca.set_params(center=True).partial_fit(X)


def test_what_needs_a_mean_is_refused_without_centring(table):
    pca = DeflationPCA(2, center=False).fit(table)
    for call in (
        lambda: pca.hotelling_t2(table),
        pca.control_limits,
        lambda: pca.fit(np.where(table > 20, np.nan, table)),
        lambda: pca.set_params(rotation="varimax").fit(table),
    ):
        with pytest.raises(ValueError, match="center=True"):
            call()
