"""From the containers that people hold their data in to an array or a canonical CSR matrix."""

from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from skunsup._core.data.blocks import read_only
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_THREAD_ENTRIES = 2**18


def float_type(dtype: Any) -> np.dtype:
    """float32 stays float32, in either byte order. All else is computed in float64."""
    return _SINGLE if dtype.kind == "f" and dtype.itemsize == 4 else _DOUBLE


def to_table(X: Any) -> Any:
    """X as a 2-D table of real numbers. An array keeps its type and layout, and is not copied."""
    if type(X) is np.ndarray and is_numeric_table(X):
        return X
    if sparse.issparse(X):
        X = _canonical_csr(X)
    elif hasattr(type(X), "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    elif hasattr(X, "columns") and hasattr(X, "dtypes"):
        X = _frame_values(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float_type(X.dtype)), np.nan)
    elif isinstance(X, np.ndarray):
        X = np.asarray(X)
    if not (isinstance(X, np.ndarray | sparse.csr_array) and is_numeric_table(X)):
        X = check_array(X, accept_sparse=True, ensure_all_finite=False, input_name="X")
        if X.dtype.kind == "O":
            X = X.astype(np.float64)
        if X.dtype.kind not in "biuf":
            raise ValueError(f"X holds {X.dtype}, not numbers. Convert it to numbers first.")
    return X


def is_numeric_table(X: Any) -> bool:
    return X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "biuf"


def _canonical_csr(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got sparse input of shape {X.shape}. Reshape it.")
    is_csr = X.format == "csr" and (len(X.indptr), len(X.data)) == (X.shape[0] + 1, len(X.indices))
    if is_csr and _is_canonical(X):
        return X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
    # A new object on the same buffers: SciPy's checks write flags, and conversions trust indices.
    try:
        if X.format in ("csr", "csc", "bsr"):
            X = getattr(sparse, f"{X.format}_array")((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
            if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy misses it if the last is not positive.
                raise ValueError("indptr falls")
        elif X.format == "coo":
            X = sparse.coo_array((X.data, (X.row, X.col)), shape=X.shape)
    except ValueError as error:
        raise ValueError(f"The sparse matrix X has an index out of range: {error}.") from error
    if not isinstance(X, sparse.csr_array):
        X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _is_canonical(X: Any) -> bool:
    """Whether each row's indices are in range and rising. SciPy's checks take five passes."""
    indptr, indices, n_rows = read_only(X.indptr), read_only(X.indices), X.shape[0]
    if indptr[0] != 0 or indptr[-1] != len(indices):
        return False
    size = 1 + n_rows // (1 + len(indices) // _THREAD_ENTRIES)
    return all(parallel_ranges(partial(_are_rising, indptr, indices, X.shape[1]), n_rows, size))


@kernel
def _are_rising(indptr: NDArray, columns: NDArray, n_columns: int, begin: int, end: int) -> bool:
    first = indptr[begin]
    if not 0 <= first <= indptr[end] <= len(columns):
        return False
    indices = columns[first : indptr[end]]
    n_outside: Any = 0
    n_falls = 0
    for position in range(len(indices)):
        n_outside += np.uint64(indices[position]) >= np.uint64(n_columns)
    for position in range(len(indices) - 1):
        n_falls += indices[position + 1] <= indices[position]
    last = len(indices) - 1
    for i in range(begin, end):  # With no branch on a row's length, which is hard to predict.
        start, stop = indptr[np.uint64(i)] - first, indptr[np.uint64(i + 1)] - first
        n_outside += stop < start
        if last > 0:  # Indices may fall where a new row starts.
            place, is_new_row = np.uint64(max(min(stop, last), 1)), (start < stop) & (stop <= last)
            n_falls -= is_new_row & (indices[place] <= indices[place - np.uint64(1)])
    return n_outside == 0 and n_falls == 0


def _frame_values(frame: Any) -> Any:
    is_pandas = hasattr(frame, "iloc")
    dtypes = set(frame.dtypes.tolist() if is_pandas else frame.dtypes)
    if 0 in frame.shape:
        return np.empty(frame.shape)
    if is_pandas and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        if len(dtypes) > 1:
            frame = frame.astype(type(dtypes.pop())(np.float64, 0))
        return _canonical_csr(frame.sparse.to_coo())
    if all(_is_plain(dtype, is_pandas) for dtype in dtypes):
        return frame.to_numpy()
    columns = frame.items() if is_pandas else zip(frame.columns, frame, strict=True)
    return np.array([_column_values(name, column) for name, column in columns]).T


def _is_plain(dtype: Any, is_pandas: bool) -> bool:
    if is_pandas:
        return isinstance(dtype, np.dtype) and dtype.kind in "iuf"
    return bool(dtype.is_float() or dtype.is_integer())


def _column_values(name: Any, column: Any) -> NDArray:
    values = np.asarray(column)
    if values.dtype.kind in "biuf" and values.ndim == 1:
        return values
    if values.dtype.kind == "O" and values.ndim == 1:
        missing = np.asarray(column.isna() if hasattr(column, "isna") else column.is_null())
        kinds = set(map(type, values[~missing]))
        if all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
            return np.where(missing, np.nan, values).astype(np.float64)
    raise ValueError(
        f"Column {name!r} of X holds {column.dtype}, not real numbers. Drop it, or convert it to "
        "numbers, for instance in a ColumnTransformer."
    )
