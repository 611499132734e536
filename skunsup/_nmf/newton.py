"""The best code of each row under any beta-divergence, by Newton's method with bounds.

Each step minimises the quadratic model exactly over w >= 0, as in Kim, Carbonetto, Stephens and
Anitescu (2020). Multiplicative updates alone would need thousands of steps for the same digits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block, Csr, entry, span
from skunsup._core.jit import inline, kernel
from skunsup._core.products import padded_zeros
from skunsup._core.vectors import (
    bits,
    fma,
    iota,
    lanes,
    load,
    maximum,
    store,
    total,
    where,
    wide,
)
from skunsup._nmf.active_set import Workspace, make_workspace, solve
from skunsup._nmf.divergence import LEAST_PREDICTION, entry_loss, entry_power
from skunsup._nmf.objective import FROBENIUS, KULLBACK_LEIBLER

_MOST_WARM_UPS, _MOST_STEPS, _MOST_HALVINGS = 7, 200, 30
TOLERANCE = 1e-9  # On what a step would gain, as a share of the sum of y ** beta. It is taken.
_DEEPEST_FALL = 0.02  # From further below its entry, a prediction would only double per step.
_MOST_TRUST = 0.1  # The weight of a guess at a missing entry, where an observed one has 1.


class Model(NamedTuple):
    """Components in float64, and each one's penalties."""

    Ht: NDArray
    sums: NDArray  # Of each component.
    reached: NDArray  # Whether any component is positive in a column. No code affects the others.
    typical: NDArray  # The shape of a typical row. It sums to 1.
    l1: NDArray
    l2: NDArray
    beta: float


class _Row(NamedTuple):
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


def newton_codes(block: Block, model: Model) -> NDArray:
    k = model.Ht.shape[1]
    longest = np.diff(block.indptr).max() if isinstance(block, Csr) else block.shape[1]
    long, short = padded_zeros(k + 6, int(longest), float), padded_zeros(k + 7, k, float)
    indices = np.empty(k, np.uint64), np.empty(longest, np.uint64)
    row = _Row._make([long[:k], *long[k:], *short[k:], short[:k], *indices])
    codes = np.zeros((block.shape[0], k))
    _code_rows(block, model, row, make_workspace(k), codes)
    return codes


@kernel
def _code_rows(X: Block, model: Model, row: _Row, space: Workspace, codes: NDArray) -> None:
    for i in range(X.shape[0]):
        n, unit = _gather(X, i, model, row)
        if unit == 0:
            continue
        loss = _minimise(row, n, model.beta, space)
        for a in range(codes.shape[1]):
            codes[i, a] = row.w[a] * unit
        if model.beta > 0 and n < X.shape[1]:
            _restrain(X, i, model, row, n, unit, loss, space, codes[i])


@inline
def _restrain(
    X: Block,
    i: int,
    model: Model,
    row: _Row,
    n: int,
    unit: float,
    loss: float,
    space: Workspace,
    code: NDArray,
) -> None:
    """Replace a code that fills a missing entry with a wild value.

    A component that lies almost wholly in missing entries can take a huge code to fit a little
    noise. So the row is solved again with a guess at each missing entry, which weighs as much as
    the row's noise is large beside it. If that more than halves a filled value, it is kept.
    """
    k, beta, n_missing = len(code), model.beta, 0
    mass, expected = 0.0, 1.0
    start, stop = span(X, i)
    for position in range(start, stop):
        j, value = entry(X, i, position)
        if value != value:
            row.missing[n_missing], expected = j, expected - model.typical[j]
            n_missing += 1
    if n_missing == 0 or not expected > 0 or not 0 < loss < math.inf:
        return
    for e in range(n):
        mass += row.x[e]
    level, noise = mass / expected, 2 * loss / (X.shape[1] - n_missing)
    for j in row.missing[:n_missing]:
        guess = level * model.typical[j]
        if guess > 0:
            # Scaling an entry and its prediction by s weighs their divergence by s ** beta.
            s = min(noise / guess**beta, _MOST_TRUST) ** (1 / beta)
            for a in range(k):
                row.atoms[a, n] = s * model.Ht[j, a]
                row.linear[a] += row.atoms[a, n] if beta == KULLBACK_LEIBLER else 0.0
            row.x[n] = s * guess
            n += 1
    _pad(row, n)
    _minimise(row, n, beta, space)
    for j in row.missing[:n_missing]:
        excess = -level * model.typical[j]
        for a in range(k):
            excess += (code[a] / unit - 2 * row.w[a]) * model.Ht[j, a]
        if excess > 0:
            for a in range(k):
                code[a] = row.w[a] * unit
            return


