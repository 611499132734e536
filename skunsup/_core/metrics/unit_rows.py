"""Rows of unit length, whose squared distance is twice their cosine distance."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from skunsup._core.data.blocks import Table, as_block
from skunsup._core.data.conversion import converted
from skunsup._core.data.tables import float_type
from skunsup._core.metrics.directions import write_directions
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges


def unit_rows(X: Table, metric_name: str) -> tuple[Table, NDArray, NDArray]:
    """The float64 rows, the means that sparse ones still hold, and which have no direction."""
    X, centred = _ranks(X) if metric_name == "spearman" else X, metric_name != "cosine"
    if sparse.issparse(X):
        return _sparse_unit_rows(X.astype(np.float64), centred)
    out = np.empty(X.shape)
    if centred:  # Less the first entry, which is exact for a constant row, unlike a mean.
        X = np.subtract(X, X[:, :1], out=out, dtype=np.float64)
        X -= X.mean(axis=1, keepdims=True)
    lengths = write_directions(converted(X, float_type(X.dtype)), out.reshape(-1))
    return out, np.zeros(len(X)), lengths == 0


def _sparse_unit_rows(X: sparse.csr_array, centred: bool) -> tuple[Table, NDArray, NDArray]:
    """In place."""
    (n_rows, n_features), counts = X.shape, np.diff(X.indptr)
    if not centred:
        return X, np.zeros(n_rows), write_directions(as_block(X), X.data) == 0
    row = np.repeat(np.arange(n_rows), counts)
    full = counts[row] == n_features
    X.data[full] -= X.data[X.indptr[row[full]]]
    is_blank = write_directions(as_block(X), X.data) == 0
    means = np.bincount(row, X.data, n_rows) / n_features
    squares = np.bincount(row, (X.data - means[row]) ** 2, n_rows)
    lengths = np.sqrt(squares + (n_features - counts) * means**2) + is_blank
    X.data /= lengths[row]
    return X, means / lengths, is_blank


def _ranks(X: Table) -> Table:
    """Within each row, with ties averaged. Sparse ranks are shifted so that zeros stay zero."""
    if not sparse.issparse(X):
        tasks = plan(len(X), 50 * SCALAR * X.shape[1], overhead=PYTHON_CALL)
        return np.vstack(parallel_ranges(lambda i, j: rankdata(X[i:j], axis=1), len(X), tasks.size))
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.eliminate_zeros()
    (n_rows, n_features), counts = X.shape, np.diff(X.indptr)
    row, overall = np.repeat(np.arange(n_rows), counts), rankdata(X.data, "dense").astype(np.int64)
    among_stored = rankdata(row * X.nnz + overall) - X.indptr[row]
    n_negative, n_zeros = np.bincount(row, X.data < 0, n_rows), n_features - counts
    X.data = among_stored - n_negative[row] - 0.5 + np.sign(X.data) * n_zeros[row] / 2
    return X
