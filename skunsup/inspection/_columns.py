"""Split a frame into its numbers and its categories."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.data.frames import is_frame
from skunsup._core.data.tables import to_table
from skunsup._core.metrics.gower import NOMINAL
from skunsup._labels import (
    as_numbers,
    categories_of,
    in_order_of_appearance,
    in_sorted_order,
    label_text,
)
from skunsup.inspection._names import checked_names, frame_names, numbered_features

FEW_CATEGORIES = 100  # So many are never identifiers, even in a short table.


class Columns(NamedTuple):
    n_rows: int
    numbers: Table | None
    categories: list[tuple[NDArray, int]]  # Each row's category or -1, and how many there are.
    names: NDArray  # Of the features: the numbers, and then each category of each column.
    positions: NDArray  # The column of X that each feature comes from.


class Column(NamedTuple):
    name: str
    values: Any  # Numbers, in NumPy's array or pandas' sparse one, or each row's category or -1.
    levels: list | None = None


def split_columns(X: Any, given_names: Iterable | None) -> Columns:
    is_mixed = is_frame(X) and not all(map(is_numeric_type, getattr(X, "dtypes", [None])))
    is_mixed |= isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype == object
    table = X if is_mixed else to_table(X)
    names = frame_names(X) if given_names is None else given_names
    names = numbered_features(table.shape[1]) if names is None else names
    names = checked_names(names, table.shape[1], "feature_names")
    if is_mixed:
        return joined(list(map(read_column, names, columns_of(X))), type(X))
    return Columns(table.shape[0], table, [], names, np.arange(len(names)))


def decoded_columns(table: Table, names: NDArray, params: dict[str, Any]) -> Columns:
    """Of the rows that a clusterer keeps, whose categories Gower's `params` have numbered."""
    if "levels" not in params:
        return split_columns(table, names)
    columns = [
        Column(name, np.nan_to_num(values, nan=-1).astype(np.intp), levels)
        if kind == NOMINAL
        else Column(name, values)
        for name, values, kind, levels in zip(
            names, table.T, params["kinds"], params["levels"], strict=True
        )
    ]
    return joined(columns, np.ndarray)


def joined(columns: list[Column], frame_type: type) -> Columns:
    numbers, categories, number_features, category_features = [], [], [], []
    for position, (name, values, levels) in enumerate(columns):
        if levels is None:
            numbers.append(values)
            number_features.append((name, position))
        elif levels and not is_identifier(len(levels), len(values)):
            categories.append((values, len(levels)))
            category_features += [(f"{name}={label_text(level)}", position) for level in levels]
    if not numbers and not categories:
        raise ValueError(
            "Every column of X is empty or names the rows. Pass numbers or categories."
        )
    names, positions = np.array(number_features + category_features, dtype=object).T
    table = side_by_side(numbers, frame_type) if numbers else None
    return Columns(len(columns[0].values), table, categories, names, positions.astype(int))


def is_identifier(n_categories: int, n_rows: int) -> bool:
    return n_categories > max(FEW_CATEGORIES, n_rows / 2)


def read_column(name: str, column: Any) -> Column:
    categories = categories_of(column)
    values = as_numbers(column) if categories is None else None
    if values is not None and values.dtype.kind in "mM":
        unit = "days since 1970" if values.dtype.kind == "M" else "days"
        return Column(f"{name} ({unit})", in_days(values))
    if values is not None:
        return Column(name, column.array if hasattr(column, "sparse") else values)
    try:
        levels, codes = in_order_of_appearance(column)
    except TypeError as error:
        raise ValueError(
            f"Column {name!r} of X holds neither numbers nor categories ({error}). Drop it."
        ) from error
    if not is_identifier(len(levels), len(codes)):  # Those are left out, and would be slow to sort.
        levels, codes = in_sorted_order(levels, codes, categories)
    return Column(name, codes, levels)


def side_by_side(columns: list, frame_type: type) -> Table:
    """A table of NumPy's arrays and pandas's sparse ones."""
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.stack(columns, dtype=np.float64).T
    return to_table(frame_type(dict(enumerate(columns))))


def is_numeric_type(dtype: Any) -> bool:
    if hasattr(dtype, "is_numeric"):  # polars
        return dtype.is_numeric()
    return getattr(dtype, "kind", "O") in "biuf"


def columns_of(frame: Any) -> list:
    if isinstance(frame, np.ndarray):
        return list(frame.T)
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return frame.get_columns() if hasattr(frame, "get_columns") else frame.columns


def in_days(times: NDArray) -> NDArray:
    durations = times - np.datetime64("1970-01-01") if times.dtype.kind == "M" else times
    return durations / np.timedelta64(1, "D")
