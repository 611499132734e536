import datetime
from functools import partial
from itertools import chain, product

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skunsup import NNMF, LloydKMeans
from skunsup._core.data import csr
from skunsup._core.data.tables import to_table
from skunsup._core.parallel.planner import Tasks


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


@pytest.mark.parametrize("estimator", ["pca", "kmeans", "mixture", "ica"], indirect=True)
@pytest.mark.parametrize("shape", [(3, 8), (70, 8), (70, 300), (40_001, 8)])
def test_queries_that_check_as_they_go_miss_no_wrong_value(estimator, make_table, dtype, shape):
    estimator.fit(make_table(400, shape[1]).astype(dtype))
    X = make_table(*shape).astype(dtype)
    wrong = {np.inf: "infinity", -np.inf: "infinity"}
    wrong |= {} if estimator.__sklearn_tags__().input_tags.allow_nan else {np.nan: "NaN"}
    wrong |= {-1e150: "too large"} if dtype == np.float64 else {}
    for name in filter(partial(hasattr, estimator), ["transform", "predict", "score"]):
        query = getattr(estimator, name)
        expected = query(X)
        for (value, message), (i, j) in product(wrong.items(), [(0, 0), (-1, shape[1] - 1)]):
            spoiled = X.copy()
            spoiled[i, j] = value
            with pytest.raises(ValueError, match=f"{message}.* column {j}"):
                query(spoiled)
        assert_array_equal(query(X), expected)  # Whatever the errors left in scratch space.


@given(st.lists(st.lists(st.integers(-1, 6), max_size=4), min_size=1, max_size=9), st.booleans())
@settings(max_examples=200)
def test_sparse_rows_are_checked_alike_in_any_pieces(monkeypatch, rows, tidy):
    rows = [sorted(set(row) & set(range(6))) for row in rows[:-1]] + rows[-1:] if tidy else rows
    X = sparse.csr_array((len(rows), 6))
    X.indptr, X.indices = np.cumsum([0, *map(len, rows)]), np.array([*chain(*rows)], np.int64)
    expected = all(row == sorted(set(row) & set(range(6))) for row in rows)
    X.data = np.ones(len(X.indices))
    for size in 1, 4, 100:
        monkeypatch.setattr(csr, "plan", lambda n, *_, size=size, **__: Tasks(n, size, 1))
        assert csr._is_canonical(X) == expected


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(("place", "value"), [(-1, 0), (-1, -1), (3, -(2**31)), (3, 2**31 - 1)])
def test_a_broken_index_pointer_is_refused(X, container, place, value):
    held = container(X)
    held.indptr[place] = value
    with pytest.raises(ValueError, match="index out of range"):
        LloydKMeans(2).fit(held)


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
        (pa.table({"a": [1.0], "name": ["x"]}), "Column 'name' of X holds string"),
        (pa.table({"a": [1, None]}), "NaN, in column 'a'"),
        (pd.DataFrame({"a": [1], "vector": [np.ones(2)]}), r"alone: X\['vector'\]"),
        (pd.DataFrame([[1, 2, np.inf]], columns=["a", "a", 1999]), "infinity, in column 1999"),
        (pd.Series([[1, 2], [3]]), r"Row 1 of X has shape \(1,\)"),
        (pd.Series([None, np.ones(2)]), "Row 0 of X is None"),
        (pl.Series([[1.0, 2.0], None]), "Row 1 of X is None"),
        (np.array([[1, "red"]], object), "other than numbers.*'red'"),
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


def as_nullable_array(X):
    return pd.DataFrame(X).astype("Int64").to_numpy(object)


def as_masked_rows(X):
    return list(np.ma.masked_equal(np.nan_to_num(X, nan=999), 999))


@pytest.mark.parametrize("hold", [as_nullable_array, as_masked_rows])
def test_a_gap_in_any_container_is_a_nan(estimator, X, hold):
    X[7, 2] = np.nan
    if estimator.__sklearn_tags__().input_tags.allow_nan:
        assert_array_equal(clone(estimator).fit_transform(hold(X)), estimator.fit_transform(X))
    else:
        with pytest.raises(ValueError, match="NaN, in column 2"):
            estimator.fit(hold(X))


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (anndata.AnnData(np.ones((30, 4))), r"AnnData, which is not a table.*adata\.X"),
        (["cat", "cart", "dog"], "list of text, such as 'cat'.*precomputed"),
        (pd.Series(["cat", "cart", "dog"]), "list of text, such as 'cat'"),
        ([{"a": 1}, {"a": 2}], "list of dicts"),
        (list(sparse.csr_matrix(np.eye(3))), "list of sparse rows.*vstack"),
        (np.zeros(3, "f8,f8"), "array of records"),
        ([[1, 2], [3], [4, 5]], r"Row 1 of X has shape \(1,\)"),
        ("table.csv", "not a table.*read_csv"),
        ({"a": [1, 2], "b": [3, 4]}, r"dict, which is not a table.*DataFrame\(X\)"),
        ((row for row in np.ones((3, 2))), "generator, which is not a table"),
    ],
)
def test_what_is_not_a_table_is_told_what_to_pass(estimator, held, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(held)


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
