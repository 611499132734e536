"""Euclidean distances: frames in which products do not cancel, and the exact measurement."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block, Csr, entry, is_dense
from skunsup._core.jit import by_type, inline
from skunsup._core.vectors import (
    convert,
    fma,
    lanes,
    load,
    load_first,
    splat,
    store_first,
    total,
    wide,
)


class Frame(NamedTuple):
    """Coordinates `(x - origin) * scale`, in which the data is near zero and near unit size."""

    origin: NDArray  # float64, or the rows' own type
    scale: float  # A power of two. Squared distances in the frame are scale**2 times the true ones.


def make_frame(origin: NDArray, radius: float) -> Frame:
    """A frame for data within about `radius` of `origin`."""
    return Frame(np.array(origin, np.float64), math.ldexp(1.0, -math.frexp(radius)[1]))


def empty_like_block(block: Block, n_rows: int, dtype: DTypeLike) -> Block:
    """Room for `shift_row` to put any `n_rows` different rows of the block."""
    if not isinstance(block, Csr):
        return np.empty((n_rows, block.shape[1]), dtype)
    buffers = np.empty(len(block.data), dtype), np.empty(len(block.data), np.int32)
    return Csr(*buffers, np.zeros(n_rows + 1, np.int64), (n_rows, block.shape[1]))


@by_type
def shift_row(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
    """Write row i, in the frame, to a row of `placed`, and return its squared norm.

    Sparse rows need a frame whose origin is zero, and fill the slots of `placed` in order.
    """

    def dense(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
        n, like = X.shape[1], wide(np.float64)
        squares = convert(like, placed)
        for j in range(0, n, lanes(like)):
            x = load_first(X, (i, j), n - j, like) - load_first(frame.origin, j, n - j, like)
            rounded = convert(x * frame.scale, placed)
            store_first(placed, (slot, j), n - j, rounded)
            squares = fma(rounded, rounded, squares)
        return total(squares)

    def sparse(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
        end, squares = placed.indptr[slot], 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            placed.indices[end], placed.data[end] = j, value * frame.scale
            squares += (value * frame.scale) * (value * frame.scale)
            end += 1
        placed.indptr[slot + 1] = end
        return squares

    return dense if is_dense(X) else sparse


@inline
def squared_distance(X: NDArray, i: int, Y: NDArray, j: int) -> float:
    """Between two dense rows, directly and in float64."""
    n, squares = X.shape[1], splat(np.float64, 0.0)
    whole = n & -lanes(squares)
    for k in range(0, whole, lanes(squares)):
        gap = load(X, (i, k), squares) - load(Y, (j, k), squares)
        squares = fma(gap, gap, squares)
    left = n - whole
    gap = load_first(X, (i, whole), left, squares) - load_first(Y, (j, whole), left, squares)
    return total(fma(gap, gap, squares))
