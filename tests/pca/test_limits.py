"""Hotelling's T^2 and the control limits."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA

from skunsup import DeflationPCA


def test_t2_is_the_mahalanobis_distance_of_the_scores(table, container):
    expected = (PCA(4, whiten=True).fit_transform(table) ** 2).sum(axis=1)
    pca = DeflationPCA(4, rotation="varimax").fit(table)
    assert_allclose(pca.hotelling_t2(container(table)), expected)


def test_t2_of_incomplete_rows_and_of_dask_arrays(table):
    pca, X = DeflationPCA(4, whiten=True).fit(table), np.where(table > 20, np.nan, table)
    t2 = pca.hotelling_t2(da.from_array(X, chunks=(70, 12)))
    assert_allclose(t2.compute(), (pca.transform(X) ** 2).sum(axis=1))


def test_with_all_components_the_limit_is_hotellings_and_no_error_is_over(table, dtype):
    (n, k), X = (30, 12), table.astype(dtype)
    pca = DeflationPCA().fit(X[:n])
    t2, error = pca.control_limits(0.95)
    assert t2 == pytest.approx(k * (n**2 - 1) / (n * (n - k)) * stats.f.ppf(0.95, k, n - k))
    assert pca.reconstruction_error(X).max() < error < 1e-4


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_factors", "noise_range", "how"),
    [
        (25, 10, 3, 1, "gram"),
        (25, 10, 3, 10, "partial_fit"),
        (40, 150, 3, 4, "gram"),
        (300, 150, 6, 4, "deflation"),  # Three factors are left in the residual.
        (300, 20, 1, 4, "gram"),  # Two of the components are noise.
        (1000, 10, 3, 10, "gram"),
    ],
)
def test_limits_hold_their_level_on_new_rows(
    rng, n_rows, n_features, n_factors, noise_range, how, scale
):
    alarms, noise = [], np.geomspace(1, noise_range, n_features) / noise_range
    for _ in range(min(80, 4000 // n_rows + 4)):
        factors, mixing = (rng.standard_normal((n, n_factors)) for n in (n_rows + 1000, n_features))
        X = factors @ mixing.T + noise * rng.standard_normal((len(factors), n_features))
        pca = DeflationPCA(
            3, scale=scale, solver=how.replace("partial_fit", "auto"), random_state=0
        )
        (pca.partial_fit if how == "partial_fit" else pca.fit)(X[:n_rows])
        found = np.c_[pca.hotelling_t2(X[n_rows:]), pca.reconstruction_error(X[n_rows:])]
        alarms.append([(found > pca.control_limits(level)).mean(axis=0) for level in (0.95, 0.99)])
    # The rates are means over few fits, and vary by about a tenth and a fifth.
    assert_allclose(np.mean(alarms, axis=0)[0], 0.05, rtol=0.35)
    assert_allclose(np.mean(alarms, axis=0)[1], 0.01, rtol=0.6)


def test_a_few_missing_values_hardly_move_the_limits(table, rng):
    X = np.where(rng.random(table.shape) < 0.01, np.nan, table)
    limits = [DeflationPCA(3).fit(rows).control_limits() for rows in (X, table)]
    assert_allclose(*limits, rtol=0.03)


def test_limits_need_a_level_and_spare_rows(table):
    with pytest.raises(ValueError, match="level == 99"):
        DeflationPCA(2).fit(table).control_limits(99)
    with pytest.raises(ValueError, match="Fit at least 11 rows, or lower n_components"):
        DeflationPCA().fit(table[:8]).control_limits()
