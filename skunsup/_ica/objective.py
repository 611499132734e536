"""What one pass over the signals tells of the sources y = W z."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._ica.contrasts import Contrast
from skunsup._ica.signals import Signals


class Point(NamedTuple):
    """Directions, and the means over the samples that go with each of them."""

    W: NDArray
    cross: NDArray  # E[g(y) z]
    slopes: NDArray  # E[g'(y)]
    excess: NDArray  # E[y g(y) - g'(y)]. It is zero for a Gaussian, and the kurtosis for a cube.
    size: NDArray  # Of the two terms of `excess`, so that the scale of g does not matter.

    @property
    def signs(self) -> NDArray:
        """+1 where a source is a maximum of the contrast, and -1 where it is a minimum."""
        return np.copysign(1.0, self.excess)


class Climb(NamedTuple):
    """Where an iteration has ended."""

    point: Point
    n_iter: int
    converged: bool


class Objective(NamedTuple):
    signals: Signals
    contrast: Contrast
    advance: Advance

    def at(self, W: NDArray) -> Point:
        cross, slopes = self.signals.sum(self.contrast, W)
        cross, slopes = cross / self.signals.n_samples, slopes / self.signals.n_samples
        along = (cross * W).sum(axis=1)
        self.advance()
        return Point(W, cross, slopes, along - slopes, (abs(along) + abs(slopes)) / 2)
