"""Columns of booleans, categories, text and times as the numbers that Gower's distance takes."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray

from skunsup._core.data.frames import column_labels, is_frame, with_distinct_labels
from skunsup._core.metrics.gower import BINARY, INTERVAL, NOMINAL, ORDINAL

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Column(NamedTuple):
    is_present: NDArray
    values: NDArray  # Those that are present.
    kind: str
    levels: list[Hashable] | None  # Of ordered categories.


class _Labelled(np.ndarray):
    """Numbers that keep their frame's labels, for the checks on columns."""

    columns: Sequence[Hashable] = ()


def describe_columns(X: Any) -> dict[str, list[Any]]:
    """The parameters "kinds" and "levels" of a training table, or none if it is not mixed."""
    columns = list(_read_columns(X))
    levels = [
        list(dict.fromkeys(c.values.tolist())) if c.kind == NOMINAL else c.levels for c in columns
    ]
    return {"kinds": [column.kind for column in columns], "levels": levels} if columns else {}


def encode_columns(X: Any, params: dict[str, Any]) -> Any:
    """X as numbers, by the `params` of its training table. A new category gets a new number."""
    if isinstance(X, np.ndarray) and any(params.get("levels", [])):
        X = X.astype(object)  # Its numbers may name categories.
    columns, labels = list(_read_columns(X)), column_labels(X)
    if not columns or "levels" not in params:
        return X
    is_single = all(column.values.dtype == np.float32 for column in columns)
    out = np.full((len(columns[0].is_present), len(columns)), np.nan, "f4" if is_single else "f8")
    # A wrong number of columns is for the caller's checks to report.
    for k, column in enumerate(columns if len(columns) == len(params["kinds"]) else []):
        label, kind, levels = labels[k] if labels else k, params["kinds"][k], params["levels"][k]
        out[column.is_present, k] = _as_numbers(column.values, kind, levels, label)
    if labels is None:
        return out
    labelled = out.view(_Labelled)
    labelled.columns = labels
    return labelled


def _as_numbers(values: NDArray, kind: str, levels: list[Hashable], label: Hashable) -> Any:
    try:
        if kind in (INTERVAL, BINARY):
            return values.astype(np.float64)
        levels = _times_as_numbers(np.fromiter(levels, object)).tolist()
        codes = {level: code for code, level in enumerate(levels)}
        if kind == ORDINAL:
            return [codes[value] for value in values.tolist()]
        return [codes.setdefault(value, len(codes)) for value in values.tolist()]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Column {label!r} of X was {kind} in fit, and now holds something else ({error}). "
            "Pass the same columns, in the same order and with the same types."
        ) from error


def _read_columns(X: Any) -> Iterator[_Column]:
    """Nothing for an array of numbers, or for what is not a table."""
    if is_frame(X):
        frame = nw.from_native(with_distinct_labels(X), eager_only=True)
        yield from map(_read_series, frame.iter_columns())
    elif isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind in "bOUST"):
        table = np.asarray(X, object)
        for values in table.T if table.ndim == 2 else []:
            is_missing = np.array([x is None or _is_nan(x) for x in values], bool)
            values = _times_as_numbers(values[~is_missing])
            yield _Column(~is_missing, values, _kind_of(values), None)


def _is_nan(value: object) -> bool:
    return bool(pandas.isna(value) if (pandas := get_pandas()) else value != value)


def _read_series(series: nw.Series) -> _Column:
    is_present = ~series.is_null().to_numpy().astype(bool)
    values = _times_as_numbers(series.drop_nulls().to_numpy())
    if series.dtype == nw.Enum:
        return _Column(is_present, values, ORDINAL, list(series.dtype.categories))  # type: ignore[attr-defined]
    kind = NOMINAL if series.dtype == nw.Categorical else _kind_of(values)
    return _Column(is_present, values, kind, None)


def _times_as_numbers(values: NDArray) -> NDArray:
    """In microseconds, whether NumPy holds the times or they are objects. All else is unchanged."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    if values.dtype == object and len(values) and _microseconds(values[0]) is not None:
        numbers = list(map(_microseconds, values))
        return values if None in numbers else np.array(numbers)
    return values


def _microseconds(value: Any) -> int | None:
    if (pandas := get_pandas()) and isinstance(value, pandas.Period):
        value = value.to_timestamp()
    elif isinstance(value, np.datetime64 | np.timedelta64):
        return int(_times_as_numbers(np.array([value]))[0])
    elif isinstance(value, time):
        value = datetime.combine(_EPOCH, value)
    elif isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if isinstance(value, datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH
    return value // timedelta(microseconds=1) if isinstance(value, timedelta) else None


def _kind_of(values: NDArray) -> str:
    types = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    if types and types <= {bool, np.bool_}:
        return BINARY
    return INTERVAL if all(issubclass(t, Real | Decimal) for t in types) else NOMINAL
