"""Fitting: to convergence on a table, or onwards with one more batch."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.blocks import Block
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR
from skunsup._nmf.coding import Coder
from skunsup._nmf.descent import check_loss, descend
from skunsup._nmf.divergence import divergence
from skunsup._nmf.hals import Hals
from skunsup._nmf.model import Factorisation, encode
from skunsup._nmf.multiplicative import Multiplicative
from skunsup._nmf.objective import FROBENIUS, Objective, Penalty
from skunsup._nmf.outliers import with_outliers_scaled_down
from skunsup._nmf.recipe import Recipe
from skunsup._nmf.solver import Estimate, Factor, Solver, Start
from skunsup._nmf.starts import column_means, make_start
from skunsup._nmf.working_rows import (
    check_zeros,
    in_unit,
    solver_blocks,
    visited_entries,
    working_dtype,
    working_unit,
)

STEPS_PER_BATCH = 3
_FORGETTING = 5  # A batch's weight grows as this power of the number of rows up to it.


class Fit(NamedTuple):
    model: Factorisation
    n_iter: int
    converged: bool


class Summary(NamedTuple):
    codes: Any  # An array, or a lazy Dask array.
    error: float  # The square root of twice the loss.
    sizes: NDArray  # The norm of each component's part of W @ H, in the working unit.
    objective: float  # In the working unit.


def factorise(
    rows: Rows,
    recipe: Recipe,
    objective: Objective,
    *,
    balance: bool,
    tol: float,
    max_iter: int,
    rng: np.random.RandomState,
    advance: Advance,
) -> Fit:
    """The penalties are per column and per row of X, as the user gives them.

    With `balance`, each component ends with the same norm as its codes.
    """
    beta, unit = objective.beta, working_unit(rows.value_range, objective.beta)
    rows = _working_rows(rows, beta, unit, recipe.k)
    means = column_means(rows)
    dtype = working_dtype(rows, beta, recipe.k, tol, means)

    start = make_start(rows, recipe, unit, means, dtype if max_iter else np.dtype(float), rng)
    if max_iter:
        solver = _solver(rows, start, objective.for_table(rows.shape, unit))
        del start
        estimate, n_iter, converged = descend(solver, tol, max_iter, advance)
        H, statistics = _balanced(estimate, solver) if balance else estimate
    else:  # These rows did not shape H, so they have no weight against later batches.
        H, n_iter, converged = start.H, 0, True
        statistics = np.zeros((recipe.k, recipe.k if beta == FROBENIUS else 1))

    H = (H.astype(np.float64, copy=False) * math.sqrt(unit)).astype(rows.dtype, copy=False)
    model = Factorisation(H, beta, objective.on_codes, unit, means, statistics, rows.shape[0])
    return Fit(model, n_iter, converged)


def learn_batch(rows: Rows, model: Factorisation, objective: Objective) -> Factorisation:
    """Online learning (Mairal et al. 2010; Lefèvre, Bach and Févotte 2011).

    The earlier rows stand in the objective through their statistics. Their codes came from worse
    components than today's, so their weight fades.
    """
    model, k = model._replace(code_penalty=objective.on_codes), len(model.components)
    rows = with_outliers_scaled_down(rows, model.means.sum() * model.unit)
    rows, n_seen = _working_rows(rows, model.beta, model.unit, k), model.n_seen + rows.shape[0]
    means = model.means + (column_means(rows) - model.means) * (rows.shape[0] / n_seen)
    dtype = working_dtype(rows, model.beta, k, 0.0, means)
    H = np.ascontiguousarray(model.working_components, dtype)

    Wt = rows.keep(_transposed_codes, model.working_coder(H, model.means, dtype))
    past = Estimate(H, (model.n_seen / n_seen) ** _FORGETTING * model.statistics)
    solver = _solver(rows, Start(Wt, H), objective.for_table(rows.shape, model.unit), past)
    for step in range(STEPS_PER_BATCH):
        check_loss(solver.step(momentum=0.0, measure=step == 0), model.beta)

    H, statistics = solver.estimate()
    H = (H * math.sqrt(model.unit)).astype(rows.dtype, copy=False)
    return model._replace(components=H, means=means, statistics=statistics, n_seen=n_seen)


def best_of(fits: Iterable[Fit], rows: Rows, objective: Objective) -> tuple[Fit, Summary]:
    summarised = ((fit, _summarise(rows, fit.model, objective)) for fit in fits)
    return min(summarised, key=lambda pair: pair[1].objective)


def _summarise(rows: Rows, model: Factorisation, objective: Objective) -> Summary:
    """The exact codes of the rows, and their loss."""
    _, on_codes, on_components = objective.for_table(rows.shape, model.unit)
    W, beta, unit = encode(rows, model), model.beta, model.unit
    H, rows = model.working_components.astype(np.float64, copy=False), in_unit(rows, unit)
    n_entries = visited_entries(rows, beta)
    if beta == FROBENIUS and not rows.is_sparse:  # Then the loss is NumPy's work.
        rows = rows.planned(n_entries * (SCALAR + len(H) * MULTIPLY_ADD), row_entries=n_entries)
    else:
        rows = rows.in_large_blocks(row_entries=len(H) + 2 * n_entries)
    loss, penalty, squares = rows.sum(
        _loss_and_squares, rows.split(W), H, beta, on_codes, math.sqrt(unit)
    )
    error = math.sqrt(2 * loss) * np.float64(unit) ** (beta / 2)
    sizes = np.sqrt(squares * _row_squares(H))
    return Summary(W, float(error), sizes, loss + penalty + on_components.of(H))


def largest_first(model: Factorisation, summary: Summary) -> tuple[Factorisation, Summary]:
    order = np.argsort(-summary.sizes, kind="stable")
    statistics = model.statistics[order][:, order if model.beta == FROBENIUS else slice(None)]
    model = model._replace(components=model.components[order], statistics=statistics.copy())
    codes = np.take(summary.codes, order, axis=1)
    return model, summary._replace(codes=codes, sizes=summary.sizes[order])


def _working_rows(rows: Rows, beta: float, unit: float, k: int) -> Rows:
    n_rows, n_features = rows.shape
    # Copies of H, of Gram matrices and of the codes, which for a Dask array are on the workers.
    n_values = k * (8 * n_features + 4 * k + 4 * n_rows * isinstance(rows, LocalRows))
    check_room(
        (rows.dtype.itemsize + 8) / 2 * n_values,
        f"NNMF of {n_rows:,} rows by {n_features:,} columns with {k:,} components",
        "Set n_components to a smaller number (by default there is one for each column), or "
        "keep fewer columns, or pass the rows in batches to partial_fit.",
    )
    if beta <= 0:
        rows.planned().sum(check_zeros, beta)
    return solver_blocks(in_unit(rows, unit), beta, k)


def _solver(rows: Rows, start: Start, objective: Objective, past: Estimate | None = None) -> Solver:
    return (Hals if objective.beta == FROBENIUS else Multiplicative)(rows, start, objective, past)


def _balanced(estimate: Estimate, solver: Solver) -> Estimate:
    """Multiply each component by s, and divide its codes by s, to give them equal norms."""
    H, statistics = estimate
    left, right = solver.rows.states().sum(_latest_squares, solver.Wt), _row_squares(H)
    scale = (left / np.where(right > 0, right, np.inf))[:, np.newaxis] ** 0.25
    inverse = 1 / np.where(scale > 0, scale, np.inf)
    is_gram = solver.objective.beta == FROBENIUS
    return Estimate(H * scale, statistics * (inverse * inverse.T if is_gram else inverse))


def _row_squares(F: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", F, F, dtype=np.float64)


def _latest_squares(F: Factor) -> NDArray:
    return _row_squares(F.latest)


def _transposed_codes(block: Block, coder: Coder) -> NDArray:
    return coder(block).T


def _loss_and_squares(
    block: Block, W: NDArray, H: NDArray, beta: float, penalty: Penalty, scale: float
) -> tuple[float, float, NDArray]:
    W = W.astype(np.float64, copy=False) if scale == 1 else np.divide(W, scale, dtype=np.float64)
    return divergence(block, W, H, beta), penalty.of(W), _row_squares(W.T)
