import numpy as np
import pytest
from scipy import optimize, sparse

from skunsup._core.data.blocks import as_block, as_dense, with_values
from skunsup._nmf.coding import Coder
from skunsup._nmf.divergence import imputed, split_gradient
from skunsup._nmf.hals import update_factor
from skunsup._nmf.objective import Penalty
from skunsup._nmf.products import column_products, gram, row_products
from skunsup._nmf.row_problems import write_newton_codes
from skunsup._nmf.short_rows import write_short_codes
from skunsup._nmf.solver import Factor
from skunsup._nmf.sparse_products import column_index

pytestmark = pytest.mark.kernels

SHAPES = [(1, 1, 1), (5, 7, 2), (6, 16, 3), (7, 17, 8), (31, 33, 9), (33, 15, 17), (65, 65, 33)]
shapes = pytest.mark.parametrize(("n", "d", "k"), SHAPES)


def draw(rng, n, d, k, dtype=np.float64, zeros=0.3, missing=0.0):
    X = rng.uniform(0.1, 2, (n, d)) * (rng.random((n, d)) >= zeros)
    X[rng.random((n, d)) < missing] = np.nan
    return (a.astype(dtype) for a in (X, rng.uniform(0.1, 1, (n, k)), rng.uniform(0.1, 1, (k, d))))


@pytest.mark.parametrize(("n", "d", "k"), [*SHAPES, (5000, 3, 2), (3, 5000, 7), (700, 900, 70)])
def test_products_match_numpy(rng, container, dtype, n, d, k):
    X, W, H = draw(rng, n, d, k)
    block, Wt, H = as_block(container(X)), W.T.astype(dtype, order="C"), H.astype(dtype)
    close = {"rtol": 50 * np.finfo(dtype).eps}
    np.testing.assert_allclose(row_products(H, block), H @ X.T, **close)
    np.testing.assert_allclose(gram(H), H.astype(float) @ H.T, **close)
    index = column_index(block, values_change=False)
    np.testing.assert_allclose(column_products(Wt, block, index), Wt @ X, **close)


def test_a_column_index_serves_other_values_in_the_same_places(rng):
    X, W, _ = draw(rng, 300, 400, 3)
    block = as_block(sparse.csr_array(X))
    index, squares = column_index(block, values_change=True), with_values(block, block.data**2)
    np.testing.assert_allclose(column_products(W.T.copy(), squares, index), W.T @ X**2)


@shapes
def test_an_update_matches_plain_coordinate_descent(rng, dtype, n, d, k):
    X, W, H = draw(rng, n, d, k, dtype)
    products, HHt, l1, before = (X @ H.T).astype(float), H @ H.T, 0.05, W * dtype(0.9)
    plain, targets = W.astype(float), products - l1
    for j in [*range(k)] * 5:
        plain[:, j] = np.maximum(plain[:, j] + (targets[:, j] - plain @ HHt[j]) / HHt[j, j], 0)
    extrapolated = np.maximum(plain + 0.4 * (plain - before), 0)

    factor = Factor(W.T.copy(), before.T.copy())
    result = update_factor(factor, products.T.copy(), HHt, l1, 0.4, factor.latest)
    close = {"abs": 1e3 * float(np.finfo(dtype).eps)}
    assert pytest.approx(plain, **close) == factor.latest.T
    assert pytest.approx(extrapolated, **close) == factor.extrapolated.T
    assert result == pytest.approx(np.vdot(extrapolated, targets), rel=1e-4, abs=1e-6)


@shapes
@pytest.mark.parametrize("beta", [-1.0, 0.0, 0.5, 1.5, 3.0])
def test_the_gradient_matches_numpy(rng, plain_loss, beta, n, d, k):
    X, W, H = draw(rng, n, d, k, zeros=0.3 * (beta > 0), missing=0.1)
    negative, positive, loss = split_gradient(as_block(X), W.T.copy(), H, beta)
    assert loss == pytest.approx(plain_loss(X, W @ H, beta))
    assert negative == pytest.approx(np.nan_to_num(X * (W @ H) ** (beta - 2)))
    assert positive == pytest.approx((W @ H) ** (beta - 1) * ~np.isnan(X))


