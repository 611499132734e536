"""A projected Newton step on non-negative least squares problems, one in each vector lane.

Where the zeros of w are those of the solution, the step ends at it. A single problem of a few
variables cannot fill a vector, so this is several times quicker than solving each alone.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._core.simd.uninitialised import aligned_empty

_LEAST_PIVOT = 1e-8  # Of its diagonal entry. A variable that depends on others stays as it is.


def newton_space(n_threads: int, k: int) -> NDArray:
    """Each thread's `space` for `newton_step`."""
    return aligned_empty((n_threads, k + 2, k, panel_width(np.float64)), np.float64)


@inline
def newton_step(gram: NDArray, targets: NDArray, w: NDArray, space: NDArray) -> None:
    """`w = max(0, w + inverse(gram) @ (targets - gram @ w))`, over the positive variables.

    `gram = L @ D @ L.T` is factorised a row at a time, with L below the diagonal of `space` and
    `L @ D` above it. For a variable that is held, the inverse of D is zero.
    """
    k, like = len(w), v.wide(w)
    inverse, step = space[k], space[k + 1]
    for a in range(k):
        descent, entry = v.load(targets, (a, 0), like), like
        for b in range(k):
            descent = v.fma(-gram[a, b], v.load(w, (b, 0), like), descent)
        for b in range(a + 1):
            entry = v.splat(like, gram[a, b])
            for c in range(b):
                entry -= v.load(space, (b, c, 0), like) * v.load(space, (c, a, 0), like)
            if b < a:
                lower = entry * v.load(inverse, (b, 0), like)
                v.store(space, (a, b, 0), lower)
                v.store(space, (b, a, 0), entry)
                descent -= lower * v.load(step, (b, 0), like)
        is_free = (v.load(w, (a, 0), like) > 0.0) & (entry > _LEAST_PIVOT * gram[a, a])
        v.store(inverse, (a, 0), v.where(is_free, 1.0 / entry, 0.0))
        v.store(step, (a, 0), descent)
    for a in range(k - 1, -1, -1):
        change = v.load(step, (a, 0), like) * v.load(inverse, (a, 0), like)
        for b in range(a + 1, k):
            change -= v.load(space, (b, a, 0), like) * v.load(step, (b, 0), like)
        v.store(step, (a, 0), change)
        v.store(w, (a, 0), v.maximum(v.load(w, (a, 0), like) + change, 0.0))
