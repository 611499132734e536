"""The best code of each row under any beta-divergence, by Newton's method with bounds.

Each step minimises the quadratic model exactly over w >= 0, as in Kim, Carbonetto, Stephens and
Anitescu (2020). Multiplicative updates alone would need thousands of steps for the same digits.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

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
from skunsup._nmf.active_set import Workspace, solve
from skunsup._nmf.divergence import LEAST_PREDICTION, entry_loss, entry_power
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

_MOST_WARM_UPS, _MOST_STEPS, _MOST_HALVINGS = 7, 200, 30
TOLERANCE = 1e-9  # On what a step would gain, as a share of the sum of y ** beta. It is taken.
_DEEPEST_FALL = 0.02  # From further below its entry, a prediction would only double per step.


class Row(NamedTuple):
    """One row's problem. Arrays over its entries are padded, with zeros in `atoms`."""

    atoms: NDArray  # The components at the entries.
    x: NDArray
    pull: NDArray  # Minus the slope of the loss in y, apart from the linear term.
    scratch: NDArray
    curvature: NDArray
    y: NDArray  # The prediction at `w`.
    trial_y: NDArray
    linear: NDArray  # The objective has `linear @ w + 0.5 * ridge @ w**2` beside the entries' loss.
    ridge: NDArray
    w: NDArray
    trial: NDArray
    goal: NDArray  # The minimum of the quadratic model.
    gradient: NDArray
    target: NDArray
    hessian: NDArray
    members: NDArray  # The components that take part in a step.
    missing: NDArray  # The columns that hold NaN.


@kernel
def minimise(row: Row, n: int, beta: float, space: Workspace) -> float:
    """Leave the best code in `row.w`, and return the objective."""
    k, w, goal = len(row.atoms), row.w, row.goal
    _warm_up(row, n, beta)
    loss, length = math.inf, 0.0
    for _ in range(_MOST_STEPS):
        # The line search. Its first run only evaluates the start.
        for attempt in range(_MOST_HALVINGS):
            for a in range(k):
                row.trial[a] = (1 - length) * w[a] + length * goal[a]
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
        solve(row.hessian, row.target, goal[:k], 1e-14, space)
        gain = 0.0
        for a in range(k):
            gain += row.gradient[a] * (w[a] - goal[a])
        if not gain > TOLERANCE * scale:
            for a in range(k):
                w[a] = goal[a] if abs(gain) <= TOLERANCE * scale else w[a]
            break
    return loss


@inline
def _warm_up(row: Row, n: int, beta: float) -> None:
    """From equal codes, a few multiplicative updates towards the Kullback-Leibler fit."""
    k, like = len(row.atoms), wide(row.x)
    for e in range(n):
        row.scratch[e], row.y[e] = 0.0 if beta == KULLBACK_LEIBLER else 1.0, 0.0
    for a in range(k):
        row.w[a], row.goal[a] = 1.0, 0.0
    _project(row.atoms, row.scratch, n, row.target)
    for step in range(1 if beta == FROBENIUS else min(2 * k - 1, _MOST_WARM_UPS)):
        _predict(row, row.w, row.trial_y, n)
        for e in range(0, n, lanes(like)):
            y = maximum(load(row.trial_y, e, like), LEAST_PREDICTION)
            store(row.pull, e, load(row.x, e, like) / y)
        _project(row.atoms, row.pull, n, row.gradient)
        for a in range(k):
            ratio = row.gradient[a] / (row.target[a] + row.linear[a] + 1e-100)
            # Every other update goes three times as far, and the next mends any overshoot.
            row.w[a] *= ratio * ratio * ratio if step % 2 else ratio


@inline
def _predict(row: Row, w: NDArray, y: NDArray, n: int) -> None:
    like = wide(y)
    for e in range(0, n, lanes(like)):
        sums = like
        for a in range(len(row.atoms)):
            sums = fma(w[a], load(row.atoms, (a, e), like), sums)
        store(y, e, sums)


