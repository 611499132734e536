import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

from skunsup.datasets import load_penguins
from skunsup.inspection import describe_clusters
from skunsup.inspection._columns import split_columns


def by_pandas(frame, labels):
    means = frame.groupby(labels).mean()
    others = np.array([frame[labels != label].mean() for label in means.index])
    return means, ((means - others) / frame.std(ddof=0)).fillna(0)


@pytest.mark.kernels
@given(st.integers(0, 2**31), st.integers(2, 60), st.integers(1, 20), st.booleans())
def test_matches_pandas_with_weights_as_copies(seed, n_rows, n_columns, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 0, 1, 2.5, -4, np.nan], (n_rows, n_columns))
    labels, weights = rng.integers(-1, 3, n_rows), rng.integers(1, 4, n_rows)
    found = describe_clusters(sparse.csr_array(X) if is_sparse else X, labels, weights)
    means, effects = by_pandas(pd.DataFrame(X.repeat(weights, axis=0)), labels.repeat(weights))
    assert_array_equal(found.clusters, means.index)
    assert_array_equal(found.sizes, np.unique_counts(labels.repeat(weights)).counts)
    assert_allclose(found.means, means, atol=1e-12)
    assert_allclose(found.effects, effects, atol=1e-9)


@pytest.mark.parametrize("as_polars", [False, True])
def test_categories_become_shares_of_the_known_values(as_polars):
    X, species = load_penguins(return_X_y=True)
    coded = pd.get_dummies(X, prefix_sep="=", dtype=float)
    coded.loc[X["sex"].isna(), ["sex=female", "sex=male"]] = np.nan
    if as_polars:
        X = pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list"))
    found = describe_clusters(X, species)
    assert found.features[2:4].tolist() == ["island=Torgersen", "bill_length_mm"]
    means, effects = by_pandas(coded[found.features], species)
    assert_allclose(found.means, means)
    assert_allclose(found.effects, effects)
    assert_array_equal(found.is_share, ["=" in name for name in found.features])


def test_units_and_offsets_change_no_effect(container, rng):
    X, labels = rng.integers(9, size=(500, 3)).astype(float), rng.integers(3, size=500)
    X[:, 2] = 0.1
    expected = describe_clusters(X, labels).effects
    moved = describe_clusters(container(X * [1e-100, 1, 3] + [0, 1e15, 0]), labels)
    assert_allclose(moved.effects, expected, atol=1e-12)
    assert not moved.effects[:, 2].any()


def test_many_blocks_on_any_number_of_threads(rng):
    X, labels = rng.normal(size=(100_000, 30)).astype(np.float32), rng.integers(5, size=100_000)
    with threadpool_limits(1):
        serial = describe_clusters(X, labels)
    assert_array_equal(describe_clusters(X, labels).effects, serial.effects)
    assert_allclose(serial.effects, by_pandas(pd.DataFrame(X, dtype=float), labels)[1], atol=1e-12)


def test_a_huge_sparse_table_stays_sparse():
    found = describe_clusters(sparse.eye_array(200_000), np.arange(200_000) % 2)
    assert found.to_frame(n=1)["feature"].tolist() == ["x0", "x1"]


def test_sparse_columns_beside_text_stay_sparse():
    frame = pd.get_dummies(np.arange(600) % 200, sparse=True).assign(town=["Ely", "Rye"] * 300)
    assert sparse.issparse(split_columns(frame, None).numbers)
    labels = np.ma.masked_equal(np.arange(600) % 4, 3)
    found = describe_clusters(frame, labels)
    assert_allclose(found.means[:, [0, 1, 200]], [[0.02, 0, 1], [0, 0.02, 0], [0, 0, 1]])


def test_labels_and_weights_are_matched_by_index(rng):
    X, species = load_penguins(return_X_y=True)
    weights = pd.Series(rng.uniform(size=344))
    expected = describe_clusters(X[:300], species.to_numpy()[:300], weights.to_numpy()[:300])
    found = describe_clusters(X[:300], species.sample(frac=1, random_state=0), weights[::-1])
    assert_array_equal(found.means, expected.means)
    with pytest.raises(ValueError, match="index of labels lacks 1"):
        describe_clusters(X[1:], species[2:])


def test_rows_without_a_label_or_a_weight_are_left_out():
    X = [[1], [3], [np.inf], [8], [1e300]]
    found = describe_clusters(X, ["C10", "C10", None, "C2", "C2"], [1, 1, 1, 1, 0])
    assert found.clusters.tolist() == ["C2", "C10"]
    assert found.means.tolist() == [[8], [2]]
    assert found.overall_means.tolist() == [4]


