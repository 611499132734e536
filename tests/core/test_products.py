import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

from skunsup._core import distances, products
from skunsup._core.blocks import add_row, as_block, row_dot
from skunsup._core.jit import kernel
from skunsup._core.moments import block_moments
from skunsup._core.rows import LocalRows
from skunsup._core.vectors import lanes, store

pytestmark = pytest.mark.kernels
SHAPES = [(1, 1, 1), (5, 7, 15), (6, 8, 16), (7, 17, 33), (49, 33, 31), (131, 3, 65)]
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def half_empty(rng, n, p, dtype):
    return (rng.standard_normal((n, p)) * (rng.random((n, p)) < 0.5)).astype(dtype)


@kernel
def dot_then_add(X, i, y):
    add_row(X, i, row_dot(X, i, y), y)


@kernel
def screen_and_measure(X, Y, frame, screen, placed, norms, bounds, exact):
    for i in range(len(X)):
        norms[i] = distances.place_row(X, i, frame, placed, i)
    for i in range(len(X)):
        for panel in range(len(screen.panels)):
            tile = distances.lower_bounds(
                placed, norms, products.tile_rows(i, len(X)), screen, panel
            )
            store(bounds, (i, panel * lanes(tile[0])), tile[0])
        for j in range(len(Y)):
            exact[i, j] = distances.squared_distance(X, i, Y, j)
    return distances.screen_error(X.shape[1])


@CONTAINERS
def test_products_match_numpy(rng, dtype, container):
    for n, p, k in SHAPES:
        A, B = half_empty(rng, n, p, dtype), rng.standard_normal((p, k))
        block, out = as_block(container(A)), np.empty((n, k), dtype)
        products.multiply(block, products.pack(B, dtype), out)
        assert_allclose(out, A @ B, atol=100 * np.finfo(dtype).eps)

        W = products.padded_zeros(n, k, dtype)
        W[:, :k] = out
        sums = np.ones((p, W.shape[1]))
        products.add_transposed_product(block, W, sums)
        assert_allclose(sums, 1 + A.T.astype(float) @ W, atol=2000 * np.finfo(dtype).eps)

        y = B[:, 0].copy()
        dot_then_add(block, n - 1, y)
        assert_allclose(y, B[:, 0] + A[-1] * (A[-1] @ B[:, 0]))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-100)])
def test_the_screen_brackets_the_true_distances(rng, offset, unit):
    for n, p, k in SHAPES:
        X, Y = (rng.standard_normal((m, p)) * unit + offset for m in (n, k))
        Y[0] = X[0]
        frame = distances.make_frame(Y.mean(0), 3 * unit)
        screen = distances.make_screen(Y, frame)
        placed, norms = np.empty((n, p), np.float32), np.empty(n, np.float32)
        bounds, exact = np.empty((n, len(screen.norms))), np.empty((n, k))
        error = screen_and_measure(X, Y, frame, screen, placed, norms, bounds, exact)
        assert_allclose(exact, cdist(X, Y, "sqeuclidean"))
        excess = exact * frame.scale**2 - bounds[:, :k]
        assert (excess >= 0).all()
        assert (excess <= error * (norms[:, None] + screen.norms[:k]) + 1e-33).all()
        assert np.isposinf(bounds[:, k:]).all()


@CONTAINERS
def test_moments_survive_offsets_zeros_and_gaps(rng, container):
    X = half_empty(rng, 500, 19, np.float64)
    X[:, 0] += 1e9
    X[::7, 3] = np.nan
    moments = LocalRows(container(X)).recut(48).sum(block_moments)
    assert_allclose(moments.mean, np.nanmean(X, axis=0))
    assert_allclose(moments.squares / moments.count, np.nanvar(X, axis=0), rtol=1e-6)
