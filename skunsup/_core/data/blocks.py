"""A block of rows as kernels see it, and the primitives that serve dense and sparse rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from skunsup._core.data.conversion import FLOATS as FLOATS
from skunsup._core.data.conversion import converted
from skunsup._core.data.conversion import read_only as read_only
from skunsup._core.simd.jit import Compiled, by_type
from skunsup._core.simd.vectors import fma, lanes, load, load_first, store, store_first, total, wide


class Csr(NamedTuple):
    """Sparse rows, with sorted and distinct column indices."""

    data: NDArray
    indices: NDArray
    indptr: NDArray
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype


# numba picks a kernel's branch by a block's type, and SciPy has no stubs: mypy can check neither.
Block: TypeAlias = Any  # A read-only array in C order, or a Csr.
Table: TypeAlias = Any  # A 2-D array of any real type and layout, or a canonical SciPy CSR array.


def cut_block(table: Table, start: int, stop: int, dtype: DTypeLike) -> Block:
    """Some rows of a table, copied only if their type or layout demands it."""
    if isinstance(table, np.ndarray):
        return converted(table[start:stop], dtype)
    first, last = table.indptr[start], table.indptr[stop]
    return Csr(
        converted(table.data[first:last], dtype),
        converted(table.indices[first:last], np.int32),
        read_only(np.subtract(table.indptr[start : stop + 1], first, dtype=np.int64)),
        (int(stop - start), int(table.shape[1])),
    )


def stack_rows(tables: list[Table]) -> Table:
    """The tables one below the other. A single one is not copied."""
    if len(tables) == 1:
        return tables[0]
    return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.concatenate(tables)


def as_block(table: Table, dtype: DTypeLike | None = None) -> Block:
    return cut_block(table, 0, table.shape[0], dtype or table.dtype)


def as_table(block: Block) -> Table:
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


def is_dense(block_type: types.Type) -> bool:
    """For `by_type` functions: whether this numba type is that of a dense block."""
    return isinstance(block_type, types.Array)


@by_type
def span(X: Block, i: int) -> Compiled:
    """The start and stop of row i's stored entries, for `entry`."""
    if is_dense(X):
        return lambda X, i: (0, X.shape[1])
    return lambda X, i: (X.indptr[i], X.indptr[i + 1])


@by_type
def entry(X: Block, i: int, position: int) -> Compiled:
    """The column and value of a stored entry. Unsigned indices skip numba's wraparound."""
    if is_dense(X):
        return lambda X, i, position: (np.uint64(position), X[i, np.uint64(position)])
    return lambda X, i, position: (
        np.uint64(X.indices[np.uint64(position)]),
        X.data[np.uint64(position)],
    )


@by_type
def row_dot(X: Block, i: int, y: NDArray) -> Compiled:
    """Row i times the vector y, in y's precision."""

    def on_dense(X: Block, i: int, y: NDArray) -> float:
        sums, n = wide(y), X.shape[1]
        whole = n & -lanes(sums)
        for j in range(0, whole, lanes(sums)):
            sums = fma(load(X, (i, j), sums), load(y, j, sums), sums)
        tail = load_first(X, (i, whole), n - whole, sums)
        return total(fma(tail, load_first(y, whole, n - whole, sums), sums))

    def on_sparse(X: Block, i: int, y: NDArray) -> float:
        result = 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            result += value * y[j]
        return result

    return on_dense if is_dense(X) else on_sparse


@by_type
def add_row(X: Block, i: int, weight: float, out: NDArray) -> Compiled:
    """out += weight * row i, in out's precision."""

    def on_dense(X: Block, i: int, weight: float, out: NDArray) -> None:
        n = X.shape[1]
        whole = n & -lanes(out)
        for j in range(0, whole, lanes(out)):
            store(out, j, fma(load(X, (i, j), out), weight, load(out, j)))
        tail = load_first(X, (i, whole), n - whole, out)
        store_first(out, whole, n - whole, fma(tail, weight, load_first(out, whole, n - whole)))

    def on_sparse(X: Block, i: int, weight: float, out: NDArray) -> None:
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            out[j] += weight * value

    return on_dense if is_dense(X) else on_sparse
