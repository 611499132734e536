"""From the containers that people hold their data in to an array or a canonical CSR matrix."""

from collections import Counter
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
_VECTORS = np.ndarray, list, tuple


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
    if table.ndim == 1 and table.size:  # scikit-learn's message would list them all.
        raise ValueError(
            f"Expected 2D array, got 1D array of {table.size:,} values instead. Reshape your data: "
            "np.reshape(X, (1, -1)) for one row, or np.reshape(X, (-1, 1)) for one column."
        )
    check_array(table, accept_sparse=True, ensure_all_finite=False, input_name="X")  # Its messages.
    raise ValueError(f"X holds {table.dtype}, not numbers. Convert it to numbers first.")


def _as_array(X: Any) -> NDArray:
    if not isinstance(X, np.ndarray):
        _refuse_other_objects(X)
    is_vectors = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], _VECTORS)
    array = _stack_vectors(X) if is_vectors else np.asanyarray(X)
    if array.dtype.names:
        raise ValueError("X is an array of records, not a 2D table. Pass pandas.DataFrame(X).")
    if array.ndim == 1 and len(array) and array.dtype.kind in "OUST":  # As a Series of vectors is.
        _refuse_other_items(array[0])
        if any(isinstance(item, _VECTORS) for item in array):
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
    elif hasattr(kind, "ch_names"):
        remedy = "Pass its samples by channels: raw.get_data().T or np.hstack(epochs.get_data()).T."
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


def _refuse_other_items(item: object) -> None:
    if isinstance(item, str | bytes):
        raise ValueError(
            f"X is a list of text, such as {str(item)[:40]!r}, not a 2D table of numbers. Pass a "
            "row of numbers for each item, for instance from TfidfVectorizer, or to linkage and "
            "t-SNE the matrix of their distances, with metric='precomputed'."
        )
    if isinstance(item, dict):
        raise ValueError("X is a list of dicts, not a 2D table. Pass pandas.DataFrame(X).")
    if sparse.issparse(item):
        raise ValueError("X is a list of sparse rows, not a 2D table. Pass scipy.sparse.vstack(X).")


def _stack_vectors(vectors: Sequence[Any]) -> NDArray:
    """Masked rows keep their masks, which `np.array` would drop."""
    is_masked = any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, vectors)))
    try:
        return np.ma.stack(vectors) if is_masked else np.array(vectors)
    except ValueError as error:
        shapes = [np.shape(vector) for vector in vectors]
        usual = Counter(filter(None, shapes)).most_common(1)[0][0]
        i = next((i for i, shape in enumerate(shapes) if shape != usual), 0)
        found = f"has shape {shapes[i]}" if shapes[i] else f"is {vectors[i]!r}"
        raise ValueError(
            f"Row {i} of X {found}, while others are vectors of shape {usual}. "
            "Drop it, or give all rows the same length."
        ) from error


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
