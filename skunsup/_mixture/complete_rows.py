"""The E-step and the M-step's sums in one pass, for rows with no missing value.

A batch of rows is held twice: in panels with a row in each lane, for the densities, and row by row,
for the moments. These take only the few components for which a row is not negligible.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import row_dot
from skunsup._core.linalg.products import (
    TILE_ROWS,
    accumulate,
    panel_width,
    product_tile,
    tile_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, Tasks
from skunsup._core.parallel.threads import scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import exp, log
from skunsup._core.simd.jit import inline, kernel
from skunsup._mixture.model import (
    LARGEST_SQUARE,
    LOG_2PI,
    NEGLIGIBLE,
    Gaussians,
    Outputs,
    Statistics,
)
from skunsup._mixture.partial_sums import plan_parts, sum_in_parts

_BATCH = 192  # Rows. Whole panels on every CPU.


class _Terms(NamedTuple):
    standard: NDArray  # The centre and the scale. They and the means are padded.
    means: NDArray
    log_norms: NDArray
    diagonal: NDArray  # P is its product with the matrices. Either may be empty.
    offsets: NDArray  # P mean


class _Scratch(NamedTuple):
    """Each array has a first axis of threads."""

    rows: NDArray  # Three tables: (z, 1), and for one component u and its weighted copy.
    panels: NDArray  # z
    densities: NDArray  # By panel and component. First the squared distances.
    per_row: NDArray  # Weights, labels, log densities, and 1 / the sum of `densities`.


def pass_over_complete(
    X: NDArray, weights: NDArray, gaussians: Gaussians, outputs: Outputs, height: int
) -> tuple[Statistics, bool]:
    """The statistics of the complete rows, and whether there are others. Empty weights are ones.

    `height` is the number of rows of a component's moments: 0, 2 or d + 1.
    """
    centre, scale, proportions, means, factors = gaussians
    (n_components, d), lanes = means.shape, panel_width(float)
    width = d + 1 + -(d + 1) % lanes
    n_matrices = 0 if gaussians.is_diagonal or d == 1 else len(factors)
    n_diagonal = n_components if n_matrices < n_components else 0
    padded, diagonal = np.zeros((2 + n_components, width)), np.empty((n_diagonal, d))
    terms = _Terms(padded[:2], padded[2:], np.empty(n_components), diagonal, np.empty(means.shape))
    factors = factors.reshape(len(factors), -1, d)
    _fill_terms(centre, scale, proportions, means, factors, terms)

    products = n_matrices * d * d // 2 + 2 * diagonal.size
    row_cost = 2 * MULTIPLY_ADD * (products + height * d) + SCALAR * (8 + d + 2 * n_components)
    tasks, n_parts = plan_parts(len(X), row_cost, n_components * height * (d + 1), multiple=16)
    space = _make_scratch(n_threads_for(tasks), width, n_components + -n_components % 32)
    totals = np.zeros((tasks.n_tasks, 2))
    arguments = tasks.size, X, weights, factors[:n_matrices], terms, space, outputs, totals

    def launch(some: Tasks, first: int, must_clear: bool, parts: NDArray) -> None:
        _pass(some, first, must_clear, parts, *arguments)

    moments = sum_in_parts(launch, tasks, n_parts, (n_components, height, width))
    log_likelihood, n_incomplete = map(sum, totals.T.tolist())
    return Statistics(log_likelihood, moments[:, :, : d + 1].copy()), n_incomplete > 0


@scratch
def _make_scratch(n_threads: int, width: int, most_components: int) -> _Scratch:
    lanes = panel_width(float)
    return _Scratch(
        empty_per_thread((n_threads, 3, _BATCH, width + 8), float),  # No power of 2, for the cache.
        empty_per_thread((n_threads, _BATCH // lanes, width, lanes), float),
        empty_per_thread((n_threads, _BATCH // lanes, most_components, lanes), float),
        empty_per_thread((n_threads, 4, _BATCH), float),
    )


@kernel
def _fill_terms(
    centre: NDArray,
    scale: NDArray,
    weights: NDArray,
    means: NDArray,
    factors: NDArray,
    terms: _Terms,
) -> None:
    """A diagonal factor has one row."""
    for k in range(len(means)):
        P, log_norm = factors[min(k, len(factors) - 1)], math.log(max(weights[k], 1e-300))
        for j in range(len(centre)):
            terms.standard[0, j], terms.standard[1, j] = centre[j], scale[j]
            terms.means[k, j] = means[k, j]
            root = P[min(j, len(P) - 1), j]
            log_norm += math.log(root) - LOG_2PI / 2
            terms.offsets[k, j] = row_dot(P, j, means[k]) if len(P) > 1 else root * means[k, j]
            if len(terms.diagonal):
                terms.diagonal[k, j] = 1.0 if len(P) > 1 else root
        terms.log_norms[k] = log_norm
    terms.standard[0, len(centre)], terms.standard[1, len(centre)] = -1, 1  # So a row is (z, 1).


@parallel_kernel
def _pass(
    start: int,
    stop: int,
    thread: int,
    first: int,
    must_clear: bool,
    parts: NDArray,
    size: int,
    X: NDArray,
    weights: NDArray,
    matrices: NDArray,
    terms: _Terms,
    space: _Scratch,
    outputs: Outputs,
    totals: NDArray,
) -> None:
    own, moments = slot_of(space, thread), parts[start // size]
    rows, per_row = own.rows, own.per_row
    if must_clear:
        _clear(moments, moments.shape[1])
    log_likelihood, n_incomplete, only_labels = 0.0, 0, len(outputs.labels) > 0
    for top in range(first + start, first + stop, _BATCH):
        n_rows = min(_BATCH, first + stop - top)
        n_panels = -(-n_rows // v.lanes(v.wide(rows)))
        panels, densities = own.panels[:n_panels], own.densities[:n_panels]
        n_incomplete += _standardise(
            X, weights, top, n_rows, terms.standard, rows[0], panels, per_row[0]
        )
        _clear(densities, len(moments))
        if len(matrices):
            _whiten(matrices, terms.offsets, panels, densities)
        if len(terms.diagonal):
            _diagonal_distances(terms.diagonal, terms.offsets, panels, densities)
        log_likelihood += _exponentiate(terms.log_norms, densities, per_row, only_labels)
        _write(densities, per_row, top, n_rows, outputs)
        for k in range(len(moments) if moments.size else 0):
            count = _gather(densities, per_row, k, terms.means, rows)
            if count and moments.shape[1] > 2:
                _add_outer_products(rows[2, :count], rows[1], moments[k])
            elif count:
                _add_squares(rows[2, :count], rows[1], moments[k])
    task = (first + start) // size
    totals[task, 0], totals[task, 1] = log_likelihood, n_incomplete


@inline
def _clear(tables: NDArray, n_rows: int) -> None:
    for t in range(len(tables)):
        for i in range(n_rows):
            for j in range(0, tables.shape[2], v.lanes(v.wide(tables))):
                v.store(tables, (t, i, j), v.wide(tables))


@inline
def _standardise(
    X: NDArray,
    given: NDArray,
    top: int,
    n_rows: int,
    standard: NDArray,
    rows: NDArray,
    panels: NDArray,
    weights: NDArray,
) -> int:
    """Incomplete rows, which it counts, and spare lanes get a weight of zero."""
    (_, d), side, n_incomplete = X.shape, v.lanes(rows), 0
    for r in range(n_rows):
        is_nan = 0
        for j in range(0, standard.shape[1], side):
            x = v.load_first(X, (top + r, j), d - j, rows)
            z = (x - v.load(standard, (0, j))) * v.load(standard, (1, j))
            v.store(rows, (r, j), z)
            is_nan |= v.bits(~(x == x))
        weights[r] = (given[top + r] if len(given) else 1.0) * (is_nan == 0)
        n_incomplete += is_nan != 0
    for r in range(n_rows, len(panels) * 2 * side):
        weights[r] = 0.0
    for r in range(0, n_rows, side):
        for j in range(0, d, side):
            square = v.load_transposed(rows, (r, j))
            v.store_rows(panels[r // (2 * side)], (j, r % (2 * side)), square)
    return n_incomplete


@inline
def _whiten(matrices: NDArray, offsets: NDArray, panels: NDArray, squares: NDArray) -> None:
    """Add |P z - P mean|^2 to `squares`. If the components share P, replace z by P z instead.

    A tile takes six rows of about one length from the triangles. The longest go first, so that no
    z is replaced before its last use.
    """
    n, d = len(matrices), matrices.shape[1]
    is_shared = n < len(offsets)
    for stop in range(n * d, 0, -TILE_ROWS):
        t = tile_rows(max(stop - TILE_ROWS, 0), stop)
        r0, r1, r2 = _row(t[0], n), _row(t[1], n), _row(t[2], n)
        r3, r4, r5 = _row(t[3], n), _row(t[4], n), _row(t[5], n)
        for p in range(len(panels)):
            panel = panels[p]
            s0 = s1 = s2 = s3 = s4 = s5 = v.wide(panel)
            for j in range(np.int64(r5[1]) + 1):
                z = v.load(panel, (j, 0), s0)
                s0 = v.fma(_at(matrices, r0, j), z, s0)
                s1 = v.fma(_at(matrices, r1, j), z, s1)
                s2 = v.fma(_at(matrices, r2, j), z, s2)
                s3 = v.fma(_at(matrices, r3, j), z, s3)
                s4 = v.fma(_at(matrices, r4, j), z, s4)
                s5 = v.fma(_at(matrices, r5, j), z, s5)
            sums, rows = (s0, s1, s2, s3, s4, s5), (r0, r1, r2, r3, r4, r5)
            for r in range(TILE_ROWS):
                (k, i), y = rows[r], sums[r]
                if is_shared:
                    v.store(panel, (i, 0), y)
                elif r < stop:
                    y -= offsets[k, i]
                    v.store(squares, (p, k, 0), v.fma(y, y, v.load(squares, (p, k, 0), y)))


@inline
def _row(number: int, n_matrices: int) -> tuple[np.uint64, np.uint64]:
    """Which matrix, and which row of it. Unsigned indices skip numba's wraparound."""
    return np.uint64(number) % np.uint64(n_matrices), np.uint64(number) // np.uint64(n_matrices)


