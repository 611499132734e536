"""What one fit holds constant, and EM's two steps on it."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._mixture.columns import Columns
from skunsup._mixture.expectation import expect, log_densities, split_weights
from skunsup._mixture.maximisation import Regulariser, maximise
from skunsup._mixture.model import Gaussians, Mixture, Statistics, has_matrices

_SHARP = 1e4  # Normal densities with this inverse deviation give each row to the nearest mean.
_LLOYD_TOL = 0.01  # For the fall in the squared distances, over their share in one column.
_MOST_SECOND_MOMENT = 10  # Most columns have 1. Beyond this, a difference from it loses digits.
_TABLES = 40  # Of the covariances' size, at a fit's peak.


def check_room_for_components(n_components: int, d: int, covariance_type: str) -> None:
    is_square = has_matrices(covariance_type)
    check_room(
        8.0 * _TABLES * n_components * d * (d if is_square else 2),
        f"A mixture of {n_components:,} components in {d:,} columns",
        "Lower n_components, or first reduce the columns, for instance with DeflationPCA."
        + " covariance_type='diag' needs far less." * is_square,
    )


class Problem:
    """Mixtures are of the standardised rows, and their covariances are not yet regularised."""

    regulariser: Regulariser  # The first call of `around` sets it, which saves a pass.

    def __init__(
        self,
        rows: Rows,
        weights: NDArray | None,
        columns: Columns,
        covariance_type: str,
        reg_covar: float,
    ) -> None:
        self.rows, self.weights = rows.in_large_blocks().held(), weights
        self.columns, self.covariance_type, self.reg_covar = columns, covariance_type, reg_covar
        self.n_present = rows.shape[0] if weights is None else np.count_nonzero(weights)
        self._scale = 1 / columns.spread
        self._weights = split_weights(self.rows, weights)
        self._height = rows.shape[1] + 1 if has_matrices(covariance_type) else 2
        self._second_moments: NDArray | None = None  # E[z z'], if `maximise` can use it.

    @property
    def log_unit(self) -> float:
        """What standardising adds to the mean log-likelihood."""
        return float(self.columns.observed @ np.log(self.columns.spread))

    @property
    def table(self) -> NDArray:
        """Of rows that are in memory."""
        assert isinstance(self.rows, LocalRows)
        return self.rows.whole()

    @property
    def shares(self) -> NDArray | None:
        """The weights, scaled so that no sum overflows."""
        return None if self.weights is None else self.weights / self.weights.max()

    @cached_property
    def distinct_rows(self) -> tuple[NDArray, NDArray]:
        """Their indices and weights, in an order that only their values decide.

        To draws along them, a weight of 2 is two copies.
        """
        keys = self.squares_from(np.sin(np.arange(1, self.rows.shape[1] + 1))[None])
        _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
        return distinct, np.bincount(copies, self.shares)

    def squares_from(self, centres: NDArray, stretch: NDArray | float = 1) -> NDArray:
        """Each row's squared distance from its nearest centre, up to a factor."""
        gaussians = self.sharp(centres, stretch)
        return np.maximum(gaussians.log_norms()[0] - log_densities(self.table, gaussians), 0)

    def around(self, centres: NDArray, stretch: NDArray | float = 1) -> Mixture:
        """A component for the rows nearest to each centre."""
        gaussians = self.sharp(centres, stretch)
        cells = self.maximise(gaussians, self.expect(gaussians))
        if not hasattr(self, "regulariser"):
            self.regulariser = Regulariser.for_table(cells, self.covariance_type, self.reg_covar)
        return cells

    def lloyd(self, centres: NDArray, max_steps: int, stretch: NDArray | float = 1) -> Mixture:
        """The cells of k-means from these centres, with diagonal covariances."""
        inertia = math.inf
        for _ in range(max_steps):
            moments = expect(self.rows, self._weights, self.sharp(centres, stretch), 2).moments
            cells, before = maximise(centres, moments, "diag"), inertia
            centres, inertia = cells.means, (cells.weights @ cells.covariances).sum()
            if centres.shape[1] * (before - inertia) <= _LLOYD_TOL * inertia:
                break
        return cells

    def densities(self, mixture: Mixture, collapsed: NDArray) -> Gaussians | None:
        """None if the parameters are not those of a mixture, as after an extrapolation."""
        factors, logs = self.regulariser.factors(mixture.covariances, collapsed)
        if math.isnan(sum(logs.tolist())) or min(mixture.weights.tolist()) <= 0:
            return None
        return self._gaussians(mixture.weights, mixture.means, factors)

    def expect(self, gaussians: Gaussians) -> Statistics:
        height = self._height if self._second_moments is None else 2
        return expect(self.rows, self._weights, gaussians, height)

    def maximise(self, gaussians: Gaussians, statistics: Statistics) -> Mixture:
        """A tied covariance is E[z z'] - sum_k w_k m_k m_k'.

        The first term never changes if no value is missing, so only one pass has to sum products.
        """
        if self._second_moments is not None:
            w, means, _ = maximise(gaussians.means, statistics.moments, "diag")
            return Mixture(w, means, self._second_moments - (w * means.T) @ means)
        w, means, C = mixture = maximise(gaussians.means, statistics.moments, self.covariance_type)
        if self.covariance_type == "tied" and not self.rows.value_range.has_missing:
            second_moments = C + (w * means.T) @ means
            if second_moments[0].diagonal().max() < _MOST_SECOND_MOMENT:
                self._second_moments = second_moments
        return mixture

    def hard_log_likelihood(self, gaussians: Gaussians) -> float:
        """Of the partition whose moments these are, with each row in its own component alone.

        Its mean squared distance is the number of columns, unless some values are missing.
        """
        if self.rows.value_range.has_missing:
            return -math.inf
        return gaussians.weights @ gaussians.log_norms() - self.rows.shape[1] / 2

    def sharp(self, centres: NDArray, stretch: NDArray | float = 1) -> Gaussians:
        """Densities that give each row to its nearest centre, with the columns times `stretch`."""
        weights, factors = np.ones(len(centres)), np.full(centres.shape, _SHARP * stretch)
        return self._gaussians(weights, centres, factors)

    def _gaussians(self, weights: NDArray, means: NDArray, factors: NDArray) -> Gaussians:
        return Gaussians(self.columns.centre, self._scale, weights, means, factors)