def test_any_column_types_and_names():
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["1970-01-02", "1970-01-04", None, "1970-01-11"]),
            "wait": [datetime.timedelta(hours=12)] * 4,
            "n": pd.array([1, None, 5, 7], dtype="Int64"),
            "yes": [True, None, False, True],
            "code": pd.Categorical([10, 10, 20, 10]),
            "empty": [None] * 4,
        }
    ).set_axis(["day", "wait", 7, 7, ("a", "b"), "empty"], axis=1)
    found = describe_clusters(frame, [0.0, 0.0, 1.0, 1.0])
    assert dict(zip(found.features[[0, 1, 5]], found.means[1, [0, 1, 5]], strict=True)) == {
        "day (days since 1970)": 10,
        "wait (days)": 0.5,
        "a, b=20": 0.5,
    }
    assert found.means[:, 2:4].tolist() == [[1, 1], [6, 0.5]]
    assert found.clusters.dtype.kind == "i"


@pytest.mark.parametrize(
    ("X", "labels", "weights", "message"),
    [
        ([[0], [1]], [0], None, r"labels has shape \(1,\), but there are 2 rows"),
        ([[0], [1]], [0, 1], [1, -1], "Negative values in sample_weight, such as -1"),
        (pd.DataFrame({"tags": [[1], []]}), [0, 1], None, "Column 'tags' of X holds neither"),
        ([[0], [1]], [None, None], None, "Every row has a missing label"),
        ([[0, 0], [1, np.inf]], [0, 1], None, "Column 'x1' of X holds infinity"),
    ],
)
def test_errors_name_the_cause(X, labels, weights, message):
    with pytest.raises(ValueError, match=message):
        describe_clusters(X, labels, weights)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_are_described_as_pandas_is(convert):
    X, species = load_penguins(return_X_y=True)
    seen = pd.Series(pd.date_range("2020-01-01", periods=344, freq="7h", tz="Asia/Tokyo"))
    X = X.assign(seen=seen, day=seen.dt.date, wait=seen.diff(), is_large=X["body_mass_g"] > 4000)
    table = convert(X.assign(code=pd.factorize(species, sort=True)[0]))
    expected = describe_clusters(X, species)
    found = describe_clusters(table.select(list(X)), table["code"])
    assert_array_equal(found.features, expected.features)
    assert_allclose(found.means, expected.means)


def test_a_small_cluster_is_not_named_after_identifiers_or_its_rare_categories(rng):
    labels = np.arange(2000) < 10
    towns = [f"T{i // 3}" for i in range(2000)]
    frame = pd.DataFrame({"id": map(str, range(2000)), "town": towns, "age": rng.normal(size=2000)})
    frame["age"] += 2 * labels
    found = describe_clusters(frame, labels)
    assert not any(name.startswith("id=") for name in found.features)
    assert found.effects[1, 0] > found.effects[1, -1]
    assert found.to_frame(n=1)["feature"][1] == "age"


def test_a_pair_of_categories_is_named_once():
    frame = pd.DataFrame({"paid": [*"nnnyyy"], "age": [1, 2, 4, 3, 5, 6]})
    found = describe_clusters(frame, [*"aaabbb"])
    assert repr(found).splitlines()[1:] == [
        "  a (3): paid=n +2.0, age -1.4, paid=y -2.0",
        "  b (3): paid=y +2.0, age +1.4, paid=n -2.0",
    ]


def test_feature_names_name_the_columns():
    found = describe_clusters(sparse.eye_array(2), [0, 1], feature_names=pd.Index(["CD4", "CD8"]))
    assert found.to_frame(n=1)["feature"].tolist() == ["CD4", "CD8"]
    frame = pd.DataFrame([["f", 1], ["m", 2]])
    found = describe_clusters(frame, [0, 1], feature_names=["sex", "age"])
    assert found.features.tolist() == ["sex=f", "sex=m", "age"]
    with pytest.raises(ValueError, match="feature_names has 1 entries"):
        describe_clusters(frame, [0, 1], feature_names=["sex"])


def test_an_array_of_objects_is_described_as_its_frame():
    X, species = load_penguins(return_X_y=True)
    found = describe_clusters(X.to_numpy(), species, feature_names=X.columns)
    assert repr(found) == repr(describe_clusters(X, species))
