"""The one pass of an iteration: with y = W z, the sums over samples of g(y) z.T and of g'(y).

Vector lanes run along the samples, so that none is idle however few the sources are. A task takes
one part of the samples and some rows of W, and is the only one to write their sums.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, product_tile, tile_rows
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.elementary import exp, tanh
from skunsup._core.simd.jit import inline
from skunsup._ica.powers import POWERS, add_powers
from skunsup._ica.signals import PADDING, SignalBlock

NAMES = "logcosh", "exp", "cube"
_LOGCOSH, _EXP = NAMES.index("logcosh"), NAMES.index("exp")
_POWERS = -1  # In place of a contrast.
# g of a group of sources over a span of samples stays cached, beside as many signals.
_SPAN, _GROUP = 1024, 8 * TILE_ROWS
_PART_ENTRIES = 2**20  # Of all the partial sums together.


def contrast_sums(
    kind: int, alpha: float, block: SignalBlock, W: NDArray
) -> tuple[NDArray, NDArray]:
    """For the contrast `NAMES[kind]`, in float64."""
    n_signals = W.shape[1]
    sums = _source_sums(kind, alpha, block, W, n_columns=1 + n_signals + n_signals % 2)
    return sums[:, 1 : 1 + n_signals], sums[:, 0]


def source_power_sums(block: SignalBlock, W: NDArray) -> NDArray:
    """For each source y and each of `POWERS`, the sum of |y| ** power."""
    return _source_sums(_POWERS, 0.0, block, W, n_columns=len(POWERS))


def _source_sums(
    kind: int, alpha: float, block: SignalBlock, W: NDArray, n_columns: int
) -> NDArray:
    (Z, n_samples), (n_sources, n_signals) = block, W.shape
    n_tiles, n_spans = -(-n_sources // TILE_ROWS), -(-n_samples // _SPAN)
    tile_cost = TILE_ROWS * (2 * MULTIPLY_ADD * n_signals + SCALAR)  # For one sample.
    by_spans = plan(n_spans, _SPAN * n_tiles * tile_cost, overhead=SCALAR * W.size)
    spans_per_part = max(by_spans.size, n_spans * W.size // _PART_ENTRIES)
    size = min(spans_per_part, n_spans) * _SPAN
    n_parts, length = -(-n_samples // size), min(size, n_samples)
    # Tasks that share a part each read it.
    tasks = plan(n_parts * n_tiles, length * tile_cost, overhead=length * n_signals * STREAMED / 2)

    parts = aligned_empty((n_parts, n_tiles * TILE_ROWS, n_columns), float)
    shape = min(_GROUP, n_tiles * TILE_ROWS), min(_SPAN + PADDING, Z.shape[1])
    scratch = empty_per_thread((n_threads_for(tasks), *shape), Z.dtype)
    _sum_tiles(tasks, read_only(W, Z.dtype), Z, n_samples, size, kind, alpha, scratch, parts)
    return sum_of_parts(parts)[:n_sources]


@parallel_kernel
def _sum_tiles(
    start: int,
    stop: int,
    thread: int,
    W: NDArray,
    Z: NDArray,
    n_samples: int,
    size: int,
    kind: int,
    alpha: float,
    scratch: NDArray,
    parts: NDArray,
) -> None:
    """An item is a tile of W's rows on a part of `size` samples. `parts` has whole tiles."""
    n_tiles, Y = parts.shape[1] // TILE_ROWS, slot_of(scratch, thread)
    for part in range(start // n_tiles, (stop + n_tiles - 1) // n_tiles):
        top = max(start - part * n_tiles, 0) * TILE_ROWS
        bottom, sums = min(stop - part * n_tiles, n_tiles) * TILE_ROWS, parts[part]
        for i in range(top, bottom):
            for j in range(sums.shape[1]):
                sums[i, j] = 0
        for first in range(part * size, min((part + 1) * size, n_samples), _SPAN):
            count = min(_SPAN, n_samples - first)
            for group in range(top, bottom, _GROUP):
                end = min(group + _GROUP, bottom, len(W))
                _write_sources(W, group, end, Z, first, count, Y)
                for i in range(group, end):
                    if kind == _POWERS:
                        add_powers(Y, i - group, 0, count, sums[i])
                    else:
                        sums[i, 0] += _apply_contrast(Y, i - group, count, kind, alpha)
                if kind != _POWERS:
                    _add_products(Y, group, end, Z, first, count, sums)


@inline
def _write_sources(
    W: NDArray, top: int, bottom: int, Z: NDArray, first: int, count: int, Y: NDArray
) -> None:
    """Y = W[top:bottom] @ Z[:, first : first + count]"""
    width = v.lanes(v.wide(Z))
    for t in range(0, count, width):
        for j in range(len(Z)):  # The processor does not follow so many rows at once.
            v.prefetch(Z, (j, first + t + 2 * width))
            v.prefetch(Z, (j, first + t + 2 * width + width // 2))
        for i in range(top, bottom, TILE_ROWS):
            tile = product_tile(W, tile_rows(i, bottom), Z, first + t)
            for r in range(TILE_ROWS):
                v.store(Y, (i - top + r, t), tile[r])


@inline
def _apply_contrast(Y: NDArray, i: int, count: int, kind: int, alpha: float) -> float:
    """Replace y = Y[i] by g(y), and return the sum of g'(y)."""
    sums = v.wide(Y)
    for t in range(0, count, v.lanes(sums)):
        g, g_prime = _derivatives(v.load(Y, (i, t), sums), kind, alpha)
        v.store(Y, (i, t), g)
        sums += v.where(v.iota(sums) < count - t, g_prime, 0.0)
    return v.total(sums)


@inline
def _derivatives(y: v.Vector, kind: int, alpha: float) -> tuple[v.Vector, v.Vector]:
    if kind == _LOGCOSH:  # G = log cosh(alpha y) / alpha
        g = tanh(y * alpha)
        return g, v.fma(g * g, -alpha, alpha)
    square = y * y
    if kind == _EXP:  # G = -exp(-y^2 / 2)
        gaussian = exp(square * -0.5)
        return y * gaussian, (1.0 - square) * gaussian
    return y * square, square * 3.0  # G = y^4 / 4


@inline
def _add_products(
    G: NDArray, top: int, bottom: int, Z: NDArray, first: int, count: int, sums: NDArray
) -> None:
    """sums[top:bottom, 1:] += G @ Z[:, first : first + count].T, by six rows and two columns."""
    for left in range(0, len(Z), _GROUP):
        for i in range(0, bottom - top, TILE_ROWS):
            for j in range(left, min(left + _GROUP, len(Z)), 2):
                a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = v.splat(G, 0.0)
                next_j = min(j + 1, len(Z) - 1)
                for t in range(0, count, v.lanes(G)):
                    a, b = v.load(Z, (j, first + t)), v.load(Z, (next_j, first + t))
                    a0, b0 = _add_pair(v.load(G, (i, t)), a, b, a0, b0)
                    a1, b1 = _add_pair(v.load(G, (i + 1, t)), a, b, a1, b1)
                    a2, b2 = _add_pair(v.load(G, (i + 2, t)), a, b, a2, b2)
                    a3, b3 = _add_pair(v.load(G, (i + 3, t)), a, b, a3, b3)
                    a4, b4 = _add_pair(v.load(G, (i + 4, t)), a, b, a4, b4)
                    a5, b5 = _add_pair(v.load(G, (i + 5, t)), a, b, a5, b5)
                _add_totals(sums, top + i, 1 + j, a0, b0)
                _add_totals(sums, top + i + 1, 1 + j, a1, b1)
                _add_totals(sums, top + i + 2, 1 + j, a2, b2)
                _add_totals(sums, top + i + 3, 1 + j, a3, b3)
                _add_totals(sums, top + i + 4, 1 + j, a4, b4)
                _add_totals(sums, top + i + 5, 1 + j, a5, b5)


@inline
def _add_totals(sums: NDArray, i: int, j: int, a: v.Vector, b: v.Vector) -> None:
    sums[np.uint64(i), np.uint64(j)] += v.total(a)
    sums[np.uint64(i), np.uint64(j + 1)] += v.total(b)


@inline
def _add_pair(
    g: v.Vector, a: v.Vector, b: v.Vector, sum_a: v.Vector, sum_b: v.Vector
) -> tuple[v.Vector, v.Vector]:
    return v.fma(a, g, sum_a), v.fma(b, g, sum_b)
