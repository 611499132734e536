"""The labels and the values of pandas, polars and Arrow frames, which narwhals reads for us."""

from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_into_dataframe,
    is_pandas_like_dataframe,
    is_polars_dataframe,
    is_pyarrow_table,
)
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges

_TALL = 2**17  # Rows, from which it takes longer to copy a column than to ask narwhals for it.


def is_frame(X: object) -> bool:
    # narwhals takes longer to rule out an array than a small query takes.
    return not isinstance(X, np.ndarray) and is_into_dataframe(X)


def column_labels(X: Any) -> list[Hashable] | None:
    """A frame's column labels, of any type and possibly repeated. None for other containers."""
    for name in "column_names", "columns":  # Arrow's `columns` are the values.
        if hasattr(type(X), name):
            labels = getattr(X, name)
            return labels.tolist() if hasattr(labels, "tolist") else list(labels)
    return None


def frame_values(native: Any) -> Table:
    """The frame's numbers, with NaN for nulls. A frame of mostly sparse columns stays sparse."""
    if 0 in native.shape:
        return np.empty(native.shape)
    if (values := _plain_values(native)) is not None:
        return values
    frame = nw.from_native(with_distinct_labels(native), eager_only=True)
    labels = column_labels(native) or []
    columns = list(map(_column_values, labels, frame.iter_columns()))
    dense = [column for column in columns if isinstance(column, np.ndarray)]
    # Not every method takes missing values in a sparse table.
    if 2 * len(dense) < len(columns) and not any(np.isnan(column).any() for column in dense):
        return _sparse_table(columns)
    return _dense_table([np.asarray(column) for column in columns])


def _plain_values(frame: Any) -> NDArray | None:
    """Often a view. Plain numbers need no look at each column, but to cast long ones on threads."""
    if is_pandas_like_dataframe(frame):
        dtypes = set(frame.dtypes.tolist())
        are_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        if are_plain and (len(dtypes) == 1 or len(frame) < _TALL):
            return frame.to_numpy(np.result_type(*dtypes))
    elif is_polars_dataframe(frame) and all(
        t.is_float() or t.is_integer() for t in set(frame.dtypes)
    ):
        return frame.to_numpy()
    return None


def with_distinct_labels(frame: Any) -> Any:
    """narwhals finds columns by label, and pandas and Arrow allow repeated ones."""
    if is_pyarrow_table(frame):
        return frame.rename_columns(list(map(str, range(frame.shape[1]))))
    if is_pandas_like_dataframe(frame):
        frame = frame.copy(deep=False)
        frame.columns = range(frame.shape[1])
    return frame


def _column_values(label: Hashable, column: nw.Series) -> Any:
    """A NumPy array, or pandas' `SparseArray` if the entries that it leaves out are zeros."""
    native = column.to_native()
    is_sparse = hasattr(native, "sparse")
    if is_sparse and native.dtype.kind in "biuf" and np.array_equal(native.sparse.fill_value, 0):
        return native.array
    values = np.asarray(native)
    if values.dtype.kind in "biuf" and values.ndim == 1:
        return values
    if values.dtype.kind == "O" and values.ndim == 1:
        missing = np.asarray(column.is_null().to_native(), bool)
        if all(issubclass(t, Real | Decimal | np.bool_) for t in set(map(type, values[~missing]))):
            return np.where(missing, np.nan, values).astype(np.float64)
    remedy = (
        "Drop it, or convert it to numbers, for instance in a ColumnTransformer. With "
        "metric='gower', LinkageClustering, DensityClustering and TSNEEmbedding take it as it is."
    )
    if isinstance(values[0], np.ndarray | list):
        remedy = f"If each row holds a vector, pass that column alone: X[{label!r}]."
    dtype = native.type if hasattr(type(native), "type") else native.dtype
    raise ValueError(f"Column {label!r} of X holds {dtype}, not real numbers. {remedy}")


def _dense_table(columns: list[NDArray]) -> NDArray:
    dtype = np.result_type(*{column.dtype for column in columns})
    n_rows = len(columns[0])
    table = np.empty((len(columns), n_rows), dtype)

    def copy(start: int, stop: int) -> None:
        np.stack(columns[start:stop], out=table[start:stop])

    size = plan(len(columns), n_rows * SCALAR, overhead=PYTHON_CALL).size
    parallel_ranges(copy, len(columns), size)
    return table.T


def _sparse_table(columns: list[Any]) -> sparse.csr_array:
    rows, values = zip(*map(_nonzero_entries, columns), strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    index_type = np.int32 if max(starts[-1], len(columns[0])) < 2**31 else np.int64
    arrays = np.concatenate(values), np.concatenate(rows, dtype=index_type), index_type(starts)
    return sparse.csc_array(arrays, shape=(len(columns[0]), len(columns))).tocsr()


def _nonzero_entries(column: Any) -> tuple[NDArray, NDArray]:
    if isinstance(column, np.ndarray):
        rows = np.flatnonzero(column)
        return rows, column[rows]
    return column.sp_index.to_int_index().indices, column.sp_values
