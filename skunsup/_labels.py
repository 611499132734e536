"""Values that users give for each row: match them to the rows, and sort them into groups."""

import re
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_polars_series, is_pyarrow_chunked_array
from numpy.typing import NDArray

from skunsup._core.base.per_row import aligned as aligned
from skunsup._core.base.per_row import index_of as index_of


def check_one_each(values: Any, name: str, n_rows: int) -> None:
    shape = np.shape(values) if hasattr(values, "shape") else (len(values),)
    if isinstance(values, str) or shape != (n_rows,):
        found = f"is the string {values!r}" if isinstance(values, str) else f"has shape {shape}"
        raise ValueError(f"{name} {found}, but there are {n_rows} rows. Give one for each row.")


def factorize(labels: Any) -> tuple[list, NDArray]:
    """The distinct labels in order, and each row's position among them: -1 if it has no label.

    The order is a categorical's own, or else numbers and then text, with C2 before C10.
    """
    categories = categories_of(labels)
    if categories is None and (numbers := as_numbers(labels)) is not None:
        unique, codes = np.unique(numbers, return_inverse=True)
        present = unique[~np.isnan(unique)]  # NaN is sorted last.
        values = list(present) if present.dtype.kind in "mM" else present.tolist()
        return values, np.where(codes < len(present), codes, -1)
    return in_sorted_order(*in_order_of_appearance(labels), categories)


def in_sorted_order(
    distinct: list, codes: NDArray, categories: list | None
) -> tuple[list, NDArray]:
    code_of = {value: code for code, value in enumerate(distinct) if not is_missing(value)}
    if categories is None:
        values = sorted(code_of, key=natural_key)
    else:
        values = [value for value in categories if value in code_of]
    positions = np.full(len(distinct) + 1, -1)  # The last is for code -1.
    positions[[code_of[value] for value in values]] = np.arange(len(values))
    return values, positions[codes]


def in_order_of_appearance(labels: Any) -> tuple[list, NDArray]:
    """The distinct values, and each row's position among them. pandas gives -1 to a missing one."""
    if hasattr(labels, "factorize"):
        codes, distinct = labels.factorize()
        return as_list(distinct), codes
    rows = as_list(labels)
    code_of = {value: code for code, value in enumerate(dict.fromkeys(rows))}
    return list(code_of), np.fromiter(map(code_of.__getitem__, rows), np.intp, len(rows))


def categories_of(labels: object) -> list | None:
    """All the categories of a categorical that has an order of its own, unused ones included."""
    categories: Any = getattr(getattr(labels, "dtype", None), "categories", None)
    if not hasattr(categories, "to_list"):
        return None
    values = categories.to_list()
    # pandas sorts text by its characters when it is given no order.
    is_text = all(isinstance(value, str) for value in values)
    is_ordered = getattr(labels.dtype, "ordered", True)  # type: ignore[attr-defined]
    is_default = is_text and not is_ordered and values == sorted(values)
    return sorted(values, key=natural_key) if is_default else values


def as_numbers(labels: Any) -> NDArray | None:
    """An array of numbers, dates or durations, with NaN or NaT for gaps. None for other values."""
    labels = _with_numpy_type(labels)
    kind = getattr(getattr(labels, "dtype", None), "kind", "O")
    if kind in "biufmM" and (array := np.asarray(labels)).dtype.kind != "O":
        return array
    first = next((value for value in labels if not is_missing(value)), None)
    for types, dtype in (
        (Real | Decimal | np.bool_, None),
        (date, "M8[us]"),
        (timedelta, "m8[us]"),
    ):
        if isinstance(first, types):
            rows: list = [None if is_missing(value) else value for value in as_list(labels)]
            if not all(isinstance(value, types | None) for value in rows):
                return None
            if types is date:
                rows = [v.replace(tzinfo=None) if hasattr(v, "tzinfo") else v for v in rows]
            array = np.array(rows, dtype)
            return array.astype(np.float64) if array.dtype.kind == "O" else array
    return None


def _with_numpy_type(labels: Any) -> Any:
    """Or as a list, with None for gaps. Times are those on the local clock."""
    if getattr(getattr(labels, "dtype", None), "tz", None):
        return getattr(labels, "dt", labels).tz_localize(None)
    if is_polars_series(labels) or is_pyarrow_chunked_array(labels):
        series = nw.from_native(labels, series_only=True)
        if getattr(series.dtype, "time_zone", None):
            series = series.dt.replace_time_zone(None)
        if series.dtype.is_numeric() or series.dtype in (nw.Datetime, nw.Date, nw.Duration):
            return series.to_numpy()
    return as_list(labels) if np.ma.is_masked(labels) or hasattr(labels, "to_pylist") else labels


def as_list(values: Any) -> list:
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def natural_key(value: object) -> tuple:
    if isinstance(value, Real):
        return 0, value
    parts = re.split(r"(\d+)", str(value))
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], str(value)


def is_missing(value: object) -> bool:
    # pandas's NA is neither equal nor unequal to itself, and refuses to be a bool.
    return value is None or str(value == value) != "True"


def is_whole(value: object) -> bool:
    is_integer = isinstance(value, Integral) and not isinstance(value, np.timedelta64)
    return is_integer or (isinstance(value, float) and value.is_integer())


def label_text(value: object) -> str:
    """2.0 as "2", and a date without its midnight."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item()).removesuffix(", 0:00:00")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def name_text(name: object) -> str:
    """The name of a row or a column, of any type."""
    if isinstance(name, tuple):  # From a MultiIndex.
        return ", ".join(map(str, name))
    return "" if is_missing(name) else str(name)
