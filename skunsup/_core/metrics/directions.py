"""Rows of unit length, for the cosine metric."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, read_only, stored_values, with_values
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v

_TINY = float(np.finfo(np.float64).tiny)  # A row with no larger value counts as zeros.


def unit_rows(block: Block) -> Block:
    """Rows of zeros stay so."""
    return directions_and_lengths(block)[0]


def directions_and_lengths(block: Block) -> tuple[Block, NDArray]:
    out = np.empty_like(stored_values(block))
    lengths = write_directions(block, out.reshape(-1))
    return with_values(block, out), lengths


def is_zero_row(block: Block) -> NDArray:
    return write_directions(block, np.empty(0, block.dtype)) == 0


def write_directions(block: Block, out: NDArray) -> NDArray:
    """Into the flat `out`, which may be empty or the block's own. Return the rows' lengths."""
    values, (n_rows, n_features) = stored_values(block).reshape(-1), block.shape
    starts = block.indptr if isinstance(block, Csr) else np.arange(n_rows + 1) * n_features
    tasks = plan(n_rows, 10 * SCALAR + 2 * STREAMED * len(values) / max(n_rows, 1))
    lengths = np.empty(n_rows)
    _scale_rows(tasks, values, read_only(starts, np.int64), out, lengths)
    return lengths


@parallel_kernel
def _scale_rows(
    start: int,
    stop: int,
    thread: int,
    values: NDArray,
    starts: NDArray,
    out: NDArray,
    lengths: NDArray,
) -> None:
    """Dividing by the largest value first keeps the squares in range."""
    for i in range(start, stop):
        first, end, sizes = starts[i], starts[i + 1], v.splat(values, 0.0)
        for j in range(first, end, v.lanes(sizes)):
            sizes = v.maximum(abs(v.load_first(values, j, end - j)), sizes)
        largest, squares = np.float64(v.largest(sizes)), v.wide(np.float64)
        scale = 1 / largest if largest >= _TINY else 0.0
        for j in range(first, end, v.lanes(squares)):
            x = v.load_first(values, j, end - j, squares) * scale
            squares = v.fma(x, x, squares)
        length = math.sqrt(v.total(squares))
        lengths[i], inverse = length * largest, 1 / length if length else 0.0
        for j in range(first, end if len(out) else 0, v.lanes(squares)):
            x = v.load_first(values, j, end - j, squares) * scale
            v.store_first(out, j, end - j, x * inverse)
