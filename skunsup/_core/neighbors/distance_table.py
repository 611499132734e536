"""The distance from every row to every point of a screen."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.linalg.transposed_tiles import line_up, write_products
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.neighbors.screen import Screen, Workspace
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.simd import vectors as v


def write_distances(X: Block, screen: Screen, out: NDArray, unit: float = 1.0) -> float:
    """Fill `out`, of shape (n_rows, n_points) and with contiguous rows or columns, in this unit.

    A `precise` screen loses a few digits of X's type, and another keeps about three. Return the
    rows' sum of squares in the frame, which shows whether they need checking.
    """
    n_points = len(screen.points)
    tasks = s.plan_rows(X, n_points, cost=SCALAR * n_points / 2)
    workspaces = s.make_workspaces(X, screen, n_threads_for(tasks), n_points)
    totals = np.zeros(n_threads_for(tasks))
    _write_distances(tasks, X, screen, 1 / unit, workspaces, out, totals)
    return totals.sum()


@parallel_kernel
def _write_distances(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    screen: Screen,
    factor: float,
    workspaces: Workspace,
    out: NDArray,
    totals: NDArray,
) -> None:
    work, n_points = slot_of(workspaces, thread), len(screen.points)
    products, all_norms = work.tile.products, v.wide(work.tile.products)
    # Below this share of |x|^2 + |y|^2, too many digits have cancelled, and we measure directly.
    trusted, tiny = (2.0**-7, 1e-30) if v.is_single(products) else (2.0**-12, 1e-300)
    for top in range(start, stop, products.shape[1]):
        n_rows = line_up(work.tile, top, stop)
        norms, _ = s.fill_products(X, work.tile.rows[:n_rows], screen, 0, n_points, work)
        all_norms += v.where(v.iota(norms) < n_rows, norms, 0.0)
        for k in range(n_points):
            both = norms + screen.framed_norms[k]
            squares = v.load(products, (k, 0), norms) + both
            v.store(products, (k, 0), v.sqrt(squares) * (factor / screen.frame.scale))
            doubtful = v.bits(~(squares > v.fma(both, trusted, tiny))) & (1 << n_rows) - 1
            while doubtful:
                r = v.lowest_bit(doubtful)
                doubtful &= doubtful - 1
                squared = exact_square(X, top + r, screen.points, screen.norms, k)
                products[k, r] = math.sqrt(squared) * factor
        write_products(products, out, top, n_rows)
    totals[thread] += v.total(all_norms)
