"""What a fitted model does to a block of rows. Each class is a step, prepared once for a call."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Csr, as_table, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import LARGEST, SAFE_SQUARE, Requirements, check_block
from skunsup._core.linalg.products import multiply, pack
from skunsup._core.linalg.projection import project
from skunsup._core.linalg.transposed_tiles import make_transposed_tile
from skunsup._pca.kernels import split_rows, standardise
from skunsup._pca.model import Model


class Scores:
    """`transform`: missing entries first take their expected values."""

    def __init__(self, model: Model, rows: Rows, requirements: Requirements, whiten: bool) -> None:
        self.model, self.matrix, self.requirements = model, model.components.T, requirements
        if whiten:
            self.matrix = self.matrix * model.deviations(-1)
        weights = read_only(1 / model.scale) if model.is_scaled else 1.0
        self.hides_huge = model.is_scaled and model.scale.max() > LARGEST / SAFE_SQUARE**0.5
        if rows.is_sparse:
            self.of_sparse = _SparseProduct(model.mean, weights, self.matrix, rows)
            return
        # A float32 difference has the same bits without a detour through float64.
        is_single = not model.is_scaled and rows.dtype == model.given_mean.dtype == np.float32
        self.frame = read_only(model.given_mean) if is_single else model.mean, weights
        self.axes = read_only(self.matrix.T, rows.dtype)

    def __call__(self, block: Block, out: NDArray) -> None:
        is_suspect = isinstance(block, Csr) or project(block, *self.frame, self.axes, out)
        if not (is_suspect or self.hides_huge):
            return
        check_block(block, self.requirements)
        if isinstance(block, Csr):
            self.of_sparse(block, out)
        for chosen, rows in _dense_rows(block, np.isnan(out[:, :1]).ravel()):
            out[chosen] = (self.model.complete(rows).rows * self.model.unit) @ self.matrix


class _Residuals:
    """Splits the model's rows into coordinates along some axes, and the rest times `metric`."""

    def __init__(
        self, model: Model, axes: NDArray, metric: NDArray, rows: Rows, dtype: DTypeLike
    ) -> None:
        self.model, self.axes, self.metric = model, axes, read_only(metric)
        if rows.is_sparse:
            self.axes = axes.astype(np.float64)
            stretched = self.axes * metric**2
            both = np.concatenate([self.axes, stretched]).T
            self.of_sparse = _SparseProduct(model.mean, model.weights, both, rows)
            self.overlaps = stretched @ self.axes.T
        else:
            self.onto, self.back = read_only(axes, dtype), read_only(axes.T, dtype)

    def split(self, block: Block) -> tuple[NDArray, NDArray]:
        """The coordinates, and the rest's squared length, which is NaN if an entry is."""
        if isinstance(block, Csr):
            return self._split_sparse(block)
        scores = np.empty((len(block), len(self.axes)), self.onto.dtype, order="F")
        slab = make_transposed_tile(block.shape[1], len(self.axes), scores.dtype)
        squares = np.empty(len(block))
        frame = self.model.mean, self.model.weights, self.metric
        split_rows(block, frame, self.onto, self.back, slab, scores, squares)
        return scores, squares

    def _split_sparse(self, block: Csr) -> tuple[NDArray, NDArray]:
        """By expanding the square, and directly for the rows where that cancels."""
        mean, weights = self.model.mean, self.model.weights
        both = np.empty((block.shape[0], 2 * len(self.axes)))
        self.of_sparse(block, both)
        scores, cross = np.hsplit(both, 2)
        stretch = weights * self.metric
        table = as_table(block._replace(data=block.data * stretch[block.indices]))
        centre = mean * stretch
        sizes = (table * table).sum(axis=1) + centre @ centre
        fitted = np.einsum("ij,ij->i", scores, scores @ self.overlaps - 2 * cross)
        squares = sizes - 2 * (table @ centre) + fitted
        for chosen, rows in _dense_rows(block, squares < 1e-4 * sizes):
            squares[chosen] = self._squared_rest((rows - mean) * weights).sum(axis=1)
        return scores, squares

    def _squared_rest(self, rows: NDArray) -> NDArray:
        return ((rows - (rows @ self.axes.T) @ self.axes) * self.metric) ** 2


class SquaredErrors(_Residuals):
    """The squared distance from the axes, over the observed entries."""

    def __call__(self, block: Block) -> NDArray:
        squares = self.split(block)[1]
        for chosen, rows in _dense_rows(block, np.isnan(squares)):
            rest = self._squared_rest(self.model.complete(rows).rows)
            squares[chosen] = rest.sum(axis=1, where=~np.isnan(rows))
        return squares * self.model.unit**2


class LogLikelihoods(_Residuals):
    """Of the observed entries, in the units of the table."""

    def __init__(self, model: Model, rows: Rows) -> None:
        metric = np.full(len(model.mean), float(model.rank < len(model.mean)))  # Or no rest.
        super().__init__(model, model.gaussian.axes, metric, rows, rows.dtype)
        self.stretches = np.log(model.weights)

    def __call__(self, block: Block) -> NDArray:
        scores, squares = self.split(block)
        likelihoods = self.model.gaussian.log_density(scores, squares) + self.stretches.sum()
        for chosen, rows in _dense_rows(block, np.isnan(squares)):
            stretches = ~np.isnan(rows) @ self.stretches
            likelihoods[chosen] = self.model.complete(rows).log_density + stretches
        return likelihoods


def write(block: Block, out: NDArray, measure: SquaredErrors | LogLikelihoods) -> None:
    out[:] = measure(block)


def add_up(block: Block, measure: SquaredErrors | LogLikelihoods) -> float:
    return float(measure(block).sum())


class _SparseProduct:
    """((block - mean) * weights) @ matrix. It is centred afterwards, which takes float64."""

    def __init__(self, mean: NDArray, weights: Any, matrix: NDArray, rows: Rows) -> None:
        self.matrix = matrix * weights[:, None] if np.ndim(weights) else matrix
        self.frame = read_only(mean @ self.matrix), read_only(np.ones(matrix.shape[1]))
        # A few rows touch too little of a large matrix to pay for packing all of it.
        self.panels = pack(self.matrix, float) if rows.n_entries + 256 > len(matrix) else None

    def __call__(self, block: Csr, out: NDArray) -> None:
        panels, product = self.panels, np.empty(out.shape)
        if panels is None:
            panels = pack(self.matrix[block.indices], float)
            block = block._replace(indices=read_only(np.arange(len(block.data)), np.int32))
        multiply(block, panels, product)
        standardise(read_only(product), *self.frame, out)


def _dense_rows(block: Block, mask: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """The indices and dense values of the marked rows, a few at a time."""
    marked, size = mask.nonzero()[0], 1 + 2**20 // block.shape[1]
    for start in range(0, len(marked), size):
        chosen = marked[start : start + size]
        rows = as_table(block)[chosen]
        yield chosen, rows.toarray() if isinstance(block, Csr) else rows
