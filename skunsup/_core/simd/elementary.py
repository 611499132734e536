"""exp, log and tanh of vectors, to a few units in the last place."""

import math

import numpy as np

from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import (
    Vector,
    exponent,
    floor,
    fma,
    is_single,
    maximum,
    minimum,
    power_of_two,
    splat,
    where,
)

_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(14)])
_ATANH_SERIES = 2 / np.arange(1.0, 23.0, 2.0)
# log(2) in two parts, the first so short that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


@inline
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """Return `scale` and `rest` such that exp(x) = scale * (1 + rest)."""
    n = floor(fma(x, 1.4426950408889634, 0.5))
    reduced = fma(n, -_LOG2_LOW, fma(n, -_LOG2_HIGH, x))
    terms = 7 if is_single(x) else 13
    series = splat(x, _EXP_SERIES[terms])
    for k in range(terms - 1, 0, -1):
        series = fma(series, reduced, _EXP_SERIES[k])
    return power_of_two(n), series * reduced


@inline
def exp(x: Vector) -> Vector:
    """Zero where the result would underflow. It saturates where it would overflow."""
    limit = 87.0 if is_single(x) else 708.0
    scale, rest = _exp_parts(minimum(maximum(x, -limit), limit))
    return where(x < -limit, 0.0, fma(scale, rest, scale))


@inline
def tanh(x: Vector) -> Vector:
    scale, rest = _exp_parts(minimum(maximum(x + x, -40.0), 40.0))
    exp_minus_one = fma(scale, rest, scale - 1.0)
    return exp_minus_one / (exp_minus_one + 2.0)


@inline
def log(x: Vector) -> Vector:
    """For positive normal x. Zero gives a finite number, so that 0 * log(0) is 0."""
    n = exponent(x * 1.4142135623730951)
    mantissa = x * power_of_two(-n)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    terms = 4 if is_single(x) else 10
    series = splat(x, _ATANH_SERIES[terms])
    for k in range(terms - 1, -1, -1):
        series = fma(series, ratio * ratio, _ATANH_SERIES[k])
    return fma(n, _LOG2_HIGH, fma(n, _LOG2_LOW, series * ratio))
