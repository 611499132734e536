"""Many non-negative least squares problems that share one Gram matrix.

Each is to minimise `0.5 * w @ gram @ w - target @ w` over w >= 0.
"""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.linalg.nnls_active_set import (
    free_set_in,
    free_set_space,
    scratch_rows,
    solve_active_set,
)
from skunsup._core.linalg.nnls_newton import newton_space, newton_step
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import Vector

_TOLERANCES = {4: 5e-7, 8: 1e-12}  # On the gradient, by the bytes of a float.
_MOST_FOR_NEWTON = 48  # With more variables, `newton_step` is no quicker than the active set.


def nonnegative_least_squares(
    gram: NDArray, targets: NDArray, dtype: DTypeLike, out: NDArray, order: NDArray, scales: NDArray
) -> None:
    """For the solution w of each column i of `targets`, set `out[i, order] = w * scales`.

    Coordinate descent finds the zeros of most problems, and a Newton step then solves those. The
    active-set method checks each, and solves the rest. `dtype` is the targets' precision.
    """
    k, tolerance = len(gram), _TOLERANCES[np.dtype(dtype).itemsize]
    n_sweeps, with_newton = min(10 + k // 2, 40), k <= _MOST_FOR_NEWTON
    cost = k * (20 * SCALAR + k * (n_sweeps + k) * MULTIPLY_ADD)
    tasks = plan(len(out), cost, multiple=panel_width(np.float64))
    n_threads, padded_gram = n_threads_for(tasks), scratch_rows(1, k, k)[0]
    padded_gram[:, :k] = gram
    together = descent_tiles(n_threads, k, np.float64), newton_space(n_threads, k * with_newton)
    alone = scratch_rows(n_threads, 2, k), free_set_space(n_threads, k)
    problem = np.ascontiguousarray(gram), padded_gram, targets
    _solve_columns(
        tasks, *problem, n_sweeps, with_newton, tolerance, *together, *alone, order, scales, out
    )


def descent_tiles(n_threads: int, k: int, dtype: DTypeLike) -> NDArray:
    """Each thread's `targets` and `w` for `coordinate_descent`."""
    return empty_per_thread((n_threads, 2, k, panel_width(dtype)), dtype)


@inline
def coordinate_descent(gram: NDArray, targets: NDArray, w: NDArray, n_sweeps: int) -> None:
    """Sweep over the variables, with one problem in each lane:

        w[a] = max(0, w[a] + (targets[a] - gram[a] @ w) / gram[a, a])

    `gram @ w` is taken for six variables at once, and corrected for the changes among those six.
    Past the last variable, that one is repeated, which changes nothing.
    """
    for _ in range(n_sweeps):
        for first in range(0, len(w), TILE_ROWS):
            a, b, c, d, e, f = rows = tile_rows(first, len(w))
            sa, sb, sc, sd, se, sf = product_tile(gram, rows, w, 0)
            da = _move(gram, targets, w, a, sa)
            db = _move(gram, targets, w, b, _corrected(sb, gram[b], rows, (da,)))
            dc = _move(gram, targets, w, c, _corrected(sc, gram[c], rows, (da, db)))
            dd = _move(gram, targets, w, d, _corrected(sd, gram[d], rows, (da, db, dc)))
            de = _move(gram, targets, w, e, _corrected(se, gram[e], rows, (da, db, dc, dd)))
            _move(gram, targets, w, f, _corrected(sf, gram[f], rows, (da, db, dc, dd, de)))


@inline
def _move(gram: NDArray, targets: NDArray, w: NDArray, a: int, product: Vector) -> Vector:
    """Update one variable, and return its change. With a zero row and target, there is none."""
    old, curvature = v.load(w, (a, 0), product), max(gram[np.uint64(a), np.uint64(a)], 1e-30)
    new = v.maximum(v.fma(v.load(targets, (a, 0), product) - product, 1 / curvature, old), 0.0)
    v.store(w, (a, 0), new)
    return new - old


@inline
def _corrected(
    product: Vector, gram_row: NDArray, rows: tuple[int, ...], changes: tuple[Vector, ...]
) -> Vector:
    for r in range(len(changes)):
        product = v.fma(gram_row[np.uint64(rows[r])], changes[r], product)
    return product


@parallel_kernel
def _solve_columns(
    start: int,
    stop: int,
    thread: int,
    gram: NDArray,
    padded_gram: NDArray,
    targets: NDArray,
    n_sweeps: int,
    with_newton: bool,
    tolerance: float,
    tiles: NDArray,
    newton_spaces: NDArray,
    vectors: NDArray,
    free_sets: tuple[NDArray, NDArray],
    order: NDArray,
    scales: NDArray,
    out: NDArray,
) -> None:
    k, like = len(gram), v.wide(gram)
    own_tiles, own_vectors = slot_of(tiles, thread), slot_of(vectors, thread)
    target_tile, tile = own_tiles[0], own_tiles[1]
    target, w, free = own_vectors[0], own_vectors[1][:k], free_set_in(free_sets, thread, k)
    for first in range(start, stop, v.lanes(like)):
        for a in range(k):
            v.store(target_tile, (a, 0), v.load_first(targets, (a, first), stop - first, like))
            v.store(tile, (a, 0), like)
        coordinate_descent(gram, target_tile, tile, n_sweeps)
        if with_newton:
            newton_step(gram, target_tile, tile, slot_of(newton_spaces, thread))
        for i in range(first, min(first + v.lanes(like), stop)):
            for a in range(k):
                target[a], w[a] = targets[a, i], tile[a, i - first]
            solve_active_set(padded_gram, target, w, tolerance, free)
            for a in range(k):
                out[i, order[a]] = w[a] * scales[a]
