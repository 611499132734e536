"""The same pass for rows with missing values, exactly (Ghahramani and Jordan 1994).

With A a component's precision, and u = z - mean split into its observed part o and missing part m,
u_m is normal with covariance C = inv(A_mm) and mean -C A_mo u_o. The density of u_o is that of the
filled row, times sqrt(det(2 pi C)). Each lane holds a component, so rows may come in any order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import SCALAR, STREAMED, Tasks
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, log
from skunsup._core.simd.jit import inline
from skunsup._mixture.model import (
    LARGEST_SQUARE,
    LOG_2PI,
    NEGLIGIBLE,
    Gaussians,
    Outputs,
    Statistics,
)
from skunsup._mixture.partial_sums import plan_parts, sum_in_parts


class _Terms(NamedTuple):
    """Components come in groups, along the first axis, with a group's along the last."""

    centre: NDArray
    scale: NDArray
    log_norms: NDArray
    means: NDArray
    precisions: NDArray  # A diagonal one has two rows: itself, and its log.
    is_diagonal: bool


class _Scratch(NamedTuple):
    """Each array has a first axis of threads."""

    columns: NDArray  # The missing ones, and then the observed ones. Both ascend.
    u: NDArray
    conditional: NDArray  # The lower triangle of -C, and a spare row.
    per_component: NDArray  # log(det(2 pi C)), and the densities.


def pass_over_incomplete(
    X: NDArray, weights: NDArray, gaussians: Gaussians, outputs: Outputs, height: int
) -> Statistics:
    centre, scale, _, means, factors = gaussians
    (n_components, d), is_diagonal = means.shape, gaussians.is_diagonal and height <= 2
    if is_diagonal:
        precisions = np.stack([factors**2, 2 * np.log(factors)], axis=1)
    elif gaussians.is_diagonal:
        precisions = factors[:, :, None] ** 2 * np.eye(d)
    else:
        precisions = np.broadcast_to(factors.swapaxes(1, 2) @ factors, (n_components, d, d))
    log_norms = _in_groups(gaussians.log_norms())
    log_norms.reshape(-1)[n_components:] = -np.inf
    terms = _Terms(centre, scale, log_norms, _in_groups(means), _in_groups(precisions), is_diagonal)

    (n_groups, lanes), depth = log_norms.shape, 2 if is_diagonal else d + 1
    entries = n_components * depth * (d + 1)
    tasks, n_parts = plan_parts(len(X), 40 * SCALAR + STREAMED * entries, entries * (height > 0), 1)
    n_threads, totals = n_threads_for(tasks), np.zeros(tasks.n_tasks)
    scratch = _Scratch(
        zeros_per_thread((n_threads, d), np.uint32),
        zeros_per_thread((n_threads, n_groups, d + 1, lanes), float),
        zeros_per_thread((n_threads, n_groups, depth, d, lanes), float),
        zeros_per_thread((n_threads, 2, n_groups, lanes), float),
    )

    def launch(some: Tasks, first: int, must_clear: bool, parts: NDArray) -> None:
        if must_clear:
            parts[: some.n_tasks] = 0
        _pass(some, first, tasks.size, X, weights, terms, scratch, outputs, parts, totals)

    moments = sum_in_parts(launch, tasks, n_parts, (n_groups, height, d + 1, lanes))
    grouped = np.moveaxis(moments, -1, 1)
    return Statistics(totals.sum(), np.concatenate(grouped)[:n_components])


def _in_groups(array: NDArray) -> NDArray:
    """Spare lanes repeat the first components."""
    lanes = panel_width(float) // 2
    numbers = np.arange(len(array) + -len(array) % lanes).reshape(-1, lanes) % len(array)
    return np.ascontiguousarray(np.moveaxis(array[numbers], 1, -1))


