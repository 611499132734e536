"""Sums over a row's neighbours, which are exact. In them w_ij = 1 / (1 + |y_i - y_j|**2)."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd import vectors as v
from skunsup._core.simd.elementary import log
from skunsup._core.simd.jit import inline

Place: TypeAlias = tuple[float, float, float]  # In a plane, the third is ignored.

_AHEAD = 512  # The scattered loads keep the processor from reading far enough ahead itself.


class Edges(NamedTuple):
    """Affinities as a CSR matrix, and the places of its columns."""

    indptr: NDArray
    indices: NDArray  # They go on for a vector's length past the last row.
    affinities: NDArray
    pairs: tuple[NDArray, ...]  # From `coordinate_pairs`.


def padded_places(embedding: NDArray) -> NDArray:
    """A float32 copy with 2 or 4 columns, so that one load brings two coordinates."""
    return np.pad(embedding.astype(np.float32, order="C"), ((0, 0), (0, embedding.shape[1] % 2)))


def coordinate_pairs(places: NDArray) -> tuple[NDArray, ...]:
    """Views of padded places. Their number tells a kernel the dimension as it compiles."""
    return tuple(places.view(np.complex64).T)


@inline
def place_of(edges: Edges, j: int) -> Place:
    return edges.pairs[0][j].real, edges.pairs[0][j].imag, edges.pairs[-1][j].real


@inline
def attraction(edges: Edges, i: int, place: Place) -> tuple[float, float, float, float]:
    """sum_j p_ij w_ij (y_i - y_j) along each axis, and then sum_j p_ij w_ij."""
    x = y = z = weight = v.splat(edges.affinities, 0.0)
    for position in range(edges.indptr[i], edges.indptr[i + 1], v.lanes(x)):
        v.prefetch(edges.indices, position + _AHEAD)
        v.prefetch(edges.affinities, position + _AHEAD)
        p, dx, dy, dz, inverse_w = _terms(edges, i, position, place)
        pw = p / inverse_w
        x, y, z, weight = v.fma(pw, dx, x), v.fma(pw, dy, y), v.fma(pw, dz, z), weight + pw
    return v.total(x), v.total(y), v.total(z), v.total(weight)


@inline
def divergence_part(edges: Edges, i: int, place: Place) -> float:
    """sum_j p_ij log(p_ij / w_ij)."""
    sums = v.splat(edges.affinities, 0.0)
    for position in range(edges.indptr[i], edges.indptr[i + 1], v.lanes(sums)):
        p, _, _, _, inverse_w = _terms(edges, i, position, place)
        sums = v.fma(p, log(p * inverse_w), sums)
    return v.total(sums)


@inline
def _terms(edges: Edges, i: int, position: int, place: Place) -> tuple[v.Vector, ...]:
    """For a vector of row i's entries: p_ij (zero past the end), y_i - y_j, and 1 / w_ij."""
    xs, ys = v.gather_pairs(edges.indices, position, edges.pairs[0])
    dx, dy, dz = place[0] - xs, place[1] - ys, v.splat(xs, 0.0)
    inverse_w = v.fma(dx, dx, v.fma(dy, dy, 1.0))
    if len(edges.pairs) == 2:
        dz = place[2] - v.gather_pairs(edges.indices, position, edges.pairs[-1])[0]
        inverse_w = v.fma(dz, dz, inverse_w)
    p = v.load_first(edges.affinities, position, edges.indptr[i + 1] - position)
    return p, dx, dy, dz, inverse_w
