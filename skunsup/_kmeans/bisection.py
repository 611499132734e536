"""A few steps of 2-means within some clusters, all in the same passes over the rows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, row_dot
from skunsup._core.data.rows import PerBlock
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import plan
from skunsup._kmeans.exchange import Splits
from skunsup._kmeans.partition import Labelled
from skunsup._kmeans.sampling import dot_cost
from skunsup._kmeans.sums import ClusterSums, tally
from skunsup._kmeans.weighted_rows import WeightedRows

_N_STEPS = 4


def bisect(
    data: WeightedRows,
    labelled: PerBlock,
    chosen: NDArray,
    sums: ClusterSums,
    anchors: NDArray,
    rng: np.random.RandomState | np.random.Generator,
) -> Splits:
    """Split each cluster in the mask by a plane, normal . x = level, which starts at random.

    The `sums`, their `anchors` and the result have only those clusters.
    """
    slots = np.where(chosen, chosen.cumsum() - 1, -1)
    means, mass = sums.means(anchors, anchors), sums.mass
    normals = np.tile(rng.uniform(-1, 1, means.shape[1]), (len(mass), 1))
    levels = np.einsum("ij,ij->i", normals, means)
    for _ in range(_N_STEPS):
        planes = slots, normals, levels
        above = ClusterSums(data.rows.sum(_sum_above, labelled, data.weights, anchors, *planes))
        # The parts' means are mean + normal and mean - ratio * normal. The plane goes halfway.
        normals = above.means(anchors, means)
        normals -= means
        below = (mass - above.mass).clip(0) * (above.n_rows < sums.n_rows)
        ratio = above.mass / np.where(below > 0, below, np.inf)
        levels = np.einsum("ij,ij->i", normals, means)
        levels += np.einsum("ij,ij->i", normals, normals) * (1 - ratio) / 2
    normals *= 1 + ratio[:, None]
    return Splits(normals, np.array([above.mass, below]))


def _sum_above(
    block: Block, labelled: Labelled, weights: NDArray, anchors: NDArray, *planes: NDArray
) -> NDArray:
    sides = np.empty(block.shape[0], np.int32)
    _find_above(plan(len(sides), dot_cost(block)), block, labelled.labels, *planes, sides)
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
