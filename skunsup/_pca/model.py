"""A fitted model, as the steps that work on rows see it."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.memory import check_room
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.orthogonal import orthonormalise
from skunsup._pca.completion import Completion, complete
from skunsup._pca.gaussian import FLOOR, Gaussian
from skunsup._pca.kernels import standardised


class Model:
    """`variances` are those of the leading components that stand above rounding error.

    Its Gaussian is for rows (x - mean) * weights, whose largest variance is 1. An `imputer` is a
    smaller model with the same mean, which estimates missing entries in this one's place.
    """

    def __init__(
        self,
        mean: NDArray,
        scale: NDArray,
        components: NDArray,
        variances: NDArray,
        noise: float,
        imputer: "Model | None" = None,
    ) -> None:
        self.imputer = imputer
        self.mean, self.scale = read_only(mean, float), read_only(scale, float)
        self.given_mean, self.is_scaled = mean, bool(np.count_nonzero(scale != 1))
        self.components, self.rank = components, len(variances)
        self.variances, self.noise = variances, noise
        self.unit = float(variances[0] if self.rank else noise) ** 0.5 or 1.0

    @cached_property
    def weights(self) -> NDArray:
        return read_only(1 / (self.unit * self.scale))

    @cached_property
    def gaussian(self) -> Gaussian:
        variances = self.variances.astype(np.float64) / self.unit**2
        noise = variances[-1] if self.rank == len(self.mean) else self.noise / self.unit**2
        noise = noise or variances.min(initial=FLOOR)
        return Gaussian(self.components[: self.rank], variances, noise)

    def deviations(self, exponent: int) -> NDArray:
        """Each score's standard deviation to this power, or 0 for a null component."""
        powers = np.zeros(len(self.components))
        powers[: self.rank] = self.variances.astype(np.float64) ** (exponent / 2)
        return powers

    def covariance_power(self, exponent: int) -> NDArray:
        """The covariance matrix for 1, and its inverse for -1, in the units of the table."""
        job = f"A matrix of {len(self.mean):,} by {len(self.mean):,}"
        check_room(16 * len(self.mean) ** 2, job, "Use components_ and explained_variance_.")
        factors = self.weights**-exponent
        matrix = self.gaussian.power(exponent) * factors * factors[:, None]
        return matrix.astype(wide_enough(matrix.diagonal(), self.components.dtype), copy=False)

    def score_axes(self, exponent: int, whiten: bool, rotation: NDArray | None) -> NDArray:
        """For -1, the axes that give the scores. For 1, what a unit of each score adds to a row.

        Rotated scores are whitened first, which keeps them uncorrelated.
        """
        if rotation is None and not whiten:
            return self.components
        factors = self.deviations(exponent)
        factors[self.rank :] = not whiten
        if rotation is None:
            return self.components * factors[:, None]
        return product(rotation * factors, np.ascontiguousarray(self.components, float))

    def filled(self, rows: NDArray) -> NDArray:
        """(rows - mean) * weights, with each missing entry's expected value."""
        model = self.imputer or self
        return model.complete(rows).rows * (self.weights / model.weights)

    def complete(self, rows: NDArray) -> Completion:
        gaussian, units = self._conditioner
        done = complete(standardised(rows, self.mean, self.weights / units, float), gaussian)
        log_density = done.log_density - ~np.isnan(rows) @ np.log(units)
        return done._replace(rows=done.rows * units, log_density=log_density)

    @cached_property
    def _conditioner(self) -> tuple[Gaussian, NDArray]:
        """The Gaussian to solve for missing entries with, and the units that it is in.

        A column that dwarfs the noise is shrunk, so that its noise is `FLOOR` of its variance.
        """
        axes, variances, noise = self.gaussian
        if not np.isfinite(axes).all():
            raise ValueError("components_ holds NaN or infinity. Fit the estimator again.")
        if self.rank:  # The axes of a float32 fit are not orthogonal enough to solve with.
            axes = orthonormalise(axes.T).T
        signal = np.maximum(variances - noise, 0)
        units = np.sqrt(np.maximum(signal @ axes**2 * FLOOR / noise, 1))
        if units.max() > 1:
            _, values, axes = np.linalg.svd(np.sqrt(signal)[:, None] * axes / units, False)
            signal = values**2
        return Gaussian(axes, signal + noise, noise), units


def wide_enough(variances: NDArray, dtype: np.dtype) -> np.dtype:
    """The type of the data, unless its squares are too large or too small for it."""
    if dtype == np.float32 and not ((variances > 1e-37) & (variances < 1e38)).all():
        return np.dtype(np.float64)
    return dtype
