from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import distance

from skunsup._core.base.held_out import fold_numbers, hidden_column_score
from skunsup._core.data.blocks import as_dense
from skunsup._core.data.rows import LocalRows


def least_squares(components, block):
    return np.nan_to_num(as_dense(block)) @ np.linalg.pinv(components)


def score(X, components):
    def make_coder(shown):
        return partial(least_squares, components[:, shown])

    return hidden_column_score(LocalRows(X), components, make_coder, n_seen=100)


def plain_score(X, components):
    predicted, numbers = np.zeros_like(X), fold_numbers(X.shape[1])
    for number in set(numbers):
        hidden = numbers == number
        codes = np.nan_to_num(X[:, ~hidden]) @ np.linalg.pinv(components[:, ~hidden])
        predicted[:, hidden] = codes @ components[:, hidden]
    squares, cosines = [], []
    for x, y in zip(X, predicted, strict=True):
        x, y = x[~np.isnan(x)], y[~np.isnan(x)]
        if x.any():
            squares.append(x @ x)
            cosines.append(max(1 - distance.cosine(x, y), 0) if y.any() else 0)
    explained = np.average(np.square(cosines), weights=np.minimum(squares, np.median(squares)))
    return -np.log(1.001 - explained) - len(components) * np.log(100) / 200


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("n_features", [1, 2, 5, 23])
def test_score_matches_a_plain_loop(rng, container, missing, n_features):
    X, components = rng.poisson(0.7, (200, n_features)) * 1.0, rng.random((3, n_features))
    X[rng.random(X.shape) < missing] = np.nan
    assert score(container(X), components) == pytest.approx(plain_score(X, components))


def test_one_huge_row_does_not_decide(rng):
    components = rng.random((3, 30))
    X = rng.random((200, 3)) @ components + 0.3 * rng.standard_normal((200, 30))
    with_outlier = np.vstack([X, 1e9 * rng.standard_normal(30)])
    assert score(with_outlier, components) == pytest.approx(score(X, components), rel=0.05)


def test_rows_of_zeros_leave_only_the_charge():
    assert score(np.zeros((4, 6)), np.ones((2, 6))) == pytest.approx(-np.log(100) / 100, abs=1e-3)


@pytest.mark.parametrize("period", [5, 10, 20, 25])
def test_no_fold_hides_a_whole_stripe_of_an_image(period):
    numbers = fold_numbers(20 * period)
    assert np.ptp(np.bincount(numbers)) == 0
    image = numbers.reshape(20, period)
    assert np.ptp(image, axis=0).all()
    assert np.ptp(image, axis=1).all()
