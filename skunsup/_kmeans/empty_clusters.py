"""A cluster that has lost all its rows takes the row that is farthest from its own centre."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block, as_dense
from skunsup._kmeans.assignment import Bounds
from skunsup._kmeans.centres import Centres
from skunsup._kmeans.partition import Partition, row_squares
from skunsup._kmeans.sampling import row_keys


def relocated_means(partition: Partition, movable: NDArray | bool) -> tuple[NDArray, bool]:
    """The next centres, and whether any of the `movable` ones was relocated."""
    means = partition.means()
    if partition.is_full() or not len(
        empty := np.flatnonzero((partition.sums.n_rows == 0) & movable)
    ):
        return means, False
    empty = empty[np.argsort(partition.centres.numbers[empty])]
    rows, weights = partition.data[:2]
    direction = np.random.default_rng(0).standard_normal(rows.shape[1])
    per_block = partition.bounds, weights, partition.centres, rows.starts()
    found = rows.collect(_farthest_in_block, *per_block, direction, len(empty))
    _, masses, indices, labels = _farthest(
        len(empty), *map(np.concatenate, zip(*found, strict=True))
    )
    if not len(indices):
        return means, False
    left = partition.mass.copy()
    points = as_dense(rows.take(indices).whole())
    for new, point, mass, old in zip(empty, points, masses, labels, strict=False):
        means[new] = point
        if left[old] > mass * (1 + 1e-9):
            left[old] -= mass
            means[old] += (means[old] - point) * (mass / left[old])
    return means, True


def _farthest_in_block(
    block: Block,
    bounds: Bounds,
    weights: NDArray,
    centres: Centres,
    start: int,
    direction: NDArray,
    n: int,
) -> tuple[NDArray, ...]:
    squares = row_squares(block, bounds, weights, centres)
    far = np.flatnonzero((squares > 0) & (squares >= np.unique(squares)[-n:][0]))
    ranks = squares[far] + 1j * row_keys(block, direction)[far]
    return _farthest(n, ranks, weights[far], start + far, bounds.labels[far])


def _farthest(n: int, ranks: NDArray, masses: NDArray, *fields: NDArray) -> tuple[NDArray, ...]:
    """The n rows of highest rank, with copies merged. A rank is distance + 1j * key."""
    ranks, first, copies = np.unique(ranks, return_index=True, return_inverse=True)
    merged = ranks, np.bincount(copies, masses), *(field[first] for field in fields)
    return tuple(field[::-1][:n] for field in merged)
