"""How much thinner the rows lie on a boundary than on either side of it.

Give each row's margin the sign of its side. Where a boundary cuts through one cloud, of any shape,
the margins near 0 are about as many as any others. So a valley in their histogram is evidence of
two groups, as in Hartigan's dip test.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.selection.boundaries import Boundaries
from skunsup._core.simd.jit import inline, kernel

_N_WIDTHS = 10
_CENTRE = 17  # The bin of the boundary. As many lie on each side of it.
_TINY = 1e-15  # Of the greatest distance, which `coordinates` makes 1.


def valley_depths(found: Boundaries, counts: NDArray, dimension: float) -> NDArray:
    """The deepest at any width of the bins, in standard errors. The `counts` have the mean 1."""
    depths = np.zeros(len(found.starts) // 2)
    # Bins narrower than the rows' spacing would show a valley between two lines of a lattice.
    narrowest = 0.25 / math.sqrt(dimension)
    _find_depths(found, counts, narrowest, np.empty(2 * _CENTRE + 1), depths)
    return depths


def gaps(found: Boundaries) -> NDArray:
    """The shortest step across each boundary, over the core distance on its sparser side.

    A step is no shorter than its row's core distance, as in HDBSCAN, so stray rows make no bridge.
    """
    starts, cores = found.starts[:-1], found.cores + np.float64(_TINY)
    steps = np.minimum.reduceat(np.maximum(cores, found.across), starts)
    typical = (
        np.add.reduceat(cores**-4, starts) / np.diff(found.starts)
    ) ** -0.25  # Of dense rows.
    return np.maximum(steps[::2], steps[1::2]) / np.maximum(typical[::2], typical[1::2])


@kernel
def _find_depths(
    found: Boundaries, counts: NDArray, narrowest: float, histogram: NDArray, depths: NDArray
) -> None:
    for b in range(len(depths)):
        first, middle, end = found.starts[2 * b], found.starts[2 * b + 1], found.starts[2 * b + 2]
        width = spacing = _TINY
        for i in range(first, end):
            width += abs(found.margins[i]) / (end - first)
            spacing += found.spacings[i] / (end - first)
        for _ in range(_N_WIDTHS):
            for place in range(len(histogram)):
                histogram[place] = 0
            for i in range(first, end):
                position = _CENTRE + found.margins[i] / (width if i < middle else -width)
                if 0 <= position < 2 * _CENTRE:  # Shared between the two nearest bins.
                    place, count = int(position), counts[found.rows[i]]
                    histogram[place] += count * (place + 1 - position)
                    histogram[place + 1] += count * (position - place)
            depths[b], width = max(depths[b], _depth(histogram)), width / 1.5
            if width < narrowest * spacing:
                break


@inline
def _depth(histogram: NDArray) -> float:
    """The root of a count in a triangular window has the variance 1 / 6."""
    below = above = 0.0
    for offset in range(1, _CENTRE):
        below = max(below, _window(histogram, _CENTRE - offset))
        above = max(above, _window(histogram, _CENTRE + offset))
    peak, valley = min(below, above), _window(histogram, _CENTRE)
    return math.sqrt(3) * (math.sqrt(peak + 0.25) - math.sqrt(valley + 0.25))


@inline
def _window(histogram: NDArray, centre: int) -> float:
    return histogram[centre] + (histogram[centre - 1] + histogram[centre + 1]) / 2
