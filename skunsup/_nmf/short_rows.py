"""Kullback-Leibler codes of short rows, by Newton's method with one row in each vector lane.

With `y = w @ H`, the gradient is `H.sum(axis=1) - H @ (x / y)`, and the Hessian is
`H @ diag(x / y**2) @ H.T`. The steps have no line search, so a few rows may not converge.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, entry, span
from skunsup._core.linalg.nnls_newton import LEAST_PIVOT, newton_space, solve_free
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import Vector
from skunsup._nmf.divergence import LEAST_PREDICTION
from skunsup._nmf.newton import TOLERANCE
from skunsup._nmf.row_problems import Components

_WARM_UPS, _MOST_STEPS = 4, 20
_DAMPING = 1 + 10 * LEAST_PIVOT  # Of the Hessian's diagonal, so that dependent codes still move.
_LEAST_SHRINK = 0.1  # Of a code that makes most of its entries' predictions.
_MOST_SLOPE = (
    1e-3  # Of the numerator. Next to a faint entry, a steep slope can promise little gain.
)


class _Tile(NamedTuple):
    """The problems of some rows. The last axis runs over the rows."""

    x: NDArray  # Each row sums to 1.
    ratio: NDArray  # x / y
    curvature: NDArray  # x / y**2
    w: NDArray
    numerator: NDArray  # H @ ratio, as in the multiplicative update.
    descent: NDArray  # Minus the gradient.
    hessian: NDArray  # Its lower triangle, row after row.
    system: NDArray  # For `solve_free`.


def are_short(k: int, n_features: int) -> bool:
    """At larger sizes it can pay to skip the zeros of a row and of its code."""
    return k <= min(n_features, 12) and n_features <= 128


def write_short_codes(block: Block, model: Components, out: NDArray) -> NDArray:
    """Return the rows that are left to solve, which include those with missing entries."""
    (d, k), width = model.Ht.shape, panel_width(np.float64)
    H, (first, second) = model.Ht.T.copy(), np.tril_indices(k)
    tasks = plan(
        len(out), 50 * k * SCALAR + 10 * d * (SCALAR + k * k * MULTIPLY_ADD), multiple=width
    )
    n_threads, is_solved = n_threads_for(tasks), np.empty(len(out), bool)
    height = max(d, len(first)) + TILE_ROWS
    spaces = empty_per_thread((n_threads, 7, height, width), np.float64), newton_space(n_threads, k)
    _code_tiles(tasks, block, model, H, H[first] * H[second], *spaces, out, is_solved)
    return np.flatnonzero(~is_solved)


@parallel_kernel
def _code_tiles(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    model: Components,
    H: NDArray,
    pairs: NDArray,
    spaces: NDArray,
    systems: NDArray,
    out: NDArray,
    is_solved: NDArray,
) -> None:
    s, like = slot_of(spaces, thread), v.wide(H)
    tile = _Tile(s[0], s[1], s[2], s[3], s[4], s[5], s[6], slot_of(systems, thread))
    for first in range(start, stop, v.lanes(like)):
        count = min(v.lanes(like), stop - first)
        sums = _gather(X, first, count, model, tile)
        is_done = sums == 0.0
        for step in range(_WARM_UPS + _MOST_STEPS):
            _differentiate(model.Ht, H, tile)
            if step < _WARM_UPS:
                _multiplicative_update(model, tile)
            else:
                _multiply(pairs, tile.curvature, tile.hessian)
                _write_system(model, tile, sums)
                solve_free(tile.system)
                is_done = is_done | _take_step(tile, is_done)
                if not v.bits(~is_done & (sums > 0.0)):
                    break
        for a in range(len(H)):
            v.store(tile.w, (a, 0), v.load(tile.w, (a, 0), like) * sums * model.scales[a])
            for r in range(count):
                out[first + r, model.order[a]] = tile.w[a, r]
        for r in range(count):
            is_solved[first + r] = v.bits(is_done) >> r & 1


@inline
def _gather(X: Block, first: int, count: int, model: Components, tile: _Tile) -> Vector:
    """Fill `x`, start from equal codes, and return the rows' sums."""
    (d, k), like = model.Ht.shape, v.wide(tile.x)
    for j in range(d):
        v.store(tile.x, (j, 0), like)
    for r in range(count):
        begin, end = span(X, first + r)
        for position in range(begin, end):
            column, value = entry(X, first + r, position)
            tile.x[column, r] = value
    sums = like
    for j in range(d):
        if model.is_reached[j]:
            sums += v.load(tile.x, (j, 0), like)
    inverse = v.where(sums > 0.0, 1.0 / sums, 0.0)
    for j in range(d):
        x = v.load(tile.x, (j, 0), like) * inverse
        v.store(tile.x, (j, 0), x if model.is_reached[j] else like)
    for a in range(k):
        v.store(tile.w, (a, 0), v.splat(like, 1.0))
    return sums


