"""Batches, memory maps and Dask arrays."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import IncrementalPCA

from skunsup import DeflationPCA
from skunsup._core.data import memory


def assert_same_fit(actual, expected, rtol=1e-8):
    rank = expected.rank_
    assert (actual.rank_, actual.n_components_) == (rank, expected.n_components_)
    assert actual.n_samples_seen_ == expected.n_samples_
    assert_allclose(actual.components_[:rank], expected.components_[:rank], atol=100 * rtol)
    for name in "explained_variance_", "explained_variance_ratio_":
        assert_allclose(getattr(actual, name)[:rank], getattr(expected, name)[:rank], rtol=rtol)
    for name in "mean_", "scale_", "noise_variance_":
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=rtol)


@given(
    cuts=st.sets(st.integers(1, 1999), max_size=8),
    n_components=st.sampled_from([1, 4, None, 0.9, "mle"]),
    scale=st.booleans(),
    rank=st.sampled_from([3, 8]),
)
def test_batches_equal_one_fit(container, cuts, n_components, scale, rank):
    rng = np.random.default_rng(0)
    X = np.sort(rng.standard_normal((2000, rank)), axis=0) + rng.standard_normal((2000, rank))
    X = np.c_[X @ rng.standard_normal((rank, 8)) + 100, np.full(2000, 0.1)]
    pca = DeflationPCA(n_components, scale=scale)
    for batch in np.split(X, sorted(cuts)):
        pca.partial_fit(container(batch))
    assert_same_fit(pca, DeflationPCA(n_components, scale=scale).fit(X))


@pytest.mark.parametrize("n_rows", [8, 200])
def test_single_rows_equal_one_fit(table, dtype, n_rows):
    X, pca = table[:n_rows].astype(dtype), DeflationPCA(3)
    for row in X:
        assert pca.partial_fit([row]).transform(X).shape == (n_rows, 3)
    assert_same_fit(pca, DeflationPCA(3).fit(X), 1e-8 if dtype == np.float64 else 1e-5)


def test_batches_keep_small_components(with_spectrum):
    values, pca = np.logspace(0, -10, 10), DeflationPCA()
    for batch in np.split(with_spectrum(3000, 10, values), [1000, 1400, 1800, 2000]):
        pca.partial_fit(batch)
    assert_allclose(pca.singular_values_, values, rtol=1e-5)


def test_the_state_does_not_grow_with_the_rows(rng):
    pca = DeflationPCA(2)
    for _ in range(50):
        pca.partial_fit(rng.random((100, 5)))
    assert len(pickle.dumps(pca)) < 30_000


@pytest.mark.parametrize(
    "look",
    [
        lambda pca: pca.components_,
        lambda pca: vars(copy.copy(pca))["components_"],
        lambda pca: pca.__getstate__()["components_"],
        lambda pca: pca.set_params(n_components=1).components_,
    ],
)
def test_any_look_after_a_batch_sees_the_whole_new_model(table, look):
    pca = DeflationPCA(3).partial_fit(table[:50])
    pca.transform(table)
    pca.partial_fit(table[50:120]).partial_fit(table[120:])
    expected = DeflationPCA(3).fit(table)
    assert_allclose(look(pca), expected.components_, atol=1e-10)
    assert vars(pca).keys() == vars(expected).keys()


def test_threads_that_first_use_a_batch_agree(table):
    pca = DeflationPCA(3, solver="deflation").partial_fit(table)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(pca.transform, [table] * 8):
            assert_array_equal(scores, pca.transform(table))


def test_a_refused_batch_loses_nothing(table):
    pca = DeflationPCA(3).partial_fit(table)
    with pytest.raises(ValueError, match="infinity"):
        pca.partial_fit(table * np.inf)
    assert_allclose(pca.components_, DeflationPCA(3).fit(table).components_, atol=1e-10)


def test_after_a_fit_it_goes_on_as_incremental_pca(table):
    ours = DeflationPCA(3).fit(table[:120]).partial_fit(table[120:])
    theirs = IncrementalPCA(3).partial_fit(table[:120]).partial_fit(table[120:])
    for name in "components_", "explained_variance_", "explained_variance_ratio_", "mean_":
        assert_allclose(getattr(ours, name), getattr(theirs, name))


def test_a_fit_forgets_earlier_batches(table):
    pca = DeflationPCA().partial_fit(table[:50] ** 2).fit(table[:120]).partial_fit(table[120:])
    assert_same_fit(pca, DeflationPCA().fit(table))


def test_a_memory_map_is_not_loaded(tmp_path, rng, solver):
    X = np.memmap(tmp_path / "table", np.uint8, "w+", shape=(400_000, 50))
    X[:] = rng.integers(0, 5, X.shape, np.uint8) * np.arange(1, 51, dtype=np.uint8)
    expected = DeflationPCA(3, solver=solver).fit(np.array(X))
    tracemalloc.start()
    pca = DeflationPCA(3, solver=solver).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size * 0.9
    assert_same_fit(pca, expected)


@pytest.mark.parametrize("chunks", [((90, 0, 3, 107), 12), (64, 5)])
@pytest.mark.parametrize("n_components", [3, None])
def test_a_dask_array_gives_the_same_fit_and_lazy_results(table, solver, chunks, n_components):
    table[:, 0] = table[:, 1]
    X, expected = da.from_array(table, chunks), DeflationPCA(n_components, whiten=True).fit(table)
    pca = DeflationPCA(n_components, whiten=True, solver=solver).fit(X)
    assert_same_fit(pca, expected)
    restored = pca.inverse_transform(pca.transform(X)).compute()
    assert_allclose(restored, expected.inverse_transform(expected.transform(table)))
    assert_allclose(pca.score_samples(X).compute(), expected.score_samples(table))
    assert pca.score(X) == pytest.approx(expected.score(table))


def test_sparse_chunks_batches_and_missing_values_in_dask_arrays(table, solver):
    X = da.from_array(table, (70, 12))
    chunks = X.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    assert_same_fit(DeflationPCA(3, solver=solver).fit(chunks), DeflationPCA(3).fit(table))
    assert_same_fit(DeflationPCA(3).partial_fit(X), DeflationPCA(3).fit(table))
    table[::9, 2] = np.nan
    pca = DeflationPCA(5).fit(da.from_array(table, (70, 12)))
    assert_same_fit(pca, DeflationPCA(5).fit(table))


def test_sparse_batches_take_memory_for_their_entries(rng):
    X = sparse.random_array((1000, 10_000), density=0.002, format="csr", random_state=rng)
    expected, pca = DeflationPCA(2, random_state=0).fit(X), DeflationPCA(2, random_state=0)
    tracemalloc.start()
    for start in range(0, 1000, 10):
        pca.partial_fit(X[start : start + 10])
    assert_same_fit(pca, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 10_000 / 5


@given(kinds=st.lists(st.booleans(), min_size=4, max_size=4), scale=st.booleans())
def test_sparse_and_dense_batches_mix(kinds, scale):
    rng = np.random.default_rng(0)
    X = rng.random((70, 30)) * (rng.random((70, 30)) < 0.2) + 1e6 * (np.arange(30) == 2)
    pca = DeflationPCA(4, scale=scale)
    for batch, is_sparse in zip(np.split(X, [1, 22, 45]), kinds, strict=True):
        batch = sparse.csr_array(batch) if is_sparse else batch.copy()
        pca.partial_fit(batch)
        batch *= 0  # The estimator must have its own copy.
    assert_same_fit(pca, DeflationPCA(4, scale=scale).fit(X))


def test_vars_computes_nothing(table):
    pca = DeflationPCA(3).partial_fit(table)
    assert "components_" not in vars(pca)
    assert pca.components_ is vars(pca)["components_"]


def test_what_is_too_large_for_memory_is_refused(monkeypatch, rng):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e8)
    X = np.broadcast_to(rng.random(5000), (1000, 5000))
    with pytest.raises(MemoryError, match="partial_fit needs"):
        DeflationPCA(2).partial_fit(X)
    pca = DeflationPCA(2).fit(rng.random((4, 5000)))
    with pytest.raises(MemoryError, match="5,000 by 5,000 needs"):
        pca.get_covariance()
    with pytest.raises(MemoryError, match="9,000 by 5,000 needs"):
        pca.inverse_transform(np.ones((9000, 2)))
