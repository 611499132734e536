"""Copies of rows in C order and in another type, made by all the allowed threads."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import lanes, load_transposed, prefetch, store

FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
FEW_ENTRIES = 2**15  # NumPy deals with so few too quickly to be worth compiling a kernel for.
_BAND = 64  # Rows that are transposed together.


def read_only(array: object, dtype: DTypeLike | None = None) -> NDArray:
    """A C-ordered view, or else a copy. Each layout and flag would compile a kernel again."""
    contiguous = np.ascontiguousarray(array, dtype)
    flags = contiguous.flags
    if flags.aligned and not flags.writeable:
        return contiguous
    view = contiguous.view() if flags.aligned else contiguous.copy()
    view.setflags(write=False)
    return view


def converted(array: NDArray, dtype: DTypeLike) -> NDArray:
    """As `read_only`, for a vector or a matrix that may be large."""
    is_ready = array.flags.c_contiguous and array.dtype == dtype
    if is_ready or array.size <= FEW_ENTRIES:
        return read_only(array, dtype)
    source = array.view(np.uint8 if array.dtype == bool else array.dtype)
    out = np.empty(array.shape, dtype)
    source.setflags(write=False)
    row_cost = SCALAR * out[0].size

    def copy_rows(start: int, stop: int) -> None:
        out[start:stop] = source[start:stop]

    if is_kernel_input(source) and source.flags.c_contiguous:
        _cast(plan(out.size, 2 * STREAMED, multiple=64), source.ravel(), out.ravel())
    elif is_kernel_input(source) and source.strides[0] == source.itemsize:  # As in a data frame.
        transpose = _transpose_floats if source.dtype in FLOATS else _transpose_integers
        transpose(plan(len(out), row_cost, multiple=_BAND), source.T, out)
    else:
        parallel_ranges(copy_rows, len(out), plan(len(out), row_cost, overhead=PYTHON_CALL).size)
    return read_only(out)


def is_kernel_input(array: NDArray) -> bool:
    """numba reads neither float16, long double, foreign byte order nor unaligned arrays."""
    dtype = array.dtype
    return (dtype in FLOATS or (dtype.kind in "biu" and dtype.isnative)) and array.flags.aligned


@inline
def _cast_range(values: NDArray, out: NDArray, start: int, stop: int) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        out[i] = values[i]


@parallel_kernel
def _cast(start: int, stop: int, thread: int, values: NDArray, out: NDArray) -> None:
    _cast_range(values, out, start, stop)


@parallel_kernel
def _transpose_integers(start: int, stop: int, thread: int, columns: NDArray, out: NDArray) -> None:
    for band in range(start, stop, _BAND):
        for j in range(len(columns)):
            for ahead in range(band + _BAND, band + 2 * _BAND, 64 // columns.itemsize):
                prefetch(columns, (j, ahead))
            _cast_range(columns[j], out[:, j], band, min(band + _BAND, stop))


@parallel_kernel
def _transpose_floats(start: int, stop: int, thread: int, columns: NDArray, out: NDArray) -> None:
    """out = columns.T in these rows, a square at a time. The last squares overlap."""
    n_columns, side = out.shape[1], lanes(columns)
    if stop - start < side or n_columns < side:
        for i in range(start, stop):
            for j in range(n_columns):
                out[i, j] = columns[j, i]
        return
    for band in range(start, stop, _BAND):
        for left in range(0, n_columns, side):
            j = min(left, n_columns - side)
            for top in range(band, min(band + _BAND, stop), side):
                i = min(top, stop - side)
                square = load_transposed(columns, (j, i))
                for r in range(side):
                    prefetch(columns, (j + r, i + _BAND))
                    store(out, (i + r, j), square[r])
