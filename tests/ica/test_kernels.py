import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import polar

from skunsup._core.data.rows import LocalRows
from skunsup._ica.contrasts import make_contrast
from skunsup._ica.lbfgs import Memory
from skunsup._ica.moments import source_power_sums
from skunsup._ica.orthogonal import nearest_orthogonal
from skunsup._ica.powers import POWERS, power_sums
from skunsup._ica.signals import Signals

pytestmark = pytest.mark.kernels

TWINS = {
    "logcosh": lambda y: (np.tanh(1.5 * y), 1.5 / np.cosh(1.5 * y) ** 2),
    "exp": lambda y: (y * np.exp(-(y**2) / 2), (1 - y**2) * np.exp(-(y**2) / 2)),
    "cube": lambda y: (y**3, 3 * y**2),
}
SHAPES = [
    *[(n, 3, 3) for n in (1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 1023, 1024, 1025, 2100)],
    *[(50, k, k) for k in (1, 2, 5, 6, 7, 12, 13)],
    (50, 7, 1),
    (40_001, 7, 7),  # Many parts.
    (2500, 101, 101),  # Several groups of sources, and tasks that share a part.
]


@pytest.mark.parametrize("name", TWINS)
def test_moments_match_numpy(rng, dtype, name):
    contrast = make_contrast(name, {"alpha": 1.5})
    for n_samples, n_signals, n_directions in SHAPES:
        Z = rng.normal(size=(n_samples, n_signals))
        W = rng.normal(size=(n_directions, n_signals)) / np.sqrt(n_signals)
        signals = Signals(LocalRows(Z), np.zeros(n_signals), np.eye(n_signals), dtype)
        cross, slopes = signals.sum(contrast, W)
        g, slope = TWINS[name](W @ Z.T)
        close = {"rtol": 50 * np.finfo(dtype).eps, "atol": 50 * np.finfo(dtype).eps * n_samples}
        assert_allclose(cross, g @ Z, **close)
        assert_allclose(slopes, slope.sum(axis=1), **close)
        powers = (abs(W @ Z.T)[:, :, None] ** POWERS).sum(axis=1)
        assert_allclose(signals.sum(source_power_sums, W), powers, **close)


@pytest.mark.parametrize("n_samples", [1, 3, 4, 5, 7, 8, 9, 17, 100])
def test_power_sums_match_numpy(rng, dtype, n_samples):
    sources = rng.normal(size=(3, n_samples)).astype(dtype)
    expected = (abs(sources)[:, :, None] ** POWERS).sum(axis=1)
    assert_allclose(power_sums(sources), expected, rtol=1e-13)


@pytest.mark.parametrize("size", [1, 7, 8, 9, 25])
@pytest.mark.parametrize("n_steps", [0, 1, 10, 13])
def test_newton_step_is_that_of_bfgs_on_the_last_ten_steps(rng, size, n_steps):
    steps = rng.normal(size=(n_steps, size))
    falls = steps * rng.uniform(0.5, 2, steps.shape)
    gradient, curvature = rng.normal(size=size), rng.uniform(0.5, 2, size)
    memory, inverse = Memory(gradient), np.diag(1 / curvature)
    for step, fall in zip(steps, falls, strict=True):
        memory.add(step, fall)
    if n_steps:
        inverse *= np.clip(steps[-1] @ falls[-1] / (falls[-1] @ inverse @ falls[-1]), 0.3, 5)
    for step, fall in zip(steps[-10:], falls[-10:], strict=True):
        left = np.eye(size) - np.outer(step, fall) / (step @ fall)
        inverse = left @ inverse @ left.T + np.outer(step, step) / (step @ fall)
    assert_allclose(memory.newton_step(gradient, curvature), inverse @ gradient)


def test_memory_forgets_all_after_a_step_of_the_wrong_curvature():
    memory, ones = Memory(np.ones(3)), np.ones(3)
    memory.add(ones, 5 * ones)
    memory.add(ones, -ones)
    assert_allclose(memory.newton_step(ones, 2 * ones), 0.5)


@pytest.mark.parametrize("size", [3, 17, 60])
@pytest.mark.parametrize("smallest", [1, 0.9, 0.1, 1e-3])
@pytest.mark.parametrize("scale", [1, 1.2, 1e-3, 1e4])
def test_the_nearest_orthogonal_matrix_is_the_polar_factor(rng, dtype, size, smallest, scale):
    left, _, right = np.linalg.svd(rng.normal(size=(size, size)))
    W = (scale * left * np.geomspace(1, smallest, size) @ right).astype(dtype)
    expected = polar(W.astype(np.float64))[0]
    assert_allclose(nearest_orthogonal(W), expected, atol=100 * np.finfo(dtype).eps / smallest)


@pytest.mark.parametrize("rank", [0, 19])
def test_a_singular_matrix_is_made_orthogonal_too(dtype, rank):
    W = nearest_orthogonal(np.diag(np.arange(20) < rank).astype(dtype))
    assert_allclose(W @ W.T, np.eye(20), atol=1e-6)
