"""What the index measures on one partition: each cluster's two weakest places.

One is its boundary with the cluster to which it is most joined, and the other is its best cut.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skunsup._core.selection.boundaries import Boundaries, measure_boundaries
from skunsup._core.selection.conductance import Conductances, Graph, conductances
from skunsup._core.selection.valleys import gaps, valley_depths


class Partition:
    """Of two or more clusters, with no noise. Large ones are thinned in the rows' `order`."""

    def __init__(self, labels: NDArray, graph: Graph, points: NDArray, order: NDArray) -> None:
        sizes = np.bincount(labels)
        self.labels, self.sizes = ((sizes > 0).cumsum() - 1)[labels], sizes[sizes > 0]
        self._points, self._order = points, order
        self._members, self._bounds = _grouped(self.labels, len(self.sizes), order)
        self.conductances = self.conductances_in(graph)

    def conductances_in(self, graph: Graph) -> Conductances:
        return conductances(graph, self.labels, self._members, self._bounds)

    def valleys(self, masses: NDArray, dimension: float) -> NDArray:
        """The depth of each cluster's valley towards its neighbour."""
        boundaries, of_clusters = self._outer_boundaries
        return valley_depths(boundaries, masses, dimension)[of_clusters]

    def inner_valleys(self, masses: NDArray, dimension: float) -> NDArray:
        """The depth of the valley along each cluster's best cut, or 0 if it is too small to cut."""
        (boundaries, is_cut), depths = self._inner_boundaries, np.zeros(len(self.sizes))
        if boundaries:
            depths[is_cut] = valley_depths(boundaries, masses, dimension)
        return depths

    @cached_property
    def inner_gaps(self) -> NDArray:
        """The gap across that cut, or 1."""
        (boundaries, is_cut), widths = self._inner_boundaries, np.ones(len(self.sizes))
        if boundaries:
            widths[is_cut] = gaps(boundaries)
        return widths

    @cached_property
    def _inner_boundaries(self) -> tuple[Boundaries | None, NDArray]:
        n_clusters, halves = len(self.sizes), 2 * self.labels + self.conductances.halves
        members, bounds = _grouped(halves, 2 * n_clusters, self._order)
        sides = np.column_stack([bounds[:-1], bounds[1:]]).reshape(n_clusters, 2, 2)
        if not (is_cut := sides[:, 1, 0] < sides[:, 1, 1]).any():
            return None, is_cut
        return measure_boundaries(self._points, members, sides[is_cut]), is_cut

    @cached_property
    def _outer_boundaries(self) -> tuple[Boundaries, NDArray]:
        """Two clusters that are each other's neighbour share one."""
        own, other = np.arange(len(self.sizes)), self.conductances.neighbours
        is_repeat = (other[other] == own) & (other < own)
        pairs = np.column_stack([own, other])[~is_repeat]
        sides = self._bounds[pairs[:, :, None] + [0, 1]]
        of_clusters = ((~is_repeat).cumsum() - 1)[np.where(is_repeat, other, own)]
        return measure_boundaries(self._points, self._members, sides), of_clusters


def _grouped(labels: NDArray, n_labels: int, order: NDArray) -> tuple[NDArray, NDArray]:
    """Label c has the rows `members[bounds[c] : bounds[c + 1]]`."""
    members = order[np.argsort(labels[order].astype(np.int16), kind="stable")]
    return members, np.append(0, np.bincount(labels, minlength=n_labels).cumsum())
