import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from skunsup import LloydKMeans
from skunsup._core.data.blocks import as_block, as_dense
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.directions import directions_and_lengths
from skunsup._core.parallel.threads import own_threads
from skunsup._kmeans.partition import Partition, public_labels
from skunsup._kmeans.sums import OFFSETS, ClusterSums, tally
from skunsup._kmeans.weighted_rows import WeightedRows

pytestmark = pytest.mark.kernels
SHAPES = [(1, 1, 1), (5, 2, 3), (17, 7, 8), (49, 8, 31), (97, 15, 33), (800, 17, 65), (900, 2, 300)]
SHAPES += [(700, 75, 100)]


@pytest.fixture(
    params=[(np.asarray, np.float64), (np.asarray, np.float32), (sparse.csr_array, np.float64)],
    ids=["float64", "float32", "sparse"],
)
def hold(request):
    container, dtype = request.param
    return lambda X: container(X.astype(dtype))


def eighths(rng, *shape):
    """Exact in float32, with many zeros and many ties."""
    return rng.integers(-16, 17, shape) / 8 * (rng.random(shape) < 0.7)


def test_bounds_never_skip_a_row_that_should_move(rng, hold):
    for n, p, k in SHAPES:
        X, points, weights = eighths(rng, n, p), eighths(rng, k, p), rng.integers(0, 3, n) / 2
        rows = LocalRows(hold(X)).recut(500)
        partition = Partition(
            WeightedRows(rows, rows.split(weights), 1, n, 2, rows.dtype, False, 0), points
        )
        numbers = partition.centres.numbers
        for _ in range(12):
            points = points + eighths(rng, k, p) * (rng.random((k, 1)) < 0.2) / 16
            partition.jump(points[numbers])
            labels = cdist(X, points).argmin(axis=1)
            assert_array_equal(public_labels(partition.data, partition.bounds, numbers), labels)
        members = (labels == numbers[:, None]) * weights
        assert_allclose(partition.means * partition.mass[:, None], members @ X, atol=1e-9)
        assert_allclose(partition.recount(), members @ cdist(X, points).min(axis=1) ** 2)


def test_whole_fits_end_at_a_fixed_point(rng, hold):
    for n, p, k in SHAPES:
        X = rng.standard_normal((n, p)).astype(np.float32).astype(float)
        model = LloydKMeans(k, tol=0, random_state=0).fit(hold(X))
        means = [X[model.labels_ == label].mean(axis=0) for label in range(k)]
        assert_allclose(model.cluster_centers_, means, atol=1e-6)


@pytest.mark.parametrize(("p", "k"), [(3, 5), (75, 100)])  # Cut by rows, and by clusters.
def test_sums_of_the_rows_that_moved_match_numpy(rng, hold, p, k):
    X, anchors, weights = eighths(rng, 20_000, p), np.zeros((k, p)), rng.integers(0, 3, 20_000) / 2
    previous, labels = rng.integers(-1, k, (2, len(X)), np.int32)
    change = ClusterSums(tally(as_block(hold(X)), labels, weights, anchors, previous))
    new, old = (each == np.arange(k)[:, None] for each in (labels, previous))
    moved = (1.0 * new - old) * weights
    assert_array_equal(change.table[:, OFFSETS : OFFSETS + p], moved @ X)
    assert_array_equal(change.mass, moved.sum(axis=1))
    assert_array_equal(change.n_rows, np.sign(moved).sum(axis=1))


@pytest.mark.parametrize("p", [1, 7, 75])
def test_directions_match_numpy_in_any_unit(rng, hold, p):
    X = eighths(rng, 50, p)
    X[3], lengths = 0, np.linalg.norm(X, axis=1) * (np.arange(50) != 3)
    extreme = np.finfo(hold(X).dtype).maxexp - 20  # The squares are out of range.
    units = 2.0 ** rng.choice([-extreme, 0, extreme], 50)
    found, found_lengths = directions_and_lengths(as_block(hold(X * units[:, None])))
    assert_allclose(found_lengths, lengths * units)
    assert_allclose(as_dense(found), X / np.where(lengths, lengths, 1)[:, None], rtol=1e-7)


def test_no_bit_of_a_wide_fit_depends_on_the_threads(rng):
    X, fits = rng.standard_normal((9000, 8)) @ rng.standard_normal((8, 75)), []
    for n_threads in 1, 8:
        with own_threads(n_threads):
            model = LloydKMeans(100, tol=0.01, random_state=0).fit(X)
            fits.append((model.cluster_centers_.tobytes(), model.inertia_, model.score(X)))
    assert fits[0] == fits[1]
