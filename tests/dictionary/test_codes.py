"""The coder, against its optimality conditions and against independent solvers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import LassoLars, orthogonal_mp

from skunsup._core.data.blocks import as_block
from skunsup._core.linalg import lasso
from skunsup._core.linalg.lasso import Problem
from skunsup._core.parallel.threads import own_threads
from skunsup._dictionary.coder import Coder

pytestmark = pytest.mark.kernels


def code(X, atoms, alpha=0.0, n_nonzero=None, positive=False):
    return Coder(atoms, Problem(alpha, n_nonzero, positive))(as_block(X))


def assert_optimal(X, atoms, alpha, positive=False, rtol=1e-10):
    codes = code(X, atoms, alpha, positive=positive)
    correlations, slack = (X - codes @ atoms) @ atoms.T, rtol * abs(X @ atoms.T).max()
    assert (correlations if positive else abs(correlations)).max() <= alpha + slack
    assert_allclose(correlations[codes != 0], alpha * np.sign(codes[codes != 0]), 0, slack)
    assert not positive or codes.min() >= 0


@pytest.mark.parametrize("n_atoms", [1, 2, 7, 8, 9, 16, 17, 31, 32, 33, 65])
@pytest.mark.parametrize("n_features", [1, 3, 8, 16, 17, 32, 40])
def test_lasso_is_optimal_around_the_lane_widths(rng, unit, n_atoms, n_features):
    X, atoms = np.split(rng.standard_normal((7 + n_atoms, n_features)), [7])
    for alpha in 0.0, 1e-3, 0.5:
        assert_optimal(X, unit(atoms), alpha)
        assert_optimal(X, unit(atoms), alpha, positive=True)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("jitter", [0, 1e-14, 1e-10, 1e-7, 1e-4])
def test_lasso_is_optimal_with_duplicate_dependent_and_zero_atoms(rng, unit, jitter, positive):
    base = unit(rng.standard_normal((10, 20)))
    atoms = np.vstack([base, base, -base, (base[1:] + base[:-1]) / 2, unit(base[2:] - base[:-2])])
    atoms = np.vstack([atoms + jitter * rng.standard_normal(atoms.shape), np.zeros(20)])
    for alpha in 1e-3, 0.3:
        assert_optimal(rng.standard_normal((30, 20)), atoms, alpha, positive)


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([0.0, 0.1, 0.25]), st.booleans())
def test_lasso_is_optimal_under_heavy_ties(seed, n_features, alpha, positive):
    X, atoms = np.random.default_rng(seed).integers(-1, 2, (2, 100, n_features)).astype(float)
    assert_optimal(X, atoms / 4, alpha, positive)


@pytest.mark.parametrize("offset", [1e2, 1e4, 1e6])
def test_lasso_is_optimal_when_all_atoms_are_nearly_parallel(rng, unit, offset):
    X, atoms = offset + rng.standard_normal((2, 50, 10))
    assert_optimal(X, unit(atoms), 0.5, rtol=1e-12)


@pytest.mark.parametrize("positive", [False, True])
def test_lasso_equals_lars(rng, unit, positive):
    X, atoms = rng.standard_normal((10, 12)), unit(rng.standard_normal((30, 12)))
    lars = LassoLars(0.4 / 12, fit_intercept=False, positive=positive).fit(atoms.T, X.T)
    assert_allclose(code(X, atoms, 0.4, positive=positive), lars.coef_, atol=1e-9)


def test_positive_codes_without_penalty_are_nnls(rng):
    X, atoms = rng.standard_normal((10, 20)), rng.standard_normal((12, 20))
    expected = [optimize.nnls(atoms.T, x)[0] for x in X]
    assert_allclose(code(X, atoms, positive=True), expected, atol=1e-10)


@pytest.mark.parametrize("n_nonzero", [1, 7, 8, 9, 17])
def test_omp_equals_scikit_learns_whatever_the_atoms_lengths(rng, unit, n_nonzero):
    X, atoms = rng.standard_normal((10, 24)), unit(rng.standard_normal((40, 24)))
    expected, lengths = orthogonal_mp(atoms.T, X.T, n_nonzero_coefs=n_nonzero).T, rng.random(40)
    codes = code(X, atoms * lengths[:, None], n_nonzero=n_nonzero)
    assert_allclose(codes * lengths, expected, atol=1e-10)


def test_omp_stops_when_only_dependent_atoms_are_left(rng, unit):
    base, X = rng.standard_normal((3, 10)), rng.standard_normal((20, 10))
    atoms = unit(np.vstack([base, base, rng.standard_normal((6, 3)) @ base]))
    codes = code(X, atoms, n_nonzero=8)
    assert_array_equal(np.count_nonzero(codes, axis=1), 3)
    assert_allclose(codes @ atoms, X @ np.linalg.pinv(base) @ base, atol=1e-10)


def test_positive_omp_fits_its_atoms_by_least_squares(rng, unit):
    X, atoms = rng.standard_normal((50, 10)), unit(rng.standard_normal((40, 10)) + 1)
    codes = code(X, atoms, n_nonzero=5, positive=True)
    assert codes.min() == 0
    assert np.count_nonzero(codes, axis=1).max() == 5
    assert_allclose(((X - codes @ atoms) @ atoms.T)[codes > 0], 0, atol=1e-12)


def test_sparse_rows_get_the_same_codes_and_gains_are_the_fall_of_the_objective(rng, unit, dtype):
    X = sparse.random_array((30, 25), density=0.2, format="csr", dtype=dtype, random_state=0)
    atoms, dense = unit(rng.standard_normal((9, 25))), X.toarray().astype(float)
    codes = code(X, atoms, 0.1)
    assert_allclose(codes, code(dense, atoms, 0.1), atol=1e-14)
    left = 0.5 * ((dense - codes @ atoms) ** 2).sum(axis=1) + 0.1 * abs(codes).sum(axis=1)
    _, gains = Coder(atoms, Problem(0.1, None, False)).solve(as_block(X))
    assert_allclose(gains, 0.5 * (dense**2).sum(axis=1) - left, atol=1e-14)


@pytest.mark.parametrize("n_threads", [1, 8])
def test_a_block_that_takes_several_calls_of_the_kernel(rng, unit, monkeypatch, n_threads):
    X, atoms = rng.standard_normal((300, 20)), unit(rng.standard_normal((50, 20)))
    expected = code(X, atoms, 0.1)
    monkeypatch.setattr(lasso, "steps_per_interrupt", lambda cost: 50_000)  # A few rows.
    with own_threads(n_threads):
        assert_array_equal(code(X, atoms, 0.1), expected)


def test_long_codes_are_optimal(rng, unit):
    X, atoms = rng.standard_normal((2, 200, 200))
    assert_optimal(X[:10], unit(atoms), 1e-3)
