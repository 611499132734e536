"""Which solver to use, and on which side of the table."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from skunsup._core.data.memory import check_room, memory_limit
from skunsup._core.data.rows import Rows
from skunsup._pca.gram import suits_lanczos
from skunsup._pca.lanczos import basis_capacity, block_width
from skunsup._pca.operators import product_work
from skunsup._pca.rounding import allowed_error
from skunsup._pca.scatter import n_stored, scatter

_LARGEST_GRAM = 6000  # Unless the components themselves are about as large.
_PASS_WORK = 1.5e7  # What a Lanczos step costs beside its product.
_SAMPLED = 4  # Rows for each column. Such a sample understates the least variance up to fourfold.


class Route(NamedTuple):
    solver: str
    transposed: bool  # Work with the Gram matrix of the rows, in place of the columns'.
    most_passes: float = math.inf  # If deflation would need more, the Gram solver takes over.


def choose_route(rows: Rows, count: int | None, solver: str) -> Route:
    """For so many components, or for None if their number is not known yet."""
    n_rows, n_features = rows.shape
    transposed = rows.in_memory and n_rows < n_features
    size = n_rows if transposed else n_features
    most_passes = math.inf
    if solver == "auto":
        solver, most_passes = _faster_solver(rows, size, count or size // 20)
    if most_passes < math.inf and 80 * size**2 > memory_limit():  # Gram would not fit.
        most_passes = math.inf
    if solver == "deflation":  # Its cost hardly depends on the side, unless the products are cheap.
        transposed = transposed and rows.is_sparse and 2 * n_rows < n_features
    entries = 3 * (count or 1) * n_features + (5 * size**2 if solver == "gram" else 0)
    job = f"PCA of {n_rows:,} rows and {n_features:,} columns"
    check_room(8 * entries, job, "Ask for fewer components, with solver='auto'.")
    return Route(solver, transposed, most_passes)


def gram_dtype(rows: Rows, count: int | None, tol: float) -> np.dtype:
    """float64 at once, if float32 would probably lose the last components and be repeated."""
    n_rows, size = rows.shape
    chance = 0.05 + ((count or size // 20) / size) ** 2  # Small variances come last.
    is_worth_it = tol < 1e-4 and chance * (n_rows + 30 * size) > n_rows  # 30: LAPACK's share.
    return np.dtype(np.float64) if is_worth_it and not _suits_float32(rows, tol) else rows.dtype


def _suits_float32(rows: Rows, tol: float) -> bool:
    """Whether a sample of a long table shows that float32 resolves even its least variance."""
    n_rows, size = rows.shape
    step = n_rows // (_SAMPLED * size)
    if rows.dtype != np.float32 or rows.is_sparse or not rows.in_memory or step < 8:
        return False
    gram = scatter(rows.take(np.arange(0, n_rows, step)), True, np.float32)[1].upper
    gram[np.diag_indices(size)] *= 1 - float(np.finfo(np.float32).eps) / allowed_error(tol)
    return not lapack.dpotrf(gram)[1]


def _faster_solver(rows: Rows, size: int, count: int) -> tuple[str, float]:
    """For a Gram matrix of this size, and how many passes of deflation cost as much as it.

    The costs are rough, in float64 operations at full speed, and suppose a falling spectrum.
    """
    if size <= 256 or count > size // 5:
        return "gram", math.inf
    if size > _LARGEST_GRAM:
        return "deflation", math.inf
    stored = n_stored(rows)
    if rows.is_sparse:
        gram = 100 * stored**2 * size / (rows.shape[0] * rows.shape[1])
    else:
        gram = stored * size * rows.dtype.itemsize / 8
    width = block_width(rows.is_sparse, rows.dtype, count)
    n_vectors = 12 * width + 5 * count
    gram += size**2 * (1000 + 8 * n_vectors if suits_lanczos(size, count) else 8 * size)
    product = product_work(rows) * (1 if rows.in_memory else 3)  # A disk or a cluster is slow.
    basis = basis_capacity(count, width)  # It is kept orthogonal, and decomposed at each restart.
    lanczos = n_vectors * (product + _PASS_WORK / width + 8 * size * basis) + 30 * basis**3
    return "gram" if gram < lanczos else "deflation", gram / lanczos * n_vectors / width
