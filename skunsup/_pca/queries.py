"""What a fitted model does to rows. Each class is a step, prepared once for a call."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_table, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import (
    LARGEST,
    SAFE_SQUARE,
    Requirements,
    check_block,
)
from skunsup._core.linalg.projection import project
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._pca.completion import COMPLETION_CALLS
from skunsup._pca.kernels import Form, quadratic_form
from skunsup._pca.model import Model
from skunsup._pca.sparse_form import sparse_axes, sparse_quadratic_form

_DENSE_ENTRIES = 2**20


class Scores:
    """`transform`: missing entries first take their expected values."""

    def __init__(
        self, model: Model, rows: Rows, requirements: Requirements, matrix: NDArray
    ) -> None:
        self.model, self.requirements, self.matrix = model, requirements, matrix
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
        _redo(block, np.isnan(out[:, :1]).ravel(), self._of_incomplete, len(self.axes), out)

    def _of_incomplete(self, rows: NDArray) -> NDArray:
        return (self.model.filled(rows) * self.model.unit) @ self.matrix.T


class RowMeasure(ABC):
    """A quadratic `Form` of each row z = (x - mean) * weights, and of its scores along V."""

    def __init__(
        self, model: Model, axes: NDArray, form: Form, rows: Rows, requirements: Requirements
    ) -> None:
        self.model, self.axes, self.form, self.requirements = model, axes, form, requirements
        self.hides_huge = model.weights.min() < SAFE_SQUARE**0.5 / LARGEST
        if rows.is_sparse:
            self.sparse_axes = sparse_axes(axes, model.mean, model.weights)
        else:
            self.both_ways = read_only(axes, rows.dtype), read_only(axes.T, rows.dtype)
        self.rows = rows.in_large_blocks(row_entries=1)

    def of_each(self) -> NDArray:
        return self.rows.fill(_write, self, tail=(), dtype=self.rows.dtype)

    def total(self) -> float:
        return self.rows.sum(_add_up, self)

    def __getstate__(self) -> dict[str, object]:
        """A Dask worker is sent its own block, and not the table."""
        return vars(self) | {"rows": None}

    def __call__(self, block: Block) -> NDArray:
        if isinstance(block, Csr):
            check_block(block, self.requirements)
            values = sparse_quadratic_form(block, self.sparse_axes, self.form)
        else:
            frame = self.model.mean, self.model.weights
            values = quadratic_form(block, *frame, self.both_ways, self.form)
        is_left = np.isnan(values)
        if self.hides_huge or is_left.any():
            check_block(block, self.requirements)
            _redo(block, is_left, self._directly, len(self.axes), values)
        return values

    @abstractmethod
    def _of_incomplete(self, rows: NDArray) -> NDArray: ...

    def _directly(self, rows: NDArray) -> NDArray:
        z = (rows - self.model.mean) * self.model.weights
        scores = z @ self.axes.T
        values = self._of_split(scores, ((z - scores @ self.axes) ** 2).sum(axis=1))
        if (is_incomplete := np.isnan(rows).any(axis=1) | np.isnan(values)).any():
            values[is_incomplete] = self._of_incomplete(rows[is_incomplete])
        return values

    def _of_split(self, scores: NDArray, squares: NDArray) -> NDArray:
        of_scores, of_residual, constant = self.form
        return np.einsum("ij,ij,j->i", scores, scores, of_scores) + of_residual * squares + constant


class SquaredErrors(RowMeasure):
    """The squared distance from the axes in the scaled columns, over the observed entries."""

    def __init__(self, model: Model, rows: Rows, requirements: Requirements, whiten: bool) -> None:
        axes = model.components[: model.rank if whiten else None]
        super().__init__(
            model, axes, Form(np.zeros(len(axes)), model.unit**2, 0.0), rows, requirements
        )

    def _of_incomplete(self, rows: NDArray) -> NDArray:
        z = self.model.filled(rows) * self.model.unit
        return ((z - (z @ self.axes.T) @ self.axes) ** 2).sum(axis=1, where=~np.isnan(rows))


class HotellingT2(RowMeasure):
    """The sum of the squared scores, each over its variance."""

    def __init__(self, model: Model, rows: Rows, requirements: Requirements) -> None:
        axes, variances, _ = model.gaussian
        super().__init__(model, axes, Form(1 / variances, 0.0, 0.0), rows, requirements)

    def _of_incomplete(self, rows: NDArray) -> NDArray:
        return self._of_split(self.model.filled(rows) @ self.axes.T, np.zeros(len(rows)))


class LogLikelihoods(RowMeasure):
    """Of the observed entries, in the units of the table."""

    def __init__(self, model: Model, rows: Rows, requirements: Requirements) -> None:
        (axes, variances, noise), self.log_weights = model.gaussian, np.log(model.weights)
        # The weights' logarithms add up to that of the Jacobian.
        at_mean = model.gaussian.log_density(np.zeros((1, len(axes))), 0.0)[0]
        of_residual = -0.5 / noise if len(axes) < axes.shape[1] else 0.0
        form = Form(-0.5 / variances, float(of_residual), float(at_mean + self.log_weights.sum()))
        super().__init__(model, axes, form, rows, requirements)

    def _of_incomplete(self, rows: NDArray) -> NDArray:
        return self.model.complete(rows).log_density + ~np.isnan(rows) @ self.log_weights


def _write(block: Block, out: NDArray, measure: RowMeasure) -> None:
    out[:] = measure(block)


def _add_up(block: Block, measure: RowMeasure) -> float:
    return float(measure(block).sum())


def _redo(
    block: Block, mask: NDArray, of_rows: Callable[[NDArray], NDArray], n_axes: int, out: NDArray
) -> None:
    """Write `of_rows` of the marked rows, which are made dense a few at a time."""
    marked, table, n_features = mask.nonzero()[0], as_table(block), block.shape[1]

    def write(a: int, b: int) -> None:
        rows = table[marked[a:b]]
        out[marked[a:b]] = of_rows(rows.toarray() if isinstance(block, Csr) else rows)

    row_cost, overhead = SCALAR * n_features * (10 + n_axes), COMPLETION_CALLS * PYTHON_CALL
    tasks = plan(len(marked), row_cost, overhead=overhead, most=_DENSE_ENTRIES // n_features)
    parallel_ranges(write, tasks.n_items, tasks.size)
