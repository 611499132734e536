"""The leading singular values and right singular vectors of a table, by the faster solver."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import as_table
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.linalg.signs import signs
from skunsup._pca.columns import Columns, describe
from skunsup._pca.deflation import deflate
from skunsup._pca.gram import decompose_gram
from skunsup._pca.leaks import without_leaks
from skunsup._pca.operators import SparseWide, Tall, Wide
from skunsup._pca.orthogonal import orthonormalise
from skunsup._pca.route import Route, choose_route, gram_dtype
from skunsup._pca.scatter import column_moments, scatter
from skunsup._pca.spectrum import Effort, Goal, Pairs, full_precision, n_leading, resolved

MAX_ITER = 5000


class Axes(NamedTuple):
    components: NDArray  # Orthonormal rows in float64, ordered and signed.
    singular_values: NDArray
    rank: int  # So many leading axes stand above the rounding errors of the input.
    columns: Columns
    n_iter: int
    eps: float | None = None  # The precision of the values, if it is not that of the input.


def principal_axes(
    rows: Rows,
    n_components: float | None,
    *,
    centre: bool = True,
    rng: np.random.RandomState | int | None,
    tol: float = 0.0,
    max_iter: int = MAX_ITER,
    scale: bool = False,
    solver: str = "auto",
    start: Axes | None = None,
    stands_for: Columns | None = None,
    advance: Advance = silent,
) -> Axes:
    """The leading axes: a number of them, enough for a share of the variance below 1, or all.

    `tol` is the relative residual allowed on each, and 0 asks for the precision of the input. The
    axes of `start` are kept, if they belong to this table. With `stands_for`, the rows are not
    centred, and stand for a table that has their Gram matrix and those columns.
    """
    eps = stands_for.eps if stands_for else float(np.finfo(rows.dtype).eps)
    effort = Effort(max(tol, full_precision(eps)), max_iter, rng, advance)
    share = n_components if n_components and n_components < 1 else None
    count = int(n_components) if n_components and not share else min(rows.shape)
    route = (
        Route("deflation", False) if start else choose_route(rows, None if share else count, solver)
    )

    gram = None
    if route == Route("gram", transposed=False):
        moments, gram = scatter(
            rows, centre, gram_dtype(rows, None if share else count, effort.tol)
        )
    else:
        moments = column_moments(rows, centre)
    columns = stands_for or describe(moments, rows.shape[0], eps, scale)
    total = columns.total_squares
    unit = power_of_two_above(math.sqrt(total))  # The solvers see values near 1.
    weights = (columns.squares > 0) / (unit * columns.scale)
    tall = Tall(rows, moments, weights, floor=(columns.least_rounding / unit) ** 2)
    goal = Goal(count, share * total / unit**2 if share else math.inf)

    if total == 0:
        effort.count_pass()
        pairs = Pairs(np.zeros(1 if share else count), np.eye(1 if share else count, tall.size))
    elif gram is not None:
        pairs = decompose_gram(gram.weighted(weights), tall, goal, effort)
    elif route.transposed:
        pairs = _through_rows(tall, route.solver, goal, effort)
    elif start and math.isclose(start.columns.total_squares, total, rel_tol=1e-6):
        kept = Pairs((start.singular_values / unit) ** 2, start.components)
        pairs = _extend(kept, tall, goal, effort)
    else:
        pairs = deflate(tall, goal, effort)
    if total and route.solver == "deflation":
        pairs = without_leaks(pairs, tall, effort)
    if effort.ran_out:
        warnings.warn(
            f"The principal axes have not converged in max_iter={max_iter} passes. Raise max_iter "
            "or tol, or use solver='gram'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return _as_axes(pairs, unit, columns, effort)


def _as_axes(pairs: Pairs, unit: float, columns: Columns, effort: Effort) -> Axes:
    values = np.sqrt(np.maximum(pairs.values, 0)) * unit
    real = columns.stand_out(values, pairs.vectors)
    # The rounding errors of large columns can outweigh a true axis of small ones, yet go after it.
    order = np.argsort(~real, kind="stable")
    components, values = pairs.vectors[order], np.minimum.accumulate(values[order])
    components *= signs(components)[:, None]
    rank = int(real.sum())
    return Axes(components, values, rank, columns, effort.n_iter, effort.eps)


def _through_rows(tall: Tall, solver: str, goal: Goal, effort: Effort) -> Pairs:
    """Find the left singular vectors, and from them the axes."""
    assert isinstance(tall.rows, LocalRows)
    whole = as_table(tall.rows.whole())
    table = SparseWide(tall, whole) if tall.rows.is_sparse else Wide(tall, whole)
    if solver == "gram":
        values, left = decompose_gram(table.gram(tall.dtype), table, goal, effort)
    else:
        values, left = deflate(table, goal, effort)
    loadings = table.loadings(left.T)
    clear = max(1, n_leading(values > 1e-20 * values[0]))  # The others may be mostly rounding.
    axes = orthonormalise(loadings[:, :clear]).T
    if clear < len(values):
        axes = np.concatenate([axes, orthonormalise(loadings[:, clear:], axes).T])
    return Pairs(values, axes)


def _extend(kept: Pairs, tall: Tall, goal: Goal, effort: Effort) -> Pairs:
    """Deflate on from the kept pairs, or from nothing if they are not the table's."""
    vectors = orthonormalise(kept.vectors.T)
    residuals = np.linalg.norm(tall.times(vectors, tall.dtype) - vectors * kept.values, axis=0)
    effort.count_pass()
    if not resolved(np.sqrt(kept.values * kept.values[0]), residuals, effort.tol).all():
        return deflate(tall, goal, effort)
    pairs = deflate(tall, goal, effort, Pairs(kept.values, vectors.T))
    pairs.vectors[: len(kept.values)] = kept.vectors[: len(pairs.values)]
    return pairs
