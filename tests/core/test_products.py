import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skunsup._core.data.blocks import add_row, as_block, row_dot
from skunsup._core.data.moments import block_moments
from skunsup._core.data.rows import LocalRows
from skunsup._core.linalg.gram import column_sums, gram_product
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.transposed_matmul import transposed_product
from skunsup._core.parallel.threads import own_threads
from skunsup._core.simd.jit import kernel

pytestmark = pytest.mark.kernels
SHAPES = [(1, 1, 1), (5, 7, 15), (6, 8, 16), (7, 17, 33), (49, 33, 31), (131, 3, 65)]
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def half_empty(rng, n, p, dtype):
    return (rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.5)).astype(dtype)


@kernel
def dot_then_add(X, i, y):
    add_row(X, i, row_dot(X, i, y), y)


@CONTAINERS
def test_row_products_match_numpy(rng, dtype, container):
    for n, p, k in SHAPES:
        A, B = half_empty(rng, n, p, dtype), rng.standard_normal((p, k))
        block, y = as_block(container(A)), B[:, 0].copy()
        dot_then_add(block, n - 1, y)
        assert_allclose(y, B[:, 0] + A[-1] * (A[-1] @ B[:, 0]))


@CONTAINERS
def test_moments_survive_offsets_zeros_and_gaps(rng, container):
    X = half_empty(rng, 500, 19, np.float64)
    X[:, 0] += 1e9
    X[::7, 3] = np.nan
    moments = LocalRows(container(X)).recut(48).sum(block_moments)
    assert_allclose(moments.mean, np.nanmean(X, axis=0))
    assert_allclose(moments.squares / moments.count, np.nanvar(X, axis=0), rtol=1e-6)


@CONTAINERS
def test_parallel_products_match_numpy_on_any_number_of_threads(rng, dtype, container):
    for n, p, k in [*SHAPES, (4000, 20, 9), (700, 1101, 40)]:
        A, B = half_empty(rng, n, p, dtype), rng.standard_normal((p, k), dtype)
        block, results = as_block(container(A)), []
        for n_threads in 1, 8:
            with own_threads(n_threads):
                W = product(block, B)
                results.append((W, transposed_product(block, W)))
        for alone, shared, expected in zip(*results, (A @ B, A.T.astype(float) @ W), strict=True):
            assert_array_equal(alone, shared)
            assert_allclose(alone, expected, atol=20 * np.finfo(dtype).eps * np.abs(expected).max())


def test_the_gram_product_matches_numpy_on_any_number_of_threads(rng, dtype):
    for n, p, _ in [
        *SHAPES,
        (9000, 20, 0),
        (19001, 3, 0),
        (2001, 17, 0),
        (49, 673, 0),
        (1500, 401, 0),
        (300, 900, 0),
    ]:
        X = half_empty(rng, n, p, dtype) + 100
        centred = X.astype(float) - X[0]
        with own_threads(1):
            alone = gram_product(X, X[0], dtype)
        with own_threads(8):
            assert_array_equal(np.tril(gram_product(X, X[0], dtype).lower), np.tril(alone.lower))
        error = np.tril(alone.lower - centred.T @ centred)
        assert_allclose(error, 0, atol=50 * np.finfo(dtype).eps * alone.squares.max())
        for _, sums, squares in alone, column_sums(X, X[0]):
            assert_allclose(sums, centred.sum(axis=0), atol=1e-9)
            assert_allclose(squares, (centred**2).sum(axis=0))
