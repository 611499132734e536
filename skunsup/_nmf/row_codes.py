"""Each row of a block, without its missing entries, as a problem for Newton's method."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, span
from skunsup._core.linalg.products import padded_zeros
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    lanes,
    wide,
)
from skunsup._nmf.active_set import Workspace, make_workspace
from skunsup._nmf.newton import Row, minimise
from skunsup._nmf.objective import KULLBACK_LEIBLER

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


def newton_codes(block: Block, model: Model) -> NDArray:
    k = model.Ht.shape[1]
    longest = np.diff(block.indptr).max() if isinstance(block, Csr) else block.shape[1]
    long, short = padded_zeros(k + 6, int(longest), float), padded_zeros(k + 7, k, float)
    indices = np.empty(k, np.uint64), np.empty(longest, np.uint64)
    row = Row._make([long[:k], *long[k:], *short[k:], short[:k], *indices])
    codes = np.zeros((block.shape[0], k))
    _code_rows(block, model, row, make_workspace(k), codes)
    return codes


@kernel
def _code_rows(X: Block, model: Model, row: Row, space: Workspace, codes: NDArray) -> None:
    for i in range(X.shape[0]):
        n, unit = _gather(X, i, model, row)
        if unit == 0:
            continue
        loss = minimise(row, n, model.beta, space)
        for a in range(codes.shape[1]):
            codes[i, a] = row.w[a] * unit
        if model.beta > 0 and n < X.shape[1]:
            _restrain(X, i, model, row, n, unit, loss, space, codes[i])


@inline
def _restrain(
    X: Block,
    i: int,
    model: Model,
    row: Row,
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
    minimise(row, n, beta, space)
    for j in row.missing[:n_missing]:
        excess = -level * model.typical[j]
        for a in range(k):
            excess += (code[a] / unit - 2 * row.w[a]) * model.Ht[j, a]
        if excess > 0:
            for a in range(k):
                code[a] = row.w[a] * unit
            return


@inline
def _gather(X: Block, i: int, model: Model, row: Row) -> Any:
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
def _pad(row: Row, n: int) -> None:
    for e in range(n, n + -n % lanes(wide(row.x))):
        row.x[e] = 0.0
        for a in range(len(row.atoms)):
            row.atoms[a, e] = 0.0
