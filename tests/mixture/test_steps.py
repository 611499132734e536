"""The kernels, against the formulas in NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from skunsup._core.data.rows import LocalRows
from skunsup._core.parallel import planner
from skunsup._core.parallel.threads import own_threads
from skunsup._mixture import partial_sums
from skunsup._mixture.cholesky import inverse_factors, log_determinants
from skunsup._mixture.expectation import expect, per_row, split_weights
from skunsup._mixture.merging import merged, merged_by_ward
from skunsup._mixture.model import Gaussians, Mixture

pytestmark = pytest.mark.kernels


def random_covariances(rng, n, d):
    roots = rng.normal(size=(n, d, d + 2))
    return roots @ roots.swapaxes(1, 2) / d + 0.1 * np.eye(d)


def plain_e_step(Z, row_weights, weights, means, covariances):
    """Each row's log densities, and the moments, by conditioning on the covariance's blocks."""
    (k, d), logs, seconds = means.shape, [], []
    for z in Z:
        o, m = ~np.isnan(z), np.isnan(z)
        for mean, C in zip(means, covariances, strict=True):
            logs.append(multivariate_normal.logpdf(z[o], mean[o], C[o][:, o]) if o.any() else 0)
            slopes, u = np.linalg.solve(C[o][:, o], C[o][:, m]).T, np.append(z - mean, 1)
            u[:d][m] = slopes @ u[:d][o]
            seconds.append(np.outer(u, u))
            seconds[-1][np.ix_(m, m)] += C[m][:, m] - slopes @ C[o][:, m]
    logs = np.reshape(logs, (-1, k)) + np.log(weights)
    shares = np.exp(logs - logsumexp(logs, axis=1, keepdims=True)) * row_weights[:, None]
    return logs, np.einsum("ik,ikab->kab", shares, np.reshape(seconds, (-1, k, d + 1, d + 1)))


def check_pass(kind, n, d, k, missing, seed):
    rng = np.random.default_rng(seed)
    Z, row_weights = rng.normal(size=(n, d)), np.append(1, rng.integers(0, 3, n - 1) / 2)
    Z[(rng.random((n, d)) < missing).repeat(2, axis=0)[:n]] = np.nan  # Neighbours share a pattern.
    weights, means = rng.dirichlet(np.ones(k)), rng.normal(size=(k, d))
    C = random_covariances(rng, 1 if kind == "tied" else k, d)
    C = C * np.eye(d) if kind == "diag" else C
    factors = np.linalg.inv(np.linalg.cholesky(C))
    factors = np.einsum("kii->ki", factors).copy() if kind == "diag" else np.tril(factors)
    gaussians = Gaussians(rng.normal(size=d), rng.uniform(1, 2, d), weights, means, factors)
    rows = LocalRows(Z / gaussians.scale + gaussians.centre).in_large_blocks()

    logs, moments = plain_e_step(Z, row_weights, weights, means, np.broadcast_to(C, (k, d, d)))
    totals = logsumexp(logs, axis=1)
    assert_array_equal(per_row(rows, gaussians, "labels"), logs.argmax(axis=1))
    assert_allclose(per_row(rows, gaussians, "log_densities"), totals, atol=1e-10)
    shares = np.exp(logs - totals[:, None])
    assert_allclose(per_row(rows, gaussians, "responsibilities"), shares, atol=1e-10)
    found = expect(
        rows, split_weights(rows, row_weights), gaussians, 2 if kind == "diag" else d + 1
    )
    assert found.log_likelihood == pytest.approx(np.average(totals, weights=row_weights))
    # Responsibilities below 1e-8 are left out.
    if kind == "diag":
        expected = np.stack([np.einsum("kii->ki", moments), moments[:, -1]], axis=1)
        assert_allclose(found.moments, expected, atol=1e-5)
    else:
        assert_allclose(np.tril(found.moments), np.tril(moments), atol=1e-5)
    return found


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@settings(max_examples=12)
@given(
    n=st.integers(1, 40),
    d=st.sampled_from([1, 2, 5, 7, 15, 16, 19]),
    k=st.sampled_from([1, 2, 3, 9]),
    missing=st.sampled_from([0, 0.1, 0.7]),
    seed=st.integers(0, 99),
)
def test_a_pass_matches_the_formulas(kind, n, d, k, missing, seed):
    check_pass(kind, n, d, k, missing, seed)


def test_a_task_may_take_several_batches():
    check_pass("full", 401, 1, 2, 0.1, seed=0)


def test_tasks_may_share_their_partial_sums(monkeypatch):
    monkeypatch.setattr(planner, "_LEAST_TASK", 1)
    monkeypatch.setattr(planner, "_LEAST_SHARE_OF_WORK", 0)
    monkeypatch.setattr(partial_sums, "_MOST_ENTRIES", 1)
    monkeypatch.setattr(partial_sums, "_LEAST_PARTS", 5)
    found = []
    for n_threads in 1, 2, 8:  # As many parts are held at a time.
        with own_threads(n_threads):
            found.append(check_pass("full", 119, 2, 2, 0.2, seed=0))
    assert all(each.log_likelihood == found[0].log_likelihood for each in found)
    assert all(np.array_equal(np.tril(each.moments), np.tril(found[0].moments)) for each in found)


@pytest.mark.parametrize("d", [1, 2, 6, 8, 17, 40])
def test_inverse_factors_match_lapack_and_mark_indefinite_matrices(rng, d):
    C = random_covariances(rng, 3, d)
    C[1, -1, -1] = -1
    given = np.tril(C - 2 * C[0]) - np.eye(d), 1, np.tril(C[0]), 2
    factors, logs = inverse_factors(*given)
    assert_allclose(logs, np.linalg.slogdet(C)[1] * [1, np.nan, 1], atol=1e-9)
    assert_array_equal(log_determinants(*given), logs)
    assert_allclose(factors[::2], np.linalg.inv(np.linalg.cholesky(C[::2])), atol=1e-9)


def test_diagonal_matrices_are_factorised_as_their_diagonals():
    variances = np.array([[1.0, 5, 11], [-9, -9, 1]])
    factors, logs = inverse_factors(variances, 1, np.array([1.0, 1.5, 2]), 2)
    assert_allclose(factors[0], [1 / 2, 1 / 3, 1 / 4])
    assert_allclose(logs, [np.log(4 * 9 * 16), np.nan])


def test_merging_joins_the_pieces_of_long_groups_and_keeps_their_moments(rng):
    lines = [np.c_[np.linspace(0, 12, 90), rng.normal(y, 0.05, 90)] for y in (0, 1)]

    def moments(parts):
        covariances = [np.cov(part.T, bias=True) for part in parts]
        weights = np.full(len(parts), 1 / len(parts))
        return Mixture(weights, np.mean(parts, axis=1), np.array(covariances))

    found = merged(moments(np.reshape(lines, (6, 30, 2))), 2, "full")
    weights, means, covariances = moments(lines)
    for field, expected in zip(found, (weights, means, np.tril(covariances)), strict=True):
        assert_allclose(field, expected, atol=1e-12)


def test_wards_merging_of_single_rows_gives_scipys_clusters_and_their_pooled_covariance(rng):
    X = rng.normal(size=(40, 3)) + 6 * np.eye(4, 3).repeat(10, axis=0)
    found = merged_by_ward(Mixture(np.full(40, 1 / 40), X, np.zeros((1, 3, 3))), 4, "tied")
    labels = fcluster(ward(X), 4, "maxclust")
    means = np.array([X[labels == label].mean(axis=0) for label in labels])
    assert_allclose(found.means, means[::10])
    assert_allclose(found.covariances[0], np.cov((X - means).T, bias=True))
