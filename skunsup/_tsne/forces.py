"""The two parts of the gradient, and the divergence that they lower."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.parallel.threads import allowed_threads, parallel_ranges
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._tsne.attraction import attract, coordinate_pairs, padded_places
from skunsup._tsne.repulsion import repulsion
from skunsup._tsne.tree import LEAF, build_tree, kd_order, measure_tree

_STALE = 1.6  # Leaves that have grown by this much are sorted again, before they overlap.


class Forces:
    """A map whose `places` the caller moves. They are renumbered so that neighbours share a cache.

    After `measure`, the gradient is `4 * (pulls - pushes[:-1, slots] / normaliser)`, by axis.
    """

    least_area: float  # Of a typical leaf, since the tree was sorted.

    def __init__(self, P: sparse.csr_array, embedding: NDArray) -> None:
        self.n_components, order = embedding.shape[1], kd_order(embedding)
        self.numbers, P = _inverse(order), P[order]
        indices = np.zeros(P.nnz + LEAF, np.int32)
        for start in range(0, P.nnz, 2**20):  # All at once, NumPy would widen them to 64 bits.
            part = P.indices[start : start + 2**20]
            indices[start : start + len(part)] = self.numbers.take(part)
        self.P = P.indptr.astype(np.int64), indices, P.data
        self.places = padded_places(embedding[order])
        self.pairs = coordinate_pairs(self.places)
        self._sort()
        self.pulls = np.zeros((len(self.tree.axes), len(order)), np.float32)
        self.pushes = aligned_zeros((len(self.tree.axes) + 1, len(self.tree.order)), np.float32)

    @property
    def embedding(self) -> NDArray:
        return self.places[self.numbers, : self.n_components]

    def measure(self) -> None:
        def both(start: int, stop: int) -> None:
            attract(*self.P, self.pairs, start, stop, self.pulls)
            repulsion(self.tree, self.tree.axes, start, stop, self.pushes)

        leaf_area = measure_tree(self.places, *self.tree)
        self.least_area = min(self.least_area, leaf_area)
        if leaf_area > _STALE * self.least_area:
            self._sort()
        n = len(self.places)
        parallel_ranges(both, n, _task_size(n))
        # Each place meets itself too, with a weight of 1 that can swamp the others in float32.
        self.normaliser = max(self.pushes[-1, :n].sum(dtype=np.float64) - n, 1e-6 * n)

    def divergence(self) -> float:
        indptr, indices, affinities = self.P

        def part(start: int, stop: int) -> float:
            entries, counts = slice(indptr[start], indptr[stop]), np.diff(indptr[start : stop + 1])
            gaps = self.places[start:stop].repeat(counts, 0) - self.places.take(indices[entries], 0)
            p, spread = affinities[entries], sum((gap * gap for gap in gaps.T), 1)
            return np.sum(p * np.log(p * spread * np.float32(self.normaliser)), dtype=np.float64)

        self.measure()
        return max(float(sum(parallel_ranges(part, len(self.places), 1024))), 0.0)

    def _sort(self) -> None:
        self.tree = build_tree(kd_order(self.places[:, : self.n_components]), self.n_components)
        self.slots = _inverse(self.tree.order[: len(self.places)])
        self.least_area = measure_tree(self.places, *self.tree)


def _task_size(n_rows: int) -> int:
    """Whole leaves, shared evenly by the threads worth waking. No result depends on it."""
    n_threads = min(allowed_threads(), 1 + n_rows // 1280)
    n_tasks = n_threads * math.ceil(n_rows / n_threads / 4096)
    return LEAF * math.ceil(n_rows / n_tasks / LEAF)


def _inverse(order: NDArray) -> NDArray:
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    return positions
