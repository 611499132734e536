"""Memory maps, arrays on disk and Dask."""

import os
import pickle
import signal
import tracemalloc

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import joblib
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils import get_tags

from skunsup import NNMF, DeflationPCA, FastICAEstimator, LloydKMeans, MixtureClustering
from skunsup._core.data import stored
from skunsup._core.data.dask_rows import DaskRows

those_in_blocks = pytest.mark.parametrize(
    "estimator", ["pca", "kmeans", "mixture", "nmf", "dictionary", "ica"], indirect=True
)


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def assert_as_good_as_in_memory(estimator, chunked, X):
    local = clone(estimator).fit(X)
    transformed = estimator.fit(chunked).transform(chunked)
    assert isinstance(transformed, da.Array)
    assert_allclose(transformed.compute(), estimator.transform(X), atol=1e-9)
    assert estimator.score(chunked) == pytest.approx(estimator.score(X))
    exact = isinstance(estimator, DeflationPCA | LloydKMeans | MixtureClustering)
    assert estimator.score(X) == pytest.approx(local.score(X), rel=1e-10 if exact else 0.02)
    assert b"dask" not in pickle.dumps(estimator)


@those_in_blocks
def test_any_chunking_on_threads(estimator, make_table):
    X = make_table(900)
    uneven = da.from_array(X, chunks=((500, 0, 1, 399), (8,)))
    for chunked in uneven, uneven.rechunk((400, 3)).astype(np.uint8), uneven[uneven[:, 0] >= 0]:
        assert_as_good_as_in_memory(estimator, chunked, X)


@those_in_blocks
def test_on_a_cluster(estimator, make_table, client):
    X = make_table(900)
    assert_as_good_as_in_memory(estimator, da.from_array(X, chunks=(450, 8)), X)


@those_in_blocks
def test_a_client_that_is_not_the_default(estimator, make_table, cluster):
    X = make_table(300)
    with Client(cluster, set_as_default=False) as client:
        chunked = client.persist(da.from_array(X, chunks=(150, 8)))
        estimator.fit(chunked[chunked[:, 0] >= 0])
        assert estimator.score(chunked) == pytest.approx(estimator.score(X))
        assert_allclose(
            client.compute(estimator.transform(chunked)).result(), estimator.transform(X), atol=1e-9
        )


@those_in_blocks
def test_a_dask_frame(estimator, make_table):
    frame = pd.DataFrame(make_table(300), columns=list("abcdefgh"))
    frame = frame.astype({"a": "Int64", "b": np.uint8, "c": bool})
    chunked = dd.from_pandas(frame, npartitions=2)
    expected = clone(estimator).fit(da.from_array(frame.to_numpy(float), chunks=(150, 8)))
    assert_array_equal(
        estimator.fit(chunked).transform(frame), expected.transform(frame.to_numpy(float))
    )
    assert_allclose(estimator.transform(chunked).compute(), estimator.transform(frame), atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        estimator.transform(chunked[list("hgfedcba")])
    with pytest.raises(ValueError, match="Column 'c'"):
        estimator.fit(chunked.assign(c="02134"))


def test_a_null_in_a_dask_frame_is_a_nan():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [True, None, False]}).convert_dtypes()
    with pytest.raises(ValueError, match="NaN, in column 'b'"):
        LloydKMeans(2).fit(dd.from_pandas(frame, npartitions=2))


def test_no_bit_depends_on_where_the_chunks_are(make_table, client):
    chunked = da.from_array(make_table(2000) / 7, chunks=(29, 8))
    model, weights = LloydKMeans(5, random_state=0), np.arange(2000) % 3
    on_the_cluster = model.fit(chunked, sample_weight=weights).cluster_centers_
    with dask.config.set(scheduler="sync"):
        assert_array_equal(
            model.fit(chunked, sample_weight=weights).cluster_centers_, on_the_cluster
        )


def test_lazy_labels_and_predictions_share_a_graph(X, client):
    chunked = da.from_array(X, chunks=(50, 8))
    chosen = chunked[chunked[:, 0] > 2]
    model = LloydKMeans(3, random_state=0).fit(chosen)
    assert (model.predict(chosen) == model.labels_).all().compute()


def test_chunks_that_are_not_as_declared_are_refused(X):
    lying = da.from_delayed(dask.delayed(X), (200, 8), float)
    with pytest.raises(ValueError, match=r"shape \(150, 8\), which is not what"):
        LloydKMeans().fit(lying)


def test_sparse_chunks(X):
    chunked = da.from_array(X, chunks=(40, 8)).map_blocks(sparse.csr_array)
    assert_as_good_as_in_memory(LloydKMeans(4, random_state=0), chunked, X)
    with pytest.raises(TypeError, match="does not take sparse input"):
        FastICAEstimator().fit(chunked)


def test_lloyd_from_a_given_start_and_its_lazy_labels(rng):
    X, weights = rng.standard_normal((3000, 4)), rng.random(3000)
    chunked, start = da.from_array(X, chunks=(700, 4)), X[:5] * 40  # Some clusters run empty.
    model, local = (LloydKMeans(5, init=start).fit(A, sample_weight=weights) for A in (chunked, X))
    assert_allclose(model.cluster_centers_, local.cluster_centers_)
    assert_array_equal(da.compute(model.labels_, model.predict(chunked)), [local.labels_] * 2)
    assert not hasattr(pickle.loads(pickle.dumps(model)), "labels_")
    assert hasattr(model, "labels_")