@shapes
def test_the_kullback_leibler_gradient_matches_numpy(rng, plain_loss, container, dtype, n, d, k):
    X, W, H = draw(rng, n, d, k, dtype, missing=0.1)
    negative, _, loss = split_gradient(as_block(container(X)), W.T.copy(), H, 1.0)
    assert loss == pytest.approx(plain_loss(X, W @ H, 1), rel=1e-5)
    assert as_dense(negative) == pytest.approx(np.nan_to_num(X / (W @ H), nan=1), rel=1e-5)


@shapes
def test_imputation_replaces_only_missing_entries(rng, container, n, d, k):
    X, W, H = draw(rng, n, d, k, missing=0.3)
    filled, half_squares = imputed(as_block(container(X)), W.T.copy(), H)
    expected = np.where(np.isnan(X), W @ H, X)
    assert as_dense(filled) == pytest.approx(expected)
    assert half_squares == pytest.approx(0.5 * np.sum(expected**2))


@shapes
@pytest.mark.parametrize("missing", [0, 0.1])
def test_least_squares_codes_match_scipy(rng, container, missing, n, d, k):
    X, _, H = draw(rng, n, d, k, missing=missing)
    W = Coder(H, H.sum(axis=0), beta=2.0, penalty=Penalty(0, 0), dtype=X.dtype)(
        as_block(container(X))
    )
    assert W.min() >= 0
    for x, w in zip(X, W, strict=True):
        seen = ~np.isnan(x)
        # With more components than columns, only the prediction is unique.
        best = optimize.nnls(H.T[seen], x[seen])[0]
        assert (w @ H)[seen] == pytest.approx((best @ H)[seen], abs=1e-9)


@shapes
@pytest.mark.parametrize("beta", [0.0, 0.5, 1.0, 1.5, 2.0, 3.0])
@pytest.mark.parametrize("penalty", [Penalty(0, 0), Penalty(0.01, 0.02)], ids=["free", "penalised"])
def test_codes_meet_the_optimality_conditions(rng, beta, penalty, n, d, k):
    X, _, H = draw(rng, n, d, k, zeros=0.3 * (beta >= 1 and d > 1), missing=0.1 * (d > 1))
    W = Coder(H, H.sum(axis=0), beta=beta, penalty=penalty, dtype=X.dtype)(as_block(X))
    Y = W @ H
    push = (Y ** (beta - 1) * ~np.isnan(X)) @ H.T + d * (penalty.l1 + penalty.l2 * W)
    gradient = 1 - np.nan_to_num(X * Y ** (beta - 2)) @ H.T / push
    tolerance = 1e-6 if 1 <= beta <= 2 else 2e-4  # Elsewhere Newton's steps are damped.
    assert W.min() >= 0
    assert gradient.min() > -tolerance
    assert np.abs(gradient[W > 0]).max() < tolerance


@shapes
def test_sparse_rows_get_the_codes_of_dense_ones(rng, container, n, d, k):
    X, _, H = draw(rng, n, d, k, zeros=0.7, missing=0.05)
    X[0] = 0
    coder = Coder(H, H.sum(axis=0), beta=1.0, penalty=Penalty(0, 0), dtype=X.dtype)
    one_by_one = [coder(as_block(x[np.newaxis]))[0] for x in X]
    assert np.array_equal(coder(as_block(container(X))), one_by_one)
    assert not one_by_one[0].any()


@pytest.mark.parametrize(("d", "k"), [(1, 1), (8, 3), (8, 7), (33, 12)])
@pytest.mark.parametrize("penalty", [Penalty(0, 0), Penalty(0.01, 0.02)], ids=["free", "penalised"])
def test_short_rows_are_solved_together_as_well_as_alone(rng, plain_loss, penalty, d, k):
    H = rng.gamma(0.5, size=(k, d))
    # The first rows have more components than counts, so their Hessians are singular.
    depths = np.where(np.arange(203) < 40, 1, 100)[:, np.newaxis]
    X = as_block(rng.poisson(depths * rng.gamma(0.5, size=(203, k)) @ H) * 1.0)
    model = Coder(H, H.sum(axis=0), beta=1.0, penalty=penalty, dtype=X.dtype)._components
    together, alone = np.empty((2, 203, k))
    left = write_short_codes(X, model, together)
    write_newton_codes(X, model, alone)

    def objective(i, W):
        return plain_loss(X[i], W[i] @ H, 1) + penalty.times(d).of(W[i])

    assert len(left) < len(X) / 2
    for i in np.setdiff1d(range(203), left):
        assert together[i].min() >= 0
        assert objective(i, together) == pytest.approx(objective(i, alone), rel=1e-7, abs=1e-7)