@parallel_kernel
def _pass(
    start: int,
    stop: int,
    thread: int,
    first: int,
    size: int,
    X: NDArray,
    weights: NDArray,
    terms: _Terms,
    scratch: _Scratch,
    outputs: Outputs,
    parts: NDArray,
    totals: NDArray,
) -> None:
    columns, all_u, conditional, per_component = slot_of(scratch, thread)
    log_dets, densities, moments = per_component[0], per_component[1], parts[start // size]
    n_missing, log_likelihood = 0, 0.0
    for i in range(first + start, first + stop):
        weight, n_before = weights[i] if len(weights) else 1.0, n_missing
        count, is_same = _sort_columns(X[i], columns, n_before)
        if count == 0:
            continue
        n_missing = count
        missing, observed = columns[:n_missing], columns[n_missing:]
        for g in range(len(densities)):
            A, u, C = terms.precisions[g], all_u[g], conditional[g]
            _deviate(X[i], terms, g, u)
            if terms.is_diagonal:
                square = _diagonal_square(A, missing, observed, u, log_dets[g])
            else:
                if not is_same:
                    _condition(A, missing, C, log_dets[g])
                square = _fill(A, missing, observed, C, u)
            logs = v.load(log_dets, (g, 0)) - v.minimum(square, LARGEST_SQUARE)
            v.store(densities, (g, 0), v.fma(logs, 0.5, v.load(terms.log_norms, (g, 0))))
        log_likelihood += weight * _normalise(densities, i, outputs)
        for g in range(len(densities) if moments.size and weight else 0):
            shares, u = v.load(densities, (g, 0)), all_u[g]
            if v.bits(shares > NEGLIGIBLE):
                shares = v.where(shares > NEGLIGIBLE, shares * weight, 0.0)
                if terms.is_diagonal:
                    _add_squares(shares, u, missing, terms.precisions[g], moments[g])
                else:
                    _add_products(shares, u, missing, conditional[g], moments[g])
    totals[(first + start) // size] = log_likelihood


@inline
def _sort_columns(x: NDArray, columns: NDArray, n_before: int) -> tuple[int, bool]:
    """Count the missing columns, and say if they are those of the last incomplete row."""
    count, is_same = 0, True
    for j in range(len(x)):
        if x[j] != x[j]:
            is_same &= columns[count] == j
            columns[count] = j
            count += 1
    position = count
    for j in range(len(x) if count else 0):
        if x[j] == x[j]:
            columns[position] = j
            position += 1
    return count, is_same and count == n_before


@inline
def _deviate(x: NDArray, terms: _Terms, g: int, u: NDArray) -> None:
    for j in range(len(x)):
        deviation = (x[j] - terms.centre[j]) * terms.scale[j] - v.load(terms.means, (g, j, 0))
        v.store(u, (j, 0), v.where(deviation == deviation, deviation, 0.0))
    v.store(u, (len(x), 0), v.splat(u, 1.0))


@inline
def _diagonal_square(
    A: NDArray, missing: NDArray, observed: NDArray, u: NDArray, log_det: NDArray
) -> v.Vector:
    square = logs = v.splat(u, 0.0)
    for j in observed:
        square = v.fma(v.load(A, (0, j, 0)) * v.load(u, (j, 0)), v.load(u, (j, 0)), square)
    for j in missing:
        logs += LOG_2PI - v.load(A, (1, j, 0))
    v.store(log_det, 0, logs)
    return square


@inline
def _condition(A: NDArray, missing: NDArray, C: NDArray, log_det: NDArray) -> None:
    """Sweep A_mm on each pivot in turn (Goodnight 1979), which leaves minus its inverse."""
    m, spare, logs = len(missing), len(C) - 1, v.splat(C, 0.0)
    for a in range(m):
        for b in range(a + 1):
            v.store(C, (a, b, 0), v.load(A, (missing[a], missing[b], 0)))
    for p in range(m):
        for a in range(m):
            v.store(C, (spare, a, 0), v.load(C, (max(a, p), min(a, p), 0)))
        inverse = 1.0 / v.load(C, (p, p, 0))
        logs += LOG_2PI + log(inverse)
        for a in range(m):
            ratio = v.load(C, (spare, a, 0)) * inverse
            for b in range(a + 1):
                v.store(C, (a, b, 0), v.load(C, (a, b, 0)) - ratio * v.load(C, (spare, b, 0)))
        for a in range(m):
            v.store(C, (max(a, p), min(a, p), 0), v.load(C, (spare, a, 0)) * inverse)
        v.store(C, (p, p, 0), -inverse)
    v.store(log_det, 0, logs)


@inline
def _fill(A: NDArray, missing: NDArray, observed: NDArray, C: NDArray, u: NDArray) -> v.Vector:
    """Put the conditional mean in u_m, and return u' A u = u_o' A_oo u_o + u_m' A_mo u_o."""
    square, spare = v.splat(u, 0.0), len(C) - 1
    for i in observed:
        own = v.load(u, (i, 0))
        square = v.fma(own, v.fma(v.load(A, (i, i, 0)), own, 2.0 * _dot(A[i], u, i)), square)
    for a in range(len(missing)):
        v.store(C, (spare, a, 0), _dot(A[missing[a]], u, len(A)))
    for a in range(len(missing)):
        mean = v.splat(u, 0.0)
        for b in range(len(missing)):
            mean = v.fma(v.load(C, (max(a, b), min(a, b), 0)), v.load(C, (spare, b, 0)), mean)
        v.store(u, (missing[a], 0), mean)
        square = v.fma(mean, v.load(C, (spare, a, 0)), square)
    return square


@inline
def _dot(x: NDArray, y: NDArray, n: int) -> v.Vector:
    """Of the first n rows, for each lane. Two sums wait half as long."""
    even = odd = v.splat(x, 0.0)
    for j in range(n):
        even, odd = odd, v.fma(v.load(x, (j, 0)), v.load(y, (j, 0)), even)
    return even + odd


@inline
def _normalise(densities: NDArray, i: int, outputs: Outputs) -> float:
    """Turn log densities into responsibilities, and return the log of their sum."""
    label, total = 0, v.splat(densities, 0.0)
    for k in range(densities.size):
        if densities.flat[k] > densities.flat[label]:
            label = k
    largest = densities.flat[label]
    for g in range(len(densities)):
        density = exp(v.load(densities, (g, 0)) - largest)
        v.store(densities, (g, 0), density)
        total += density
    for g in range(len(densities)):
        v.store(densities, (g, 0), v.load(densities, (g, 0)) / v.total(total))
    log_density = largest + np.log(v.total(total))
    labels, log_densities, responsibilities = outputs
    if len(labels):
        labels[i] = label
    if len(log_densities):
        log_densities[i] = log_density
    for k in range(responsibilities.shape[1] if len(responsibilities) else 0):
        responsibilities[i, k] = densities.flat[k]
    return log_density


@inline
def _add_squares(shares: v.Vector, u: NDArray, missing: NDArray, A: NDArray, out: NDArray) -> None:
    for j in range(len(u)):
        weighted = shares * v.load(u, (j, 0))
        _add(out, 0, j, weighted * v.load(u, (j, 0)))
        _add(out, 1, j, weighted)
    for j in missing:
        _add(out, 0, j, shares / v.load(A, (0, j, 0)))


@inline
def _add_products(shares: v.Vector, u: NDArray, missing: NDArray, C: NDArray, out: NDArray) -> None:
    for i in range(len(u)):
        weighted = shares * v.load(u, (i, 0))
        for j in range(i + 1):
            _add(out, i, j, weighted * v.load(u, (j, 0)))
    for a in range(len(missing)):
        for b in range(a + 1):
            _add(out, missing[a], missing[b], -shares * v.load(C, (a, b, 0)))


@inline
def _add(out: NDArray, i: int, j: int, x: v.Vector) -> None:
    v.store(out, (i, j, 0), v.load(out, (i, j, 0)) + x)
