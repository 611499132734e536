import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup._core.base.reconstruction import rebuilt
from skunsup._core.data import value_range
from skunsup._core.data.blocks import as_block, cut_block, read_only
from skunsup._core.data.gather import gather
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.transpose import transpose
from skunsup._core.data.value_range import ValueRange, block_range, range_of
from skunsup._core.linalg.projection import project
from skunsup._core.parallel.threads import own_threads

pytestmark = pytest.mark.kernels
SHAPES = [(1, 1, 1), (5, 7, 3), (8, 8, 8), (9, 17, 16), (49, 31, 17), (129, 33, 33), (390, 65, 2)]
SHAPES += [(1, 70, 40), (4, 9000, 35), (37, 131, 4), (40, 530, 7)]


def assert_close(actual, expected, dtype):
    assert_allclose(actual, expected, atol=50 * np.finfo(dtype).eps * (1 + np.abs(expected).max()))


@pytest.mark.parametrize("shape", [(20_000, 2), (5_001, 8), (2_100, 17), (3, 12_000), (70, 700)])
@pytest.mark.parametrize("target", [np.float32, np.float64])
def test_rows_are_cut_from_columns(rng, dtype, target, shape):
    X = np.asfortranarray(rng.random((shape[0] + 3, shape[1])), dtype)
    block = cut_block(X, 1, shape[0] + 1, target)
    assert_array_equal(block, X[1:-2].astype(target), strict=True)
    assert block.flags.c_contiguous
    assert X.flags.writeable


@pytest.mark.parametrize("n", [1, 15, 16, 32, 33, 100])
@pytest.mark.parametrize("few", [0, value_range.FEW_ENTRIES], ids=["kernel", "numpy"])
def test_the_extent_sees_each_position(monkeypatch, dtype, n, few):
    monkeypatch.setattr(value_range, "FEW_ENTRIES", few)
    for position in range(n):
        X = np.full((1, n), 2, dtype)
        X[0, position] = 3
        assert block_range(as_block(X)) == ValueRange(2 if n > 1 else 3, 3, False)
        assert block_range(as_block(-X)) == ValueRange(-3, -2 if n > 1 else -3, False)
        X[0, position] = np.nan
        expected = ValueRange(2, 2, True) if n > 1 else ValueRange(np.inf, -np.inf, True)
        assert block_range(as_block(X)) == expected


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
@pytest.mark.parametrize("order", "CF")
def test_project_matches_numpy(rng, dtype, n, p, k, order):
    X, axes = (read_only(rng.standard_normal((size, p)), dtype) for size in (n, k))
    (centre, weights), out = read_only(rng.random((2, p))), np.empty((n, k), dtype, order)
    assert not project(X, centre, weights, axes, out)
    assert_close(out, ((X - centre) * weights) @ axes.T, dtype)


@pytest.mark.parametrize("row", [0, 12, 31, 32, 69])
@pytest.mark.parametrize("p", [9, 130])
def test_a_missing_entry_in_any_row_is_reported(rng, row, p):
    X, ones = rng.random((70, p)), read_only(np.ones(p))
    X[row, -1] = np.nan
    assert project(read_only(X), ones, ones, read_only(np.zeros((2, p))), np.empty((70, 2)))


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_rebuild_matches_numpy(rng, dtype, container, n, p, k):
    codes, axes = rng.standard_normal((n, k)).clip(0).astype(dtype), rng.random((k, p), dtype)
    scale, mean = rng.uniform(1, 2, (2, p))
    out = rebuilt(None, container(codes), axes, scale, mean)
    assert_close(out, codes.astype(float) @ axes * scale + mean, dtype)


@pytest.mark.parametrize(("n", "p", "k"), [(9_001, 35, 9), (7, 30_001, 20), (1, 60_001, 30)])
def test_rows_are_rebuilt_alike_however_threads_share_them(rng, dtype, n, p, k):
    codes, axes = rng.random((n, k), dtype), rng.random((k, p), dtype)
    with own_threads(1):
        expected = rebuilt(None, codes, axes)
    assert_close(expected, codes.astype(float) @ axes, dtype)
    with own_threads(3):
        assert_array_equal(rebuilt(None, codes, axes), expected)


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_sparse_rows_are_projected_like_dense_ones(rng, n, p, k):
    X, axes = rng.random((n, p)) * (rng.random((n, p)) < 0.2), rng.standard_normal((k, p))
    (centre, weights), out = rng.random((2, p)), np.empty((n, k))
    project(as_block(sparse.csr_array(X)), centre, weights, axes, out)
    assert_close(out, ((X - centre) * weights) @ axes.T, float)


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (7, 300), (3000, 40)])
def test_a_sparse_transpose_is_scipys(rng, dtype, shape):
    X = sparse.csr_array((rng.normal(size=shape) * (rng.random(shape) < 0.3)).astype(dtype))
    found, expected = transpose(as_block(X)), as_block(X.T.tocsr())
    assert found.shape == expected.shape
    for ours, scipys in zip(found[:3], expected[:3], strict=True):
        np.testing.assert_array_equal(ours, scipys, strict=True)


@pytest.mark.parametrize("n", [50, 40_001])
@pytest.mark.parametrize("kind", [bool, np.int8, np.uint16, np.int64, np.float16])
def test_the_range_of_other_types(rng, kind, n):
    values = rng.integers(-100, 100, n).astype(kind)
    assert range_of(values) == ValueRange(min(values.tolist()), max(values.tolist()), False)


@pytest.mark.parametrize("n_rows", [30, 3000])
def test_gathered_rows_are_numpys(rng, dtype, n_rows):
    X, indices = rng.random((100, 17)), rng.integers(100, size=n_rows)
    assert_array_equal(gather(LocalRows(X), indices, dtype), X[indices].astype(dtype), strict=True)