def test_predictions_are_lazy_and_checked_when_computed(X):
    model, spoiled = LloydKMeans(2).fit(X), da.from_array(np.where(X > 50, np.nan, X), chunks=50)
    labels = model.predict(spoiled)
    with pytest.raises(ValueError, match="NaN"):
        labels.compute()


@pytest.mark.parametrize(
    "model", [LloydKMeans(7, random_state=0), NNMF(3, random_state=0)], ids=repr
)
def test_killing_a_worker_changes_nothing(model, make_table, client, monkeypatch):
    chunked = da.from_array(make_table(2000), chunks=(500, 8))
    expected, real_update, calls = model.fit_transform(chunked).compute(), DaskRows.update, []

    def update_and_kill(*args):
        calls.append(None)
        if len(calls) == 4:
            holdings = client.has_what()
            os.kill(
                client.run(os.getpid)[max(holdings, key=lambda w: len(holdings[w]))], signal.SIGKILL
            )
        return real_update(*args)

    monkeypatch.setattr(DaskRows, "update", update_and_kill)
    assert_array_equal(model.fit_transform(chunked).compute(), expected)
    assert len(calls) > 4


def test_a_grid_search_under_joblibs_dask_backend(X, client):
    search = GridSearchCV(LloydKMeans(random_state=0), {"n_clusters": [2, 4, 9]}, cv=2, n_jobs=2)
    with joblib.parallel_config(backend="dask"):
        assert search.fit(X).best_params_ == {"n_clusters": 4}


@pytest.mark.parametrize("estimator", ["linkage", "density", "tsne"], indirect=True)
def test_methods_that_need_all_rows_say_what_to_do(estimator, X):
    for chunked in da.from_array(X), dd.from_array(X):
        with pytest.raises(ValueError, match=r"needs all rows at once.*LloydKMeans"):
            estimator.fit(chunked)


@those_in_blocks
def test_a_memory_map_is_never_loaded(estimator, make_table, tmp_path):
    block, peaks = make_table(2**14, 64).astype(np.uint8), []
    estimator.fit(block)  # So that compiling is not counted.
    for copies in 16, 32:
        np.save(tmp_path / "X.npy", np.tile(block, (copies, 1)))
        tracemalloc.start()
        estimator.fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A row of float64 would take 512 bytes. Per-row results and state take a small part of that.
    assert (peaks[1] - peaks[0]) / (16 * len(block)) < 160


def in_hdf5(X, folder):
    return h5py.File(folder / "X.h5", "w").create_dataset("X", data=X, chunks=(7, 4))


def in_zarr(X, folder):
    return zarr.array(X, chunks=(100, X.shape[1]), store=str(folder / "X.zarr"))


def backed(layout):
    def store(X, folder):
        anndata.AnnData(layout(X)).write_h5ad(folder / "X.h5ad")
        return anndata.read_h5ad(folder / "X.h5ad", backed="r").X

    store.__name__ = f"backed_{layout.__name__}"
    return store


STORES = [in_hdf5, in_zarr, *map(backed, [np.asarray, sparse.csr_matrix, sparse.csc_matrix])]


@pytest.mark.parametrize("store", STORES)
def test_an_array_on_disk_serves_as_one_in_memory(estimator, X, store, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PAGE_ENTRIES", 500)
    on_disk = store(X, tmp_path)
    if hasattr(on_disk, "format") and not get_tags(estimator).input_tags.sparse:
        with pytest.raises(TypeError, match="does not take sparse input"):
            estimator.fit(on_disk)
        return
    table = sparse.csr_array(X) if hasattr(on_disk, "format") else X
    local = clone(estimator).fit(table)
    assert_allclose(local.transform(on_disk), local.transform(table), atol=1e-9)
    estimator = pickle.loads(pickle.dumps(estimator.fit(on_disk)))
    if hasattr(estimator, "score"):
        assert estimator.score(table) == pytest.approx(local.score(table), rel=0.02)
    else:
        assert_array_equal(estimator.embedding_, local.embedding_)


@pytest.mark.parametrize("store", STORES[:4])
def test_any_rows_of_an_array_on_disk(X, store, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(stored, "_PAGE_ENTRIES", 100)
    table = stored.StoredTable(store(X, tmp_path))
    wanted = [slice(0, 150), slice(99, 101), slice(140, 999), rng.integers(0, 150, 200)]
    for rows in *wanted, np.array([149]), np.array([], int):
        assert_array_equal(sparse.csr_array(table[rows]).toarray(), X[rows])


@those_in_blocks
def test_an_array_on_disk_is_read_a_page_at_a_time(estimator, X, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PAGE_ENTRIES", 200)
    on_disk, read, heights = in_hdf5(X, tmp_path), h5py.Dataset.__getitem__, []

    def counted(*args):
        heights.append(len(page := read(*args)))
        return page

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    monkeypatch.delattr(h5py.Dataset, "__array__")
    estimator.fit(on_disk).transform(on_disk)
    assert max(heights) == 21  # Three of its chunks.
