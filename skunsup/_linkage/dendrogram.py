"""From merges to SciPy's linkage matrix, and from that to labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.simd.jit import inline, kernel


class Merges(NamedTuple):
    """Pairs of clusters, each named by any of its rows. Edges of a graph have the same form."""

    first: NDArray
    second: NDArray
    costs: NDArray

    def take(self, which: NDArray | slice) -> "Merges":
        return Merges(self.first[which], self.second[which], self.costs[which])

    def renamed(self, names: NDArray) -> "Merges":
        return Merges(names[self.first], names[self.second], self.costs)


def blank_merges(count: int) -> Merges:
    return Merges(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))


def joined(parts: Iterable[Merges]) -> Merges:
    return Merges(*map(np.concatenate, zip(*parts, strict=True)))


@inline
def find(parents: NDArray, i: int) -> int:
    """The root of i in a disjoint-set forest, halving the path to it."""
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


def linkage_matrix(merges: Merges) -> NDArray:
    """SciPy's format, for merges in their final order whose costs are heights."""
    n = len(merges.costs) + 1
    Z = np.empty((n - 1, 4))
    Z[:, 2] = merges.costs
    _name_nodes(merges.first, merges.second, np.arange(n), np.arange(n), np.ones(n), Z)
    return Z


@kernel
def _name_nodes(
    first: NDArray, second: NDArray, parents: NDArray, nodes: NDArray, sizes: NDArray, Z: NDArray
) -> None:
    for step in range(len(Z)):
        a, b = find(parents, first[step]), find(parents, second[step])
        if sizes[a] > sizes[b]:
            a, b = b, a
        Z[step, 0], Z[step, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        Z[step, 3] = sizes[b] = sizes[a] + sizes[b]
        parents[a], nodes[b] = b, len(nodes) + step


def cut_tree(Z: NDArray, n_clusters: int) -> NDArray:
    """Labels after all but the last `n_clusters - 1` merges, numbered by first appearance."""
    n = len(Z) + 1
    children = read_only(Z[: n - n_clusters, :2], np.int64)
    if children.size and not 0 <= children.min() <= children.max() < 2 * n - 1:
        raise ValueError("linkage_matrix_ names nodes that are not in the tree. Fit again.")
    labels = np.empty(n, np.int64)
    _label(children, np.arange(2 * n - 1), np.full(2 * n - 1, -1), labels)
    return labels


@kernel
def _label(children: NDArray, tops: NDArray, numbers: NDArray, labels: NDArray) -> None:
    for step in range(len(children) - 1, -1, -1):
        tops[children[step, 0]] = tops[children[step, 1]] = tops[len(labels) + step]
    count = 0
    for i in range(len(labels)):
        if numbers[tops[i]] < 0:
            numbers[tops[i]] = count
            count += 1
        labels[i] = numbers[tops[i]]
