"""Any beta-divergence, by joint multiplicative updates (Marmin, Goulart and Févotte 2023).

With Y = W @ H, the gradient of the loss in Y is `positive - negative`. The classical updates are

    W *= ((negative @ H.T) / (positive @ H.T)) ** exponent
    H *= ((W.T @ negative) / (W.T @ positive)) ** exponent

Here both use the same Y, so an iteration predicts each entry once instead of twice. In return, the
W in the second line is a blend of the old codes and the new. Penalties add to the denominators.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, log
from skunsup._nmf.divergence import split_gradient
from skunsup._nmf.objective import KULLBACK_LEIBLER, Objective, Penalty
from skunsup._nmf.products import column_products, row_products
from skunsup._nmf.solver import Estimate, Factor, Solver, Start

_TINY = 1e-200  # It turns 0 / 0 into 0.


class Acceleration(NamedTuple):
    """What `rescale` adds to the plain update."""

    momentum: float
    # No entry falls below this share of the largest in its column, so that it can grow back.
    floor: float
    # Growth from the floor is so slow that it would pass for convergence (Chi and Kolda 2012). So
    # an entry that the update doubles is raised at once to this share.
    lift: float


class Multiplicative(Solver):
    steps_per_loss = 5  # The logarithms in the loss cost as much as a step.

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        # Below beta = 1, the faintest entries of X count as much as the loudest.
        self._floor, self._lift = (1e-6, 0.02) if objective.beta >= 1 else (1e-13, 0.0)
        Wt = rows.states().keep(_without_zeros, start.Wt, self._floor)
        super().__init__(rows, Start(Wt, _without_zeros(start.H, self._floor)), objective, past)

    def step(self, momentum: float, *, measure: bool) -> float:
        beta, on_codes, on_components = self.objective
        H, acceleration = self.H.extrapolated, self._acceleration(momentum)

        numerator, denominator, loss = self.rows.update(
            _update_codes, self.Wt, self.columns, H, beta, on_codes, acceleration, measure
        )
        loss += on_components.of(H) if measure else 0.0
        exponent = _exponent(beta, on_components)
        self.statistics = _penalised(denominator, H, on_components)
        if self.past is not None:
            shift = self.past.H / (H + np.float64(_TINY))
            numerator = numerator + self.past.statistics * shift ** (1 / exponent)
            self.statistics = self.statistics + self.past.statistics

        updated = np.empty_like(H)
        rescale(self.H, numerator, self.statistics, exponent, acceleration, updated)
        self.H = Factor(H, updated)
        return loss

    def _acceleration(self, momentum: float) -> Acceleration:
        if momentum == 0:  # A restart, which the lifts may have caused.
            self._lift /= 4
        return Acceleration(momentum, self._floor, self._lift * momentum)


def _update_codes(
    X: Block,
    Wt: Factor,
    columns: Csr | None,
    H: NDArray,
    beta: float,
    penalty: Penalty,
    acceleration: Acceleration,
    measure: bool,
) -> tuple[NDArray, NDArray, float]:
    """Update a block's codes. Return the numerator and denominator for H, and the earlier loss."""
    negative, positive, loss = split_gradient(X, Wt.extrapolated, H, beta, measure=measure)
    loss += penalty.of(Wt.extrapolated) if measure else 0.0

    def update_codes(denominator: NDArray) -> None:
        denominator, exponent = _penalised(denominator, old, penalty), _exponent(beta, penalty)
        rescale(Wt, row_products(H, negative), denominator, exponent, acceleration, Wt.latest)

    if beta == KULLBACK_LEIBLER:  # `positive` is all ones, so the blends are `old` and `new`.
        old = Wt.extrapolated
        numerator = column_products(old, negative, columns)
        update_codes(_row_sums(H))
        return numerator, _row_sums(Wt.latest), loss

    old = Wt.extrapolated.copy()
    update_codes(row_products(H, positive))
    upper, lower = _blends(old, Wt.latest, beta)
    return column_products(upper, negative, None), column_products(lower, positive, None), loss


def _blends(old: NDArray, new: NDArray, beta: float) -> tuple[NDArray, NDArray]:
    """The codes for the numerator and the denominator of H's update."""
    growth = np.divide(new, old, out=np.ones_like(old), where=new > 0)
    blend = old * growth ** (beta - 1)
    return blend if beta <= 2 else new, blend * growth if beta >= 1 else new


def _exponent(beta: float, penalty: Penalty) -> float:
    """The power of the ratio that surely lowers the objective (Tan and Févotte 2013)."""
    steepest = max(beta, 2 if penalty.l2 else 1)
    return 1 / (steepest - min(beta - 1, 1))


def _penalised(denominator: NDArray, F: NDArray, penalty: Penalty) -> NDArray:
    if penalty.l2:
        denominator = denominator + penalty.l2 * F
    return denominator + penalty.l1 if penalty.l1 else denominator


def _row_sums(F: NDArray) -> NDArray:
    return np.add.reduce(F, axis=1, keepdims=True).astype(np.float64, copy=False)


def _without_zeros(F: NDArray, floor: float) -> NDArray:
    """No multiplication would move a zero of the start."""
    largest = F.max(axis=0)
    return np.maximum(F, floor * np.where(largest > 0, largest, F.max() or 1))


def rescale(
    F: Factor,
    numerator: NDArray,
    denominator: NDArray,
    exponent: float,
    acceleration: Acceleration,
    out: NDArray,
) -> None:
    """Set `out`, which may be `F.latest`, and extrapolate anew, on the scale of logarithms:

        out = F.extrapolated * (numerator / denominator) ** exponent
        F.extrapolated = out * (out / F.latest) ** momentum

    `denominator` may be one column for all. `numerator` is overwritten.
    """
    tasks = plan(out.shape[1], 6 * len(out) * SCALAR, multiple=panel_width(np.float64))
    _rescale(tasks, numerator, denominator, exponent, *acceleration, *F, out)


@parallel_kernel
def _rescale(
    start: int,
    stop: int,
    thread: int,
    ratios: NDArray,
    denominator: NDArray,
    exponent: float,
    momentum: float,
    floor: float,
    lift: float,
    extrapolated: NDArray,
    latest: NDArray,
    out: NDArray,
) -> None:
    like = v.wide(ratios)
    for first in range(start, stop, v.lanes(like)):
        count, largest = stop - first, like
        for a in range(len(out)):
            at, divisor = (a, first), v.splat(like, denominator[a, 0])
            if denominator.shape[1] > 1:
                divisor = v.load_first(denominator, at, count, like)
            ratio = v.load_first(ratios, at, count, like) / (divisor + _TINY)
            if exponent != 1:
                ratio = v.where(ratio > 0.0, exp(log(ratio) * exponent), ratio)
            v.store_first(ratios, at, count, ratio)
            largest = v.maximum(ratio * v.load_first(extrapolated, at, count, like), largest)
        for a in range(len(out)):
            at = a, first
            ratio = v.load_first(ratios, at, count, like)
            old = v.load_first(latest, at, count, like)
            least = largest * v.maximum(v.minimum(ratio - 1.0, 1.0) * lift, floor)
            new = v.maximum(least, ratio * v.load_first(extrapolated, at, count, like))
            # This is (new / old) ** momentum to second order, and it is bounded.
            both, change = new + old + _TINY, (new - old) * momentum
            v.store_first(out, at, count, new)
            v.store_first(extrapolated, at, count, new * ((both + change) / (both - change)))
