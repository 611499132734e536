"""Split a frame into its numbers and its categories."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.data.tables import to_table
from skunsup._labels import as_numbers, categories_of, factorize, label_text
from skunsup.inspection._names import frame_names, numbered_features


class Columns(NamedTuple):
    n_rows: int
    numbers: Table | None
    categories: list[tuple[NDArray, int]]  # Each row's category or -1, and how many there are.
    names: NDArray  # Of the features: the numbers, and then each category of each column.
    positions: NDArray  # The column of X that each feature comes from.


def split_columns(X: Any) -> Columns:
    names = frame_names(X)
    if names is None or all(map(is_numeric_type, getattr(X, "dtypes", [None]))):
        table = to_table(X)
        names = numbered_features(table.shape[1]) if names is None else names
        return Columns(table.shape[0], table, [], names, np.arange(len(names)))

    numbers, categories, number_features, category_features = [], [], [], []
    for position, (name, column) in enumerate(zip(names, columns_of(X), strict=True)):
        values = as_numbers(column) if categories_of(column) is None else None
        if values is None:
            levels, codes = checked_categories(column, name)
            categories.append((codes, len(levels)))
            category_features += [(f"{name}={label_text(level)}", position) for level in levels]
        else:
            unit = {"M": " (days since 1970)", "m": " (days)"}.get(values.dtype.kind, "")
            values = column.array if hasattr(column, "sparse") else values
            numbers.append(in_days(values) if unit else values)
            number_features.append((name + unit, position))
    features = np.array(number_features + category_features, dtype=object).reshape(-1, 2)
    table = side_by_side(numbers, type(X)) if numbers else None
    return Columns(X.shape[0], table, categories, features[:, 0], features[:, 1].astype(int))


def checked_categories(column: ArrayLike, name: str) -> tuple[list, NDArray]:
    try:
        return factorize(column)
    except TypeError as error:
        raise ValueError(
            f"Column {name!r} of X holds neither numbers nor categories ({error}). Drop it."
        ) from error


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
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return frame.get_columns() if hasattr(frame, "get_columns") else frame.columns


def in_days(times: NDArray) -> NDArray:
    durations = times - np.datetime64("1970-01-01") if times.dtype.kind == "M" else times
    return durations / np.timedelta64(1, "D")
