"""A test for groups like the topics of texts, which leave no valley.

They run out from a common centre, each in its own direction. So a row that is far out on one
principal axis is near 0 on most others, and to shuffle each axis spreads the rows out.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.metrics.directions import unit_rows
from skunsup._core.metrics.library import Metric
from skunsup._core.metrics.pairs import pairs_of
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import nearest_others_in

_LEAST_DIMENSION = 7  # Below it, one curved sheet would pass.
_LEAST_AXES = 13  # That share the variance, in effect. A few skewed factors would pass.
_LEAST_MUTUAL = 0.4  # In a heavy-tailed cloud, all rows choose the same few central ones.
_LEAST_SPREADING = 0.2  # Skewed and sparse clouds reach 0.17.
_N_NEAREST = 10


def has_topics(points: NDArray, neighbours: Neighbours, dimension: float, order: NDArray) -> bool:
    """`points` are the rows' principal coordinates, and are shuffled from this `order`."""
    variances = points.var(axis=0)
    if dimension < _LEAST_DIMENSION or variances.sum() ** 2 <= _LEAST_AXES * variances @ variances:
        return False
    chosen = neighbours.indices
    is_mutual = (chosen[chosen] == np.arange(len(chosen))[:, None, None]).any(axis=2)
    if is_mutual.mean() < _LEAST_MUTUAL:
        return False
    directions = unit_rows(points[order])
    shuffled = np.column_stack([*map(np.random.RandomState(0).permutation, directions.T)])
    return _log_spacing(unit_rows(shuffled)) - _log_spacing(directions) > _LEAST_SPREADING


def _log_spacing(points: NDArray) -> float:
    found = nearest_others_in(pairs_of(points, Metric("euclidean", {})), _N_NEAREST)
    return float(np.log(found.distances.mean(axis=1) + 1e-6).mean())
