"""From merges to SciPy's linkage matrix, and from that to labels."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.hierarchy.edges import Edges
from skunsup._core.hierarchy.union_find import find
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import prefetch

_MOST_TIED = 8  # Edges that are compared, to settle a tie.
_AHEAD = 16  # Merges whose rows are on their way from memory.
_TIE = 1 + 1e-12  # Two searches may round the same distance differently.


def linkage_matrix(merges: Edges, *, settle_ties: bool = False) -> NDArray:
    """SciPy's format, for merges in their final order whose costs are heights.

    Under mutual reachability, a row joins all the branches around it at one height. `settle_ties`
    lets it join the largest first, so that its side does not depend on the order of the rows.
    That reorders `merges` in place.
    """
    n = len(merges.costs) + 1
    Z, (parents, nodes) = np.empty((n - 1, 4)), np.tile(np.arange(n, dtype=np.int32), (2, 1))
    _name_nodes(merges, settle_ties, parents, nodes, np.ones_like(nodes), Z)
    return Z


@kernel
def _name_nodes(
    merges: Edges, settle_ties: bool, parents: NDArray, nodes: NDArray, sizes: NDArray, Z: NDArray
) -> None:
    first, second, heights = merges
    for step in range(len(Z)):
        ahead = min(step + _AHEAD, len(Z) - 1)
        prefetch(parents, first[ahead])
        prefetch(parents, second[ahead])
        if settle_ties and heights[min(step + 1, len(Z) - 1)] <= heights[step] * _TIE:
            _settle_tie(merges, step, parents, nodes, sizes)
        a, b = np.uint64(find(parents, first[step])), np.uint64(find(parents, second[step]))
        Z[step, 0], Z[step, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        Z[step, 2], Z[step, 3] = heights[step], sizes[a] + sizes[b]
        root = b if sizes[a] <= sizes[b] else a
        parents[a] = parents[b] = root
        nodes[root], sizes[root] = len(nodes) + step, sizes[a] + sizes[b]


@inline
def _settle_tie(merges: Edges, step: int, parents: NDArray, nodes: NDArray, sizes: NDArray) -> None:
    """Bring forward the merge in which the largest branch takes in the smallest, or the oldest."""
    (first, second, heights), best, highest = merges, step, (0, 0)
    for k in range(step, min(step + _MOST_TIED, len(heights))):
        if heights[k] > heights[step] * _TIE:
            break
        a, b = np.uint64(find(parents, first[k])), np.uint64(find(parents, second[k]))
        rank = (max(sizes[a], sizes[b]) << 32) - min(sizes[a], sizes[b]), -nodes[a] - nodes[b]
        if rank > highest:
            best, highest = k, rank
    first[step], first[best] = first[best], first[step]
    second[step], second[best] = second[best], second[step]


def count_clusters(Z: NDArray, height: float, *, in_order: bool = True) -> int:
    """How many clusters are left if no merge at or above `height` is made.

    `in_order`, the first such merge stops all later ones, since a lower one may build on it.
    Otherwise only those merges are counted.
    """
    too_high = Z[:, 2] >= height
    return int((np.logical_or.accumulate(too_high) if in_order else too_high).sum()) + 1


def cut_tree(Z: NDArray, n_clusters: int) -> NDArray:
    """Labels after all but the last `n_clusters - 1` merges, numbered by first appearance."""
    n = len(Z) + 1
    children = read_only(Z[: n - n_clusters, :2], np.int64)
    if children.size and not 0 <= children.min() <= children.max() < 2 * n - 1:
        raise ValueError("linkage_matrix_ names nodes that are not in the tree. Fit again.")
    labels = np.empty(n, np.int64)
    _label(children, np.arange(2 * n - 1, dtype=np.int32), np.full(2 * n - 1, -1, np.int32), labels)
    return labels


def number_in_order(labels: NDArray) -> NDArray:
    """The same clusters, numbered by first appearance. -1 stays."""
    first = np.full(labels.max() + 2, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return np.r_[first[:-1].argsort().argsort(), -1][labels]


@kernel
def _label(children: NDArray, roots: NDArray, root_labels: NDArray, labels: NDArray) -> None:
    for step in range(len(children) - 1, -1, -1):
        roots[children[step, 0]] = roots[children[step, 1]] = roots[len(labels) + step]
    n_labels = 0
    for i in range(len(labels)):
        if root_labels[roots[i]] < 0:
            root_labels[roots[i]] = n_labels
            n_labels += 1
        labels[i] = root_labels[roots[i]]
