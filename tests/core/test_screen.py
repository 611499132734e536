import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from skunsup._core.data.blocks import as_block
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.distance_table import write_distances
from skunsup._core.neighbors.nearest import write_nearest
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

pytestmark = pytest.mark.kernels
SHAPES = [
    (1, 1, 1),
    (5, 2, 3),
    (49, 8, 31),
    (97, 31, 33),
    (70, 48, 25),
    (300, 77, 65),
    (40, 700, 9),
]


@pytest.fixture(
    params=[(np.asarray, np.float64), (np.asarray, np.float32), (sparse.csr_array, np.float64)],
    ids=["float64", "float32", "sparse"],
)
def hold(request):
    container, dtype = request.param
    return lambda X: as_block(container(X.astype(dtype)))


def eighths(rng, *shape):
    """Exact in float32, with many zeros and many ties."""
    return rng.integers(-16, 17, shape) / 8 * (rng.random(shape) < 0.7)


def nearest(block, points):
    out = np.empty(block.shape[0], np.int32)
    write_nearest(block, s.make_screen(points, block), out)
    return out


def distances(block, points):
    out = np.empty((block.shape[0], len(points)), block.dtype)
    write_distances(block, s.make_screen(points, block, precise=True), out)
    return out


@kernel
def write_bounds(X, rows, screen, workspaces, limits, out):
    work, n_points = slot_of(workspaces, 0), len(screen.points)
    errors = s.screen_tile(X, rows, screen, 0, n_points, work)
    for k in range(n_points):
        values = s.screened(screen, work, 0, k)
        v.store(out, (0, k, 0), s.lower_bound(values, errors))
        v.store(out, (1, k, 0), s.upper_bound(values, errors))
        v.store(out, (2, k, 0), s.threshold(v.load(limits, (k, 0), values), errors) - values)


@given(st.integers(0, 2**31), st.sampled_from([1, 3, 47, 48, 49, 200, 1536]), st.integers(0, 4))
def test_the_bounds_hold_and_are_tight(seed, p, kind):
    rng = np.random.default_rng(seed)
    both = [
        rng.standard_normal((80, p)),
        rng.standard_normal((80, p)) * 10.0 ** rng.integers(-20, 3, (80, 1)),
        rng.standard_normal((80, p)) * 1e-3 + rng.standard_normal((2, p)).repeat(40, axis=0),
        rng.choice([-1.0, 1.0], (80, p)),  # All entries of a row round the same way.
        np.eye(p)[rng.integers(p, size=80)] + 1e6,
    ][kind][rng.permutation(80)]
    X, points = as_block(both[:40]), both[40:]
    rows, screen = rng.permutation(40)[: s.TILE].astype(np.uint32), s.make_screen(points, X)
    true, out = cdist(points, X[rows]) * screen.frame.scale, np.empty((3, 40, s.TILE))
    write_bounds(X, rows, screen, s.make_workspaces(X, screen, 1, 40, 40), true, out)
    lower, upper, margin = out
    assert (lower <= true).all()
    assert (true <= upper).all()
    assert (margin >= 0).all()
    if kind == 0 and p > 30:
        assert (upper - lower < 0.01 * true).all()


def test_nearest_points_and_distances_match_scipy(rng, hold):
    for n, p, k in SHAPES:
        X, points = eighths(rng, n, p), eighths(rng, k, p)
        points[-1] = points[0]
        block, expected = hold(X), cdist(X, points)
        assert_array_equal(nearest(block, points), expected.argmin(axis=1))
        assert_allclose(distances(block, points), expected, rtol=1e4 * np.finfo(block.dtype).eps)


@pytest.mark.parametrize("p", [3, 70])
@pytest.mark.parametrize("far", [1e4, 1e12, 1e100])
def test_rows_far_outside_the_points_are_measured_exactly(rng, far, p):
    points = rng.standard_normal((40, p))
    X = as_block(np.vstack([points * far, points + 1e-9]))
    assert_array_equal(nearest(X, points)[40:], np.arange(40))
    assert_allclose(distances(X, points), cdist(X, points), rtol=1e-11)
    chosen = cdist(X, points)[np.arange(80), nearest(X, points)]
    assert_allclose(chosen, cdist(X, points).min(axis=1), rtol=1e-15)
