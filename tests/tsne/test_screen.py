import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from skunsup._core.linalg.products import tile_rows
from skunsup._core.metrics.euclidean import make_frame, squared_distance
from skunsup._core.neighbors.lower_bounds import lower_bounds, make_screen, place_row, screen_error
from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import lanes, store

pytestmark = pytest.mark.kernels


@kernel
def screen_and_measure(X, Y, frame, screen, placed, norms, bounds, exact):
    for i in range(len(X)):
        norms[i] = place_row(X, i, frame, placed, i)
    for i in range(len(X)):
        for panel in range(len(screen.panels)):
            tile = lower_bounds(placed, norms, tile_rows(i, len(X)), screen, panel)
            store(bounds, (i, panel * lanes(tile[0])), tile[0])
        for j in range(len(Y)):
            exact[i, j] = squared_distance(X, i, Y, j)
    return screen_error(X.shape[1])


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-100)])
def test_the_screen_brackets_the_true_distances(rng, offset, unit):
    for n, p, k in [(1, 1, 1), (5, 7, 15), (6, 8, 16), (7, 17, 33), (49, 33, 31), (131, 3, 65)]:
        X, Y = (rng.standard_normal((m, p)) * unit + offset for m in (n, k))
        Y[0] = X[0]
        frame = make_frame(Y.mean(0), 3 * unit)
        screen = make_screen(Y, frame)
        placed, norms = np.empty((n, p), np.float32), np.empty(n, np.float32)
        bounds, exact = np.empty((n, len(screen.norms))), np.empty((n, k))
        error = screen_and_measure(X, Y, frame, screen, placed, norms, bounds, exact)
        assert_allclose(exact, cdist(X, Y, "sqeuclidean"))
        excess = exact * frame.scale**2 - bounds[:, :k]
        assert (excess >= 0).all()
        assert (excess <= error * (norms[:, None] + screen.norms[:k]) + 1e-33).all()
        assert np.isposinf(bounds[:, k:]).all()
