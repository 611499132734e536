"""A frame's columns are known by their labels, of whatever type."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

from skunsup import LinkageClustering, LloydKMeans
from skunsup._core.data import frames
from skunsup._core.data.tables import to_table

pytestmark = pytest.mark.filterwarnings("error:X .* feature names")

LABELS = {
    "years": range(2015, 2023),
    "default": range(8),
    "dates": pd.date_range("2020-01-01", periods=8),
    "pairs": pd.MultiIndex.from_product([["a", "b"], range(4)]),
    "mixed": [0, 1, 2, 3, 4, 5, None, "length"],
    "repeated": list("aabcdefg"),
}


def test_labels_of_any_type_are_fitted_and_matched(estimator, X):
    expected = clone(estimator).fit(X).transform(X[:9])
    for labels in LABELS.values():
        frame = pd.DataFrame(X, columns=labels)
        assert_array_equal(estimator.fit(frame).transform(frame[:9]), expected)
        assert frame.columns.equals(pd.Index(labels))
        with pytest.raises(ValueError, match="must be in the same order as they were in fit"):
            estimator.transform(frame.iloc[:, ::-1])
    assert_array_equal(
        estimator.fit(X).transform(pd.DataFrame(X[:9], columns=range(8, 0, -1))), expected
    )


def test_years_match_in_any_spelling_and_other_years_do_not(X):
    years = np.arange(2015, 2023)
    model = LloydKMeans(3, random_state=0).fit(pd.DataFrame(X, columns=years))
    for labels in years.astype(float), years.astype(str), None:
        assert_array_equal(model.predict(pd.DataFrame(X, columns=labels)), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    for method in model.predict, model.partial_fit:
        with pytest.raises(ValueError, match=r"unseen at fit time:\n- 2023\n.*missing:\n- 2015"):
            method(pd.DataFrame(X, columns=years + 1))


def test_default_labels_name_nothing(X):
    model = LloydKMeans(3, random_state=0).fit(pd.DataFrame(X))
    assert_array_equal(model.predict(pd.DataFrame(X, columns=range(1, 9))), model.labels_)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(pd.DataFrame(X, columns=list("abcdefgh")))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_library_gives_its_names(X, library):
    columns = dict(zip("abcdefgh", X.T, strict=True))
    model = LloydKMeans(3, random_state=0).fit(library(columns))
    assert_array_equal(model.feature_names_in_, np.array(list(columns), object), strict=True)
    with pytest.raises(ValueError, match="same order"):
        model.predict(library(dict(reversed(columns.items()))))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_the_messages_are_scikit_learns():
    check_dataframe_column_names_consistency("LloydKMeans", LloydKMeans(2))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_tall_frame_of_mixed_types_is_gathered_in_pieces(rng, library):
    X = rng.integers(0, 100, (frames._TALL, 6))
    columns = {str(j): X[:, j].astype(kind) for j, kind in enumerate("BhqfdI")}
    assert_array_equal(to_table(library(columns)), X.astype(float), strict=True)


def dummies_and_amounts(X):
    frame = pd.get_dummies(X[:, 0] // 8, sparse=True)
    frame.insert(2, "amount", X[:, 1])
    return frame


def test_dummies_beside_a_dense_column_fit_as_a_sparse_table(estimator, X):
    frame = dummies_and_amounts(X)
    dense = frame.to_numpy(float)
    table = sparse.csr_array(dense) if get_tags(estimator).input_tags.sparse else dense
    assert_allclose(clone(estimator).fit_transform(frame), estimator.fit_transform(table))


def test_dummies_beside_a_dense_column_are_never_made_dense(rng):
    frame = pd.get_dummies(rng.integers(0, 300, 10_000), sparse=True).assign(amount=1.5)
    tracemalloc.start()
    table = to_table(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.nnz == 20_000
    assert peak < frame.size  # A byte for each entry.


def test_only_zeros_are_left_out_of_sparse_columns(X):
    frame = dummies_and_amounts(X)
    frame["ones"] = pd.arrays.SparseArray(X[:, 2] % 2, fill_value=1)
    assert_array_equal(to_table(frame).toarray(), frame.to_numpy(float))
    frame["gaps"] = pd.arrays.SparseArray(np.where(X[:, 2] > 9, np.nan, 0))
    assert_array_equal(to_table(frame), frame.to_numpy(float))


def test_a_mixed_frame_is_sent_to_gowers_distance_and_matched_by_its_labels():
    X = pd.DataFrame({"town": [*"abab"], "age": [1, 2, 3, 4]})
    with pytest.raises(ValueError, match=r"Column 'town' of X .* metric='gower'"):
        LinkageClustering(2).fit(X)
    model = LinkageClustering(2, linkage="average", metric="gower").fit(X)
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict(X[["age", "town"]])
