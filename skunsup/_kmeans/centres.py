"""The centres, as the assignment kernel needs them: in a frame, in groups, and with odometers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core import vectors as v
from skunsup._core.distances import Frame, make_frame, squared_distance
from skunsup._core.jit import kernel
from skunsup._core.products import TILE_ROWS, aligned_zeros, panel_width
from skunsup._core.rows import Rows

ROUND_UP, ROUND_DOWN = np.float32(1 + 4e-7), np.float32(1 - 4e-7)  # Past a few float32 roundings.


class Centres(NamedTuple):
    """Consecutive centres form a group, and a row keeps one bound per group."""

    points: NDArray  # (K, n_features) float64
    norms: NDArray  # (K,) squared
    numbers: NDArray  # (K,) What the caller calls them. The lowest wins a tie.
    frame: Frame
    factors: NDArray  # -2 times the points in the frame; transposed for sparse rows
    framed_norms: NDArray  # (K,)
    group_size: int
    travelled: NDArray  # (K,) float32: the length of each centre's path so far, in the frame
    group_travelled: NDArray  # (n_groups,) float32: the same, for each step's fastest member


def arrange(
    points: NDArray, rows: Rows, radius: float, n_groups: int, dtype: DTypeLike = np.float32
) -> Centres:
    """Centres for these rows, whose values are within `radius`. Close ones share a group."""
    n_clusters, n_features = points.shape
    group_size = -(-n_clusters // (n_groups * TILE_ROWS)) * TILE_ROWS
    numbers = _spatial_order(points, np.arange(n_clusters), group_size)
    origin, scale = _frame_around(points, radius, rows.is_sparse)
    if 1e-30 < scale < 1e30:  # Then float32 rows enter the frame with no detour through float64.
        origin = origin.astype(rows.dtype)
    n_groups, width = -(-n_clusters // group_size), panel_width(dtype)
    padded = (n_groups - 1) * group_size + -(-group_size // width) * width
    centres = Centres(
        np.full(points.shape, np.nan),
        np.empty(n_clusters),
        numbers,
        Frame(origin, scale),
        aligned_zeros((n_features, padded) if rows.is_sparse else points.shape, dtype),
        np.empty(n_clusters, dtype),
        group_size,
        np.zeros(n_clusters, np.float32),
        np.zeros(n_groups, np.float32),
    )
    move(centres, np.asarray(points[numbers], np.float64, order="C"), rows.is_sparse)
    return centres


def fixed_centres(points: NDArray, rows: Rows, dtype: DTypeLike) -> Centres:
    """In one group, and in their order."""
    return arrange(points, rows, 0.0, 1, dtype)


def _frame_around(points: NDArray, radius: float, is_sparse: bool) -> Frame:
    """Its origin is a median, so that one far point does not take it away from all the others."""
    few = points[:: 1 + len(points) // 16]
    origin = np.zeros(points.shape[1]) if is_sparse else np.sort(few, axis=0)[len(few) // 2]
    return make_frame(origin, max(radius, np.abs(points).max()))


def _spatial_order(points: NDArray, members: NDArray, group_size: int) -> NDArray:
    """Halve the centres along a long axis until each part is one group."""
    if len(members) <= group_size:
        return members
    offsets = points[members] - points[members].mean(axis=0)
    offsets /= np.abs(offsets).max() or 1.0
    heights = offsets @ offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(2):
        heights = offsets @ (heights @ offsets)
    half = -(-len(members) // group_size) // 2 * group_size
    parts = np.split(members[np.argsort(heights)], [half])
    return np.concatenate([_spatial_order(points, part, group_size) for part in parts])


def move(centres: Centres, points: NDArray, is_sparse: bool) -> float:
    """Move the centres to `points`, and return the sum of their squared steps."""
    return _move(centres, points, centres.factors.T if is_sparse else centres.factors)


@kernel
def _move(centres: Centres, points: NDArray, factors: NDArray) -> float:
    (origin, scale), (n_clusters, n_features) = centres.frame, points.shape
    squares, like = 0.0, v.splat(points, 0.0)
    for group in range(len(centres.group_travelled)):
        first, longest = group * centres.group_size, 0.0
        for k in range(first, min(first + centres.group_size, n_clusters)):
            step = squared_distance(centres.points, k, points, k)
            if step > 0:  # The first placement is from NaN, and is no step.
                squares += step
                longest = max(longest, math.sqrt(step) * scale)
                centres.travelled[k] = (centres.travelled[k] + math.sqrt(step) * scale) * ROUND_UP
            norm = framed_norm = like
            for j in range(0, n_features, v.lanes(like)):
                x = v.load_first(points, (k, j), n_features - j)
                v.store_first(centres.points, (k, j), n_features - j, x)
                framed = (x - v.load_first(origin, j, n_features - j, like)) * scale
                norm, framed_norm = v.fma(x, x, norm), v.fma(framed, framed, framed_norm)
            centres.norms[k], centres.framed_norms[k] = v.total(norm), v.total(framed_norm)
        centres.group_travelled[group] = (centres.group_travelled[group] + longest) * ROUND_UP
    for start in range(0, n_features, 64):  # In pieces, as a transposed table has long strides.
        for k in range(n_clusters):
            for j in range(start, min(start + 64, n_features)):
                column = np.uint64(j)
                factors[k, column] = -2 * scale * (points[k, column] - origin[column])
    return squares
