from functools import partial

import numpy as np
import pytest
from scipy import sparse

from skunsup._core.base.held_out import fold_numbers, hidden_column_score
from skunsup._core.data.blocks import as_dense
from skunsup._core.data.rows import LocalRows


def least_squares(components, block):
    return np.nan_to_num(as_dense(block)) @ np.linalg.pinv(components)


def score(X, components):
    return hidden_column_score(LocalRows(X), components, partial(partial, least_squares))


def plain_score(X, components):
    predicted, numbers = np.zeros_like(X), fold_numbers(X.shape[1])
    for number in set(numbers):
        hidden = numbers == number
        codes = np.nan_to_num(X[:, ~hidden]) @ np.linalg.pinv(components[:, ~hidden])
        predicted[:, hidden] = codes @ components[:, hidden]
    return -0.5 * np.nanmean((X - predicted) ** 2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [1, 2, 5, 23])
def test_score_matches_a_plain_loop(rng, container, n_features):
    X, components = rng.poisson(0.7, (200, n_features)) * 1.0, rng.random((3, n_features))
    assert score(container(X), components) == pytest.approx(plain_score(X, components))


def test_missing_entries_are_not_judged(rng):
    X, components = rng.random((50, 12)), rng.random((3, 12))
    X[X < 0.2] = np.nan
    assert score(X, components) == pytest.approx(plain_score(X, components))


@pytest.mark.parametrize("period", [5, 10, 20, 25])
def test_no_fold_hides_a_whole_stripe_of_an_image(period):
    numbers = fold_numbers(20 * period)
    assert np.ptp(np.bincount(numbers)) == 0
    image = numbers.reshape(20, period)
    assert np.ptp(image, axis=0).all()
    assert np.ptp(image, axis=1).all()
