"""The Frobenius loss, by hierarchical alternating least squares (Gillis and Glineur 2012).

With one factor fixed, the other is a non-negative least squares problem. HALS improves it one
component at a time:

    W[:, a] = max(0, W[:, a] + (X @ H.T - W @ H @ H.T)[:, a] / (H @ H.T)[a, a])
    H[a, :] = max(0, H[a, :] + (W.T @ X - W.T @ W @ H)[a, :] / (W.T @ W)[a, a])

An L1 penalty is taken from the product with X, and an L2 penalty added to the Gram diagonal.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.nnls import coordinate_descent, descent_tiles
from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, Tasks, plan
from skunsup._core.parallel.threads import allowed_threads, scratch
from skunsup._core.simd import vectors as v
from skunsup._nmf.divergence import imputed
from skunsup._nmf.objective import Objective, Penalty
from skunsup._nmf.products import column_products, gram, prefetch_lanes, row_products
from skunsup._nmf.solver import Estimate, Factor, Solver, Start

_N_SWEEPS = 5  # For each product with X, which is the dearer part.
_tiles = scratch(descent_tiles)


class Hals(Solver):
    """Missing entries are replaced by their predictions in each pass, which is EM."""

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        super().__init__(rows, start, objective, past)
        self.HHt = gram(self.H.extrapolated)

    def switch_to_float64(self) -> None:
        super().switch_to_float64()
        self.HHt = gram(self.H.extrapolated)

    def step(self, momentum: float, *, measure: bool) -> float:
        _, on_codes, on_components = self.objective
        H, has_missing = self.H.extrapolated, self.rows.value_range.has_missing

        WtX, WtW, constant = self.rows.update(
            _update_codes, self.Wt, self.columns, H, self.HHt, on_codes, has_missing, momentum
        )
        self.statistics = _with_ridge(WtW, on_components)
        if self.past is not None:
            WtX = WtX + self.past.statistics @ self.past.H
            self.statistics = self.statistics + self.past.statistics

        updated = np.empty_like(H)
        linear = update_factor(self.H, WtX, self.statistics, on_components.l1, momentum, updated)
        self.H, self.HHt = Factor(H, updated), gram(H)

        # 0.5 * |X - W H|^2 = 0.5 * |X|^2 - <W.T X, H> + 0.5 * <W.T W, H H.T>
        constant += 0.0 if has_missing else self.loss_scale
        return constant - linear + 0.5 * float(np.vdot(self.statistics, self.HHt))


def _update_codes(
    X: Block,
    Wt: Factor,
    columns: Csr | None,
    H: NDArray,
    HHt: NDArray,
    penalty: Penalty,
    has_missing: bool,
    momentum: float,
) -> tuple[NDArray, NDArray, float]:
    """Update a block's codes.

    Return `W.T @ X`, `W.T @ W`, and the codes' penalty plus, if X was imputed, 0.5 * |X|^2.
    """
    X, half_squares = imputed(X, Wt.extrapolated, H) if has_missing else (X, 0.0)
    update_factor(
        Wt, row_products(H, X), _with_ridge(HHt, penalty), penalty.l1, momentum, Wt.latest
    )
    codes = Wt.extrapolated
    return column_products(codes, X, columns), gram(codes), half_squares + penalty.of(codes)


def update_factor(
    F: Factor, products: NDArray, gram: NDArray, l1: float, momentum: float, out: NDArray
) -> float:
    """Improve `F.extrapolated` into `out`, which may be `F.latest`, and extrapolate it anew:

        F.extrapolated = max(0, out + momentum * (out - F.latest))

    Return its inner product with `products - l1`.
    """
    (k, n), dtype = out.shape, out.dtype
    tasks = _plan_sweeps(k, n, dtype)
    tiles, sums = _tiles(allowed_threads(), k, dtype), np.empty(tasks.n_tasks)
    problem = products, gram.astype(dtype, copy=False), l1
    _sweep(tasks, *problem, momentum, *F, out, tiles, sums, tasks.size)
    return float(sum(sums.tolist()))


@functools.lru_cache
def _plan_sweeps(k: int, n: int, dtype: np.dtype) -> Tasks:
    return plan(n, k * (3 * SCALAR + _N_SWEEPS * k * MULTIPLY_ADD), multiple=panel_width(dtype))


def _with_ridge(gram: NDArray, penalty: Penalty) -> NDArray:
    return gram + penalty.l2 * np.eye(len(gram)) if penalty.l2 else gram


@parallel_kernel
def _sweep(
    start: int,
    stop: int,
    thread: int,
    products: NDArray,
    gram: NDArray,
    l1: float,
    momentum: float,
    extrapolated: NDArray,
    latest: NDArray,
    out: NDArray,
    tiles: NDArray,
    sums: NDArray,
    task_size: int,
) -> None:
    targets, tile, like = slot_of(tiles, thread)[0], slot_of(tiles, thread)[1], v.wide(gram)
    total = v.convert(like, np.float64)
    for first in range(start, stop, v.lanes(like)):
        count = stop - first
        for a in range(len(tile)):
            at = a, first
            v.store(targets, (a, 0), v.load_first(products, at, count, total) - l1)
            v.store(tile, (a, 0), v.load_first(extrapolated, at, count, like))
            # The hardware does not prefetch so many rows.
            prefetch_lanes(latest, a, first, like)
            prefetch_lanes(out, a, first, like)
            prefetch_lanes(products, a, first + v.lanes(like), like)
            prefetch_lanes(extrapolated, a, first + v.lanes(like), like)
        coordinate_descent(gram, targets, tile, _N_SWEEPS)
        for a in range(len(tile)):
            at, new = (a, first), v.load(tile, (a, 0), like)
            change = new - v.load_first(latest, at, count, like)
            beyond = v.maximum(v.fma(change, momentum, new), 0.0)
            v.store_first(out, at, count, new)
            v.store_first(extrapolated, at, count, beyond)
            total += v.convert(beyond, total) * (v.load_first(products, at, count, total) - l1)
    sums[start // task_size] = v.total(total)
