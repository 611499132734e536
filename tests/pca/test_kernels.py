import numpy as np
import pytest
from numpy.testing import assert_allclose

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import LocalRows
from skunsup._pca import kernels
from skunsup._pca.completion import complete
from skunsup._pca.gaussian import Gaussian
from skunsup._pca.operators import Tall
from skunsup._pca.scatter import column_moments, scatter

pytestmark = pytest.mark.kernels
SHAPES = [(1, 1, 1), (5, 7, 3), (8, 8, 8), (9, 17, 16), (49, 31, 17), (129, 33, 33), (390, 65, 2)]


def half_empty(rng, n, p, dtype):
    return read_only((1 + rng.standard_normal((n, p))) * (rng.random((n, p)) < 0.5), dtype)


def assert_close(actual, expected, dtype):
    assert_allclose(actual, expected, atol=50 * np.finfo(dtype).eps * (1 + np.abs(expected).max()))


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
@pytest.mark.parametrize("centre", [True, False])
def test_gram_matrix_and_products_match_numpy(rng, dtype, container, n, p, k, centre):
    X = half_empty(rng, n, p, dtype)
    rows = LocalRows(container(X))
    mean = X.mean(axis=0, dtype=float) * centre
    expected = (X - mean).T @ (X - mean)

    moments, gram = scatter(rows, centre, dtype)
    assert_close(gram.whole(), expected, dtype)
    for found in moments, column_moments(rows, centre):
        assert_close(found.mean, mean, float)
        assert_close(found.squares, expected.diagonal(), float)

    weights, vectors = rng.uniform(1, 2, p), rng.standard_normal((p, k))
    tall = Tall(rows, moments, weights, floor=0.0)
    product = (expected * weights * weights[:, None]) @ vectors
    assert_close(tall.times(vectors, tall.dtype), product, dtype)


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_kernels_on_standardised_rows_match_numpy(rng, dtype, n, p, k):
    X, axes = half_empty(rng, n, p, dtype), rng.standard_normal((k, p))
    centre, weights = map(read_only, rng.random((2, p)))
    rows = (X - centre) * weights
    assert_close(kernels.standardised(X, centre, weights, dtype), rows, dtype)

    both = read_only(axes, dtype), read_only(axes.T, dtype)
    form, scores = kernels.Form(rng.random(k), 2.0, 3.0), rows @ axes.T
    expected = scores**2 @ form.of_scores + 2 * ((rows - scores @ axes) ** 2).sum(axis=1) + 3
    assert_close(kernels.quadratic_form(X, centre, weights, both, form), expected, dtype)


@pytest.mark.parametrize(("p", "k"), [(1, 0), (5, 0), (7, 1), (9, 9), (17, 8), (40, 17), (65, 6)])
@pytest.mark.parametrize("n_probes", [0, 7, 16])
def test_completion_is_the_conditional_gaussian(rng, p, k, n_probes):
    axes = np.linalg.qr(rng.standard_normal((p, p)))[0][:k]
    gaussian = Gaussian(axes, np.geomspace(50, 1, k), 0.5)
    covariance, probes, counts = gaussian.power(1), rng.normal(size=(p, n_probes)), rng.random(21)
    X = rng.standard_normal((21, p))
    X[rng.random(X.shape) < np.linspace(0, 1, 21)[:, None]] = np.nan
    found, total = complete(X, gaussian, probes, counts), np.zeros((p, p))
    for x, count, row, log_density in zip(X, counts, *found[:2], strict=True):
        seen = ~np.isnan(x)
        block = covariance[seen][:, seen]
        gain = covariance[:, seen] @ np.linalg.inv(block)
        total += count * (covariance - gain @ covariance[seen])
        assert_allclose(row, gain @ x[seen], atol=1e-11)
        distance = x[seen] @ np.linalg.inv(block) @ x[seen]
        expected = -(distance + np.linalg.slogdet(2 * np.pi * block)[1]) / 2
        assert log_density == pytest.approx(expected, abs=1e-10)
    assert found.variance == pytest.approx(total.trace())
    assert_allclose(found.covariance_times, total @ probes, atol=1e-10)
