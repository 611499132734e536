"""Sparse codes from the atoms' Gram matrix, by Goldfarb and Idnani's (1983) active-set method.

The atom that correlates most with the residual enters the code. Its coefficient grows, and the
others follow so that their atoms' correlations stay at `alpha`, until its own has fallen to
`alpha` too. A coefficient that reaches zero on the way leaves. An atom that depends on the active
ones can only enter by pushing one out, so the active atoms are always independent.

With `alpha = 0` and a limit on the code's size, this is orthogonal matching pursuit.

The rows of `basis` are orthonormal combinations of the active atoms, so `basis.T @ basis` is the
inverse of their Gram matrix. Vectors may run past the last active atom, where `basis` is zero.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    REGISTER_BYTES,
    fma,
    iota,
    largest,
    load,
    smallest,
    splat,
    store,
    total,
    where,
    wide,
)

_LANES = REGISTER_BYTES // 8
STRIDE = 4 * _LANES  # Rows of every table here are padded with zeros to a multiple of this.

_ROUNDING = 1e-13  # Of a correlation or a squared length, relative to the largest.
_STEPS_PER_ATOM = 50  # Far more than exact arithmetic needs. Rounding could make it cycle.
_WORK_PER_CALL = 2**28  # Multiplications, after which Python gets to see a Ctrl-C.


@kernel
def write_codes(
    first: int,
    correlations: NDArray,
    gram: NDArray,
    alpha: float,
    positive: bool,
    max_size: int,
    basis: NDArray,
    scratch: NDArray,
    data: NDArray,
    indices: NDArray,
    indptr: NDArray,
    gains: NDArray,
) -> int:
    """Write the codes of some rows from `first` on, as CSR, and return the next row to code.

    No more than `len(basis)` atoms can be active. The output needs that much room for each row.
    `gains` starts at zero, and receives how far each code lowers its row's objective.
    """
    overlaps, shift = scratch[0], scratch[1]
    keeps_signs = positive or alpha > 0
    work = 0
    for i in range(first, len(correlations)):
        z, active = data[indptr[i] :], indices[indptr[i] :]
        size, noise = np.intp(0), 0.0
        for _ in range(_STEPS_PER_ATOM * len(basis)):
            atom, correlation = _most_correlated(correlations[i], gram, active, z, size, positive)
            work += (size + 1) * gram.shape[1]
            noise = max(noise, _ROUNDING * abs(correlation))
            excess = abs(correlation) - alpha
            if not excess > noise or _contains(active, size, atom):
                break

            sign, entered, step = math.copysign(1.0, correlation), 0.0, 0.0
            while True:
                novelty = _project(gram[atom], atom, active, size, basis, overlaps, shift)
                is_new = novelty > _ROUNDING * gram[atom, atom] and size < len(basis)
                novelty = max(novelty, _ROUNDING * gram[atom, atom])
                step, leaving = excess / novelty, -1
                for a in range(size if keeps_signs else 0):
                    if sign * shift[a] * math.copysign(step, z[a]) > abs(z[a]):
                        step, leaving = abs(z[a] / shift[a]), a
                if leaving < 0:
                    break
                _follow(z, size, shift, sign * step, keeps_signs)
                entered, excess = entered + step, max(excess - step * novelty, 0.0)
                size -= 1
                z[leaving], active[leaving] = z[size], active[size]
                _shrink_basis(basis, size, leaving, shift)

            if not is_new and entered == 0:  # Its excess, the largest, is only rounding error.
                break
            _follow(z, size, shift, sign * step, keeps_signs)
            z[size], active[size] = sign * (entered + step), atom
            _grow_basis(basis, size, shift, novelty)
            size += 1
            if size == max_size:
                break
        indptr[i + 1] = indptr[i] + size
        for a in range(size):
            gains[i] += 0.5 * (z[a] * correlations[i, active[a]] - alpha * abs(z[a]))
        if work > _WORK_PER_CALL:
            return i + 1
    return len(correlations)


@inline
def _most_correlated(
    correlations: NDArray, gram: NDArray, active: NDArray, z: NDArray, size: int, positive: bool
) -> Any:
    """The first of the atoms that correlate most with the residual, and that correlation."""
    best = best_start = wide(wide(gram))
    for start in range(0, gram.shape[1], STRIDE):
        values = load(correlations, start, best)
        for a in range(size):
            values = fma(load(gram, (active[a], start), best), -z[a], values)
        better = (values if positive else abs(values)) > abs(best)
        best, best_start = where(better, values, best), where(better, start, best_start)
    strength = largest(abs(best))
    # Twice the index, plus one if the correlation is negative: one reduction finds both.
    tags = 2.0 * (best_start + iota(best)) + where(best < 0.0, splat(best, 1.0), 0.0)
    tag = int(smallest(where(abs(best) == strength, tags, 2.0 * gram.shape[1])))
    return tag >> 1, strength * (1 - 2 * (tag & 1))


@inline
def _contains(active: NDArray, size: int, atom: int) -> bool:
    found = False
    for a in range(size):
        found |= active[a] == atom
    return found


@inline
def _project(
    gram_row: NDArray,
    atom: int,
    active: NDArray,
    size: int,
    basis: NDArray,
    overlaps: NDArray,
    shift: NDArray,
) -> float:
    """Regress an atom on the active ones, into `shift`. Return the squared length of the rest."""
    for a in range(size):
        overlaps[a] = gram_row[np.uint32(active[a])]
    _clear(shift, size + 1)
    novelty = gram_row[atom]
    for k in range(size):
        sums = splat(basis, 0.0)
        for a in range(0, size, _LANES):
            sums = fma(load(basis, (k, a)), load(overlaps, a), sums)
        along = total(sums)
        novelty -= along * along
        _add_multiple(shift, size, along, basis[k])
    return novelty


@inline
def _follow(z: NDArray, size: int, shift: NDArray, step: float, keeps_signs: bool) -> None:
    for a in range(size):
        moved = z[a] - step * shift[a]
        # Under ties, several reach zero at once. Those that stay must remember their side.
        z[a] = math.copysign(moved, z[a]) if keeps_signs else moved


@inline
def _grow_basis(basis: NDArray, size: int, shift: NDArray, novelty: float) -> None:
    """Add the part of the entering atom that is orthogonal to the others."""
    if size % _LANES == 0:
        for k in range(size):
            store(basis, (k, size), splat(basis, 0.0))
    scale = 1 / math.sqrt(novelty)
    for a in range(0, size + 1, _LANES):
        store(basis, (size, a), where(iota(basis) == size - a, scale, load(shift, a) * -scale))


@inline
def _shrink_basis(basis: NDArray, last: int, leaving: int, mirror: NDArray) -> None:
    """Reflect the basis so that only its last row uses the leaving atom, whose place goes to the
    last atom."""
    squares = 0.0
    _clear(mirror, last + 1)
    for k in range(last + 1):
        squares += basis[k, leaving] * basis[k, leaving]
        _add_multiple(mirror, last + 1, basis[k, leaving], basis[k])
    length = math.copysign(math.sqrt(squares), basis[last, leaving])
    _add_multiple(mirror, last + 1, length, basis[last])
    scale = -1 / (squares + length * basis[last, leaving])
    for k in range(last):
        _add_multiple(basis[k], last + 1, scale * basis[k, leaving], mirror)
    for k in range(last):
        basis[k, leaving] = basis[k, last]
        basis[k, last] = 0.0


@inline
def _clear(out: NDArray, size: int) -> None:
    for a in range(0, size, _LANES):
        store(out, a, splat(out, 0.0))


@inline
def _add_multiple(out: NDArray, size: int, weight: float, x: NDArray) -> None:
    for a in range(0, size, _LANES):
        store(out, a, fma(load(x, a), weight, load(out, a)))
