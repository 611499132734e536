"""The centres, as the assignment kernel needs them: in a frame, in groups, and with odometers."""

import math
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import transpose_into
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import TILE_ROWS, panel_width
from skunsup._core.metrics.euclidean import Frame, make_frame
from skunsup._core.parallel.threads import parallel_map
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import kernel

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
    # In float32 and in the frame: the length of each centre's path so far, and then that of
    # each group's, which goes with its fastest member at every step.
    travelled: NDArray

    @property
    def n_groups(self) -> int:
        return len(self.travelled) - len(self.points)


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
        np.array(points[numbers] if n_groups > 1 else points, np.float64, order="C"),
        np.empty(n_clusters),
        numbers,
        Frame(origin, scale),
        aligned_zeros((n_features, padded) if rows.is_sparse else points.shape, dtype),
        np.empty(n_clusters, dtype),
        group_size,
        np.zeros(n_clusters + n_groups, np.float32),
    )
    move(centres, centres.points, rows.is_sparse)  # No step, but it fills in the norms and factors.
    return centres


def fixed_centres(points: NDArray, rows: Rows, dtype: DTypeLike) -> Centres:
    """In one group, and in their order."""
    return arrange(points, rows, 0.0, 1, dtype)


def _frame_around(points: NDArray, radius: float, is_sparse: bool) -> Frame:
    """About the point of median length, so that a far one does not take it away from the others."""
    if is_sparse:
        origin = np.zeros(points.shape[1])
    else:
        origin = points[np.einsum("ij,ij->i", points, points).argsort()[len(points) // 2]]
    return make_frame(origin, max(radius, points.max(), -points.min()))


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
    if not is_sparse:
        return _move(centres, points, centres.factors)
    columns = centres.factors[:, : len(points)]
    jobs = [
        partial(_move, centres, points, None),
        partial(transpose_into, points, -2 * centres.frame.scale, columns),
    ]
    return (parallel_map(call, jobs) if points.size > 2**17 else [job() for job in jobs])[0]


@kernel
def _move(centres: Centres, points: NDArray, factors: NDArray | None) -> float:
    (origin, scale), (n_clusters, n_features) = centres.frame, points.shape
    squares, longest, like = 0.0, 0.0, v.splat(points, 0.0)
    for k in range(n_clusters):
        steps = norm = framed_norm = like
        for j in range(0, n_features, v.lanes(like)):
            left = n_features - j
            x = v.load_first(points, (k, j), left)
            gap = x - v.load_first(centres.points, (k, j), left)
            framed = (x - v.load_first(origin, j, left, like)) * scale
            v.store_first(centres.points, (k, j), left, x)
            if factors is not None:
                v.store_first(factors, (k, j), left, framed * -2.0)
            steps, norm = v.fma(gap, gap, steps), v.fma(x, x, norm)
            framed_norm = v.fma(framed, framed, framed_norm)
        centres.norms[k], centres.framed_norms[k] = v.total(norm), v.total(framed_norm)
        step = math.sqrt(v.total(steps)) * scale
        if step > 0:
            squares, longest = squares + v.total(steps), step if step > longest else longest
            centres.travelled[k] = (centres.travelled[k] + step) * ROUND_UP
        if (k + 1) % centres.group_size == 0 or k + 1 == n_clusters:
            group = n_clusters + k // centres.group_size
            centres.travelled[group] = (centres.travelled[group] + longest) * ROUND_UP
            longest = 0.0
    return squares
