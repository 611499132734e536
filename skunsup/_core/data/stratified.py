"""Draws in proportion to masses, one from each equal slice of their sum."""

import numpy as np
from numpy.typing import NDArray


def stratified_quantiles(n_draws: int, rng: np.random.RandomState) -> NDArray:
    """Ascending, between 0 and 1."""
    return (np.arange(n_draws) + rng.random_sample(n_draws)) / n_draws


def at_quantiles(masses: NDArray, quantiles: NDArray) -> NDArray:
    """The index at each quantile of the cumulative mass. It is never that of a zero."""
    cumulative = masses.cumsum()
    return cumulative.searchsorted(quantiles * cumulative[-1] * (1 - 1e-15), side="right")