@inline
def _at(matrices: NDArray, row: tuple[np.uint64, np.uint64], j: int) -> float:
    return matrices[row[0], row[1], np.uint64(j)]


@inline
def _diagonal_distances(
    factors: NDArray, offsets: NDArray, panels: NDArray, squares: NDArray
) -> None:
    for p in range(len(panels)):
        for k in range(0, len(factors), 2):  # In pairs, to wait for half as many sums.
            other = min(k + 1, len(factors) - 1)
            first = second = v.wide(panels)
            for j in range(factors.shape[1]):
                z = v.load(panels, (p, j, 0), first)
                x = v.fma(z, factors[k, j], -offsets[k, j])
                y = v.fma(z, factors[other, j], -offsets[other, j])
                first, second = v.fma(x, x, first), v.fma(y, y, second)
            v.store(squares, (p, k, 0), first)
            v.store(squares, (p, other, 0), second)


@inline
def _exponentiate(
    log_norms: NDArray, densities: NDArray, per_row: NDArray, only_labels: bool
) -> float:
    """Turn squared distances into densities over each row's largest. Return the log-likelihood."""
    log_likelihood = zeros = v.wide(densities)
    for p in range(len(densities)):
        largest, label, total, r = zeros - np.inf, zeros, zeros, p * v.lanes(zeros)
        for k in range(len(log_norms)):
            square = v.minimum(v.load(densities, (p, k, 0), zeros), LARGEST_SQUARE)
            logs = v.fma(square, -0.5, log_norms[k])
            label, largest = v.where(logs > largest, float(k), label), v.maximum(logs, largest)
            v.store(densities, (p, k, 0), logs)
        v.store(per_row, (1, r), label)
        if only_labels:
            continue
        for k in range(len(log_norms)):
            density = exp(v.load(densities, (p, k, 0), zeros) - largest)
            v.store(densities, (p, k, 0), density)
            total += density
        log_density = largest + log(total)
        log_likelihood = v.fma(v.load(per_row, (0, r), zeros), log_density, log_likelihood)
        v.store(per_row, (2, r), log_density)
        v.store(per_row, (3, r), 1.0 / total)
    return v.total(log_likelihood)


