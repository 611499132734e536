"""The distribution of each row's NaN entries under probabilistic PCA, given the other entries.

The precision matrix is (I - U U.T) / noise. With m for missing and o for observed, and
C = inv(I - U_m U_m.T), those entries have the mean C U_m U_o.T x_o and the covariance noise * C.
Where they outnumber the axes, Woodbury's identity gives C = I + U_m inv(I - U_m.T U_m) U_m.T.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, read_only, row_dot
from skunsup._core.linalg.products import TILE_ROWS, padded_zeros, product_tile, tile_rows
from skunsup._core.parallel.planner import MULTIPLY_ADD, steps_per_interrupt
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline, kernel
from skunsup._pca.gaussian import Gaussian

COMPLETION_CALLS = 10  # About how many steps in Python `complete` takes, for the planner.


class Completion(NamedTuple):
    rows: NDArray  # With each missing entry's expected value.
    log_density: NDArray  # Of each row's observed entries.
    variance: float  # The sum of the missing entries' variances.
    covariance_times: NDArray  # The sum of the rows' covariance matrices, times the probes.


class _Scratch(NamedTuple):
    holes: NDArray
    scores: NDArray  # U_o.T x_o
    part: NDArray  # U_m
    transposed: NDArray
    matrix: NDArray
    sides: NDArray  # What C multiplies: the probes' rows m, and last U_m U_o.T x_o.
    halfway: NDArray
    solved: NDArray


def complete(
    rows: NDArray, gaussian: Gaussian, probes: NDArray | None = None, counts: NDArray | None = None
) -> Completion:
    """`counts` weigh the rows in the sums."""
    (axes, variances, noise), (n_rows, n_features) = gaussian, rows.shape
    probes = read_only(np.empty((n_features, 0)) if probes is None else probes, float)
    counts = read_only(np.ones(n_rows) if counts is None else counts, float)
    U = read_only(axes.T * np.sqrt(1 - noise / variances), float)
    model, rows = (U, read_only(U.T), probes), np.array(rows, float, order="C")

    p, k, width = n_features, len(axes), probes.shape[1] + 1
    shapes = (p, k), (k, k), (k, k), (p, width), (k, width), (p, width)
    padded = (padded_zeros(height, length, float) for height, length in shapes)
    scratch = _Scratch(np.empty(p + 1, np.intp), np.empty(k), *padded)
    sizes, times = np.empty((n_rows, 3)), np.zeros(probes.shape)
    step = steps_per_interrupt(MULTIPLY_ADD * p * (k + 1) * (k + width))
    for first in range(0, n_rows, step):
        part = slice(first, first + step)
        _fill_rows(rows[part], counts[part], *model, scratch, sizes[part], times)
    n_holes, log_determinants, traces = sizes.T

    scores = rows @ axes.T
    residuals = scores @ axes
    residuals -= rows
    log_density = gaussian.log_density(scores, np.einsum("ij,ij->i", residuals, residuals))
    log_density += (n_holes * np.log(2 * np.pi * noise) + log_determinants) / 2
    return Completion(rows, log_density, noise * (counts @ traces), noise * times)


@kernel
def _fill_rows(
    rows: NDArray,
    counts: NDArray,
    U: NDArray,
    Ut: NDArray,
    probes: NDArray,
    scratch: _Scratch,
    sizes: NDArray,
    times: NDArray,
) -> None:
    """Write each row's means, and its C's side, log-determinant and trace. Add C @ probes."""
    holes, scores, part, transposed, matrix, sides, halfway, solved = scratch
    k, last = len(Ut), probes.shape[1]
    for i in range(len(rows)):
        n = _clear_holes(rows[i], holes)
        for b in range(k if n else 0):
            scores[b] = row_dot(Ut, b, rows[i])
        for a in range(n):
            _copy(U[holes[a]], part[a])
            _copy(probes[holes[a]], sides[a])
            sides[a, last] = row_dot(U, holes[a], scores)
        U_m, size = part[:n, :k], min(n, k)
        if n <= k:
            for a in range(n):
                for b in range(k):
                    transposed[b, a] = part[a, b]
            _multiply(U_m, transposed, size, matrix)
        else:
            _multiply(U_m.T, part, size, matrix)
        log_determinant, trace = _invert_complement(matrix, size)
        sizes[i, 0], sizes[i, 1], sizes[i, 2] = n, log_determinant, trace + n - size
        inverse = matrix[:size, :size]
        if n <= k:
            _multiply(inverse, sides, last + 1, solved)
        else:
            _multiply(U_m.T, sides, last + 1, solved)
            _multiply(inverse, solved, last + 1, halfway)
            _multiply(U_m, halfway, last + 1, solved)
            for a in range(n):
                add_row(sides, a, 1.0, solved[a])
        for a in range(n):
            rows[i, holes[a]] = solved[a, last]
            add_row(solved[:, :last], a, counts[i], times[holes[a]])


@inline
def _clear_holes(row: NDArray, holes: NDArray) -> int:
    """List the NaN entries and make them 0. Return their number."""
    n = 0
    for j in range(len(row)):  # Without a branch, which could not be predicted.
        holes[np.uint64(n)] = j
        n += np.isnan(row[j])
    for a in range(n):
        row[holes[a]] = 0
    return n


@inline
def _copy(source: NDArray, padded: NDArray) -> None:
    for j in range(0, len(source), v.lanes(source)):
        v.store(padded, j, v.load_first(source, j, len(source) - j))


@inline
def _multiply(A: NDArray, B: NDArray, n_columns: int, out: NDArray) -> None:
    """The first columns of A @ B. The rows of B and `out` are padded."""
    for top in range(0, len(A), TILE_ROWS):
        rows = tile_rows(top, len(A))
        for j in range(0, n_columns, v.lanes(v.wide(B))):
            tile = product_tile(A, rows, B, j)
            for r in range(TILE_ROWS):
                v.store(out, (rows[r], j), tile[r])


@inline
def _invert_complement(M: NDArray, size: int) -> tuple[float, float]:
    """Replace M by inv(I - M), by Gauss and Jordan. Return its log-determinant and its trace."""
    columns, log_determinant, trace = range(0, size, v.lanes(M)), 0.0, 0.0
    for i in range(size):
        for j in columns:
            v.store(
                M, (i, j), v.where(v.iota(M) == i - j, 1.0, v.splat(M, 0.0)) - v.load(M, (i, j))
            )
    for p in range(size):
        inverse = 1 / M[p, p]
        log_determinant += math.log(abs(inverse))
        for j in columns:  # With this pivot, the elimination leaves -M[i, p] * inverse in column p.
            v.store(
                M, (p, j), v.where(v.iota(M) == p - j, 1 + inverse, v.load(M, (p, j)) * inverse)
            )
        for i in range(size):
            factor = -M[i, p] if i != p else 0.0
            for j in columns:
                v.store(M, (i, j), v.fma(v.load(M, (p, j)), factor, v.load(M, (i, j))))
        M[p, p] = inverse
    for i in range(size):
        trace += M[i, i]
    return log_determinant, trace
