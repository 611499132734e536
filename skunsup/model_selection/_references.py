"""Tables like a given one, but with no groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

from skunsup._core.linalg.signs import signs

TIE = 1e-4  # Singular values this close, relatively, may differ by float32's rounding alone.


class Box(NamedTuple):
    """Uniform between each column's extremes."""

    low: NDArray
    high: NDArray

    def draw(self, n_rows: int, rng: np.random.Generator) -> NDArray:
        return rng.uniform(self.low, self.high, (n_rows, len(self.low)))


class Cloud(NamedTuple):
    """A Gaussian copula with the columns' own distributions, each smoothed to a single peak."""

    factors: NDArray  # They mix independent normal columns into ones with the ranks' correlations.
    quantiles: NDArray

    def draw(self, n_rows: int, rng: np.random.Generator) -> NDArray:
        normal = rng.normal(size=(n_rows, len(self.factors))) @ self.factors
        normal /= np.linalg.norm(self.factors, axis=0).clip(min=np.finfo(float).tiny)
        ranks = np.arange(len(self.quantiles))
        positions = special.ndtr(normal) * len(ranks) - 0.5
        columns = zip(positions.T, self.quantiles.T, strict=True)
        return np.column_stack([np.interp(at, ranks, values) for at, values in columns])


class Rotated(NamedTuple):
    """A model of the principal scores. A metric may depend on the axes, so rows are put back."""

    scores: Box | Cloud
    axes: NDArray
    center: NDArray

    def draw(self, n_rows: int, rng: np.random.Generator) -> NDArray:
        return self.scores.draw(n_rows, rng) @ self.axes + self.center


def along_principal_axes(fit: Callable[[NDArray], Box | Cloud], X: NDArray) -> Rotated:
    center = X.mean(axis=0)
    centered = X - center
    axes = principal_axes(centered)
    return Rotated(fit(centered @ axes.T), axes, center)


def bounding_box(X: NDArray) -> Box:
    return Box(X.min(axis=0), X.max(axis=0))


def single_cloud(X: NDArray) -> Cloud:
    scores = special.ndtri(rankdata(X, axis=0) / (len(X) + 1))
    scores -= scores.mean(axis=0)
    axes = principal_axes(scores)
    factors = np.linalg.norm(scores @ axes.T, axis=0)[:, None] * axes
    return Cloud(factors, np.column_stack([unimodal(column) for column in np.sort(X.T)]))


def unimodal(values: NDArray) -> NDArray:
    """Sorted values whose spacings shrink towards one peak, and grow after it (Grenander, 1956).

    They keep their mean and their standard deviation.
    """
    spacings = np.diff(values)
    if not spacings.any():
        return values
    # The peak that moves the values least.
    peaks = np.linspace(0, len(spacings), 21).astype(int)
    fits = [_with_peak_at(peak, spacings / spacings.sum()) for peak in peaks]
    standard = (values - values.mean()) / values.std()
    return values.mean() + values.std() * max(fits, key=lambda fit: round(fit @ standard, 6))


def _with_peak_at(peak: int, spacings: NDArray) -> NDArray:
    sides = (spacings[:peak], False), (spacings[peak:], True)
    fitted = [isotonic_regression(side, increasing=up).x for side, up in sides if len(side)]
    values = np.concatenate([[0], *fitted]).cumsum()
    return (values - values.mean()) / values.std()


def principal_axes(centered: NDArray) -> NDArray:
    """The right singular vectors as rows, with no sign or rotation left to rounding.

    Where singular values tie, as all do in whitened data, any rotation of their axes is valid. The
    one taken diagonalises a fixed weighting of the columns, so it follows the columns if it can.
    """
    _, singular_values, axes = linalg.svd(centered, full_matrices=False)
    is_lower = singular_values[1:] < (1 - TIE) * singular_values[:-1]
    column_weights = np.sqrt(np.arange(centered.shape[1]))
    for tied in np.split(axes, 1 + np.flatnonzero(is_lower)):
        if len(tied) > 1:
            tied[:] = linalg.eigh(tied * column_weights @ tied.T)[1].T @ tied
    return axes * signs(axes)[:, None]
