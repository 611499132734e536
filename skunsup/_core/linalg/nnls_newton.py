"""Newton steps on small problems with bounds, one problem in each vector lane.

A single problem of a few variables cannot fill a vector, so this is several times quicker than
solving each alone.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.per_thread import empty_per_thread
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

LEAST_PIVOT = 1e-8  # Of its diagonal entry. A variable that depends on others stays as it is.


def newton_space(n_threads: int, k: int) -> NDArray:
    """Each thread's `space` for `solve_free`."""
    return empty_per_thread((n_threads, k + 2, k, panel_width(np.float64)), np.float64)


@inline
def newton_step(gram: NDArray, targets: NDArray, w: NDArray, space: NDArray) -> None:
    """`w = max(0, w + inverse(gram) @ (targets - gram @ w))`, over the positive variables.

    Where the zeros of w are those of the least-squares solution, the step ends at it.
    """
    k, like = len(w), v.wide(w)
    for a in range(k):
        descent = v.load(targets, (a, 0), like)
        for b in range(k):
            descent = v.fma(-gram[a, b], v.load(w, (b, 0), like), descent)
            v.store(space, (a, b, 0), v.splat(like, gram[a, b]))
        v.store(space, (k, a, 0), v.load(w, (a, 0), like))
        v.store(space, (k + 1, a, 0), descent)
    solve_free(space)
    for a in range(k):
        moved = v.load(w, (a, 0), like) + v.load(space, (k + 1, a, 0), like)
        v.store(w, (a, 0), v.maximum(moved, 0.0))


@inline
def solve_free(space: NDArray) -> None:
    """Overwrite `space[k + 1]` with `inverse(A) @ space[k + 1]`, where A is the symmetric matrix
    with the lower triangle of `space[:k]`. Variables whose `space[k]` is not positive get zero.

    `A = L @ D @ L.T` is factorised a row at a time, with L below the diagonal, `L @ D` above it,
    and the inverse of D in `space[k]`. The diagonal is left as it was.
    """
    k, like = space.shape[1], v.wide(space)
    for a in range(k):
        right, entry = v.load(space, (k + 1, a, 0), like), like
        for b in range(a + 1):
            entry = v.load(space, (a, b, 0), like)
            for c in range(b):
                entry -= v.load(space, (b, c, 0), like) * v.load(space, (c, a, 0), like)
            if b < a:
                lower = entry * v.load(space, (k, b, 0), like)
                v.store(space, (a, b, 0), lower)
                v.store(space, (b, a, 0), entry)
                right -= lower * v.load(space, (k + 1, b, 0), like)
        least = v.load(space, (a, a, 0), like) * LEAST_PIVOT
        is_free = (v.load(space, (k, a, 0), like) > 0.0) & (entry > least)
        v.store(space, (k, a, 0), v.where(is_free, 1.0 / entry, 0.0))
        v.store(space, (k + 1, a, 0), right)
    for a in range(k - 1, -1, -1):
        change = v.load(space, (k + 1, a, 0), like) * v.load(space, (k, a, 0), like)
        for b in range(a + 1, k):
            change -= v.load(space, (b, a, 0), like) * v.load(space, (k + 1, b, 0), like)
        v.store(space, (k + 1, a, 0), change)