@inline
def _gather(X: Block, i: int, model: Model, row: _Row) -> Any:
    """Set up row i's problem in the unit of its largest entry. Return its length and that unit."""
    k, beta, n, unit = len(row.atoms), model.beta, 0, 0.0
    # Kullback-Leibler pushes alike on every entry. That is a linear term, so zeros are skipped.
    is_kl = beta == KULLBACK_LEIBLER
    for a in range(k):
        row.linear[a] = model.sums[a] if is_kl else 0.0
    start, stop = span(X, i)
    for position in range(start, stop):
        j, value = entry(X, i, position)
        if value != value:
            for a in range(k):
                row.linear[a] = max(row.linear[a] - model.Ht[j, a], 0.0)
        elif model.reached[j] and (value > 0 or not is_kl):
            for a in range(k):
                row.atoms[a, np.uint64(n)] = model.Ht[j, a]
            row.x[n], unit = value, max(unit, value)
            n += 1
    for e in range(n):
        row.x[e] /= unit
    _pad(row, n)
    for a in range(k):
        row.linear[a] += min(model.l1[a] * unit ** (1 - beta), 1e100) if model.l1[a] else 0.0
        row.ridge[a] = min(model.l2[a] * unit ** (2 - beta), 1e100) if model.l2[a] else 0.0
    return n, unit


@inline
def _pad(row: _Row, n: int) -> None:
    for e in range(n, n + -n % lanes(wide(row.x))):
        row.x[e] = 0.0
        for a in range(len(row.atoms)):
            row.atoms[a, e] = 0.0


@kernel
def _minimise(row: _Row, n: int, beta: float, space: Workspace) -> float:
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
def _warm_up(row: _Row, n: int, beta: float) -> None:
    """From equal codes, a few multiplicative updates towards the Kullback-Leibler fit."""
    k, like = len(row.atoms), wide(row.x)
    for e in range(n):
        row.scratch[e], row.y[e] = 0.0 if beta == KULLBACK_LEIBLER else 1.0, 0.0
    for a in range(k):
        row.w[a], row.goal[a], row.members[a] = 1.0, 0.0, a
    _project(row.atoms, row.members, row.scratch, n, k, row.target)
    for step in range(1 if beta == FROBENIUS else min(2 * k - 1, _MOST_WARM_UPS)):
        _predict(row, row.w, row.trial_y, n)
        for e in range(0, n, lanes(like)):
            y = maximum(load(row.trial_y, e, like), LEAST_PREDICTION)
            store(row.pull, e, load(row.x, e, like) / y)
        _project(row.atoms, row.members, row.pull, n, k, row.gradient)
        for a in range(k):
            ratio = row.gradient[a] / (row.target[a] + row.linear[a] + 1e-100)
            # Every other update goes three times as far, and the next mends any overshoot.
            row.w[a] *= ratio * ratio * ratio if step % 2 else ratio


@inline
def _predict(row: _Row, w: NDArray, y: NDArray, n: int) -> None:
    like = wide(y)
    for e in range(0, n, lanes(like)):
        sums = like
        for a in range(len(row.atoms)):
            sums = fma(w[a], load(row.atoms, (a, e), like), sums)
        store(y, e, sums)


@inline
def _evaluate(row: _Row, n: int, beta: float) -> Any:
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
def _quadratic_model(row: _Row, n: int) -> None:
    """The gradient, and the Hessian among the codes that are positive or pulled up."""
    k, w, like, n_members = len(row.atoms), row.w, wide(row.x), 0
    for a in range(k):
        row.members[a] = a
    _project(row.atoms, row.members, row.pull, n, k, row.gradient)
    for a in range(k):
        row.gradient[a] = row.linear[a] + row.ridge[a] * w[a] - row.gradient[a]
        for b in range(k):
            row.hessian[a, b] = 0.0
        if w[a] > 0 or row.gradient[a] < 0:
            row.members[n_members] = a
            n_members += 1
            for e in range(0, n, lanes(like)):
                store(row.scratch, e, load(row.atoms, (a, e), like) * load(row.curvature, e, like))
            _project(row.atoms, row.members, row.scratch, n, n_members, row.hessian[a])
            row.hessian[a, a] += row.ridge[a]
        else:
            row.goal[a] = 0.0
        for b in range(a):
            row.hessian[b, a] = row.hessian[a, b]
    for a in range(k):
        target = -row.gradient[a]
        for b in range(k):
            target += row.hessian[a, b] * w[b]
        row.target[a] = target


@inline
def _project(
    atoms: NDArray, members: NDArray, v: NDArray, n: int, n_members: int, out: NDArray
) -> None:
    """out = atoms @ v, for the first members, four at a time."""
    last = n_members - 1
    for first in range(0, n_members, 4):
        a, b = members[first], members[min(first + 1, last)]
        c, d = members[min(first + 2, last)], members[min(first + 3, last)]
        sa = sb = sc = sd = wide(v)
        for e in range(0, n, lanes(sa)):
            x = load(v, e, sa)
            sa, sb = fma(load(atoms, (a, e), x), x, sa), fma(load(atoms, (b, e), x), x, sb)
            sc, sd = fma(load(atoms, (c, e), x), x, sc), fma(load(atoms, (d, e), x), x, sd)
        out[a], out[b], out[c], out[d] = total(sa), total(sb), total(sc), total(sd)
