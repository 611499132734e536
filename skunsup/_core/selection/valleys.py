"""How much thinner the rows lie between two clusters than at their centres.

Along any line, a single cloud rises to one peak and falls, however long or skewed it is. So a
valley on the line between two centres is evidence of two groups (as in Hartigan's dip test).
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.metrics.pairs import Pairs
from skunsup._core.simd.jit import inline, kernel

_LANDMARKS, _AXES = 96, 24
_WINDOW = 0.35  # Half the base of a triangular window, if the two centres are 1 apart.


def coordinates(pairs: Pairs, order: NDArray) -> NDArray:
    """Points with about the same distances, by landmark MDS (de Silva and Tenenbaum, 2004).

    The landmarks are evenly spaced in `order`.
    """
    n = pairs.n_rows
    landmarks = order[np.linspace(0, n, min(n, _LANDMARKS), endpoint=False).astype(np.intp)]
    squares = pairs.block(pairs.sources(np.arange(n)), pairs.targets(landmarks))
    squares = (squares / (squares.max() or 1)) ** (1 if pairs.is_squared else 2)
    squares -= squares[landmarks].mean(axis=0)
    products = (squares.mean(axis=1, keepdims=True) - squares) / 2
    values, axes = np.linalg.eigh(products[landmarks])
    kept = np.flatnonzero(values > 1e-12 * values[-1])[-_AXES:]
    return products @ (axes[:, kept] / np.sqrt(values[kept]))


def valley_depths(
    points: NDArray, counts: NDArray, members: NDArray, bounds: NDArray, links: NDArray
) -> NDArray:
    """Each cluster's shallowest valley towards a cluster that it `links` to, or to empty space.

    The `counts` have the mean 1.
    """
    centres, depths = np.zeros((len(links), points.shape[1])), np.empty(len(links))
    if points.shape[1] == 1:  # On a line, chance alone often breaks the graph.
        links = np.ones_like(links)
    _measure(points, counts, members, bounds, links, centres, depths)
    # A valley that was measured counts for more than a break in the graph, which chance can make.
    return depths.clip(0, np.where(links.any(axis=1), 12, 4))


@kernel
def _measure(
    points: NDArray,
    counts: NDArray,
    members: NDArray,
    bounds: NDArray,
    links: NDArray,
    centres: NDArray,
    depths: NDArray,
) -> None:
    for c in range(len(depths)):
        total = 0.0
        for i in members[bounds[c] : bounds[c + 1]]:
            total += counts[i]
            for j in range(points.shape[1]):
                centres[c, j] += (points[i, j] - centres[c, j]) * counts[i] / total
        depths[c] = _depth(max(min(total, len(points) - total), 0.0) / 2, 0.0)
    for a in range(len(depths)):
        for b in range(a):
            if links[a, b]:
                rows_a, rows_b = (
                    members[bounds[a] : bounds[a + 1]],
                    members[bounds[b] : bounds[b + 1]],
                )
                of_a = _windows(points, counts, rows_a, centres[a], centres[b])
                of_b = _windows(points, counts, rows_b, centres[b], centres[a])
                depth = _depth(min(of_a[0] + of_b[2], of_a[2] + of_b[0]), of_a[1] + of_b[1])
                depths[a], depths[b] = min(depths[a], depth), min(depths[b], depth)


@inline
def _windows(
    points: NDArray, counts: NDArray, rows: NDArray, own: NDArray, other: NDArray
) -> tuple[float, float, float]:
    """How many of a cluster's rows project near its own centre, midway, and near the other."""
    near = midway = far = 0.0
    length, share = 1e-300, 1 / len(rows)
    for j in range(len(own)):
        length += (other[j] - own[j]) ** 2
    for i in rows:
        t = 0.0
        for j in range(len(own)):
            # A row is left out of its own centre, or in many columns it would dig its own valley.
            offset = points[i, j] - own[j]
            t += offset * (other[j] - own[j] + offset * share)
        t /= length
        near += counts[i] * max(1 - abs(t) / _WINDOW, 0.0)
        midway += counts[i] * max(1 - abs(t - 0.5) / _WINDOW, 0.0)
        far += counts[i] * max(1 - abs(t - 1) / _WINDOW, 0.0)
    return near, midway, far


@inline
def _depth(peak: float, valley: float) -> float:
    """In standard errors. The root of a count in a triangular window has the variance 1 / 6."""
    return math.sqrt(3) * (math.sqrt(peak + 0.25) - math.sqrt(valley + 0.25))
