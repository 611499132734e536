"""A block of rows as kernels see it, and the primitives that serve dense and sparse rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.simd.jit import by_type, kernel
from skunsup._core.simd.vectors import (
    fma,
    lanes,
    load,
    load_first,
    load_transposed,
    prefetch,
    store,
    store_first,
    total,
    wide,
)

FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
_TURNED_ENTRIES = 2**15  # NumPy transposes fewer in less time than our kernel takes to compile.
_BAND = 64  # Rows that are transposed together.


class Csr(NamedTuple):
    """Sparse rows, with sorted and distinct column indices."""

    data: NDArray
    indices: NDArray
    indptr: NDArray
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype


Block: TypeAlias = Any  # A C-ordered array or a Csr.


def read_only(array: Any, dtype: DTypeLike | None = None) -> NDArray:
    """A C-ordered view, or else a copy. Each layout and flag would compile a kernel again."""
    array = np.ascontiguousarray(array, dtype)
    flags = array.flags
    if flags.aligned and not flags.writeable:
        return array
    view = array.view() if flags.aligned else array.copy()
    view.setflags(write=False)
    return view


def cut_block(table: Any, start: int, stop: int, dtype: DTypeLike) -> Block:
    """Some rows of an array or a CSR matrix, copied only if their type or layout demands it."""
    if isinstance(table, np.ndarray):
        part = table[start:stop]
        if part.size > _TURNED_ENTRIES and _lies_by_columns(part):
            columns, part = part.T, np.empty(part.shape, dtype)
            columns.setflags(write=False)
            transpose_into(columns, 1.0, part)
        return read_only(part, dtype)
    first, last = table.indptr[start], table.indptr[stop]
    return Csr(
        read_only(table.data[first:last], dtype),
        read_only(table.indices[first:last], np.int32),
        read_only(np.subtract(table.indptr[start : stop + 1], first, dtype=np.int64)),
        (int(stop - start), int(table.shape[1])),
    )


def _lies_by_columns(table: NDArray) -> bool:
    """Floats in Fortran order, as in a data frame."""
    is_floats = table.dtype in FLOATS and table.flags.aligned
    return is_floats and table.strides[0] == table.itemsize and table.shape[1] > 1


@kernel
def transpose_into(columns: NDArray, factor: float, out: NDArray) -> None:
    """out = factor * columns.T, a square at a time. The last squares overlap."""
    (n_rows, n_columns), side = out.shape, lanes(columns)
    if n_rows < side or n_columns < side:
        for i in range(n_rows):
            for j in range(n_columns):
                out[i, j] = factor * columns[j, i]
        return
    for band in range(0, n_rows, _BAND):
        for left in range(0, n_columns, side):
            j = min(left, n_columns - side)
            for top in range(band, min(band + _BAND, n_rows), side):
                i = min(top, n_rows - side)
                square = load_transposed(columns, (j, i))
                for r in range(side):
                    prefetch(columns, (j + r, i + _BAND))
                    store(out, (i + r, j), square[r] * factor)


def as_block(table: Any, dtype: DTypeLike | None = None) -> Block:
    return cut_block(table, 0, table.shape[0], dtype or table.dtype)


def as_table(block: Block) -> Any:
    """The block as an array or a SciPy CSR array, for NumPy and SciPy to work on."""
    if not isinstance(block, Csr):
        return block
    index_type = np.int32 if len(block.data) < 2**31 else np.int64
    return sparse.csr_array((*block[:2], block.indptr.astype(index_type)), shape=block.shape)


def as_dense(block: Block) -> NDArray:
    return as_table(block).toarray() if isinstance(block, Csr) else block


def stored_values(block: Block) -> NDArray:
    return block.data if isinstance(block, Csr) else block


def with_values(block: Block, values: NDArray) -> Block:
    """A block with the same stored positions."""
    values = read_only(values)
    return block._replace(data=values) if isinstance(block, Csr) else values


def is_dense(block_type: Any) -> bool:
    """For `by_type` functions: whether this numba type is that of a dense block."""
    return isinstance(block_type, types.Array)


@by_type
def span(X: Block, i: int) -> Any:
    """The start and stop of row i's stored entries, for `entry`."""
    if is_dense(X):
        return lambda X, i: (0, X.shape[1])
    return lambda X, i: (X.indptr[i], X.indptr[i + 1])


@by_type
def entry(X: Block, i: int, position: int) -> Any:
    """The column and value of a stored entry. Unsigned indices skip numba's wraparound."""
    if is_dense(X):
        return lambda X, i, position: (np.uint64(position), X[i, np.uint64(position)])
    return lambda X, i, position: (
        np.uint64(X.indices[np.uint64(position)]),
        X.data[np.uint64(position)],
    )


@by_type
def row_dot(X: Block, i: int, y: NDArray) -> Any:
    """Row i times the vector y, in y's precision."""

    def dense(X: Block, i: int, y: NDArray) -> Any:
        sums, n = wide(y), X.shape[1]
        whole = n & -lanes(sums)
        for j in range(0, whole, lanes(sums)):
            sums = fma(load(X, (i, j), sums), load(y, j, sums), sums)
        tail = load_first(X, (i, whole), n - whole, sums)
        return total(fma(tail, load_first(y, whole, n - whole, sums), sums))

    def sparse(X: Block, i: int, y: NDArray) -> Any:
        result = 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            result += value * y[j]
        return result

    return dense if is_dense(X) else sparse


@by_type
def add_row(X: Block, i: int, weight: float, out: NDArray) -> Any:
    """out += weight * row i, in out's precision."""

    def dense(X: Block, i: int, weight: float, out: NDArray) -> None:
        n = X.shape[1]
        whole = n & -lanes(out)
        for j in range(0, whole, lanes(out)):
            store(out, j, fma(load(X, (i, j), out), weight, load(out, j)))
        tail = load_first(X, (i, whole), n - whole, out)
        store_first(out, whole, n - whole, fma(tail, weight, load_first(out, whole, n - whole)))

    def sparse(X: Block, i: int, weight: float, out: NDArray) -> None:
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            out[j] += weight * value

    return dense if is_dense(X) else sparse
