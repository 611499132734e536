"""What one fit holds constant, and EM's two steps on it."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import Rows
from skunsup._mixture.cholesky import inverse_factors
from skunsup._mixture.columns import Columns
from skunsup._mixture.expectation import expect, split_weights
from skunsup._mixture.maximisation import Regulariser, maximise
from skunsup._mixture.model import Gaussians, Mixture, Statistics, diagonals

_SHARP = 1e4  # Normal densities with this inverse deviation give each row to the nearest mean.
_TABLES = 40  # Of the covariances' size, at a fit's peak.


def check_room_for_components(n_components: int, d: int, covariance_type: str) -> None:
    has_matrices = covariance_type in ("full", "tied")
    check_room(
        8.0 * _TABLES * n_components * d * (d if has_matrices else 2),
        f"A mixture of {n_components:,} components in {d:,} columns",
        "Lower n_components, or first reduce the columns, for instance with DeflationPCA."
        + " covariance_type='diag' needs far less." * has_matrices,
    )


class Problem:
    """Mixtures are of the standardised rows, and their covariances are not yet regularised."""

    def __init__(
        self,
        rows: Rows,
        weights: NDArray | None,
        columns: Columns,
        covariance_type: str,
        reg_covar: float,
    ) -> None:
        self.rows, self.weights = rows.in_large_blocks().held(), weights
        self.columns, self.covariance_type = columns, covariance_type
        self._weights = split_weights(self.rows, weights)
        self.single = self._cells(np.zeros((1, rows.shape[1])), 1.0)
        self.regulariser = Regulariser.for_table(self.single.covariances[0], reg_covar)

    @property
    def log_unit(self) -> float:
        """What standardising adds to the mean log-likelihood."""
        return float(self.columns.observed @ np.log(self.columns.spread))

    def around(self, centres: NDArray) -> Mixture:
        """A component for the rows nearest to each centre."""
        return self._cells(centres.astype(np.float64), _SHARP)

    def densities(self, mixture: Mixture, collapsed: NDArray) -> Gaussians | None:
        """None if the parameters are not those of a mixture, as after an extrapolation."""
        factors, is_definite = inverse_factors(
            self.regulariser.apply(mixture.covariances, collapsed)
        )
        if not (is_definite.all() and mixture.weights.min() > 0):
            return None
        return self._gaussians(mixture.weights, mixture.means, factors)

    def expect(self, gaussians: Gaussians) -> Statistics:
        return expect(self.rows, self._weights, gaussians)

    def maximise(self, gaussians: Gaussians, statistics: Statistics) -> Mixture:
        return maximise(gaussians.means, statistics.moments, self.covariance_type)

    def _cells(self, centres: NDArray, sharpness: float) -> Mixture:
        n_cells, d = centres.shape
        shapes = {"full": (n_cells, d, d), "tied": (1, d, d)}
        factors = np.zeros(shapes.get(self.covariance_type, (n_cells, d)))
        diagonals(factors)[:] = sharpness
        gaussians = self._gaussians(np.full(n_cells, 1 / n_cells), centres, factors)
        return self.maximise(gaussians, self.expect(gaussians))

    def _gaussians(self, weights: NDArray, means: NDArray, factors: NDArray) -> Gaussians:
        return Gaussians(self.columns.centre, 1 / self.columns.spread, weights, means, factors)
