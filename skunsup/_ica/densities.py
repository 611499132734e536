"""The sources' distributions, all from a few means of powers of |y|."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd.vectors import fma, lanes, load_first, splat, sqrt, total
from skunsup._ica.signals import SignalBlock, Signals

# The shapes that a density may take. Past 4, one unusual new row would dominate a score.
POWERS = np.array([0.5, 1.0, 1.5, 2.0, 3.0, 4.0])
_FIRST, _SECOND, _FOURTH = 1, 3, 5  # The places of these powers.
_LOG_GAMMAS = np.array([math.lgamma(1 + 1 / power) for power in POWERS])


class Densities(NamedTuple):
    """Generalised Gaussians. A row's log-density is `constant - sum(weights * |y| ** POWERS)`."""

    weights: NDArray  # One entry in each source's row is not zero.
    constant: float


def power_sums(sources: NDArray) -> NDArray:
    """For each row of `sources` and each of `POWERS`, the sum of |y| ** power."""
    tasks = plan(sources.shape[1], len(sources) * SCALAR, overhead=len(sources) * 30 * SCALAR)
    parts = np.empty((tasks.n_tasks, len(sources), len(POWERS)))
    _sum_powers(tasks, sources, tasks.size, parts)
    return parts.sum(axis=0)


def power_means(signals: Signals, W: NDArray) -> NDArray:
    """Of the sources W z. They are positive, even for a source of data that was not whitened."""
    return np.maximum(signals.sum(_rotated_power_sums, W) / signals.n_samples, 1e-30**POWERS)


def _rotated_power_sums(block: SignalBlock, W: NDArray) -> NDArray:
    W = W.astype(block.matrix.dtype)
    return block.sum_over_spans(lambda Z: power_sums(W @ Z))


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


@parallel_kernel
def _sum_powers(
    start: int, stop: int, thread: int, sources: NDArray, task_size: int, parts: NDArray
) -> None:
    sums = parts[start // task_size]
    for i in range(len(sources)):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(sums, 0.0)
        for t in range(start, stop, lanes(s0)):
            size = abs(load_first(sources, (i, t), stop - t, s0))
            root, square = sqrt(size), size * size
            s0, s1, s2 = s0 + root, s1 + size, fma(size, root, s2)
            s3, s4, s5 = s3 + square, fma(size, square, s4), fma(square, square, s5)
        sums[i, 0], sums[i, 1], sums[i, 2] = total(s0), total(s1), total(s2)
        sums[i, 3], sums[i, 4], sums[i, 5] = total(s3), total(s4), total(s5)
