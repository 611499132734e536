"""What is known of each column before any axis is: its centre, its scale and its rounding error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.moments import Moments
from skunsup._pca.rounding import EPS


@dataclass
class Columns:
    n_rows: float  # Or their total weight.
    mean: NDArray  # What is subtracted: zeros, unless `is_centred`.
    squares: NDArray  # About `mean`, in the columns' own units.
    scale: NDArray  # What each column is divided by.
    eps: float  # The precision of the values.
    is_centred: bool = True
    # The columns' own means and squares, where the above are about zero or come from a model.
    own: tuple[NDArray, NDArray] | None = None

    @property
    def moments(self) -> Moments:
        """About the mean, even if it is not subtracted."""
        mean, squares = self.own if self.own and not self.is_centred else (self.mean, self.squares)
        return Moments(np.full(len(mean), float(self.n_rows)), mean, squares)

    @property
    def freedom(self) -> float:
        return max(self.n_rows - 1, 1)

    @property
    def offset(self) -> NDArray:
        """The row that, with the centred rows, has the Gram matrix of the table."""
        return self.n_rows**0.5 * (self.moments.mean - self.mean) / self.scale

    @cached_property
    def spreads(self) -> NDArray:
        """The lengths of the scaled columns about their own means."""
        return np.sqrt(self.own[1] if self.own else self.squares) / self.scale

    @cached_property
    def total_squares(self) -> float:
        return float((self.squares / self.scale) @ (1 / self.scale))

    @property
    def lengths(self) -> NDArray:
        """Of the centred and scaled columns."""
        return np.sqrt(self.squares) / self.scale

    @cached_property
    def rounding(self) -> NDArray:
        """How long the vector of each scaled column's rounding errors may be.

        The deviations have often been through much arithmetic, and an offset through little. The
        float64 mean's own error is the same in every row, so it weighs more.
        """
        eps = max(self.eps, EPS * min(self.n_rows, len(self.mean)) ** 0.5)
        of_offset = eps * self.n_rows**0.5 * np.abs(self.mean) * (self.squares > 0)
        return (of_offset + self.eps**0.85 * np.sqrt(self.squares)) / self.scale

    @cached_property
    def least_rounding(self) -> float:
        positive = self.rounding[self.rounding > 0]
        return float(positive.min()) if len(positive) else 0.0


def describe(
    moments: Moments, n_rows: float, eps: float, scale: bool, centre: bool = True
) -> Columns:
    """With `scale`, columns are divided by their standard deviation, unless they are constant."""
    divisors = np.ones(len(moments.mean))
    if scale:
        deviations = np.sqrt(moments.squares / np.maximum(moments.count - 1, 1))
        # A column that varies only by rounding must stay as small as a rounding error.
        sizes = np.abs(moments.mean)
        divisors = np.where(deviations > eps * sizes, deviations, np.where(deviations, sizes, 1))
    if centre:
        return Columns(n_rows, moments.mean, moments.squares, divisors, eps)
    raw, own = about_zero(moments), (moments.mean, moments.squares)
    return Columns(n_rows, raw.mean, raw.squares, divisors, eps, False, own)


def about_zero(moments: Moments) -> Moments:
    squares = moments.squares + moments.count * moments.mean**2
    return Moments(moments.count, np.zeros_like(squares), squares)
