"""Sums of a few powers of |y|, from which all that is said of a source's distribution follows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import fma, lanes, load_first, splat, sqrt, total

# The shapes that a density may take. Past 4, one unusual new row would dominate a score.
POWERS = np.array([0.5, 1.0, 1.5, 2.0, 3.0, 4.0])


def power_sums(sources: NDArray) -> NDArray:
    """For each row of `sources` and each of `POWERS`, the sum of |y| ** power."""
    tasks = plan(sources.shape[1], len(sources) * SCALAR, overhead=len(sources) * 30 * SCALAR)
    parts = np.zeros((tasks.n_tasks, len(sources), len(POWERS)))
    _sum_powers(tasks, sources, tasks.size, parts)
    return parts.sum(axis=0)


@parallel_kernel
def _sum_powers(
    start: int, stop: int, thread: int, sources: NDArray, task_size: int, parts: NDArray
) -> None:
    for i in range(len(sources)):
        add_powers(sources, i, start, stop, parts[start // task_size, i])


@inline
def add_powers(Y: NDArray, i: int, start: int, stop: int, sums: NDArray) -> None:
    """Of Y[i, start:stop], in the precision of `sums`."""
    s0 = s1 = s2 = s3 = s4 = s5 = splat(sums, 0.0)
    for t in range(start, stop, lanes(s0)):
        size = abs(load_first(Y, (i, t), stop - t, s0))
        root, square = sqrt(size), size * size
        s0, s1, s2 = s0 + root, s1 + size, fma(size, root, s2)
        s3, s4, s5 = s3 + square, fma(size, square, s4), fma(square, square, s5)
    totals = total(s0), total(s1), total(s2), total(s3), total(s4), total(s5)
    for k in range(len(totals)):
        sums[k] += totals[k]
