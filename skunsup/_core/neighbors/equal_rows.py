"""Which rows are the same, whatever container or float width they come in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skunsup._core.data.blocks import Block, entry, span
from skunsup._core.data.rows import LocalRows
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.simd.jit import inline, kernel

_ROUNDING = 1e-4


class Groups(NamedTuple):
    """Groups of equal rows, numbered in order of first appearance."""

    distinct: NDArray  # The first row of each group.
    groups: NDArray  # The group of each row.


def row_keys(rows: LocalRows, zeros_count: bool = False) -> NDArray:
    """A 64-bit hash of each row. A stored zero counts in a graph, and not in a table.

    Among a million different rows, two share a key with probability 3e-8.
    """
    rows = rows.planned(SCALAR * rows.entries_per_row)
    return rows.fill(_hash_rows, zeros_count, tail=(), dtype=np.uint64)


def group_equal(keys: NDArray) -> Groups:
    """The groups of equal `row_keys`, or of any other integers."""
    ordered, rows = np.sort(keys), np.arange(len(keys))
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return Groups(rows, rows.copy())
    # A stable sort is slow, so it gets only the keys whose low bits are those of a repeated one.
    is_suspect = np.zeros(2**16, bool)
    is_suspect[repeated.astype(np.uint16)] = True
    suspects, originals = np.flatnonzero(is_suspect[keys.astype(np.uint16)]), rows.copy()
    _, first, inverse = np.unique(keys[suspects], return_index=True, return_inverse=True)
    originals[suspects] = suspects[first][inverse]
    is_first = originals == rows
    return Groups(rows[is_first], (is_first.cumsum() - 1)[originals])


def find_equal(keys: NDArray, known: NDArray) -> NDArray:
    """For each key, its first position among the `known` ones, or -1."""
    distinct, first = np.unique(known, return_index=True)
    places = distinct.searchsorted(keys).clip(max=len(distinct) - 1)
    return np.where(distinct[places] == keys, first[places], -1)


def group_coincident(D: LocalRows, keys: NDArray) -> Groups:
    """As `group_equal`, for precomputed distances, where a distance of zero joins rows too."""
    n, equal = len(keys), group_equal(keys)
    if D.is_sparse:
        zeros = np.flatnonzero(D.table.data <= 0)
        rows, columns = D.table.indptr.searchsorted(zeros, "right") - 1, D.table.indices[zeros]
    else:
        rows, columns = np.arange(n), np.concatenate(D.collect(_first_copies, D.starts(), D.table))
    edges = np.r_[rows, np.arange(n)], np.r_[columns, equal.distinct[equal.groups]]
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(n, n))
    return group_equal(connected_components(graph, directed=False)[1])


def _first_copies(block: NDArray, start: int, D: NDArray) -> NDArray:
    """Each row's first at distance zero, if they agree on all other distances, or else itself.

    Without the triangle inequality, a chain of zeros could join rows that are far apart.
    """
    copies, first = start + np.arange(len(block)), (block <= 0).argmax(axis=1)
    rows = np.flatnonzero(first != copies)
    rows = rows[np.abs(block[rows] - D[first[rows]]).max(axis=1) <= _ROUNDING * block[rows].max(1)]
    rows = rows[block[rows, first[rows]] <= 0]
    copies[rows] = first[rows]
    return copies


@kernel
def _hash_rows(X: Block, keys: NDArray, zeros_count: bool) -> None:
    """Pickles hold these keys, so the function must not change."""
    for i in range(X.shape[0]):
        key, (first, last) = np.uint64(0), span(X, i)
        for position in range(first, last):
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
