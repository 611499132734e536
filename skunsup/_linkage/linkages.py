"""The seven linkages, and what each makes of a merge.

A *cost* is what the algorithms compare: a height, or whatever rises with it and is cheaper.

Clusters that are held as centres have the cost BETWEEN_CENTRES of `neighbors/costs.py`,
`(|c_a - c_b|^2 + o_a + o_b) / (w_a + w_b)`. Under Ward's linkage `w = 1 / (2 size)`, and otherwise
1 / 2. Under average and weighted linkage of squared distances, `o` is the cluster's variance.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.neighbors.costs import OFFSET, WEIGHT, larger, make_terms
from skunsup._core.simd.jit import inline

LINKAGES = "single", "complete", "average", "weighted", "ward", "centroid", "median"
SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN = range(len(LINKAGES))
GEOMETRIC = WARD, CENTROID, MEDIAN  # Their costs are squared heights.
# A merge can be lower than the one before it. The other linkages are reducible: a union of two
# reciprocal nearest neighbours is no nearer to any cluster than the nearer of the two was.
INVERTING = CENTROID, MEDIAN
DENSITY = "density"  # Single linkage, on other distances.
GRAPH = "graph"  # Average linkage, on the weights of a neighbour graph.


@inline
def lance_williams(
    linkage: int, to_a: Any, to_b: Any, between: float, size_a: float, size_b: float, size: Any
) -> Any:
    """The cost from a cluster of `size` to the union of a and b, for scalars or vectors."""
    if linkage == SINGLE:
        return -larger(-to_a, -to_b)
    if linkage == COMPLETE:
        return larger(to_a, to_b)
    if linkage == WARD:
        weighted = (size_a + size) * to_a + (size_b + size) * to_b - size * between
        return weighted / (size_a + size_b + size)
    if (linkage == WEIGHTED) | (linkage == MEDIAN):
        size_a = size_b = 1.0
    inward = size_a * size_b * between / (size_a + size_b) if linkage > WARD else 0.0
    return (size_a * to_a + size_b * to_b - inward) / (size_a + size_b)


def centre_terms(linkage: int, names: NDArray, sizes: NDArray, variances: NDArray) -> NDArray:
    """Each cluster is a group of its own, named by one of its rows."""
    return make_terms(names, variances, 0.5 / sizes if linkage == WARD else 0.5)


@inline
def merge_terms(linkage: int, terms: NDArray, sizes: NDArray, a: int, b: int, d2: float) -> None:
    """Merge a into b, whose centres had the squared distance `d2`."""
    p = share(linkage, sizes[a], sizes[b])
    sizes[a], sizes[b] = 0.0, sizes[a] + sizes[b]
    if linkage == WARD:
        terms[b, WEIGHT] = 0.5 / sizes[b]
    elif linkage < WARD:  # o = p o_a + (1 - p) o_b + p (1 - p) d2
        terms[b, OFFSET] = p * terms[a, OFFSET] + (1.0 - p) * (terms[b, OFFSET] + p * d2)
    terms[a, OFFSET] = np.inf


@inline
def share(linkage: int, size_a: float, size_b: float) -> float:
    """How much a counts in its union with b."""
    halves = (linkage == WEIGHTED) | (linkage == MEDIAN)
    return 0.5 if halves else size_a / (size_a + size_b)
