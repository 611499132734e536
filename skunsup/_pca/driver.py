"""The leading singular values and right singular vectors of a table, by the faster solver."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.linalg.orthogonal import orthonormalise, project_out
from skunsup._core.linalg.signs import signs
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._pca.columns import Columns, describe
from skunsup._pca.deflation import deflate
from skunsup._pca.faint_columns import correct_faint_columns
from skunsup._pca.gram import decompose_gram
from skunsup._pca.operators import SparseWide, Table, Tall, Wide
from skunsup._pca.rank import separate_null_axes
from skunsup._pca.rounding import full_precision, n_leading, resolved
from skunsup._pca.route import Route, choose_route, gram_dtype
from skunsup._pca.scatter import column_moments, scatter
from skunsup._pca.spectrum import Budget, Goal, Pairs, Seed, SlowConvergence, Spectrum
from skunsup._pca.spurious import without_spurious
from skunsup._pca.weights import Counts, total_count

MAX_ITER = 5000
_FAINT = 1e-18  # Of the largest eigenvalue. A smaller one's left vector may be mostly rounding.
_DISTANT_UNITS = 1e6  # The ratio of the longest column to the shortest.


class Axes(NamedTuple):
    components: NDArray  # Orthonormal rows in float64, ordered and signed.
    singular_values: NDArray
    rank: int  # So many leading axes stand above the rounding errors of the input.
    columns: Columns
    n_iter: int
    eps: float | None = None  # The precision of the values, if it is not that of the input.
    spectrum: Spectrum | None = None  # Of the Gram matrix. It shows what the axes leave out.


class _Problem(NamedTuple):
    rows: Rows
    count: int  # type: ignore[assignment]
    share: float | None  # Of the variance. `count` is then only a limit.
    centre: bool
    scale: bool
    eps: float
    stands_for: Columns | None
    counts: Counts


def principal_axes(
    rows: Rows,
    n_components: float | None,
    *,
    centre: bool = True,
    rng: Seed,
    tol: float = 0.0,
    max_iter: int = MAX_ITER,
    scale: bool = False,
    solver: str = "auto",
    start: Axes | None = None,
    stands_for: Columns | None = None,
    counts: Counts = None,
    advance: Advance = silent,
) -> Axes:
    """The leading axes: a number of them, enough for a share of the variance below 1, or all.

    `tol` is the relative residual allowed on each, and 0 asks for the precision of the input. The
    axes of `start` are kept, if they belong to this table. With `stands_for`, the rows stand for
    a table that has their Gram matrix and those columns. `counts` are the rows' weights.
    """
    eps = stands_for.eps if stands_for else float(np.finfo(rows.dtype).eps)
    budget = Budget(max(tol, full_precision(eps)), max_iter, rng, advance)
    share = n_components if n_components and n_components < 1 else None
    count = int(n_components) if n_components and not share else min(rows.shape)
    problem = _Problem(rows, count, share, centre, scale, eps, stands_for, counts)
    route = choose_route(rows, None if share else count, "deflation" if start else solver)
    try:
        axes = _solve(problem, Route("deflation", False) if start else route, start, budget)
    except SlowConvergence:
        axes = _solve(problem, choose_route(rows, None if share else count, "gram"), None, budget)
    if budget.ran_out:
        warnings.warn(
            f"The principal axes have not converged in max_iter={max_iter} passes. Raise max_iter "
            "or tol, or use solver='gram'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return axes


def _solve(problem: _Problem, route: Route, start: Axes | None, budget: Budget) -> Axes:
    rows, count, share, centre, scale, eps, stands_for, counts = problem
    budget.most_passes = route.most_passes if route.solver == "deflation" else math.inf
    gram = None
    if route.solver == "gram" and not route.transposed:
        dtype = gram_dtype(rows, None if share else count, budget.tol)
        moments, gram = scatter(rows, centre, dtype, counts)
    else:
        moments = column_moments(rows, centre, counts)
    columns = stands_for or describe(moments, total_count(rows, counts), eps, scale)
    total = columns.total_squares
    unit = power_of_two_above(math.sqrt(total))  # The solvers see values near 1.
    weights = (columns.squares > 0) / (unit * columns.scale)
    tall = Tall(rows, moments, weights, (columns.least_rounding / unit) ** 2, counts)
    goal = Goal(count, share * total / unit**2 if share else math.inf)

    if total == 0:
        budget.count_pass()
        pairs = Pairs(np.zeros(1 if share else count), np.eye(1 if share else count, tall.size))
    elif gram is not None:
        pairs = decompose_gram(gram.weighted(weights), tall, goal, budget)
    elif route.transposed:
        pairs = _through_rows(tall, route.solver, goal, budget)
    elif start and np.allclose(start.columns.squares, columns.squares, rtol=1e-6, atol=0):
        kept = Pairs((start.singular_values / unit) ** 2, start.components)
        pairs = _deflate_from(kept, tall, goal, budget)
    else:
        pairs = _deflate_table(tall, goal, budget)
    by_lanczos = gram is None and not route.transposed
    correct_faint_columns(pairs, tall, tall.dtype if by_lanczos else np.dtype(float), budget)
    return _as_axes(pairs, unit, columns, budget)


def _as_axes(pairs: Pairs, unit: float, columns: Columns, budget: Budget) -> Axes:
    values = np.sqrt(np.maximum(pairs.values, 0)) * unit
    is_real = separate_null_axes(values, pairs.vectors, columns)
    order = np.lexsort((-values, ~is_real))
    rank = min(int(is_real.sum()), int(columns.n_rows) - columns.is_centred)
    components, values = np.empty(pairs.vectors.shape), np.minimum.accumulate(values[order])

    def write_signed(a: int, b: int) -> None:
        part = pairs.vectors[order[a:b]]
        np.multiply(part, signs(part)[:, None], out=components[a:b])

    tasks = plan(len(order), 6 * SCALAR * components.shape[1], overhead=2 * PYTHON_CALL)
    parallel_ranges(write_signed, tasks.n_items, tasks.size)
    spectrum = budget.spectrum and (budget.spectrum[0] * unit**2, budget.spectrum[1] * unit**2)
    return Axes(components, values, rank, columns, budget.n_iter, budget.eps, spectrum)


def _through_rows(tall: Tall, solver: str, goal: Goal, budget: Budget) -> Pairs:
    """Find the left singular vectors U, and from them the axes A.T @ U."""
    assert isinstance(tall.rows, LocalRows)
    table = SparseWide(tall) if tall.is_sparse else Wide(tall, tall.rows.whole())
    if solver == "gram":
        values, left = decompose_gram(table.gram(tall.dtype), table, goal, budget)
    else:
        values, left = _deflate_table(table, goal, budget)
    n_clear = max(1, n_leading(values > _FAINT * values[0]))
    if n_clear < min(len(values), table.size - 1) and _has_distant_units(tall):
        # Each entry of U mixes all the columns, so the large ones' rounding hides the small ones.
        return _deflate_table(tall, goal, budget)
    loadings = table.loadings(left.T)
    axes = orthonormalise(loadings[:, :n_clear])
    if n_clear < len(values):
        axes = np.hstack([axes, orthonormalise(loadings[:, n_clear:], axes)])
    return Pairs(values, axes.T)


def _has_distant_units(tall: Tall) -> bool:
    lengths = tall.column_lengths
    return bool(lengths.max() > _DISTANT_UNITS * lengths[lengths > 0].min())


def _deflate_from(start: Pairs, tall: Tall, goal: Goal, budget: Budget) -> Pairs:
    """Deflate on from these pairs if they are the table's, and otherwise from nothing."""
    kept = Pairs(start.values, orthonormalise(start.vectors.T).T)
    if not _are_eigenpairs(kept, tall, budget):
        return _deflate_table(tall, goal, budget)
    pairs = _deflate_table(tall, goal, budget, kept)
    pairs.vectors[: len(kept.values)] = start.vectors[: len(pairs.values)]
    return pairs


def _deflate_table(table: Table, goal: Goal, budget: Budget, found: Pairs | None = None) -> Pairs:
    return without_spurious(deflate(table, goal, budget, found), table, budget)


def _are_eigenpairs(pairs: Pairs, tall: Tall, budget: Budget) -> bool:
    """Whether G v = lambda v, up to the rounding errors of the columns that v has weight in."""
    values, vectors = pairs
    image = tall.times(np.ascontiguousarray(vectors.T), tall.dtype)
    budget.count_pass()
    quotients = project_out(image, vectors.T).diagonal()
    residuals = np.linalg.norm(image, axis=0) + np.abs(quotients - values)
    terms = np.minimum(np.abs(vectors) @ tall.column_lengths, np.sqrt(values[0]))
    return bool(resolved(np.sqrt(values) * terms, residuals, budget.tol).all())