@inline
def _multiply(A: NDArray, B: NDArray, out: NDArray) -> None:
    for first in range(0, len(A), TILE_ROWS):
        sums = product_tile(A, tile_rows(first, len(A)), B, 0)
        for r in range(TILE_ROWS):
            v.store(out, (first + r, 0), sums[r])


@inline
def _differentiate(Ht: NDArray, H: NDArray, tile: _Tile) -> None:
    """Set `ratio`, `curvature` and `numerator`."""
    like = v.wide(H)
    _multiply(Ht, tile.w, tile.ratio)
    for j in range(len(Ht)):
        inverse = 1.0 / v.maximum(v.load(tile.ratio, (j, 0), like), LEAST_PREDICTION)
        ratio = v.load(tile.x, (j, 0), like) * inverse
        v.store(tile.ratio, (j, 0), ratio)
        v.store(tile.curvature, (j, 0), ratio * inverse)
    _multiply(H, tile.ratio, tile.numerator)


@inline
def _multiplicative_update(model: Components, tile: _Tile) -> None:
    like = v.wide(tile.w)
    for a in range(len(model.sums)):
        w = v.load(tile.w, (a, 0), like) * v.load(tile.numerator, (a, 0), like)
        v.store(tile.w, (a, 0), w * (1 / (model.sums[a] + model.l1[a] + 1e-100)))


@inline
def _write_system(model: Components, tile: _Tile, sums: Vector) -> None:
    """A code is free if it is positive, or would rise from zero."""
    k, pair = len(model.sums), 0
    for a in range(k):
        for b in range(a + 1):
            v.store(tile.system, (a, b, 0), v.load(tile.hessian, (pair, 0), sums))
            pair += 1
        ridge, w = sums * model.l2[a], v.load(tile.w, (a, 0), sums)
        denominator = v.fma(ridge, w, model.sums[a] + model.l1[a])
        descent = v.load(tile.numerator, (a, 0), sums) - denominator
        v.store(tile.descent, (a, 0), descent)
        v.store(tile.system, (a, a, 0), (v.load(tile.system, (a, a, 0), sums) + ridge) * _DAMPING)
        v.store(tile.system, (k, a, 0), v.maximum(w, descent))
        v.store(tile.system, (k + 1, a, 0), descent)


@inline
def _take_step(tile: _Tile, is_done: Any) -> Any:
    """Move the codes of the rows that are not done. Return which rows this has solved."""
    k, like = tile.system.shape[1], v.wide(tile.w)
    gain, is_optimal = like, ~is_done
    for a in range(k):
        w, step = v.load(tile.w, (a, 0), like), v.load(tile.system, (k + 1, a, 0), like)
        numerator, descent = (
            v.load(tile.numerator, (a, 0), like),
            v.load(tile.descent, (a, 0), like),
        )
        is_needed = v.load(tile.system, (a, a, 0), like) * w > numerator * 0.5
        least = v.where(is_needed, w * _LEAST_SHRINK, 0.0)
        v.store(tile.w, (a, 0), v.where(is_done, w, v.maximum(w + step, least)))
        slope = v.where(w > 0.0, abs(descent), descent)
        is_optimal = is_optimal & (w + step >= least) & (slope <= numerator * _MOST_SLOPE)
        gain = v.fma(descent, step, gain)
    return is_optimal & (gain <= TOLERANCE)
