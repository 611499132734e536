"""The one pass of an iteration: with y = W z, the sums over samples of g(y) z.T and of g'(y).

Vector lanes run along the samples, so that none is idle however few the sources are. A task takes
one part of the samples and some rows of W, and is the only one to write their sums.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, product_tile, tile_rows
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, tanh
from skunsup._core.simd.jit import inline
from skunsup._core.simd.uninitialised import aligned_empty
from skunsup._ica.signals import PADDING, SignalBlock

NAMES = "logcosh", "exp", "cube"
_LOGCOSH, _EXP = NAMES.index("logcosh"), NAMES.index("exp")
# g of a group of sources over a span of samples stays cached, beside as many signals.
_SPAN, _GROUP = 1024, 8 * TILE_ROWS
_PART_ENTRIES = 2**20  # Of all the partial sums together.


def contrast_sums(
    kind: int, alpha: float, block: SignalBlock, W: NDArray
) -> tuple[NDArray, NDArray]:
    """For the contrast `NAMES[kind]`, in float64."""
    (Z, n_samples), (n_sources, n_signals) = block, W.shape
    n_tiles, n_spans = -(-n_sources // TILE_ROWS), -(-n_samples // _SPAN)
    tile_cost = TILE_ROWS * (2 * MULTIPLY_ADD * n_signals + SCALAR)  # For one sample.
    by_spans = plan(n_spans, _SPAN * n_tiles * tile_cost, overhead=SCALAR * W.size)
    spans_per_part = max(by_spans.size, n_spans * W.size // _PART_ENTRIES)
    size = min(spans_per_part, n_spans) * _SPAN
    n_parts, length = -(-n_samples // size), min(size, n_samples)
    # Tasks that share a part each read it.
    tasks = plan(n_parts * n_tiles, length * tile_cost, overhead=length * n_signals * STREAMED / 2)

    parts = aligned_empty((n_parts, n_sources, n_signals + 1), float)
    shape = min(_GROUP, n_tiles * TILE_ROWS), min(_SPAN + PADDING, Z.shape[1])
    scratch = aligned_empty((n_threads_for(tasks), *shape), Z.dtype)
    _sum_tiles(tasks, read_only(W, Z.dtype), Z, n_samples, size, kind, alpha, scratch, parts)
    sums = sum_of_parts(parts)
    return sums[:, :-1], sums[:, -1]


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
    """An item is a tile of W's rows on a part of `size` samples. The last column is for g'."""
    n_tiles, G = (len(W) + TILE_ROWS - 1) // TILE_ROWS, scratch[thread]
    for part in range(start // n_tiles, (stop + n_tiles - 1) // n_tiles):
        top = max(start - part * n_tiles, 0) * TILE_ROWS
        bottom = min((stop - part * n_tiles) * TILE_ROWS, len(W))
        for i in range(top, bottom):
            for j in range(parts.shape[2]):
                parts[part, i, j] = 0
        for first in range(part * size, min((part + 1) * size, n_samples), _SPAN):
            count = min(_SPAN, n_samples - first)
            for group in range(top, bottom, _GROUP):
                end = min(group + _GROUP, bottom)
                sums = parts[part, group:end]
                _write_sources(W[group:end], Z, first, count, G)
                for i in range(len(sums)):
                    sums[i, len(Z)] += _apply_contrast(G[i], count, kind, alpha)
                _add_products(G, Z, first, count, sums)


@inline
def _write_sources(W: NDArray, Z: NDArray, first: int, count: int, Y: NDArray) -> None:
    """Y = W @ Z[:, first : first + count]"""
    width = v.lanes(v.wide(Z))
    for t in range(0, count, width):
        for j in range(len(Z)):  # The processor does not follow so many rows at once.
            v.prefetch(Z, (j, first + t + 2 * width))
            v.prefetch(Z, (j, first + t + 2 * width + width // 2))
        for i in range(0, len(W), TILE_ROWS):
            tile = product_tile(W, tile_rows(i, len(W)), Z, first + t)
            for r in range(TILE_ROWS):
                v.store(Y, (i + r, t), tile[r])


@inline
def _apply_contrast(y: NDArray, count: int, kind: int, alpha: float) -> float:
    """Replace y by g(y), and return the sum of g'(y)."""
    sums = v.wide(y)
    for t in range(0, count, v.lanes(sums)):
        g, g_prime = _derivatives(v.load(y, t, sums), kind, alpha)
        v.store(y, t, g)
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
def _add_products(G: NDArray, Z: NDArray, first: int, count: int, sums: NDArray) -> None:
    """sums += G @ Z[:, first : first + count].T"""
    for left in range(0, len(Z), _GROUP):
        for i in range(0, len(sums), TILE_ROWS):
            for j in range(left, min(left + _GROUP, len(Z)), 2):
                a, b = _dot_tile(G[i:], Z[j, first:], Z[min(j + 1, len(Z) - 1), first:], count)
                for r in range(TILE_ROWS):
                    if i + r < len(sums):
                        sums[np.uint64(i + r), np.uint64(j)] += a[r]
                        sums[np.uint64(i + r), np.uint64(j + 1)] += b[r] if j + 1 < len(Z) else 0


@inline
def _dot_tile(G: NDArray, first: NDArray, second: NDArray, count: int) -> Any:
    """The dot products of two signals with the first six rows of G."""
    a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = v.splat(G, 0.0)
    for t in range(0, count, v.lanes(G)):
        a, b = v.load(first, t), v.load(second, t)
        a0, b0 = _add_pair(v.load(G, (0, t)), a, b, a0, b0)
        a1, b1 = _add_pair(v.load(G, (1, t)), a, b, a1, b1)
        a2, b2 = _add_pair(v.load(G, (2, t)), a, b, a2, b2)
        a3, b3 = _add_pair(v.load(G, (3, t)), a, b, a3, b3)
        a4, b4 = _add_pair(v.load(G, (4, t)), a, b, a4, b4)
        a5, b5 = _add_pair(v.load(G, (5, t)), a, b, a5, b5)
    return (
        (v.total(a0), v.total(a1), v.total(a2), v.total(a3), v.total(a4), v.total(a5)),
        (v.total(b0), v.total(b1), v.total(b2), v.total(b3), v.total(b4), v.total(b5)),
    )


@inline
def _add_pair(
    g: v.Vector, a: v.Vector, b: v.Vector, sum_a: v.Vector, sum_b: v.Vector
) -> tuple[v.Vector, v.Vector]:
    return v.fma(a, g, sum_a), v.fma(b, g, sum_b)