@inline
def _write(densities: NDArray, per_row: NDArray, top: int, n_rows: int, outputs: Outputs) -> None:
    labels, log_densities, responsibilities = outputs
    lanes = v.lanes(v.wide(densities))
    for r in range(min(n_rows, len(labels))):
        labels[top + r] = per_row[1, r]
    for r in range(min(n_rows, len(log_densities))):
        log_densities[top + r] = per_row[2, r]
    for r in range(min(n_rows, len(responsibilities))):
        for k in range(responsibilities.shape[1]):
            responsibilities[top + r, k] = densities[r // lanes, k, r % lanes] * per_row[3, r]


@inline
def _gather(densities: NDArray, per_row: NDArray, k: int, means: NDArray, rows: NDArray) -> int:
    """List u, plain and weighted, for the rows that matter to component k, and count them."""
    like, count = v.wide(densities), 0
    for p in range(len(densities)):
        top = p * v.lanes(like)
        is_present = v.load(per_row, (0, top), like) > 0.0
        lanes = v.bits(is_present & (v.load(densities, (p, k, 0), like) > NEGLIGIBLE))
        while lanes:
            lane = v.lowest_bit(lanes)
            lanes &= lanes - 1
            r = np.uint64(top + lane)
            weight = (
                densities[np.uint64(p), np.uint64(k), np.uint64(lane)]
                * per_row[0, r]
                * per_row[3, r]
            )
            for j in range(0, means.shape[1], v.lanes(like)):
                u = v.load(rows, (0, top + lane, j), like) - v.load(means, (k, j), like)
                v.store(rows, (1, count, j), u)
                v.store(rows, (2, count, j), u * weight)
            count += 1
    return count


@inline
def _add_outer_products(weighted: NDArray, plain: NDArray, out: NDArray) -> None:
    """Along the rows of `out`, which may be too large for any cache."""
    for i in range(0, len(out), TILE_ROWS):
        for j in range(0, min(i + TILE_ROWS, len(out)), v.lanes(v.wide(out))):
            sums = product_tile(weighted.T, tile_rows(i, len(out)), plain, j)
            for r in range(TILE_ROWS):
                if i + r < len(out):
                    accumulate(out, i + r, j, sums[r])


@inline
def _add_squares(weighted: NDArray, plain: NDArray, out: NDArray) -> None:
    for j in range(0, out.shape[1], v.lanes(v.wide(out))):
        squares = sums = v.wide(out)
        for r in range(len(weighted)):
            u = v.load(weighted, (r, j), sums)
            squares, sums = v.fma(u, v.load(plain, (r, j), sums), squares), sums + u
        accumulate(out, 0, j, squares)
        accumulate(out, 1, j, sums)
