"""Products of a factor with sparse rows. Each result is one task's alone, so no sums are merged."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, read_only, with_values
from skunsup._core.data.transpose import transpose
from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import SCALAR, STREAMED, Tasks, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import inline


def column_index(block: Block, values_change: bool) -> Csr | None:
    """The transpose of a sparse block, or None for a dense one.

    If it is to serve other values in the same places, it holds their positions in `block.data`.
    """
    if not isinstance(block, Csr):
        return None
    if values_change:
        n = len(block.data)
        block = with_values(block, np.arange(n, dtype=np.min_scalar_type(max(n, 2**16))))
    return transpose(block)


def transposed(block: Csr, index: Csr) -> Csr:
    if index.dtype.kind == "f":
        return index
    values = np.empty_like(block.data)
    _take(plan(len(values), SCALAR), block.data, read_only(index.data), values)
    return index._replace(data=read_only(values))


def sparse_product(F: NDArray, X: Csr) -> NDArray:
    """`F @ X.T`."""
    tasks, out = plan_rows(X, len(F)), np.empty((len(F), X.shape[0]))
    sums = empty_per_thread((n_threads_for(tasks), 2 * panel_width(F.dtype)), F.dtype)
    _multiply_rows(tasks, X, padded_columns(F), sums, out)
    return out


def padded_columns(F: NDArray) -> NDArray:
    """`F.T`, with each row padded to whole registers."""
    (k, n), n_lanes = F.shape, panel_width(F.dtype) // 2
    columns = aligned_empty((n, k + -k % n_lanes), F.dtype)
    _transpose(plan(n, k * SCALAR), F, columns)
    return columns


def plan_rows(X: Csr, k: int) -> Tasks:
    """Tasks of equal work, however uneven the rows: each row and each entry is one item."""
    return plan(X.shape[0] + len(X.data), SCALAR + k * STREAMED)


@inline
def first_row(X: Csr, item: int) -> int:
    """The first row that starts at or after an item of `plan_rows`."""
    low, high = 0, X.shape[0]
    while low < high:
        middle = (low + high) // 2
        if X.indptr[middle] + middle < item:
            low = middle + 1
        else:
            high = middle
    return low


@parallel_kernel
def _take(
    start: int, stop: int, thread: int, values: NDArray, positions: NDArray, out: NDArray
) -> None:
    for i in range(start, stop):
        out[i] = values[positions[i]]


@parallel_kernel
def _transpose(start: int, stop: int, thread: int, F: NDArray, out: NDArray) -> None:
    for i in range(start, stop):
        v.store(out, (i, out.shape[1] - v.lanes(out)), v.splat(out, 0.0))
        for a in range(len(F)):
            out[np.uint64(i), a] = F[a, np.uint64(i)]


@parallel_kernel
def _multiply_rows(
    start: int, stop: int, thread: int, X: Csr, columns: NDArray, scratch: NDArray, out: NDArray
) -> None:
    k, n_lanes, sums = len(out), v.lanes(columns), slot_of(scratch, thread)
    for i in range(first_row(X, start), first_row(X, stop)):
        for a in range(0, k, 4 * n_lanes):  # Up to four registers of sums for each pass.
            s0 = s1 = s2 = s3 = v.splat(columns, 0.0)
            for position in range(X.indptr[i], X.indptr[i + 1]):
                j, value = entry(X, i, position)
                s0 = v.fma(value, v.load(columns, (j, a)), s0)
                if a + n_lanes < k:
                    s1 = v.fma(value, v.load(columns, (j, a + n_lanes)), s1)
                if a + 2 * n_lanes < k:
                    s2 = v.fma(value, v.load(columns, (j, a + 2 * n_lanes)), s2)
                if a + 3 * n_lanes < k:
                    s3 = v.fma(value, v.load(columns, (j, a + 3 * n_lanes)), s3)
            for register, total in enumerate((s0, s1, s2, s3)):
                v.store(sums, register * n_lanes, total)
            for b in range(min(4 * n_lanes, k - a)):
                out[a + b, np.uint64(i)] = sums[b]
