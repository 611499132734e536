"""The model x = mean + mixing @ sources + noise: its order, likelihood and use on a block."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.value_range import Requirements, check_block
from skunsup._core.linalg.projection import project
from skunsup._core.linalg.signs import signs
from skunsup._ica.sources import POWERS, are_unidentifiable, fit_densities, power_sums
from skunsup._ica.whitening import Whitening


def arranged(
    W: NDArray, moments: NDArray, whitening: Whitening, n_samples: int
) -> tuple[NDArray, NDArray]:
    """The sources with fixed signs, by falling variance explained.

    Gaussian ones change with the start, so they go last, where they displace no other.
    """
    variances = W**2 @ whitening.deviations**2
    order = np.lexsort((-variances, are_unidentifiable(moments, n_samples)))
    return (W * signs(W @ whitening.matrix)[:, None])[order], moments[order]


def likelihood_terms(moments: NDArray, whitening: Whitening, scale: float) -> tuple[NDArray, float]:
    """The weights of the powers of sources with deviation `scale`, and the constant term."""
    weights, constant = fit_densities(moments * scale**POWERS)
    n_sources, n_features = whitening.axes.shape
    log_volume = np.log(scale / whitening.deviations).sum()
    noise = (n_features - n_sources) / 2 * math.log(2 * math.pi * whitening.noise_variance)
    return weights, float(constant + log_volume - noise)


def unmix_block(
    block: NDArray, out: NDArray, mean: NDArray, components: NDArray, requirements: Requirements
) -> None:
    if project(block, mean, 1.0, components, out):
        check_block(block, requirements)


def remove_from_block(
    block: NDArray, out: NDArray, mean: NDArray, components: NDArray, mixing: NDArray
) -> None:
    np.subtract(block, (block - mean) @ components.T @ mixing.T, out=out)


def likelihood_sums(
    block: NDArray, mean: NDArray, components: NDArray, mixing: NDArray
) -> tuple[NDArray, float]:
    """The sources' sums of powers, and the sum of squares that they leave unexplained."""
    centred = block - mean.astype(np.float64)
    sources = components @ centred.T
    if len(components) == len(mean):
        return power_sums(sources), 0.0
    centred -= sources.T @ mixing.T
    return power_sums(sources), float(np.vdot(centred, centred))
