"""Results depend on the data alone: not on its unit, offset or container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.manifold import trustworthiness
from sklearn.utils import get_tags

from skunsup import TSNEEmbedding


def strided(X):
    return X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2]


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def mixed_columns(X):
    kinds = ["uint8", "Int64", "Float64", "int16", "float32", object, "category", "UInt16"]
    return pd.DataFrame(X).astype(dict(enumerate(kinds)))


def untidy_csr(X):
    """Each entry in two halves, columns in reverse, stored zeros, and 64-bit indices."""
    n_rows, n_columns = X.shape
    indices = np.tile(np.arange(n_columns, dtype=np.int64)[::-1], 2 * n_rows)
    indptr = np.arange(n_rows + 1, dtype=np.int64) * 2 * n_columns
    return sparse.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), indices, indptr), shape=X.shape)


DENSE = {
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": strided,
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "float16": lambda X: X.astype(np.float16),
    "uint8": lambda X: X.astype(np.uint8),
    "objects": lambda X: X.astype(object),
    "masked": np.ma.masked_array,
    "pandas": pd.DataFrame,
    "mixed pandas": mixed_columns,
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.UInt8, "column_1": pl.Int64}),
    "arrow": lambda X: pa.table([X[:, 0].astype(np.uint8), *X.T[1:]], names=list("aabcdefg")),
    "nullable to_numpy": lambda X: mixed_columns(X).to_numpy(),
    "masked rows": lambda X: list(np.ma.masked_array(X)),
    "pandas vectors": lambda X: pd.Series(list(X), index=range(len(X), 0, -1)),
    "polars vectors": lambda X: pl.Series(X.tolist()),
    "arrow vectors": lambda X: pa.chunked_array([X.tolist()]),
}
SPARSE = [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.lil_array, untidy_csr]


def assert_same_result(estimator, X, result, expected, tolerance=1e-6):
    if isinstance(estimator, TSNEEmbedding):  # Its descent amplifies rounding.
        assert trustworthiness(X, result) == pytest.approx(trustworthiness(X, expected), abs=0.015)
    else:
        assert_allclose(result, expected, atol=tolerance * abs(expected).max())


def test_every_dense_container_gives_the_same_bits(estimator, X, tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = clone(estimator).fit_transform(X)
    transformed = estimator.fit(X).transform(X)
    for name, hold in DENSE.items():
        held = hold(X)
        assert_array_equal(clone(estimator).fit(held).transform(held), transformed, name)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_result(estimator, X, estimator.fit_transform(mapped), expected)


def test_sparse_containers_give_the_dense_result_and_are_untouched(estimator, X):
    if not get_tags(estimator).input_tags.sparse:
        with pytest.raises(TypeError, match="toarray"):
            estimator.fit(sparse.csr_array(X))
        return
    expected = clone(estimator).fit_transform(X)
    for hold in SPARSE:
        held = hold(X)
        assert_same_result(estimator, X, estimator.fit_transform(held), expected, 1e-4)
        assert_array_equal(held.data, hold(X).data)


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-6, 1e6, 1e-130, 1e130]))
def test_the_unit_does_not_matter(estimator, make_table, seed, unit):
    X = make_table(150, seed=seed) * np.random.default_rng(seed).uniform(0.99, 1, (150, 8))
    expected, result = (clone(estimator).fit_transform(X * factor) for factor in (1, unit))
    sizes = abs(expected).max(axis=0) / abs(result).max(axis=0)
    assert_same_result(estimator, X, result * sizes, expected, 1e-4)


@pytest.mark.parametrize(
    "estimator", ["pca", "kmeans", "linkage", "density", "mixture", "ica", "tsne"], indirect=True
)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 1e5)])
def test_an_offset_does_not_matter(estimator, X, dtype, offset):
    expected, result = (clone(estimator).fit_transform((X + o).astype(dtype)) for o in (0, offset))
    assert_same_result(estimator, X, result, expected, 1e-5 if dtype == np.float64 else 1e-3)


def test_a_generator_serves_as_random_state(estimator, X):
    if "random_state" in estimator.get_params():
        first, second = (
            clone(estimator).set_params(random_state=np.random.default_rng(0)).fit_transform(X)
            for _ in range(2)
        )
        assert_array_equal(first, second)


def test_a_row_does_not_depend_on_its_company(estimator, X, make_table):
    before, new = X.copy(), make_table(180)[150:]
    fitted = estimator.fit_transform(X)
    assert_allclose(estimator.transform(X), fitted, atol=1e-9 * abs(fitted).max())
    alone = np.vstack([estimator.transform(row[None]) for row in new])
    assert_allclose(estimator.transform(new), alone, atol=1e-9 * abs(alone).max())
    assert_array_equal(X, before)


def test_float_widths_mix(estimator, X):
    for fit_type, use_type in (np.float32, np.float64), (np.float64, np.float32):
        expected = estimator.fit(X.astype(fit_type)).transform(X.astype(fit_type))
        result = estimator.transform(X.astype(use_type))
        assert expected.dtype == fit_type
        assert_allclose(result, expected, atol=1e-3 * abs(expected).max())


def test_narrow_numpy_integers_serve_as_parameters(estimator, make_table):
    X = make_table(700, 60)
    if "max_iter" in estimator.get_params():
        estimator.set_params(max_iter=255)
    narrow = {k: np.uint8(v) for k, v in estimator.get_params().items() if type(v) is int}
    expected = clone(estimator).fit_transform(X)
    assert_array_equal(estimator.set_params(**narrow).fit_transform(X), expected)
