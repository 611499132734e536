import numpy as np
import pytest
from scipy import optimize

from skunsup._core.data.blocks import as_block, as_dense
from skunsup._nmf.coding import Coder
from skunsup._nmf.descent import Factor
from skunsup._nmf.divergence import imputed, pack_components, slopes
from skunsup._nmf.hals import sweep
from skunsup._nmf.objective import Penalty

pytestmark = pytest.mark.kernels

SHAPES = [(1, 1, 1), (5, 7, 2), (6, 16, 3), (7, 17, 8), (31, 33, 9), (33, 15, 17), (65, 65, 33)]
shapes = pytest.mark.parametrize(("n", "d", "k"), SHAPES)


def draw(rng, n, d, k, dtype=np.float64, zeros=0.3, missing=0.0):
    X = rng.uniform(0.1, 2, (n, d)) * (rng.random((n, d)) >= zeros)
    X[rng.random((n, d)) < missing] = np.nan
    return (a.astype(dtype) for a in (X, rng.uniform(0.1, 1, (n, k)), rng.uniform(0.1, 1, (k, d))))


@shapes
def test_sweep_matches_plain_coordinate_descent(rng, dtype, n, d, k):
    X, W, H = draw(rng, n, d, k, dtype)
    products, gram, l1, before = X @ H.T, H @ H.T, 0.05, W * dtype(0.9)
    plain, linear = W.astype(float), l1 - products
    for j in [*range(k)] * 3:
        plain[:, j] = np.maximum(plain[:, j] - (plain @ gram[j] + linear[:, j]) / gram[j, j], 0)
    carried = np.maximum(plain + 0.4 * (plain - before), 0)

    factor = Factor(W, before)
    result = sweep(products, gram, l1, factor, 3, 0.4)
    close = {"abs": 1e3 * float(np.finfo(dtype).eps)}
    assert factor.last == pytest.approx(plain, **close)
    assert factor.ahead == pytest.approx(carried, **close)
    assert np.array_equal(products, factor.ahead)
    assert result == pytest.approx(np.vdot(carried, linear), rel=1e-4, abs=1e-6)


@shapes
@pytest.mark.parametrize("beta", [-1.0, 0.0, 0.5, 1.5, 2.0, 3.0])
def test_slopes_match_numpy(rng, plain_loss, beta, n, d, k):
    X, W, H = draw(rng, n, d, k, zeros=0.3 * (beta > 0), missing=0.1)
    loss, pull, push = slopes(as_block(X), W, pack_components(H.T, W.dtype, False), beta)
    assert loss == pytest.approx(plain_loss(X, W @ H, beta))
    assert pull == pytest.approx(np.nan_to_num(X * (W @ H) ** (beta - 2)))
    assert push == pytest.approx((W @ H) ** (beta - 1) * ~np.isnan(X))


@shapes
def test_kullback_leibler_slopes_match_numpy(rng, plain_loss, container, dtype, n, d, k):
    X, W, H = draw(rng, n, d, k, dtype, missing=0.1)
    packed = pack_components(H.T, dtype, container is not np.asarray)
    loss, pull, _ = slopes(as_block(container(X)), W, packed, 1.0)
    assert loss == pytest.approx(plain_loss(X, W @ H, 1), rel=1e-5)
    assert as_dense(pull) == pytest.approx(np.nan_to_num(X / (W @ H), nan=1), rel=1e-5)


@shapes
def test_imputation_replaces_only_missing_entries(rng, container, n, d, k):
    X, W, H = draw(rng, n, d, k, missing=0.3)
    packed = pack_components(H.T, W.dtype, container is not np.asarray)
    filled = as_dense(imputed(as_block(container(X)), W, packed))
    assert filled == pytest.approx(np.where(np.isnan(X), W @ H, X))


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


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (15, 6, 2), (17, 6, 5), (50, 40, 12)])
@pytest.mark.parametrize("penalty", [Penalty(0, 0), Penalty(0.01, 0.02)], ids=["free", "penalised"])
@pytest.mark.parametrize("spread", [1, 12])
def test_short_rows_get_the_codes_of_the_general_method(rng, monkeypatch, penalty, spread, n, d, k):
    X, _, H = draw(rng, n, d, k, missing=0.02)
    X, H = X**spread, H**spread * (rng.random((k, d)) < 0.8)
    coder = Coder(H, H.sum(axis=0), beta=1.0, penalty=penalty, dtype=X.dtype)
    found = coder(as_block(X)) @ H
    monkeypatch.setattr("skunsup._nmf.coding.is_narrow", lambda *shape: False)
    scale = np.nansum(X, axis=1, keepdims=True) + 1e-300
    assert found / scale == pytest.approx(coder(as_block(X)) @ H / scale, abs=1e-6)
