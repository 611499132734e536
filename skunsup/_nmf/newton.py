"""The best code of each row under any beta-divergence, by Newton's method with bounds.

Each step minimises the quadratic model exactly over w >= 0, as in Kim, Carbonetto, Stephens and
Anitescu (2020). Multiplicative updates alone would need thousands of steps for the same digits.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.nnls_active_set import FreeSet, scratch_rows, solve_active_set
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    bits,
    fma,
    iota,
    lanes,
    load,
    maximum,
    splat,
    store,
    total,
    where,
    wide,
)
from skunsup._nmf.divergence import LEAST_PREDICTION, entry_loss, entry_power
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

_MOST_WARM_UPS, _MOST_STEPS, _MOST_HALVINGS = 7, 200, 30
TOLERANCE = 1e-9  # On the gain of the last step, as a share of the sum of y ** beta.
_LEAST_SHRINK = 0.02  # A prediction that fell further in one step would only double per step.

Triple = tuple[int, int, int]


class RowProblem(NamedTuple):
    """Minimise `loss(x, w @ H) + linear @ w + 0.5 * ridge @ w**2` over w >= 0.

    Arrays over the entries are padded, with zeros in `H` and `x`.
    """

    H: NDArray  # The components at the row's entries.
    x: NDArray
    descent: NDArray  # Minus the derivative of the loss in y, apart from the linear term.
    curvature: NDArray  # Its second derivative.
    y: NDArray  # The prediction at `w`.
    trial_y: NDArray
    missing: NDArray  # The columns that hold NaN.
    hessian: NDArray
    linear: NDArray
    ridge: NDArray
    w: NDArray
    trial: NDArray
    newton_point: NDArray  # The minimum of the quadratic model.
    gradient: NDArray
    target: NDArray  # The model is `0.5 * w @ hessian @ w - target @ w`.
    code: NDArray  # For the caller to keep a solution in.
    free: NDArray  # The components that take part in a step.


def problem_space(n_threads: int, k: int, n_entries: int) -> tuple[NDArray, NDArray]:
    """Each thread's two arrays for `problem_in`."""
    return scratch_rows(n_threads, k + 6, n_entries), scratch_rows(n_threads, k + 9, k)


@inline
def problem_in(by_entry: NDArray, by_component: NDArray, k: int) -> RowProblem:
    e, c = by_entry[k:], by_component[k:]
    entries = by_entry[:k], e[0], e[1], e[2], e[3], e[4], e[5].view(np.uint64)
    codes = by_component[:k], c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8].view(np.uint64)
    return RowProblem(*entries, *codes)


@kernel
def minimise(row: RowProblem, n: int, beta: float, free_set: FreeSet) -> float:
    """Leave the best code in `row.w`, and return the objective."""
    k, w, newton_point = len(row.H), row.w, row.newton_point
    _warm_up(row, n, beta)
    loss, length = math.inf, 0.0
    for _ in range(_MOST_STEPS):
        # The line search. Its first run only evaluates the start.
        for attempt in range(_MOST_HALVINGS):
            for a in range(k):
                row.trial[a] = (1 - length) * w[a] + length * newton_point[a]
            _predict(row, row.trial, row.trial_y, n)
            trial_loss, scale = _evaluate(row, n, beta)
            if trial_loss <= loss:
                break
            length *= 0.5 if attempt else 0.9
        else:
            break
        loss, length = trial_loss, 1.0
        for a in range(k):
            w[a] = row.trial[a]
        for e in range(n):
            row.y[e] = row.trial_y[e]

        _quadratic_model(row, n)
        solve_active_set(row.hessian, row.target, newton_point[:k], 1e-14, free_set)
        gain = 0.0
        for a in range(k):
            gain += row.gradient[a] * (w[a] - newton_point[a])
        if not gain > TOLERANCE * scale:
            for a in range(k):
                w[a] = newton_point[a] if abs(gain) <= TOLERANCE * scale else w[a]
            break
    return loss


@inline
def _warm_up(row: RowProblem, n: int, beta: float) -> None:
    """From equal codes, a few multiplicative updates towards the Kullback-Leibler fit."""
    k, like = len(row.H), wide(row.x)
    for e in range(n):  # The denominators are the sums of H. Kullback-Leibler has them in `linear`.
        row.descent[e], row.y[e] = 0.0 if beta == KULLBACK_LEIBLER else 1.0, 0.0
    for a in range(k):
        row.w[a], row.newton_point[a] = 1.0, 0.0
    _project(row.H, row.descent, n, row.target)
    for step in range(1 if beta == FROBENIUS else min(2 * k - 1, _MOST_WARM_UPS)):
        _predict(row, row.w, row.trial_y, n)
        for e in range(0, n, lanes(like)):
            y = maximum(load(row.trial_y, e, like), LEAST_PREDICTION)
            store(row.descent, e, load(row.x, e, like) / y)
        _project(row.H, row.descent, n, row.gradient)
        for a in range(k):
            ratio = row.gradient[a] / (row.target[a] + row.linear[a] + 1e-100)
            # Every other update goes three times as far, and the next corrects any overshoot.
            row.w[a] *= ratio * ratio * ratio if step % 2 else ratio


