"""Products of a factor with a block of rows, or with its transpose.

Both factors have one row for each component: H, and the transposed codes Wt. So the vector lanes
run along the long side, and none is wasted however few the components are. Products are taken in
the factor's precision, and their sums are returned in float64.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, read_only
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, Tasks, plan
from skunsup._core.parallel.threads import allowed_threads, scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.atomics import atomic_add
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import Vector
from skunsup._nmf.sparse_products import sparse_product, transposed

_DEPTH = 128  # Of a panel of X that is copied, and stays in the first cache. A power of two.
_MOST_RECTANGLES = 128
_MOST_PARTIAL_SUMS = 2**20


def row_products(H: NDArray, block: Block) -> NDArray:
    """`H @ block.T`."""
    return sparse_product(H, block) if isinstance(block, Csr) else _dense_product(H, block, True)


def column_products(Wt: NDArray, block: Block, columns: Csr | None) -> NDArray:
    """`Wt @ block`. A sparse block needs its `column_index`."""
    if isinstance(block, Csr):
        assert columns is not None
        return sparse_product(Wt, transposed(block, columns))
    return _dense_product(Wt, block, False)


def gram(F: NDArray) -> NDArray:
    """`F @ F.T`."""
    return _dense_product(F, read_only(F), True)


class _Rectangles(NamedTuple):
    """X is cut into parts along the side that is summed over, and into strips along the other."""

    tasks: Tasks
    n_parts: int
    depth: int  # Of a part.
    width: int  # Of a strip.


def _dense_product(F: NDArray, X: NDArray, is_transposed: bool) -> NDArray:
    (k, n_terms), n_results = F.shape, X.shape[not is_transposed]
    tasks, n_parts, depth, width = _cut(k, n_terms, n_results, F.dtype)
    parts, n_done = np.empty((n_parts, k, n_results)), np.zeros(tasks.n_items // n_parts, np.int64)
    panels = _panels(allowed_threads(), F.dtype)
    _multiply_rectangles(tasks, F, X, is_transposed, depth, width, *panels, parts, n_done)
    return parts[0]


@functools.lru_cache
def _cut(k: int, n_terms: int, n_results: int, dtype: np.dtype) -> _Rectangles:
    n_lanes, size = panel_width(dtype), k * n_results
    cost = 2 * (k * MULTIPLY_ADD + STREAMED)  # Of an entry of X.
    parts = plan(n_terms, cost * max(n_results, n_lanes), overhead=2 * SCALAR * size)
    depth = max(parts.size, math.ceil(n_terms / max(_MOST_PARTIAL_SUMS // size, 1)))
    n_parts = math.ceil(n_terms / depth)
    width = plan(n_results, cost * depth, multiple=n_lanes).size
    width = max(width, math.ceil(n_results * n_parts / (_MOST_RECTANGLES * n_lanes)) * n_lanes)
    tasks = plan(n_parts * math.ceil(n_results / width), cost * depth * width, most=1)
    return _Rectangles(tasks, n_parts, depth, width)


@scratch
def _panels(n_threads: int, dtype: np.dtype) -> tuple[NDArray, NDArray]:
    width = panel_width(dtype)
    shapes = (n_threads, _DEPTH, width), (n_threads, width, _DEPTH)
    return zeros_per_thread(shapes[0], dtype), zeros_per_thread(shapes[1], dtype)


@parallel_kernel
def _multiply_rectangles(
    number: int,
    _: int,
    thread: int,
    F: NDArray,
    X: NDArray,
    is_transposed: bool,
    depth: int,
    width: int,
    panels: NDArray,
    unturned: NDArray,
    parts: NDArray,
    n_done: NDArray,
) -> None:
    """One rectangle of X, read in the order of its rows, a panel at a time.

    Rectangles are numbered along X's longer side, so each thread has the same share of X, and of
    the larger factor, in every product. The task that completes a strip adds up its parts in order.
    """
    part, strip, panel = number % len(parts), number // len(parts), slot_of(panels, thread)
    if F.shape[1] > parts.shape[2]:
        part, strip = number // len(n_done), number % len(n_done)
    terms = part * depth, min((part + 1) * depth, F.shape[1])
    results = strip * width, min((strip + 1) * width, parts.shape[2])
    (top, bottom), (left, right) = (results, terms) if is_transposed else (terms, results)
    copy = slot_of(unturned, thread) if is_transposed else panel
    for i in range(top, bottom, len(copy)):
        for j in range(left, right, copy.shape[1]):
            n_rows, n_columns = min(len(copy), bottom - i), min(copy.shape[1], right - j)
            _copy(X, i, j, n_rows, n_columns, copy)
            if is_transposed:
                _transpose(copy, n_columns, panel)
            upcoming = (i, j + n_columns) if j + n_columns < right else (i + n_rows, left)
            term, n_terms, result = (j, n_columns, i) if is_transposed else (i, n_rows, j)
            ahead = _lookahead(X, upcoming, copy[:n_rows], n_terms * -(-len(F) // TILE_ROWS))
            for first in range(0, len(F), TILE_ROWS):
                sums = _multiply_panel(F, first, term, panel[:n_terms], X, ahead)
                _add_sums(sums, term > terms[0], parts[part], first, result)
    if len(parts) > 1 and atomic_add(n_done, strip, 1) == len(parts) - 1:
        _add_to_first(parts, results[0], results[1])


class _Lookahead(NamedTuple):
    """The next piece of X. Each step of the products prefetches one of its cache lines.

    The hardware does not follow so many rows at once, and prefetches in a burst would stall.
    """

    top: int
    left: int
    row_bits: int  # A row of the piece has `2 ** row_bits` lines.
    rate: int  # Lines for 256 steps.


@inline
def _line_length(X: NDArray) -> int:
    return 16 if v.is_single(X) else 8


@inline
def _lookahead(X: NDArray, corner: tuple[int, int], piece: NDArray, n_steps: int) -> _Lookahead:
    row_bits = v.lowest_bit(max(piece.shape[1] // _line_length(X), 1))
    # Rows are not aligned, and their first line came with the piece before.
    left = corner[1] + _line_length(X) - 1
    return _Lookahead(corner[0], left, row_bits, min((len(piece) << row_bits + 8) // n_steps, 256))


@inline
def _multiply_panel(
    F: NDArray, first: int, term: int, panel: NDArray, X: NDArray, ahead: _Lookahead
) -> tuple[Vector, ...]:
    """Six rows of F, from `F[first, term]`, times the panel."""
    a, b, c, d, e, f = tile_rows(first, len(F))
    sa = sb = sc = sd = se = sf = v.wide(F)
    position = first // TILE_ROWS * len(panel) * ahead.rate
    for step in range(len(panel)):
        row, line = position >> ahead.row_bits + 8, position >> 8 & (1 << ahead.row_bits) - 1
        v.prefetch(X, (ahead.top + row, ahead.left + line * _line_length(X)))
        position += ahead.rate
        x, t = v.load(panel, (step, 0), sa), np.uint64(term + step)
        sa, sb, sc = v.fma(F[a, t], x, sa), v.fma(F[b, t], x, sb), v.fma(F[c, t], x, sc)
        sd, se, sf = v.fma(F[d, t], x, sd), v.fma(F[e, t], x, se), v.fma(F[f, t], x, sf)
    return sa, sb, sc, sd, se, sf


@inline
def _copy(X: NDArray, i: int, j: int, n_rows: int, n_columns: int, out: NDArray) -> None:
    for c in range(0, n_columns, v.lanes(v.wide(out))):
        for r in range(n_rows):
            v.store(out, (r, c), v.load_first(X, (i + r, j + c), n_columns - c, v.wide(out)))


@inline
def _transpose(source: NDArray, n_columns: int, out: NDArray) -> None:
    for c in range(0, n_columns, v.lanes(out)):
        for r in range(0, len(source), v.lanes(out)):
            v.store_rows(out, (c, r), v.load_transposed(source, (r, c)))


@inline
def _add_sums(sums: tuple[Vector, ...], has_earlier: bool, out: NDArray, i: int, j: int) -> None:
    count = out.shape[1] - j
    for r in range(min(TILE_ROWS, len(out) - i)):
        total = v.convert(sums[r], out)
        if has_earlier:
            total += v.load_first(out, (i + r, j), count, total)
        v.store_first(out, (i + r, j), count, total)


@inline
def _add_to_first(parts: NDArray, start: int, stop: int) -> None:
    for a in range(parts.shape[1]):
        for j in range(start, stop, v.lanes(v.wide(parts))):
            total = v.wide(parts)
            for part in range(len(parts)):
                total += v.load_first(parts, (part, a, j), stop - j, total)
            v.store_first(parts, (0, a, j), stop - j, total)


@inline
def prefetch_lanes(X: NDArray, i: int, j: int, like: Vector) -> None:
    """Start to fetch as many entries from `X[i, j]` as `like` has lanes."""
    for c in range(0, v.lanes(like), _line_length(X)):
        v.prefetch(X, (i, j + c + _line_length(X) - 1))
