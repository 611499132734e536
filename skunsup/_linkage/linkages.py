"""The seven linkages, and what each makes of a merge.

A *cost* is what the algorithms compare: a height, or whatever rises with it and is cheaper.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.simd.jit import by_type, inline
from skunsup._core.simd.vectors import maximum

LINKAGES = "single", "complete", "average", "weighted", "ward", "centroid", "median"
SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN = range(len(LINKAGES))
GEOMETRIC = WARD, CENTROID, MEDIAN  # Their costs are squared heights.
INVERTING = CENTROID, MEDIAN  # A merge can be lower than the one before it.

# Between clusters held as centres, the cost is (squared distance + spreads) / (sum of weights).
# A cluster is never the neighbour of one in its own group.
SPREAD, WEIGHT, GROUP = range(3)


def first_traits(groups: NDArray, spreads: Any = 0) -> NDArray:
    """The spread, weight and group of single rows."""
    traits = np.full((len(groups), 3), 0.5)
    traits[:, SPREAD], traits[:, GROUP] = spreads, groups
    return traits


@inline
def centre_cost(squared: Any, spread: Any, weight: Any, traits: NDArray, other: int) -> Any:
    return (squared + (spread + traits[other, SPREAD])) / (weight + traits[other, WEIGHT])


@inline
def merge_traits(
    linkage: int, traits: NDArray, sizes: NDArray, a: int, b: int, squared: float
) -> None:
    """Merge a into b, whose centres were `squared` apart."""
    part = share(linkage, sizes[a], sizes[b])
    sizes[a], sizes[b] = 0.0, sizes[a] + sizes[b]
    if linkage == WARD:
        traits[b, WEIGHT] = 0.5 / sizes[b]
    elif linkage < WARD:  # A mean of squared distances is that of the centres plus the variances.
        own = traits[b, SPREAD] + part * squared
        traits[b, SPREAD] = part * traits[a, SPREAD] + (1.0 - part) * own
    traits[a, SPREAD] = np.inf


@inline
def share(linkage: int, size_a: float, size_b: float) -> float:
    """How much a counts in its union with b."""
    halves = (linkage == WEIGHTED) | (linkage == MEDIAN)
    return 0.5 if halves else size_a / (size_a + size_b)


@inline
def lance_williams(
    linkage: int, to_a: Any, to_b: Any, between: float, size_a: float, size_b: float, size: Any
) -> Any:
    """The cost from a cluster of `size` to the union of a and b, for scalars or vectors."""
    if linkage == SINGLE:
        return -_larger(-to_a, -to_b)
    if linkage == COMPLETE:
        return _larger(to_a, to_b)
    if linkage == WARD:
        weighted = (size_a + size) * to_a + (size_b + size) * to_b - size * between
        return weighted / (size_a + size_b + size)
    if (linkage == WEIGHTED) | (linkage == MEDIAN):
        size_a = size_b = 1.0
    inward = size_a * size_b * between / (size_a + size_b) if linkage > WARD else 0.0
    return (size_a * to_a + size_b * to_b - inward) / (size_a + size_b)


@by_type
def _larger(x: Any, y: Any) -> Any:
    if isinstance(x, types.Float):
        return lambda x, y: x if x > y else y
    return lambda x, y: maximum(x, y)
