"""Single linkage in few dimensions: Boruvka's minimum spanning tree on a k-d tree.

In each round every component takes its shortest edge to another, so their number at least halves.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.simd.jit import kernel
from skunsup._linkage.dendrogram import Merges, blank_merges, find
from skunsup._linkage.kdtree import arrange, bound, make_tree, search
from skunsup._linkage.linkages import GROUP, first_traits

_SCOUTS = 64  # In large components, one row in so many searches first, to bound the others.


def boruvka(X: NDArray, advance: Advance) -> Merges:
    """Costs are squared distances."""
    n, (order, layout) = len(X), arrange(X)
    points = X.take(order, axis=0).astype(np.float64, copy=False)
    components, edges, n_components = np.arange(n), blank_merges(n - 1), n
    tree = make_tree(points, first_traits(components), layout)
    # Each row's nearest in another component, or else -1 and a lower bound on its cost.
    neighbours, bounds, queries = np.full(n, -1), np.zeros(n), np.empty(n, np.int64)
    while (before := n_components) > 1:
        shortest, sources = np.full(n_components, np.inf), np.empty(n_components, np.int64)
        state = components, neighbours, bounds, shortest, sources
        hopeful = queries[: _review(*state, queries)]
        scouts = [hopeful[::_SCOUTS]] if n_components * _SCOUTS * 4 < n else []
        for rows in *scouts, hopeful:
            limits = shortest[components[rows]]
            _record(*state, rows, *search(tree, points, tree.traits, rows, limits))
        forest = np.arange(n_components), np.empty(n_components, np.int64)
        n_components = _join(*state, *forest, *edges.take(slice(n - n_components, None)))
        tree.traits[:, GROUP] = components
        tree = tree._replace(trait_boxes=bound(tree.traits, tree.starts))
        advance(before - n_components)
    return edges.renamed(order)


@kernel
def _review(
    components: NDArray,
    neighbours: NDArray,
    bounds: NDArray,
    shortest: NDArray,
    sources: NDArray,
    queries: NDArray,
) -> int:
    """Offer the edges that still lead out, and list the rows that might have a shorter one."""
    count = 0
    for i in range(len(components)):
        own = components[i]
        if neighbours[i] >= 0 and components[neighbours[i]] == own:
            neighbours[i] = -1
        if neighbours[i] >= 0 and bounds[i] < shortest[own]:
            shortest[own], sources[own] = bounds[i], i
    for i in range(len(components)):
        queries[count] = i
        count += bounds[i] < shortest[components[i]]
    return count


@kernel
def _record(
    components: NDArray,
    neighbours: NDArray,
    bounds: NDArray,
    shortest: NDArray,
    sources: NDArray,
    queries: NDArray,
    found: NDArray,
    costs: NDArray,
) -> None:
    for k in range(len(queries)):
        i, own = queries[k], components[queries[k]]
        if neighbours[i] < 0:
            neighbours[i], bounds[i] = found[k], max(costs[k], bounds[i])
            if costs[k] < shortest[own]:
                shortest[own], sources[own] = costs[k], i


@kernel
def _join(
    components: NDArray,
    neighbours: NDArray,
    bounds: NDArray,
    shortest: NDArray,
    sources: NDArray,
    parents: NDArray,
    numbers: NDArray,
    first: NDArray,
    second: NDArray,
    costs: NDArray,
) -> int:
    """Add each component's edge, number the new components, and return how many there are."""
    n_edges = count = 0
    for own in range(len(parents)):
        i, j = sources[own], neighbours[sources[own]]
        a, b = find(parents, own), find(parents, components[j])
        if a != b:  # A cycle can only be of equal edges, so any one of them may go.
            parents[max(a, b)] = min(a, b)
            first[n_edges], second[n_edges], costs[n_edges] = i, j, shortest[own]
            n_edges += 1
    for own in range(len(parents)):
        numbers[own] = count if parents[own] == own else numbers[parents[own]]
        count += parents[own] == own
    for i in range(len(components)):
        components[i] = numbers[components[i]]
    return count
