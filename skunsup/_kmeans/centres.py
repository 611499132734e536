"""The centres, as the assignment kernel needs them: screened, grouped, and with an odometer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.distances import (
    Frame,
    Screen,
    make_frame,
    place_row,
    put_point,
    squared_distance,
)
from skunsup._core.jit import inline, kernel
from skunsup._core.products import aligned_zeros, panel_width
from skunsup._core.vectors import fma, lanes, load_first, splat, store_first, total

ROUND_UP, ROUND_DOWN = np.float32(1 + 4e-7), np.float32(1 - 4e-7)  # Past a few float32 roundings.


class Centres(NamedTuple):
    """Neighbouring centres share a group, and a row keeps one bound per group."""

    points: NDArray  # (K, n_features) float64
    norms: NDArray  # (K,) squared
    frame: Frame
    screen: Screen
    order: NDArray  # (K,) the centre in each slot of the screen
    group_panels: int
    group_of: NDArray  # (K,)
    travelled: NDArray  # (K,) float32: the length of each centre's path so far, in the frame
    group_travelled: NDArray  # (n_groups,) float32: the same, for each step's fastest member


def arrange(points: NDArray, *, radius: float, is_sparse: bool, max_groups: int) -> Centres:
    """Centres at `points`, for rows whose values are at most about `radius`."""
    (n_clusters, n_features), width = points.shape, panel_width(np.float32)
    n_panels = -(-n_clusters // width)
    group_panels = -(-n_panels // max_groups)
    order = _spatial_order(points, np.arange(n_clusters), group_panels * width)
    group_of = np.empty(n_clusters, np.intp)
    group_of[order] = np.arange(n_clusters) // (group_panels * width)
    centres = Centres(
        np.array(points, np.float64, order="C"),
        np.empty(n_clusters),
        frame_around(points, radius, is_sparse),
        Screen(
            aligned_zeros((n_panels, n_features, width), np.float32),
            np.full(n_panels * width, np.inf, np.float32),
        ),
        order,
        group_panels,
        group_of,
        np.zeros(n_clusters, np.float32),
        np.zeros(-(-n_panels // group_panels), np.float32),
    )
    move(centres, centres.points)
    return centres


def frame_around(points: NDArray, radius: float, is_sparse: bool) -> Frame:
    """Its origin is a median, so that one far point does not take it away from all the others."""
    few = points[:: 1 + len(points) // 32]
    origin = np.zeros(points.shape[1]) if is_sparse else np.sort(few, axis=0)[len(few) // 2]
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


def move(centres: Centres, points: NDArray) -> float:
    """Move the centres to `points`, and return the sum of their squared steps."""
    return _move(centres, points, np.empty((1, points.shape[1]), np.float32))


@kernel
def _move(centres: Centres, points: NDArray, scratch: NDArray) -> float:
    shift = longest = 0.0
    for slot in range(len(points)):
        k = centres.order[slot]
        squared_step = squared_distance(centres.points, k, points, k)
        shift += squared_step
        step = math.sqrt(squared_step) * centres.frame.scale
        if step > 0:
            centres.travelled[k] = (centres.travelled[k] + step) * ROUND_UP
        longest, group = max(longest, step), centres.group_of[k]
        if slot + 1 == len(points) or centres.group_of[centres.order[slot + 1]] != group:
            centres.group_travelled[group] = (centres.group_travelled[group] + longest) * ROUND_UP
            longest = 0.0
        if step > 0 or centres.screen.norms[slot] == np.inf:
            centres.norms[k] = _copy_row(points[k], centres.points[k])
            norm = place_row(points, k, centres.frame, scratch, 0)
            put_point(centres.screen, slot, scratch, 0, norm)
    return shift


@inline
def _copy_row(source: NDArray, target: NDArray) -> float:
    """Copy, and return the squared norm."""
    squares = splat(source, 0.0)
    for j in range(0, len(source), lanes(source)):
        values = load_first(source, j, len(source) - j)
        store_first(target, j, len(source) - j, values)
        squares = fma(values, values, squares)
    return total(squares)
