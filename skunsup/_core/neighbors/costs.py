"""The costs by which hierarchical methods compare points: functions of the squared distance `d2`.

Each point has a row of *terms*: an offset `o`, a weight `w` and a group.

- SQUARED_DISTANCE is `d2`.
- BETWEEN_CENTRES is `(d2 + o_a + o_b) / (w_a + w_b)`, which covers the linkages between centres.
- REACHABILITY is `max(d2, o_a, o_b)`, where the offsets are squared core distances.

A point is never the neighbour of one in its own group.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike, NDArray

from skunsup._core.simd.jit import by_type
from skunsup._core.simd.vectors import maximum

OFFSET, WEIGHT, GROUP = range(3)

CostKind = int | None
SQUARED_DISTANCE, BETWEEN_CENTRES, REACHABILITY = None, True, 0  # Each type is compiled apart.


def make_terms(groups: NDArray, offsets: ArrayLike = 0, weights: ArrayLike = 0.5) -> NDArray:
    terms = np.empty((len(groups), 3))
    terms[:, OFFSET], terms[:, WEIGHT], terms[:, GROUP] = offsets, weights, groups
    return terms


@by_type
def cost_to(kind: CostKind, d2: Any, offset: Any, weight: Any, other: Any) -> Any:
    """From one point, or a vector of them, to a point whose terms are `other`."""
    if isinstance(kind, types.NoneType):
        return lambda kind, d2, offset, weight, other: d2
    if isinstance(kind, types.Boolean):
        return lambda kind, d2, offset, weight, other: (
            (d2 + (offset + other[OFFSET])) / (weight + other[WEIGHT])
        )
    return lambda kind, d2, offset, weight, other: larger(d2, larger(offset, other[OFFSET]))


@by_type
def larger(x: Any, y: Any) -> Any:
    """Of scalars or vectors."""
    if isinstance(x, types.Float):
        return lambda x, y: x if x > y else y
    return lambda x, y: maximum(x, y)
