import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skunsup import NNMF, LloydKMeans
from skunsup._core.tables import to_table


def frame_with(X, value):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    frame.loc[7, "c"] = value
    return frame


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: frame_with(X, np.inf), "infinity, in column 'c'"),
        (lambda X: frame_with(X, 1e200), "too large to square, 1e\\+200 in column 'c'"),
        (lambda X: frame_with(X, 1).assign(c="text"), "Column 'c'"),
        (lambda X: frame_with(X, 1).assign(c="02134"), "Column 'c'"),
        (lambda X: frame_with(X, 1).assign(c=pd.Timestamp(2020, 1, 1)), "Column 'c'"),
        (lambda X: frame_with(X, 1)[:0], "0 sample"),
        (lambda X: frame_with(X, 1)["a"], "2-dimensional|2D"),
    ],
)
def test_wrong_values_are_refused_by_name(estimator, X, spoil, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(spoil(X))
    with pytest.raises(ValueError, match=message):
        estimator.fit(frame_with(X, 1)).transform(spoil(X))


def test_nan_is_refused_or_is_a_missing_value(estimator, X):
    if estimator.__sklearn_tags__().input_tags.allow_nan:
        assert np.isfinite(estimator.fit_transform(frame_with(X, np.nan))).all()
    else:
        with pytest.raises(ValueError, match="NaN, in column 'c'"):
            estimator.fit(frame_with(X, np.nan))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.DataFrame({"a": [1.0], "day": [datetime.date(2020, 1, 1)]}), "Column 'day'"),
        (pl.DataFrame({"a": [1.0], "name": ["x"]}), "Column 'name'"),
        (pl.DataFrame({"a": [1.0, None]}), "NaN, in column 'a'"),
        (np.ma.masked_equal([[1, 2], [3, -9]], -9), "NaN, in column 1"),
        (sparse.csr_array([[0, 0, np.inf]]), "infinity, in column 2"),
        (np.full((2, 2), 1e-200), "too small to square"),
        (np.zeros((2, 2), "datetime64[D]"), "not numbers"),
        (np.ones((2, 2), complex), "Complex"),
    ],
)
def test_other_containers_of_wrong_values(X, message):
    with pytest.raises(ValueError, match=message):
        LloydKMeans(1).fit(X)


def test_negatives_are_located(X):
    with pytest.raises(ValueError, match="such as -3 in column 'c'"):
        NNMF(2).fit(frame_with(X, -3))


@pytest.mark.parametrize("index", [-1, 10**6])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_index_out_of_range_is_refused(X, container, index):
    held = container(X)
    (held.col if held.format == "coo" else held.indices)[5] = index
    with pytest.raises(ValueError, match="index out of range"):
        LloydKMeans().fit(held)


def test_booleans_and_nulls_in_frames_become_numbers():
    columns = {"count": [1, None], "flag": [True, False], "maybe": [None, True]}
    for frame in pd.DataFrame(columns).convert_dtypes(), pl.DataFrame(columns):
        assert_array_equal(to_table(frame), [[1, 1, np.nan], [np.nan, 0, 1]])


def test_a_sparse_frame_stays_sparse(X):
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 0))
    frame[8] = pd.arrays.SparseArray(X[:, 0] > 9)
    assert_array_equal(to_table(frame).toarray(), np.c_[X, X[:, 0] > 9])


def test_a_failed_fit_leaves_the_last_one_whole(estimator, X):
    spoiled = np.full((20, 3), np.inf)
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(spoiled)
    with pytest.raises(NotFittedError):
        estimator.transform(X)
    expected = estimator.fit(X).transform(X)
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(spoiled)
    assert_array_equal(estimator.transform(X), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("value", [0.0, 2.0])
def test_constant_data_gives_a_finite_result_or_says_so(estimator, value):
    X = np.full((30, 4), value)
    try:
        outcome = bool(np.isfinite(clone(estimator).fit_transform(X)).all())
    except ValueError as error:
        outcome = "constant" in str(error)
    assert outcome


def test_only_verbose_fits_show_a_bar(estimator, X, capsys):
    estimator.fit(X)
    assert capsys.readouterr() == ("", "")
    estimator.set_params(verbose=True).fit(X)
    assert "/s" in capsys.readouterr().err
