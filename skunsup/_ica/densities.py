"""The sources' distributions, all from a few means of powers of |y|."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.moments import source_power_sums
from skunsup._ica.powers import POWERS
from skunsup._ica.signals import Signals

_FIRST, _SECOND, _FOURTH = 1, 3, 5  # The places of these powers.
_LOG_GAMMAS = np.array([math.lgamma(1 + 1 / power) for power in POWERS])


class Densities(NamedTuple):
    """Generalised Gaussians. A row's log-density is `constant - sum(weights * |y| ** POWERS)`."""

    weights: NDArray  # One entry in each source's row is not zero.
    constant: float


def power_means(signals: Signals, W: NDArray) -> NDArray:
    """Of the sources W z. They are positive, even for a source of data that was not whitened."""
    return np.maximum(signals.sum(source_power_sums, W) / signals.n_samples, 1e-30**POWERS)


def excess_kurtosis(moments: NDArray) -> NDArray:
    return moments[:, _FOURTH] / moments[:, _SECOND] / moments[:, _SECOND] - 3


def fit_densities(moments: NDArray) -> Densities:
    """The most likely shape and scale for each source, from its means of powers."""
    weights = 1 / (POWERS * moments)
    constants = np.log(weights) / POWERS - math.log(2) - _LOG_GAMMAS
    best = (constants - 1 / POWERS).argmax(axis=1)[:, None] == np.arange(len(POWERS))
    return Densities(weights * best, float(constants[best].sum()))


def are_unidentifiable(moments: NDArray, n_samples: int) -> NDArray:
    """Which sources are no further from Gaussian than the best directions in pure noise are.

    The distance is Geary's ratio, in standard errors. A search of m Gaussian dimensions reaches
    about 2 sqrt(m) by chance. A lone Gaussian source is identifiable: it is what the others leave.
    """
    ratios = moments[:, _FIRST] / np.sqrt(moments[:, _SECOND])
    distances = abs(ratios - math.sqrt(2 / math.pi)) * math.sqrt(n_samples / (1 - 3 / math.pi))
    ranked, counts = np.sort(distances), np.arange(1, len(distances) + 1)
    by_chance = (ranked < 2 * np.sqrt(counts) + 2) & (counts > 1)
    return distances <= ranked[by_chance].max(initial=-1.0)
