"""One row's sparse code from the atoms' Gram matrix, by Goldfarb and Idnani's (1983) method.

The atom that correlates most with the residual enters the code. Its coefficient grows, and the
others follow so that their atoms' correlations stay at `alpha`, until its own has fallen to
`alpha` too. A coefficient that reaches zero on the way leaves. An atom that depends on the active
ones can only enter by pushing one out, so the active atoms are always independent.

With `alpha = 0` and a limit on the code's size, this is orthogonal matching pursuit.

The rows of `basis` are orthonormal combinations of the active atoms, so `basis.T @ basis` is the
inverse of their Gram matrix. Vectors may run past the last active atom, where `basis` is zero.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

_LANES = v.REGISTER_BYTES // 8
STRIDE = 4 * _LANES  # Rows of every table here are padded to a multiple of this.
N_VECTORS = 5  # Of scratch space, each with an entry for every active atom:
CODE, _SIGNS, _DIRECTION, _OVERLAPS, _COORDINATES = range(N_VECTORS)

_ROUNDING = 1e-13  # Of a correlation or a squared length, relative to the largest.
_STEPS_PER_ATOM = 50  # Far more than exact arithmetic needs. Rounding could make it cycle.


@inline
def solve_row(
    correlations: NDArray,
    gram: NDArray,
    alpha: float,
    positive: bool,
    n_nonzero: int,
    basis: NDArray,
    vectors: NDArray,
    active: NDArray,
) -> int:
    """Write the coefficients to `vectors[CODE]`, and their atoms to `active`.

    Return their number, which is at most `len(basis)`, and `n_nonzero` unless that is 0.
    """
    z, signs, direction = vectors[CODE], vectors[_SIGNS], vectors[_DIRECTION]
    size, noise, keeps_signs = int(np.intp(0)), 0.0, positive or alpha > 0
    for _ in range(_STEPS_PER_ATOM * len(basis)):
        atom, correlation = _most_correlated(correlations, gram, active, z, size, positive)
        noise = max(noise, _ROUNDING * abs(correlation))
        violation = abs(correlation) - alpha
        if not violation > noise or _contains(active, size, atom):
            break

        sign, entered, step = math.copysign(1.0, correlation), 0.0, 0.0
        while True:
            # A unit step lowers the atom's correlation by its squared distance from the others.
            distance = _regress(gram, atom, active, size, basis, vectors)
            is_independent = distance > _ROUNDING * gram[atom, atom] and size < len(basis)
            distance = max(distance, _ROUNDING * gram[atom, atom])
            step, leaving = violation / distance, -1
            if keeps_signs:
                step, leaving = _first_to_reach_zero(z, signs, size, direction, sign, step)
            if leaving < 0:
                break
            _move_coefficients(z, signs, size, direction, sign * step, keeps_signs)
            entered, violation = entered + step, max(violation - step * distance, 0.0)
            size -= 1
            z[leaving], signs[leaving], active[leaving] = z[size], signs[size], active[size]
            _shrink_basis(basis, size, leaving, direction)

        if not is_independent and entered == 0:  # The largest violation is only rounding error.
            break
        _move_coefficients(z, signs, size, direction, sign * step, keeps_signs)
        z[size], signs[size], active[size] = sign * (entered + step), sign, atom
        _grow_basis(basis, size, direction, distance)
        size += 1
        if size == n_nonzero:
            break
    return size


@inline
def _most_correlated(
    correlations: NDArray, gram: NDArray, active: NDArray, z: NDArray, size: int, positive: bool
) -> tuple[int, float]:
    """The first largest entry of `correlations - z @ gram[active]`: its atom and its value."""
    best = best_start = zeros = v.wide(v.wide(gram))
    for start in range(0, gram.shape[1], STRIDE):
        even, odd = v.load(correlations, start, zeros), zeros  # Two sums hide their latency.
        for pair in range(size >> 1):
            even = _subtract_atom(even, gram, active, z, 2 * pair, start)
            odd = _subtract_atom(odd, gram, active, z, 2 * pair + 1, start)
        if size & 1:
            even = _subtract_atom(even, gram, active, z, size - 1, start)
        values = even + odd
        better = (values if positive else abs(values)) > abs(best)
        best, best_start = v.where(better, values, best), v.where(better, start, best_start)
    largest = v.largest(abs(best))
    # Twice the index, plus one if the correlation is negative: one reduction finds both.
    tags = 2.0 * (best_start + v.iota(best)) + v.where(best < 0.0, v.splat(best, 1.0), 0.0)
    tag = int(v.smallest(v.where(abs(best) == largest, tags, 2.0 * gram.shape[1])))
    return tag >> 1, largest * (1 - 2 * (tag & 1))


@inline
def _subtract_atom(
    values: v.Vector, gram: NDArray, active: NDArray, z: NDArray, a: int, start: int
) -> v.Vector:
    place = np.uint64(a)
    return v.fma(v.load(gram, (active[place], start), values), -z[place], values)


@inline
def _contains(active: NDArray, size: int, atom: int) -> bool:
    found = 0
    for a in range(0, size, v.lanes(active)):
        found |= v.bits((v.load(active, a) == atom) & (v.iota(active) < size - a))
    return found != 0


@inline
def _regress(
    gram: NDArray, atom: int, active: NDArray, size: int, basis: NDArray, vectors: NDArray
) -> float:
    """Regress an atom on the active ones, into the direction. Return its squared residual."""
    overlaps, coordinates = vectors[_OVERLAPS], vectors[_COORDINATES]
    zeros, distance = v.splat(basis, 0.0), gram[atom, atom]
    for a in range(0, size, _LANES):
        v.store(overlaps, a, v.gather(gram[atom], v.load(active, a, v.convert(zeros, active))))
    for k in range(size):  # coordinates = basis @ overlaps
        sums = zeros
        for a in range(0, size, _LANES):
            sums = v.fma(v.load(basis, (k, a)), v.load(overlaps, a), sums)
        coordinates[k] = coordinate = v.total(sums)
        distance -= coordinate * coordinate
    v.store(vectors, (_DIRECTION, size & -_LANES), zeros)
    for a in range(0, size, _LANES):  # direction = coordinates @ basis
        sums = zeros
        for k in range(size):
            sums = v.fma(v.load(basis, (k, a)), coordinates[k], sums)
        v.store(vectors, (_DIRECTION, a), sums)
    return distance


@inline
def _first_to_reach_zero(
    z: NDArray, signs: NDArray, size: int, direction: NDArray, sign: float, step: float
) -> tuple[float, int]:
    """Shorten the step so that `z - sign * step * direction` keeps its signs.

    Return it, and the place of the coefficient that it takes to zero, or else -1.
    """
    leaving = -1
    for first in range(0, size, _LANES):
        falls = v.load(direction, first) * v.load(signs, first) * (sign * step)
        crossing = v.bits(falls > abs(v.load(z, first)))
        while crossing:
            a = first + v.lowest_bit(crossing)
            crossing &= crossing - 1
            if abs(direction[a]) * step > abs(z[a]):
                step, leaving = abs(z[a] / direction[a]), a
    return step, leaving


@inline
def _move_coefficients(
    z: NDArray, signs: NDArray, size: int, direction: NDArray, step: float, keeps_signs: bool
) -> None:
    for a in range(0, size, _LANES):
        moved = v.fma(v.load(direction, a), -step, v.load(z, a))
        # Under ties several reach zero at once, and rounding must not take them past it.
        v.store(z, a, abs(moved) * v.load(signs, a) if keeps_signs else moved)


@inline
def _grow_basis(basis: NDArray, size: int, direction: NDArray, distance: float) -> None:
    """Add the part of the entering atom that is orthogonal to the others."""
    if size % _LANES == 0:
        for k in range(size):
            v.store(basis, (k, size), v.splat(basis, 0.0))
    scale = 1 / math.sqrt(distance)
    for a in range(0, size + 1, _LANES):
        row = v.where(v.iota(basis) == size - a, scale, v.load(direction, a) * -scale)
        v.store(basis, (size, a), row)


@inline
def _shrink_basis(basis: NDArray, last: int, leaving: int, scratch: NDArray) -> None:
    """By a Householder reflection, only the last row uses the leaving atom, and is dropped.

    The last atom takes the place of the leaving one.
    """
    squares = 0.0
    for a in range(0, last + 1, _LANES):
        v.store(scratch, a, v.splat(scratch, 0.0))
    for k in range(last + 1):
        squares += basis[k, leaving] * basis[k, leaving]
        _add_multiple(scratch, last + 1, basis[k, leaving], basis[k])
    length = math.copysign(math.sqrt(squares), basis[last, leaving])
    _add_multiple(scratch, last + 1, length, basis[last])
    scale = -1 / (squares + length * basis[last, leaving])
    for k in range(last):
        _add_multiple(basis[k], last + 1, scale * basis[k, leaving], scratch)
    for k in range(last):
        basis[k, leaving] = basis[k, last]
        basis[k, last] = 0.0


@inline
def _add_multiple(out: NDArray, size: int, weight: float, x: NDArray) -> None:
    for a in range(0, size, _LANES):
        v.store(out, a, v.fma(v.load(x, a), weight, v.load(out, a)))
