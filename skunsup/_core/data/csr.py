"""From any SciPy sparse matrix to a CSR array whose indices kernels can trust."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges


def canonical_csr(X: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """X with each row's column indices in range, sorted and distinct. X is left as it is."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got sparse input of shape {X.shape}. Reshape it.")
    if X.format == "csr" and _is_canonical(X):
        return X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
    # A new object on the same buffers: SciPy's checks write flags, and conversions trust indices.
    try:
        if X.format in ("csr", "csc", "bsr"):
            X = getattr(sparse, f"{X.format}_array")((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format(full_check=True)
            if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy misses it if the last is not positive.
                raise ValueError("indptr must be a non-decreasing sequence")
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


def _is_canonical(X: sparse.csr_array) -> bool:
    """In cached pieces, on all threads. SciPy's serial passes can take longer than a query."""
    indptr, indices, (n_rows, n_columns) = X.indptr, X.indices, X.shape
    if len(indptr) != n_rows + 1 or indptr[0] or not indptr[-1] == len(indices) == len(X.data):
        return False
    row_cost = SCALAR + 3 * STREAMED * len(indices) / max(n_rows, 1)
    size = plan(n_rows, row_cost, overhead=PYTHON_CALL).size
    return all(parallel_ranges(partial(_are_canonical, indptr, indices, n_columns), n_rows, size))


def _are_canonical(
    indptr: NDArray, indices: NDArray, n_columns: int, start: int, stop: int
) -> bool:
    edges = indptr[start : stop + 1]
    if edges[0] < 0 or edges[-1] > len(indices) or (edges[1:] < edges[:-1]).any():
        return False
    columns = indices[edges[0] : edges[-1]]
    rises = np.empty(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=rises[1:-1])
    rises[edges - edges[0]] = True  # A row may start in any column.
    return bool(rises.all() and columns.min(initial=0) == 0 and columns.max(initial=0) < n_columns)