@inline
def _predict(row: RowProblem, w: NDArray, y: NDArray, n: int) -> None:
    like = wide(y)
    for e in range(0, n, lanes(like)):
        sums = like
        for a in range(len(row.H)):
            sums = fma(w[a], load(row.H, (a, e), like), sums)
        store(y, e, sums)


@inline
def _evaluate(row: RowProblem, n: int, beta: float) -> tuple[float, float]:
    """The objective at the trial, and its scale. This sets `descent` and `curvature`."""
    like = wide(row.x)
    losses = scales = like
    for e in range(0, n, lanes(like)):
        x, y = load(row.x, e, like), maximum(load(row.trial_y, e, like), LEAST_PREDICTION)
        if beta < FROBENIUS and bits((x > 0.0) & (y < load(row.y, e, like) * _LEAST_SHRINK)):
            return math.inf, 0.0
        ratio, power = x / y, where(iota(like) < n - e, entry_power(y, beta), 0.0)
        terms = entry_loss(x, y, ratio, power, beta)
        # Where the loss is concave, take a curvature that bounds the step.
        factor = maximum(fma(ratio, 2 - beta, beta - 1), 1.0 if beta > FROBENIUS else 0.0)
        store(row.curvature, e, factor * power / y)
        if beta == KULLBACK_LEIBLER:
            terms, slope = terms - y, ratio
        else:
            slope = fma(ratio, power, -power)
        store(row.descent, e, slope)
        losses += where(power > 0.0, terms, 0.0)
        scales = fma(power, y, scales)
    loss = total(losses)
    for a in range(len(row.H)):
        loss += (row.linear[a] + 0.5 * row.ridge[a] * row.trial[a]) * row.trial[a]
    return loss, total(scales)


@inline
def _quadratic_model(row: RowProblem, n: int) -> None:
    """The gradient, and the Hessian among the codes that are positive, or would rise from zero."""
    k, w, n_free = len(row.H), row.w, 0
    _project(row.H, row.descent, n, row.gradient)
    for a in range(k):
        row.gradient[a] = row.linear[a] + row.ridge[a] * w[a] - row.gradient[a]
        for b in range(k):
            row.hessian[a, b] = 0.0
        if w[a] > 0 or row.gradient[a] < 0:
            row.free[n_free] = a
            n_free += 1
        else:
            row.newton_point[a] = 0.0
    for first in range(0, n_free, 3):
        for second in range(0, min(first + 3, n_free), 3):
            _hessian_tile(row, n, _three(row, first, n_free), _three(row, second, n_free))
    for a in row.free[:n_free]:
        row.hessian[a, a] += row.ridge[a]
    for a in range(k):
        target = -row.gradient[a]
        for b in range(k):
            target += row.hessian[a, b] * w[b]
        row.target[a] = target


@inline
def _three(row: RowProblem, first: int, n_free: int) -> Triple:
    last = n_free - 1
    return row.free[first], row.free[min(first + 1, last)], row.free[min(first + 2, last)]


@inline
def _hessian_tile(row: RowProblem, n: int, left: Triple, right: Triple) -> None:
    """Nine entries of the Hessian, and their mirror images, from seven loads a step."""
    H = row.H
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = splat(H, 0.0)
    for e in range(0, n, lanes(H)):
        c = load(row.curvature, e)
        p, q, r = load(H, (right[0], e)), load(H, (right[1], e)), load(H, (right[2], e))
        a = c * load(H, (left[0], e))
        s0, s1, s2 = fma(a, p, s0), fma(a, q, s1), fma(a, r, s2)
        a = c * load(H, (left[1], e))
        s3, s4, s5 = fma(a, p, s3), fma(a, q, s4), fma(a, r, s5)
        a = c * load(H, (left[2], e))
        s6, s7, s8 = fma(a, p, s6), fma(a, q, s7), fma(a, r, s8)
    sums = s0, s1, s2, s3, s4, s5, s6, s7, s8
    for i in range(3):
        for j in range(3):
            row.hessian[left[i], right[j]] = row.hessian[right[j], left[i]] = total(sums[3 * i + j])


@inline
def _project(H: NDArray, v: NDArray, n: int, out: NDArray) -> None:
    """out = H @ v, four rows at a time."""
    last = len(H) - 1
    for a in range(0, len(H), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        sa = sb = sc = sd = wide(v)
        for e in range(0, n, lanes(sa)):
            x = load(v, e, sa)
            sa, sb = fma(load(H, (a, e), x), x, sa), fma(load(H, (b, e), x), x, sb)
            sc, sd = fma(load(H, (c, e), x), x, sc), fma(load(H, (d, e), x), x, sd)
        out[a], out[b], out[c], out[d] = total(sa), total(sb), total(sc), total(sd)
