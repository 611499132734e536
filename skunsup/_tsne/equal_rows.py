"""Which rows are the same, whatever container or float width they come in."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skunsup._core.data.blocks import Block, entry, span
from skunsup._core.data.rows import LocalRows
from skunsup._core.simd.jit import inline, kernel

_ROUNDING = 1e-4


def row_keys(rows: LocalRows, zeros_count: bool) -> NDArray:
    """A 64-bit hash of each row. A stored zero counts in a graph, and not in a table."""
    return rows.fill(_hash_rows, zeros_count, tail=(), dtype=np.uint64)


def first_equal_rows(keys: NDArray) -> NDArray:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def first_coincident_rows(D: LocalRows, keys: NDArray) -> NDArray:
    """As `first_equal_rows`, for precomputed distances, where those of zero join rows too."""
    n = len(keys)
    if D.is_sparse:
        zeros = np.flatnonzero(D.table.data <= 0)
        rows, columns = D.table.indptr.searchsorted(zeros, "right") - 1, D.table.indices[zeros]
    else:
        rows, columns = np.arange(n), np.concatenate(D.collect(_first_twins, D.starts(), D.table))
    edges = np.r_[rows, np.arange(n)], np.r_[columns, first_equal_rows(keys)]
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(n, n))
    return first_equal_rows(connected_components(graph, directed=False)[1])


def _first_twins(block: NDArray, start: int, D: NDArray) -> NDArray:
    """Each row's first at distance zero, if they agree on all other distances, or else itself.

    Without the triangle inequality, a chain of zeros could join rows that are far apart.
    """
    twins, first = start + np.arange(len(block)), (block <= 0).argmax(axis=1)
    rows = np.flatnonzero(first != twins)
    rows = rows[np.abs(block[rows] - D[first[rows]]).max(axis=1) <= _ROUNDING * block[rows].max(1)]
    rows = rows[block[rows, first[rows]] <= 0]
    twins[rows] = first[rows]
    return twins


@kernel
def _hash_rows(X: Block, keys: NDArray, zeros_count: bool) -> None:
    for i in range(X.shape[0]):
        key, (start, stop) = np.uint64(0), span(X, i)
        for position in range(start, stop):
            j, value = entry(X, i, position)
            plain = np.float64(value + 0.0 if value == value else np.inf)  # One zero, and one NaN.
            mixed = _mix(plain.view(np.uint64) + (j + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
            key += mixed * np.uint64(zeros_count | (value != 0))
        keys[i] = key


@inline
def _mix(x: np.uint64) -> np.uint64:
    """The last step of SplitMix64, in which each bit of x can flip any other."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
