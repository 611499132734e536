"""The centres, in groups, and the two kernels of Lloyd's update step."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._core.metrics.euclidean import Frame
from skunsup._core.neighbors.screen import frame_around, range_multiple
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.sums import MASS, N_ARRIVALS, N_ROWS, OFFSETS

_GROUP_SIZE = 30
_MOST_GROUPS = 64
ROUND_UP, ROUND_DOWN = np.float32(1 + 4e-7), np.float32(1 - 4e-7)  # Past a few float32 roundings.
_SKETCH = 16  # Dimensions in which the centres are grouped.


class Centres(NamedTuple):
    """Consecutive centres form a group, and a row keeps one lower bound for each group."""

    points: NDArray  # (K, n_features) float64
    numbers: NDArray  # (K,) The clusters' public labels. The lowest wins a tie.
    frame: Frame
    group_size: int
    # The cumulative drift, in float32 and in the frame: the length of each centre's path so far,
    # and then each group's sum of its members' longest steps.
    drift: NDArray

    @property
    def n_groups(self) -> int:
        return len(self.drift) - len(self.points)


class Update(NamedTuple):
    """Sums over the clusters, in which step = mean - centre."""

    shift: float  # step . step
    agreement: float  # step . (mean - earlier mean)
    n_arrivals: float
    n_empty: float


def group_centres(points: NDArray, rows: Rows, magnitude: float) -> Centres:
    """Centres for these rows, whose values are within the `magnitude`. Close ones share a group."""
    n_clusters, n_features = points.shape
    # More groups skip more work, but each costs four bytes a row.
    affordable = max(n_features // 2, 8) if rows.in_memory else 1 + n_features // 32
    # Each also costs a test, which is worth more centres the shorter the rows are.
    wanted = math.ceil(n_clusters / (_GROUP_SIZE + 40 // n_features))
    n_groups = min(wanted, affordable, _MOST_GROUPS)
    multiple = range_multiple(n_features, rows.is_sparse)
    group_size = math.ceil(n_clusters / (n_groups * multiple)) * multiple
    group_size = min(group_size, n_clusters)
    n_groups, numbers = math.ceil(n_clusters / group_size), np.arange(n_clusters)
    frame = frame_around(points, rows.dtype, rows.is_sparse, magnitude)
    if n_groups > 1:
        numbers = _spatial_order(_sketch(points), numbers, group_size)
        points = points[numbers]
    return Centres(points, numbers, frame, group_size, np.zeros(n_clusters + n_groups, np.float32))


def _sketch(points: NDArray) -> NDArray:
    """The points on roughly their leading principal axes, in a unit near their size."""
    offsets = points - points.mean(axis=0)
    offsets *= 1 / max(offsets.max(), -offsets.min(), 1e-300)
    if offsets.shape[1] <= 2 * _SKETCH:
        return offsets
    heights = offsets @ offsets[:: 1 + len(offsets) // _SKETCH].T
    return offsets @ np.linalg.qr(offsets.T @ heights)[0]


def _spatial_order(points: NDArray, members: NDArray, group_size: int) -> NDArray:
    """Halve the centres along a long axis until each part is one group."""
    if len(members) <= group_size:
        return members
    offsets = points[members]
    offsets -= offsets.mean(axis=0)
    heights = offsets @ offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(2):  # Power iteration.
        heights = offsets @ (heights @ offsets)
    half = math.ceil(len(members) / group_size) // 2 * group_size
    members = members[np.argsort(heights)]
    parts = members[:half], members[half:]
    return np.concatenate([_spatial_order(points, part, group_size) for part in parts])


@parallel_kernel
def update_means(
    start: int,
    stop: int,
    thread: int,
    sums: NDArray,
    kept: float,
    change: NDArray,
    anchors: NDArray,
    points: NDArray,
    earlier: NDArray,
    means: NDArray,
    reports: NDArray,
) -> None:
    """sums = kept * sums + change, and mean = anchor + offsets / mass, or the centre if empty.

    The `reports` are each cluster's terms of an `Update`.
    """
    for k in range(start, stop):
        for j in range(OFFSETS):
            sums[k, j] = kept * sums[k, j] + change[k, j]
        is_present, inverse = sums[k, N_ROWS] > 0 and sums[k, MASS] > 0, 1 / sums[k, MASS]
        shift = agreement = v.splat(means, 0.0)
        for j in range(0, means.shape[1], v.lanes(means)):
            at, left = (k, OFFSETS + j), means.shape[1] - j
            offset = v.fma(v.load(sums, at), kept, v.load(change, at))
            mean = centre = v.load_first(points, (k, j), left)
            if is_present:
                mean = v.fma(offset, inverse, v.load_first(anchors, (k, j), left))
            step, velocity = mean - centre, mean - v.load_first(earlier, (k, j), left)
            shift, agreement = v.fma(step, step, shift), v.fma(step, velocity, agreement)
            v.store(sums, at, offset)
            v.store_first(means, (k, j), left, mean)
        reports[0, k], reports[1, k] = v.total(shift), v.total(agreement)
        reports[2, k], reports[3, k] = change[k, N_ARRIVALS], sums[k, N_ROWS] == 0


@parallel_kernel
def move_centres(
    start: int,
    stop: int,
    thread: int,
    points: NDArray,
    targets: NDArray,
    earlier: NDArray,
    momentum: float,
    spherical: bool,
    is_single: bool,
    out: NDArray,
    squares: NDArray,
) -> None:
    """out = targets + momentum * (targets - earlier), as the centres will be published.

    That is, of unit length if `spherical`, and rounded to float32 if `is_single`, so that the
    labels are those of `predict`. `squares` receives each |out - points|^2, and each |out|^2.
    """
    for k in range(start, stop):
        scale = 1.0
        for is_last in range(1 - spherical, 2):  # A first pass finds the length.
            steps = norm = v.splat(points, 0.0)
            for j in range(0, points.shape[1], v.lanes(points)):
                left = points.shape[1] - j
                old, new = v.load_first(points, (k, j), left), v.load_first(targets, (k, j), left)
                if momentum:
                    new = v.fma(new - v.load_first(earlier, (k, j), left), momentum, new)
                new = new * scale if scale < np.inf else old  # Rows that cancel have no direction.
                if is_last:
                    new = v.convert(v.convert(new, np.float32), new) if is_single else new
                    v.store_first(out, (k, j), left, new)
                steps, norm = v.fma(new - old, new - old, steps), v.fma(new, new, norm)
            squares[0, k], squares[1, k] = v.total(steps), v.total(norm)
            scale = 1 / math.sqrt(squares[1, k])


@kernel
def add_drift(
    squares: NDArray, group_size: int, scale: float, share: float, drift: NDArray, rest: NDArray
) -> float:
    """Add a `share` of the steps, whose `squares` these are, and put the `rest` aside.

    Return the sum of the squares.
    """
    total = longest = 0.0
    for k in range(len(squares)):
        step, group = math.sqrt(squares[k]) * scale, len(squares) + k // group_size
        total, longest = total + squares[k], step if step > longest else longest
        drift[k] = (drift[k] + share * step) * ROUND_UP
        rest[k] += (1 - share) * step
        if k + 1 == len(squares) or (k + 1) % group_size == 0:
            drift[group] = (drift[group] + share * longest) * ROUND_UP
            rest[group] += (1 - share) * longest
            longest = 0.0
    return total
