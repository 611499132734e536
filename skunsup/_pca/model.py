"""What a fitted model does to a block of rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block, Csr, as_table, read_only
from skunsup._core.products import multiply, pack
from skunsup._pca.gaussian import FLOOR, Completion, Gaussian, complete
from skunsup._pca.kernels import standardise
from skunsup._pca.operators import standardised
from skunsup._pca.orthogonal import orthonormalise

_SLAB_ENTRIES = 2**16


class Model:
    """A fit, for rows (x - mean) * weights: scaled, and with a largest variance of 1."""

    def __init__(
        self, mean: NDArray, scale: NDArray, components: NDArray, variances: NDArray, noise: float
    ) -> None:
        """`variances` are those of the components that stand above rounding error."""
        variances = variances.astype(np.float64)
        self.unit = float(variances[0] if len(variances) else noise) ** 0.5 or 1.0
        self.mean, self.scale = read_only(mean, float), scale.astype(np.float64)
        self.weights = read_only(1 / (self.unit * self.scale))
        self.components, self.rank = components, len(variances)
        self._variances, self._noise = variances / self.unit**2, noise / self.unit**2

    @cached_property
    def gaussian(self) -> Gaussian:
        variances = self._variances
        noise = variances[-1] if self.rank == len(self.mean) else self._noise
        axes = self.components[: self.rank].astype(np.float64)
        return Gaussian(axes, variances, noise or variances.min(initial=FLOOR))

    def score_factors(self, whiten: bool, exponent: int) -> NDArray:
        """What turns coordinates into scores (1) or back (-1). Whitening drops null components."""
        if not whiten:
            return np.full(len(self.components), self.unit**exponent)
        factors = np.zeros(len(self.components))
        factors[: self.rank] = self._variances ** (-exponent / 2)
        return factors

    def covariance_power(self, exponent: int) -> NDArray:
        """The covariance matrix for 1, and its inverse for -1, in the units of the table."""
        factors = self.weights**-exponent
        return self.gaussian.power(exponent) * factors * factors[:, None]

    def complete(self, rows: NDArray) -> Completion:
        return complete(standardised(rows, self.mean, self.weights, float), self._conditioner)

    @cached_property
    def _conditioner(self) -> Gaussian:
        axes = self.gaussian.axes  # Those of a float32 fit are not orthogonal enough to invert.
        return self.gaussian._replace(
            axes=orthonormalise(axes.T).T if self.rank else axes
        ).floored()


class Projection:
    """Multiplies the model's centred and weighted rows by a matrix."""

    def __init__(self, model: Model, matrix: NDArray, dtype: DTypeLike, is_sparse: bool) -> None:
        self.model, self.matrix = model, matrix
        if is_sparse:  # Centred afterwards, which takes float64.
            weighted = matrix * model.weights[:, None]
            self.panels, self.offsets = pack(weighted, float), model.mean @ weighted
        else:
            self.panels = pack(matrix, dtype)

    def of_sparse(self, block: Csr) -> NDArray:
        product = np.empty((block.shape[0], len(self.offsets)))
        multiply(block, self.panels, product)
        product -= self.offsets
        return product

    def of_dense(self, block: NDArray, out: NDArray) -> Iterator[tuple[slice, NDArray]]:
        """Fill `out` a slab at a time, and yield each slab's place and its centred rows."""
        size = max(48, _SLAB_ENTRIES // (48 * block.shape[1]) * 48)
        scratch = np.empty((min(size, len(block)), block.shape[1]), self.panels.dtype)
        for start in range(0, len(block), size):
            cut, centred = slice(start, start + size), scratch[: len(block) - start]
            standardise(block[cut], self.model.mean, self.model.weights, centred)
            multiply(read_only(centred), self.panels, out[cut])
            yield cut, centred


def project(block: Block, out: NDArray, projection: Projection) -> None:
    """The scores of the rows, after missing entries have taken their expected values."""
    if isinstance(block, Csr):
        out[:] = projection.of_sparse(block)
    else:
        for _ in projection.of_dense(block, out):
            pass
    for chosen, rows in _dense_rows(block, np.isnan(out[:, :1]).any(axis=1)):
        out[chosen] = projection.model.complete(rows).rows @ projection.matrix


def restore(codes: Block, out: NDArray, panels: NDArray, mean: NDArray) -> None:
    """codes @ panels + mean."""
    multiply(codes, panels, out)
    standardise(read_only(out), read_only(-mean), read_only(np.ones(len(mean))), out)


class Residuals:
    """Splits rows into coordinates along some axes and the rest, whose `metric` length it gives."""

    def __init__(
        self, model: Model, axes: NDArray, metric: NDArray | None, dtype: DTypeLike, is_sparse: bool
    ) -> None:
        self.model, self.axes, self.metric = model, axes.astype(np.float64), metric
        self.onto = Projection(model, self.axes.T, dtype, is_sparse)
        self.back = None if is_sparse else pack(axes, dtype)

    def __call__(self, block: Block) -> tuple[NDArray, NDArray]:
        """The coordinates and the squared lengths. Rows with missing entries get NaN lengths."""
        if isinstance(block, Csr):
            return self._of_sparse(block)
        scores = np.empty((len(block), len(self.axes)), self.onto.panels.dtype)
        squares = np.empty(len(block))
        for cut, centred in self.onto.of_dense(block, scores):
            fitted = np.empty_like(centred)
            multiply(read_only(scores[cut]), self.back, fitted)
            squares[cut] = self.lengths(np.subtract(centred, fitted, out=fitted))
        return scores, squares

    def of_standardised(self, rows: NDArray) -> NDArray:
        return rows - (rows @ self.axes.T) @ self.axes

    def lengths(self, residuals: NDArray) -> NDArray:
        if self.metric is not None:
            residuals = residuals * self.metric
        return np.einsum("ij,ij->i", residuals, residuals)

    def _of_sparse(self, block: Csr) -> tuple[NDArray, NDArray]:
        """By expanding the square, and directly for the rows where that cancels."""
        mean, weights = self.model.mean, self.model.weights
        metric = 1.0 if self.metric is None else self.metric
        scores, axes, stretch = self.onto.of_sparse(block), self.axes * metric, weights * metric
        table = as_table(block._replace(data=block.data * stretch[block.indices]))
        centre = mean * stretch
        sizes = (table * table).sum(axis=1) + centre @ centre
        cross = table @ axes.T - axes @ centre
        squares = (
            sizes
            - 2 * (table @ centre)
            + (scores * (scores @ (axes @ axes.T) - 2 * cross)).sum(axis=1)
        )
        for chosen, rows in _dense_rows(block, squares < 1e-4 * sizes):
            squares[chosen] = self.lengths(self.of_standardised((rows - mean) * weights))
        return scores, squares


def squared_errors(block: Block, residuals: Residuals) -> NDArray:
    """Of the observed entries, in the units of the table."""
    model, (_, squares) = residuals.model, residuals(block)
    for chosen, rows in _dense_rows(block, np.isnan(squares)):
        errors = residuals.of_standardised(model.complete(rows).rows)
        squares[chosen] = residuals.lengths(np.where(np.isnan(rows), 0, errors))
    return squares * model.unit**2


def log_likelihoods(block: Block, residuals: Residuals) -> NDArray:
    """Of the observed entries, in the units of the table."""
    model, (scores, squares) = residuals.model, residuals(block)
    stretches = np.log(model.weights)
    has_rest = model.rank < len(model.mean)
    likelihoods = model.gaussian.log_density(scores, squares * has_rest) + stretches.sum()
    for chosen, rows in _dense_rows(block, np.isnan(squares)):
        likelihoods[chosen] = model.complete(rows).log_density + ~np.isnan(rows) @ stretches
    return likelihoods


def _dense_rows(block: Block, mask: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """The indices and dense values of the marked rows, a few at a time."""
    marked, size = np.flatnonzero(mask), 1 + 2**20 // block.shape[1]
    for start in range(0, len(marked), size):
        chosen = marked[start : start + size]
        rows = as_table(block)[chosen]
        yield chosen, rows.toarray() if isinstance(block, Csr) else rows
