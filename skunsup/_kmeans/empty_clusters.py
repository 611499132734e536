"""A cluster that has lost all its rows takes the row that is farthest from its own centre."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._kmeans.assignment import Bounds
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.sampling import points_at, row_keys
from skunsup._kmeans.sums import measure


class _Candidates(NamedTuple):
    """Far rows, each standing for all its copies."""

    square: NDArray  # The squared distance to its centre.
    key: NDArray  # Tells different rows at the same distance apart.
    mass: NDArray
    row: NDArray
    label: NDArray

    def farthest(self, n: int) -> "_Candidates":
        # Complex numbers sort by their real part first.
        _, first, copies = np.unique(
            self.square + 1j * self.key, return_index=True, return_inverse=True
        )
        merged = _Candidates(*(field[first] for field in self))._replace(
            mass=np.bincount(copies, self.mass)
        )
        return _Candidates(*(field[::-1][:n] for field in merged))


def relocate_empty_clusters(partition: Partition, empty: NDArray | None = None) -> bool:
    """Give far rows to these clusters, or to all empty ones, by changing the partition's means.

    Return whether any cluster got one.
    """
    if partition.is_full():
        return False
    empty = np.flatnonzero(partition.sums.n_rows == 0) if empty is None else empty
    if not len(empty):
        return False
    data, means, order = partition.data, partition.means, partition.centres.numbers[empty].argsort()
    direction = np.random.default_rng(0).standard_normal(data.rows.shape[1])
    rounding = data.rounding**2 if data.spherical else 0.0
    per_block = partition.bounds, data.weights, data.rows.starts()
    found = data.rows.collect(
        _far_rows, *per_block, partition.points, direction, rounding, len(empty)
    )
    far = _Candidates(*map(np.concatenate, zip(*found, strict=True))).farthest(len(empty))
    if not len(far.row):
        return False
    left, waiting = partition.mass.copy(), list(empty[order])
    for point, mass, old in zip(points_at(data.rows, far.row), far.mass, far.label, strict=True):
        if left[old] > mass * (1 + 1e-9):  # Else it is all that its own cluster has.
            left[old] -= mass
            means[old] += (means[old] - point) * (mass / left[old])
            means[waiting.pop(0)] = point
    # The sums' anchors may be left far behind.
    partition.needs_recount = len(waiting) < len(empty)
    return partition.needs_recount


def _far_rows(
    block: Block,
    bounds: Bounds,
    weights: NDArray,
    start: int,
    centres: NDArray,
    direction: NDArray,
    rounding: float,
    n: int,
) -> _Candidates:
    squares = np.zeros(block.shape[0])
    measure(block, bounds.labels, weights, centres, squares=squares)
    far = np.flatnonzero((squares > rounding) & (squares >= np.unique(squares)[-n:][0]))
    keys = row_keys(block, direction)[far]
    candidates = _Candidates(squares[far], keys, weights[far], start + far, bounds.labels[far])
    return candidates.farthest(n)
