"""What a fitted model does to rows. Each class is a step, prepared once for a call."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_table, read_only, with_values
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import LARGEST, SAFE_SQUARE, Requirements, check_block
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.projection import origin_scores, project, weighted_transpose
from skunsup._core.linalg.transposed_matmul import transposed_product
from skunsup._core.linalg.transposed_tiles import make_transposed_tile
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._pca.gaussian import COMPLETION_CALLS
from skunsup._pca.kernels import split_rows
from skunsup._pca.model import Model

_CANCELLED = 1e-4  # A difference below this share of its terms is computed directly instead.
_DENSE_ENTRIES = 2**20


class Scores:
    """`transform`: missing entries first take their expected values."""

    def __init__(self, model: Model, rows: Rows, requirements: Requirements, whiten: bool) -> None:
        self.model, self.requirements = model, requirements
        self.matrix = (
            model.components * model.deviations(-1)[:, None] if whiten else model.components
        )
        self.weights = read_only(1 / model.scale) if model.is_scaled else 1.0
        self.hides_huge = model.is_scaled and model.scale.max() > LARGEST / SAFE_SQUARE**0.5
        # A float32 difference has the same bits without a detour through float64.
        is_single = rows.dtype == model.given_mean.dtype == np.float32
        keeps_single = is_single and not (model.is_scaled or rows.is_sparse)
        self.mean = read_only(model.given_mean) if keeps_single else model.mean
        self.axes = self.matrix if rows.is_sparse else read_only(self.matrix, rows.dtype)

    def __call__(self, block: Block, out: NDArray) -> None:
        if not (project(block, self.mean, self.weights, self.axes, out) or self.hides_huge):
            return
        check_block(block, self.requirements)
        incomplete = np.isnan(out[:, :1]).ravel().nonzero()[0]

        def fill(a: int, b: int) -> None:
            for chosen, rows in _dense_rows(block, incomplete[a:b]):
                out[chosen] = (self.model.filled(rows) * self.model.unit) @ self.matrix.T

        row_cost = SCALAR * block.shape[1] * (10 + len(self.axes))
        tasks = plan(len(incomplete), row_cost, overhead=COMPLETION_CALLS * PYTHON_CALL)
        parallel_ranges(fill, tasks.n_items, tasks.size)


class RowMeasure:
    """One number for each row z = (x - mean) * weights, from its split along some axes."""

    def __init__(self, model: Model, axes: NDArray, rows: Rows) -> None:
        self.model, self.axes = model, axes
        if rows.is_sparse:
            self.matrix = weighted_transpose(axes, model.weights)
            self.offset = origin_scores(model.mean, model.weights, axes)
            columns = weighted_transpose(axes, np.ones(len(model.mean)))
            self.overlaps = transposed_product(columns, columns) - 2 * np.eye(len(axes))
        else:
            self.both_ways = read_only(axes, rows.dtype), read_only(axes.T, rows.dtype)

    def __call__(self, block: Block) -> NDArray:
        raise NotImplementedError

    def of_each(self, rows: Rows) -> NDArray:
        return self._planned(rows).fill(_write, self, tail=(), dtype=rows.dtype)

    def total(self, rows: Rows) -> float:
        return self._planned(rows).sum(_add_up, self)

    def split(self, block: Block) -> tuple[NDArray, NDArray]:
        """The scores s = V z, and |z - V.T s|^2, which is NaN if an entry is."""
        if isinstance(block, Csr):
            return self._split_sparse(block)
        scores = np.empty((len(block), len(self.axes)), self.both_ways[0].dtype, order="F")
        tile = make_transposed_tile(block.shape[1], len(self.axes), scores.dtype)
        squares = np.empty(len(block))
        split_rows(
            block, self.model.mean, self.model.weights, *self.both_ways, tile, scores, squares
        )
        return scores, squares

    def squared_residuals(self, z: NDArray) -> NDArray:
        return (z - (z @ self.axes.T) @ self.axes) ** 2

    def _split_sparse(self, block: Csr) -> tuple[NDArray, NDArray]:
        """|z|^2 + s.T (V V.T - 2 I) s, and directly for the rows where that cancels."""
        mean, weights = self.model.mean, self.model.weights
        scores, centre = product(block, self.matrix, offset=self.offset), mean * weights
        weighted = with_values(block, block.data * weights[block.indices])
        squared = with_values(block, weighted.data**2)
        sizes = product(squared, np.ones((len(mean), 1)))[:, 0] + centre @ centre
        lengths = sizes - 2 * product(weighted, centre[:, None])[:, 0]
        squares = lengths + np.einsum("ij,ij->i", scores, scores @ self.overlaps)
        for chosen, rows in _dense_rows(block, np.flatnonzero(squares < _CANCELLED * sizes)):
            squares[chosen] = self.squared_residuals((rows - mean) * weights).sum(axis=1)
        return scores, squares

    def _planned(self, rows: Rows) -> Rows:
        count, entry_cost = len(self.axes), STREAMED if rows.is_sparse else 2 * MULTIPLY_ADD
        row_cost = count * (entry_cost * rows.entries_per_row + SCALAR) + 4 * SCALAR
        return rows.planned(row_cost, block_cost=4 * PYTHON_CALL, row_entries=count)


class SquaredErrors(RowMeasure):
    """The squared distance from the axes in the scaled columns, over the observed entries."""

    def __call__(self, block: Block) -> NDArray:
        squares = self.split(block)[1]
        for chosen, rows in _dense_rows(block, np.flatnonzero(np.isnan(squares))):
            residuals = self.squared_residuals(self.model.filled(rows))
            squares[chosen] = residuals.sum(axis=1, where=~np.isnan(rows))
        return squares * self.model.unit**2


class LogLikelihoods(RowMeasure):
    """Of the observed entries, in the units of the table."""

    def __init__(self, model: Model, rows: Rows) -> None:
        super().__init__(model, model.gaussian.axes, rows)
        self.log_weights = np.log(model.weights)  # They add up to the log of the Jacobian.

    def __call__(self, block: Block) -> NDArray:
        scores, squares = self.split(block)
        outside = squares if len(self.axes) < block.shape[1] else 0.0
        likelihoods = self.model.gaussian.log_density(scores, outside) + self.log_weights.sum()
        for chosen, rows in _dense_rows(block, np.flatnonzero(np.isnan(squares))):
            log_jacobians = ~np.isnan(rows) @ self.log_weights
            likelihoods[chosen] = self.model.complete(rows).log_density + log_jacobians
        return likelihoods


def _write(block: Block, out: NDArray, measure: RowMeasure) -> None:
    out[:] = measure(block)


def _add_up(block: Block, measure: RowMeasure) -> float:
    return float(measure(block).sum())


def _dense_rows(block: Block, indices: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """These rows' indices and dense values, a few at a time."""
    size = 1 + _DENSE_ENTRIES // block.shape[1]
    for start in range(0, len(indices), size):
        chosen = indices[start : start + size]
        rows = as_table(block)[chosen]
        yield chosen, rows.toarray() if isinstance(block, Csr) else rows
