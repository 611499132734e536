"""A few steps of 2-means within some clusters, all in the same passes over the rows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, row_dot
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import plan
from skunsup._kmeans.assignment import Bounds
from skunsup._kmeans.exchange import Splits
from skunsup._kmeans.partition import Partition
from skunsup._kmeans.sampling import dot_cost
from skunsup._kmeans.sums import ClusterSums, tally

_N_STEPS = 4


def bisect(partition: Partition, chosen: NDArray, rng: np.random.RandomState) -> Splits:
    """Split each cluster in the mask by a plane, normal . x = level, which starts at random."""
    rows, weights, sums = partition.data.rows, partition.data.weights, partition.sums
    slots = np.where(chosen, chosen.cumsum() - 1, -1)
    means, anchors, mass = partition.means[chosen], partition.anchors[chosen], sums.mass[chosen]
    normals = np.tile(rng.uniform(-1, 1, means.shape[1]), (len(mass), 1))
    levels = np.einsum("ij,ij->i", normals, means)
    for _ in range(_N_STEPS):
        planes = slots, normals, levels
        above = ClusterSums(rows.sum(_sum_above, partition.bounds, weights, anchors, *planes))
        # The parts' means are mean + normal and mean - ratio * normal. The plane goes halfway.
        normals = above.means(anchors, means)
        normals -= means
        below = (mass - above.mass).clip(0) * (above.n_rows < sums.n_rows[chosen])
        ratio = above.mass / np.where(below > 0, below, np.inf)
        levels = np.einsum("ij,ij->i", normals, means)
        levels += np.einsum("ij,ij->i", normals, normals) * (1 - ratio) / 2
    splits = Splits(np.zeros(partition.means.shape), np.zeros((2, len(chosen))))
    splits.differences[chosen] = np.multiply(normals, 1 + ratio[:, None], out=normals)
    splits.masses[:, chosen] = above.mass, below
    return splits


def _sum_above(
    block: Block, bounds: Bounds, weights: NDArray, anchors: NDArray, *planes: NDArray
) -> NDArray:
    sides = np.empty(block.shape[0], np.int32)
    _find_above(plan(len(sides), dot_cost(block)), block, bounds.labels, *planes, sides)
    return tally(block, sides, weights, anchors)


@parallel_kernel
def _find_above(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    labels: NDArray,
    slots: NDArray,
    normals: NDArray,
    levels: NDArray,
    out: NDArray,
) -> None:
    """The slot of each row's cluster if the row is above its plane, and else -1."""
    for i in range(start, stop):
        k = slots[labels[i]]
        out[i] = -1 if k < 0 else k | -np.intp(row_dot(X, i, normals[k]) <= levels[k])
