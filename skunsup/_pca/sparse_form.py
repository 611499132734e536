"""A quadratic `Form` of sparse rows z = (x - mean) * weights, which are never formed.

With scores s = V z, the residual is |z - V.T s|^2 = |z|^2 + s.T (V V.T - 2 I) s.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, entry
from skunsup._core.linalg.matmul import write_sparse_row
from skunsup._core.linalg.products import TILE_ROWS, padded_zeros, product_tile, tile_rows
from skunsup._core.linalg.projection import origin_scores, weighted_transpose
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import sum_over_ranges
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._pca.kernels import Form

_CANCELLED = 1e-4  # A difference below this share of its terms has lost too many digits.


class SparseAxes(NamedTuple):
    """s = x @ matrix + offset"""

    matrix: NDArray
    offset: NDArray
    overlaps: NDArray  # V V.T - 2 I
    weights: NDArray
    centre: NDArray  # mean * weights
    centre_square: float


def sparse_axes(V: NDArray, mean: NDArray, weights: NDArray) -> SparseAxes:
    def gram_of_strip(a: int, b: int) -> NDArray:
        strip = V[:, a:b].astype(np.float64, copy=False)
        return strip @ strip.T

    cost, centre = len(V) * (STREAMED + MULTIPLY_ADD * len(V)), mean * weights
    strips = plan(len(mean), cost, overhead=PYTHON_CALL + STREAMED * len(V) ** 2)
    overlaps = sum_over_ranges(gram_of_strip, len(mean), strips.size) - 2 * np.eye(len(V))
    matrix, offset = weighted_transpose(V, weights), origin_scores(mean, weights, V)[None]
    return SparseAxes(matrix, offset, overlaps, weights, centre, centre @ centre)


def sparse_quadratic_form(X: Csr, axes: SparseAxes, form: Form) -> NDArray:
    """It is NaN where the residual cancels, and where an entry is NaN."""
    count, out = len(axes.overlaps), np.empty(X.shape[0])
    overlaps = padded_zeros(count, count, float)
    overlaps[:, :count] = axes.overlaps
    of_entries = len(X.data) / max(len(out), 1) * (2 * SCALAR + STREAMED * count)
    tasks = plan(len(out), of_entries + count * (SCALAR + MULTIPLY_ADD * count), multiple=TILE_ROWS)
    scratch = zeros_per_thread((n_threads_for(tasks), TILE_ROWS, overlaps.shape[1]), float)
    _measure_rows(tasks, X, axes._replace(overlaps=overlaps), form, scratch, out)
    return out


@parallel_kernel
def _measure_rows(
    start: int,
    stop: int,
    thread: int,
    X: Csr,
    axes: SparseAxes,
    form: Form,
    scratch: NDArray,
    out: NDArray,
) -> None:
    scores, count, zeros = slot_of(scratch, thread), len(axes.overlaps), v.wide(out)
    for first in range(start, stop, TILE_ROWS):
        n_rows = min(TILE_ROWS, stop - first)
        for r in range(n_rows):
            write_sparse_row(X, first + r, axes.matrix, (axes.offset[:0], axes.offset), scores, r)
            out[first + r] = 0
        for j in range(0, count if form.of_residual else 0, v.lanes(zeros)):
            turned = product_tile(scores[:, :count], tile_rows(0, n_rows), axes.overlaps, j)
            for r in range(n_rows):
                out[first + r] += v.total(turned[r] * v.load(scores, (r, j), zeros))
        for r in range(n_rows):
            along, (squares, size) = zeros, _squared_length(X, first + r, axes)
            squares += out[first + r]
            if form.of_residual and squares < _CANCELLED * size:
                squares = np.nan
            for j in range(0, count, v.lanes(zeros)):
                s = v.load(scores, (r, j), zeros)
                along = v.fma(s * s, v.load_first(form.of_scores, j, count - j, zeros), along)
            out[first + r] = v.total(along) + form.of_residual * squares + form.constant


@inline
def _squared_length(X: Csr, i: int, axes: SparseAxes) -> tuple[float, float]:
    """|z|^2, and the size of its terms."""
    size, cross = axes.centre_square, 0.0
    for position in range(X.indptr[i], X.indptr[i + 1]):
        j, value = entry(X, i, position)
        weighted = value * axes.weights[j]
        size, cross = size + weighted * weighted, cross + weighted * axes.centre[j]
    return size - 2 * cross, size
