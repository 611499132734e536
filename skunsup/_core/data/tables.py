"""From the containers that people hold their data in to an array or a canonical CSR matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from skunsup._core.data.blocks import Table
from skunsup._core.data.csr import canonical_csr
from skunsup._core.data.frames import frame_values, is_frame
from skunsup._core.data.stored import StoredTable, is_stored

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def float_type(dtype: np.dtype) -> np.dtype:
    """float32 stays float32, in either byte order. All else is computed in float64."""
    return _SINGLE if dtype.kind == "f" and dtype.itemsize == 4 else _DOUBLE


def open_table(X: Any) -> Table | StoredTable:
    """As `to_table`, but a table on disk stays there, if it is stored row after row."""
    return StoredTable(X) if is_stored(X) and getattr(X, "format", "csr") == "csr" else to_table(X)


def to_table(X: Any) -> Table:
    """X as a 2-D table of real numbers. An array keeps its type and layout, and is not copied."""
    if sparse.issparse(X):
        table = canonical_csr(X)
    elif is_frame(X):
        table = frame_values(X)
    elif is_stored(X):
        table = StoredTable(X).astype(X.dtype)
    else:
        table = _as_array(X)
    if table.ndim == 2 and 0 not in table.shape and table.dtype.kind in "biuf":
        return table
    check_array(table, accept_sparse=True, ensure_all_finite=False, input_name="X")  # Its messages.
    raise ValueError(f"X holds {table.dtype}, not numbers. Convert it to numbers first.")


def _as_array(X: Any) -> NDArray:
    if not isinstance(X, np.ndarray):
        _refuse_other_objects(X)
    has_masked_rows = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
    array = _stack_vectors(X) if has_masked_rows else np.asanyarray(X)
    if array.ndim == 1 and len(array) and array.dtype.kind in "OUST":
        if isinstance(array[0], str | bytes):
            raise ValueError(
                f"X is a list of text, such as {str(array[0])[:40]!r}, not a 2D table of numbers. "
                "Pass a row of numbers for each item, for instance from TfidfVectorizer, or to "
                "linkage and t-SNE the matrix of their distances, with metric='precomputed'."
            )
        if any(isinstance(item, np.ndarray | list | tuple) for item in array):
            array = _stack_vectors(list(array))
    if isinstance(array, np.ma.MaskedArray) and array.dtype.kind in "biufO":
        kind = object if array.dtype == object else float_type(array.dtype)
        array = np.ma.filled(array.astype(kind), np.nan)
    return _objects_as_floats(array) if array.dtype == object else np.asarray(array)


def _refuse_other_objects(X: object) -> None:
    kind = type(X)
    if hasattr(kind, "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if hasattr(kind, "obsm"):
        remedy = "Pass its matrix: adata.X, adata.layers[name] or adata.obsm[name]."
    elif isinstance(X, str) or hasattr(kind, "__fspath__"):
        remedy = "If it names a file, pass what np.load or pandas.read_csv reads from that."
    elif hasattr(kind, "__array__") or isinstance(X, Sequence | float | int):
        return
    elif hasattr(kind, "keys"):
        remedy = "Pass one of the arrays in it, or if they are columns, pandas.DataFrame(X)."
    elif np.ndim(X) == 0:  # type: ignore[arg-type]
        remedy = "Pass an array, a sparse matrix or a data frame, with a row for each sample."
    else:
        return
    raise ValueError(f"X is of type {kind.__name__}, which is not a table of numbers. {remedy}")


def _stack_vectors(vectors: Sequence[Any]) -> NDArray:
    shapes = [np.shape(vector) for vector in vectors]
    expected = next((shape for shape in shapes if shape), ())
    for i, shape in enumerate(shapes):
        if shape != expected:
            found = f"has shape {shape}" if shape else f"is {vectors[i]!r}"
            raise ValueError(
                f"Row {i} of X {found}, while others are vectors of shape {expected}. "
                "Drop it, or give all rows the same length."
            )
    return np.ma.stack(vectors) if any(map(np.ma.isMaskedArray, vectors)) else np.array(vectors)


def _objects_as_floats(array: NDArray) -> NDArray:
    """None becomes NaN, as does the `pd.NA` in a nullable frame's `to_numpy()`."""
    array = np.asarray(array)
    if pandas := get_pandas():
        array = np.where(pandas.isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except ValueError as error:
        raise ValueError(
            f"X holds something other than numbers ({error}). Drop that column, or convert it to "
            "numbers, for instance in a ColumnTransformer."
        ) from error
