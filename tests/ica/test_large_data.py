import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from skunsup import FastICAEstimator


def mapped(X, path):
    np.save(path, X)
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize("n", [3000, 40_000])
@pytest.mark.parametrize("container", ["memory map", "Dask"])
def test_the_container_does_not_change_the_model(mix, tmp_path, container, n, algorithm):
    X = mix(n, channels=5).X
    if container == "Dask":
        large = da.from_array(X, chunks=((1000, 0, 1, n - 1001), (2, 3)))
    else:
        large = mapped(X, tmp_path / "X.npy")
    expected = FastICAEstimator(algorithm=algorithm, random_state=0).fit(X)
    ica = FastICAEstimator(algorithm=algorithm, random_state=0).fit(large)
    Y, cleaned = ica.transform(large), ica.remove(large, 0)
    assert isinstance(Y, da.Array) == isinstance(cleaned, da.Array) == (container == "Dask")
    assert_allclose(Y, expected.transform(X), atol=1e-4)
    assert_allclose(cleaned, expected.remove(X, 0), atol=1e-4)
    assert_allclose(ica.inverse_transform(Y), X, atol=1e-10)
    assert ica.score(large) == pytest.approx(expected.score(X), abs=1e-4)


def test_a_memory_map_is_fitted_in_memory_that_does_not_grow(mix, tmp_path, monkeypatch):
    # Small blocks and samples, so that a small file is already past their limits.
    monkeypatch.setattr("skunsup._core.data.rows._BLOCK_ENTRIES", 2**14)
    monkeypatch.setattr("skunsup._core.data.rows._LARGE_BLOCK_ENTRIES", 2**16)
    monkeypatch.setattr("skunsup._ica.signals._SAMPLE_ENTRIES", 2**15)
    X = mapped(mix(1_000_000).X, tmp_path / "X.npy")
    FastICAEstimator(random_state=0).fit(X[:20_000])  # Compiles.
    tracemalloc.start()
    with threadpool_limits(2):  # Each thread holds a block.
        FastICAEstimator(random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8