@inline
def _evaluate(row: Row, n: int, beta: float) -> Any:
    """The objective at the trial, and its scale. This sets the entries' slopes and curvatures."""
    like = wide(row.x)
    losses = scales = like
    for e in range(0, n, lanes(like)):
        x, y = load(row.x, e, like), maximum(load(row.trial_y, e, like), LEAST_PREDICTION)
        if beta < FROBENIUS and bits((x > 0.0) & (y < load(row.y, e, like) * _DEEPEST_FALL)):
            return math.inf, 0.0
        ratio, power = x / y, where(iota(like) < n - e, entry_power(y, beta), 0.0)
        terms = entry_loss(x, y, ratio, power, beta)
        # Where the loss is concave, take a curvature that bounds the step.
        bend = maximum(fma(ratio, 2 - beta, beta - 1), 1.0 if beta > FROBENIUS else 0.0)
        store(row.curvature, e, bend * power / y)
        if beta == KULLBACK_LEIBLER:
            terms, slope = terms - y, ratio
        else:
            slope = fma(ratio, power, -power)
        store(row.pull, e, slope)
        losses += where(power > 0.0, terms, 0.0)
        scales = fma(power, y, scales)
    loss = total(losses)
    for a in range(len(row.atoms)):
        loss += (row.linear[a] + 0.5 * row.ridge[a] * row.trial[a]) * row.trial[a]
    return loss, total(scales)


@inline
def _quadratic_model(row: Row, n: int) -> None:
    """The gradient, and the Hessian among the codes that are positive or pulled up."""
    k, w, n_members = len(row.atoms), row.w, 0
    _project(row.atoms, row.pull, n, row.gradient)
    for a in range(k):
        row.gradient[a] = row.linear[a] + row.ridge[a] * w[a] - row.gradient[a]
        for b in range(k):
            row.hessian[a, b] = 0.0
        if w[a] > 0 or row.gradient[a] < 0:
            row.members[n_members] = a
            n_members += 1
        else:
            row.goal[a] = 0.0
    for first in range(0, n_members, 3):
        for second in range(0, min(first + 3, n_members), 3):
            _hessian_tile(row, n, _three(row, first, n_members), _three(row, second, n_members))
    for a in row.members[:n_members]:
        row.hessian[a, a] += row.ridge[a]
    for a in range(k):
        target = -row.gradient[a]
        for b in range(k):
            target += row.hessian[a, b] * w[b]
        row.target[a] = target


@inline
def _three(row: Row, first: int, n_members: int) -> Any:
    last = n_members - 1
    return row.members[first], row.members[min(first + 1, last)], row.members[min(first + 2, last)]


@inline
def _hessian_tile(row: Row, n: int, left: Any, right: Any) -> None:
    """Nine entries of the Hessian, and their mirror images, from seven loads a step."""
    atoms = row.atoms
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = splat(atoms, 0.0)
    for e in range(0, n, lanes(atoms)):
        c = load(row.curvature, e)
        p, q, r = load(atoms, (right[0], e)), load(atoms, (right[1], e)), load(atoms, (right[2], e))
        a = c * load(atoms, (left[0], e))
        s0, s1, s2 = fma(a, p, s0), fma(a, q, s1), fma(a, r, s2)
        a = c * load(atoms, (left[1], e))
        s3, s4, s5 = fma(a, p, s3), fma(a, q, s4), fma(a, r, s5)
        a = c * load(atoms, (left[2], e))
        s6, s7, s8 = fma(a, p, s6), fma(a, q, s7), fma(a, r, s8)
    sums = s0, s1, s2, s3, s4, s5, s6, s7, s8
    for i in range(3):
        for j in range(3):
            row.hessian[left[i], right[j]] = row.hessian[right[j], left[i]] = total(sums[3 * i + j])


@inline
def _project(atoms: NDArray, v: NDArray, n: int, out: NDArray) -> None:
    """out = atoms @ v, four rows at a time."""
    last = len(atoms) - 1
    for a in range(0, len(atoms), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        sa = sb = sc = sd = wide(v)
        for e in range(0, n, lanes(sa)):
            x = load(v, e, sa)
            sa, sb = fma(load(atoms, (a, e), x), x, sa), fma(load(atoms, (b, e), x), x, sb)
            sc, sd = fma(load(atoms, (c, e), x), x, sc), fma(load(atoms, (d, e), x), x, sd)
        out[a], out[b], out[c], out[d] = total(sa), total(sb), total(sc), total(sd)
