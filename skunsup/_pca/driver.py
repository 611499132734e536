"""The leading singular values and right singular vectors of a table, by the faster solver."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from skunsup._core.blocks import as_table
from skunsup._core.progress import Advance, silent
from skunsup._core.rows import LocalRows, Rows
from skunsup._core.signs import signs
from skunsup._pca.columns import Columns, describe
from skunsup._pca.deflation import block_width, deflate
from skunsup._pca.gram import decompose_gram, suits_lanczos
from skunsup._pca.operators import SparseWide, Table, Tall, Wide, product_work
from skunsup._pca.orthogonal import orthonormalise
from skunsup._pca.scatter import column_moments, n_stored, scatter
from skunsup._pca.spectrum import Effort, Goal, Pairs, full_precision, n_leading, resolved

MAX_ITER = 5000
_LARGEST_GRAM = 6000  # Unless the components themselves are about as large.


class Axes(NamedTuple):
    components: NDArray  # Orthonormal rows in float64, ordered and signed.
    singular_values: NDArray
    mean: NDArray  # Zeros, if the table was not centred.
    total_squares: float
    rank: int  # So many leading axes stand above the rounding errors of the input.
    columns: Columns
    n_iter: int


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
    root_of: Columns | None = None,
    advance: Advance = silent,
) -> Axes:
    """The leading axes: a number of them, enough for a share of the variance below 1, or all.

    `tol` is the relative residual allowed on each, and 0 asks for the precision of the input. The
    axes of `start` are kept, if they belong to this table. With `root_of`, the rows are not
    centred, and stand for a table that has their Gram matrix and those columns.
    """
    tol = max(tol, full_precision(root_of.eps if root_of else float(np.finfo(rows.dtype).eps)))
    (n_rows, n_features), effort = rows.shape, Effort(tol, max_iter, rng, advance)
    share = n_components if n_components and n_components < 1 else None
    count = int(n_components) if n_components and not share else min(rows.shape)
    wide = isinstance(rows, LocalRows) and rows.in_memory and n_rows < n_features
    if start is not None:
        solver, wide = "deflation", False
    elif solver == "auto":
        solver = _faster_solver(rows, n_rows if wide else n_features, None if share else count)
    if solver == "deflation":
        wide = wide and rows.is_sparse and 2 * n_rows < n_features

    gram = None
    if solver == "gram" and not wide:
        moments, gram = scatter(rows, centre, rows.dtype)
    else:
        moments = column_moments(rows, centre)
    columns = root_of or describe(moments, n_rows, rows.dtype, scale)
    total = columns.total_squares
    unit = math.ldexp(1, math.frexp(math.sqrt(total))[1])  # The solvers see values near 1.
    weights = (columns.squares > 0) / (unit * columns.scale)
    goal = Goal(count, share * total / unit**2 if share else math.inf)
    floor = (columns.least_rounding / unit) ** 2
    tall = Tall(rows, moments.mean, weights, np.sqrt(moments.squares) * weights, floor)

    if total == 0:
        effort.count_pass()
        count = 1 if share else count
        pairs = Pairs(np.zeros(count), np.eye(count, n_features))
    elif gram is not None:
        pairs = decompose_gram(gram.weighted(weights), tall, goal, effort)
    elif wide:
        pairs = _through_rows(tall, solver, goal, effort)
    elif start is not None and math.isclose(start.total_squares, total, rel_tol=1e-6):
        pairs = _extend(
            Pairs((start.singular_values / unit) ** 2, start.components), tall, goal, effort
        )
    else:
        pairs = deflate(tall, goal, effort)
    if effort.ran_out:
        warnings.warn(
            f"The principal axes have not converged in max_iter={max_iter} passes. Raise max_iter "
            "or tol, or use solver='gram'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return _as_axes(pairs, unit, columns, effort.n_iter)


def _as_axes(pairs: Pairs, unit: float, columns: Columns, n_iter: int) -> Axes:
    values = np.sqrt(np.maximum(pairs.values, 0)) * unit
    real = columns.stand_out(values, pairs.vectors)
    # The rounding errors of large columns can outweigh a true axis of small ones, yet go after it.
    order = np.argsort(~real, kind="stable")
    components, values = pairs.vectors[order], np.minimum.accumulate(values[order])
    components *= signs(components)[:, None]
    rank = int(real.sum())
    return Axes(components, values, columns.mean, columns.total_squares, rank, columns, n_iter)


def _faster_solver(rows: Rows, size: int, count: int | None) -> str:
    """Compare rough costs, in float64 operations at full speed, for a Gram matrix of this size."""
    count = count or size // 20  # A guess at what a share of the variance will take.
    if size <= 256 or count > size // 5:
        return "gram"
    if size > _LARGEST_GRAM:
        return "deflation"
    stored, width = n_stored(rows), block_width(rows.is_sparse, rows.dtype, count)
    if rows.is_sparse:
        per_row = stored / (rows.shape[0] * rows.shape[1] / size)
        gram = 100 * stored * per_row
    else:
        gram = stored * size * rows.dtype.itemsize / 8
    n_vectors = 12 * width + 5 * count
    gram += size**2 * (1000 + 8 * n_vectors if suits_lanczos(size, count) else 10 * size)
    product = product_work(rows) * (1 if rows.in_memory else 3)  # A disk or a cluster is slow.
    return "gram" if gram < n_vectors * product else "deflation"


def _through_rows(tall: Tall, solver: str, goal: Goal, effort: Effort) -> Pairs:
    """Find the left singular vectors, and from them the axes."""
    assert isinstance(tall.rows, LocalRows)
    whole = as_table(tall.rows.whole())
    table: Table = SparseWide(tall, whole) if tall.rows.is_sparse else Wide(tall, whole)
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
