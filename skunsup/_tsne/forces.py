"""The two parts of the gradient, and the divergence that they lower.

With w_ij = 1 / (1 + |y_i - y_j|**2) and Z = sum_ij w_ij,

    dKL / dy_i = 4 * (sum_j p_ij w_ij (y_i - y_j)  -  sum_j w_ij**2 (y_i - y_j) / Z)
                      the attraction                  the repulsion
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._tsne.attraction import (
    Edges,
    attraction,
    coordinate_pairs,
    divergence_part,
    padded_places,
    place_of,
)
from skunsup._tsne.repulsion import make_queues, repulsion
from skunsup._tsne.tree import LEAF, Tree, build_tree, kd_order, leaf_area

LEAST_Z = 1e-6  # For each row. Its w of 1 with itself, which is taken off, can swamp all others.
_STALE = 3.0  # Leaves whose area has grown by this factor are sorted again, before they overlap.


class Forces:
    """The forces in a map. Its rows are renumbered, so that neighbours share a cache line.

    The caller moves `places` and the `tree` together. The `attraction` is by renumbered row, and
    the `repulsion` by the tree's slot.
    """

    def __init__(self, P: sparse.csr_array, embedding: NDArray) -> None:
        (n, self.n_components), order = embedding.shape, kd_order(embedding)
        self.numbers, self.places = _inverse(order), padded_places(embedding.take(order, axis=0))
        indptr = np.r_[0, np.diff(P.indptr)[order].cumsum(dtype=np.int64)]
        indices, affinities = np.empty(P.nnz + LEAF, np.int32), np.empty(P.nnz, np.float32)
        indices[P.nnz :], self.row_sums = 0, np.empty(n, np.float32)
        self.edges = Edges(indptr, indices, affinities, coordinate_pairs(self.places))
        self._tasks = plan(n, SCALAR * (P.nnz / n + 100), multiple=LEAF)
        given = P.indptr[order].astype(np.int64), P.indices.astype(np.int32, copy=False), P.data
        _renumber(self._tasks, *given, self.numbers, self.edges, self.row_sums)

        self._set_tree(np.arange(n))
        self.attraction = aligned_zeros((len(self.tree.axes), len(self.tree.order)), np.float32)
        self.repulsion = aligned_zeros(self.attraction.shape, np.float32)
        # Each task's part of Z, and of the divergence.
        self.w_sums, self._kl_parts = np.empty((2, self._tasks.n_tasks))
        self._queues = make_queues(self.tree, n_threads_for(self._tasks))

    @property
    def embedding(self) -> NDArray:
        return self.places.take(self.numbers, axis=0)[:, : self.n_components]

    @property
    def normaliser(self) -> float:
        return max(float(self.w_sums.sum()), LEAST_Z * len(self.places))

    def measure(self, with_divergence: bool = False) -> None:
        outputs = self.attraction, self.repulsion, self.w_sums, self._kl_parts
        size = self._tasks.size
        _measure(self._tasks, size, self.edges, self.tree, self._queues, with_divergence, *outputs)

    def divergence(self) -> float:
        """KL = sum_ij p_ij log(p_ij / w_ij) + log(Z) sum_ij p_ij."""
        self.measure(with_divergence=True)
        log_z = math.log(self.normaliser)
        return max(float(self._kl_parts.sum() + log_z * self.row_sums.sum(dtype=np.float64)), 0.0)

    def sort_if_stale(self) -> NDArray | None:
        """If it builds a new tree, return the old slot of each new one."""
        area = leaf_area(self.tree)
        self._least_area: float = min(self._least_area, area)
        if area <= _STALE * self._least_area:
            return None
        old_slots = _inverse(self.tree.order[: len(self.places)])
        self._set_tree(kd_order(self.places))
        return old_slots.take(self.tree.order)

    def _set_tree(self, order: NDArray) -> None:
        self.tree = build_tree(self.places, order, self.n_components)
        self._least_area = leaf_area(self.tree)


def _inverse(order: NDArray) -> NDArray:
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    return positions


@parallel_kernel
def _renumber(
    start: int,
    stop: int,
    thread: int,
    old_starts: NDArray,
    old_indices: NDArray,
    old_affinities: NDArray,
    numbers: NDArray,
    edges: Edges,
    row_sums: NDArray,
) -> None:
    for i in range(start, stop):
        total = 0.0
        for new in range(edges.indptr[i], edges.indptr[i + 1]):
            old = np.uint64(old_starts[i] + new - edges.indptr[i])
            edges.indices[np.uint64(new)] = numbers[np.uint32(old_indices[old])]
            edges.affinities[np.uint64(new)] = old_affinities[old]
            total += old_affinities[old]
        row_sums[i] = total


@parallel_kernel
def _measure(
    start: int,
    stop: int,
    thread: int,
    size: int,
    edges: Edges,
    tree: Tree,
    queues: NDArray,
    with_divergence: bool,
    attractions: NDArray,
    repulsions: NDArray,
    w_sums: NDArray,
    kl_parts: NDArray,
) -> None:
    axes, like, w_sum, kl_part = tree.axes, v.wide(repulsions), 0.0, 0.0
    for i in range(start, stop):
        sums = attraction(edges, i, place_of(edges, i))
        for axis in range(len(axes)):
            attractions[axis, i] = sums[axis]
        if with_divergence:
            kl_part += divergence_part(edges, i, place_of(edges, i))
    for slot in range(start, stop, LEAF):
        x, y, z = (
            v.load(axes[0], slot, like),
            v.load(axes[1], slot, like),
            v.load(axes[-1], slot, like),
        )
        vectors = repulsion(tree, x, y, z, slot_of(queues, thread))
        for axis in range(len(axes)):
            v.store(repulsions, (axis, slot), vectors[axis])
        w_sum += v.total(v.convert(v.where(v.iota(x) < stop - slot, vectors[3], 0.0), w_sums))
    w_sums[start // size], kl_parts[start // size] = w_sum - (stop - start), kl_part
