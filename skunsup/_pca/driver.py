"""The leading singular values and right singular vectors of a table."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

from skunsup._core.blocks import Block, as_dense, as_table
from skunsup._core.moments import block_moments
from skunsup._core.rows import Rows
from skunsup._core.signs import signs


class Axes(NamedTuple):
    components: NDArray
    singular_values: NDArray
    mean: NDArray
    total_squares: float
    rank: int


def principal_axes(
    rows: Rows,
    n_components: int | None,
    *,
    centre: bool = True,
    rng: np.random.RandomState,
    tol: float = 0.0,
) -> Axes:
    """The leading axes, in float64. A `tol` of 0 asks for the precision of the input."""
    (n, p), moments = rows.shape, rows.sum(block_moments)
    k = n_components or min(n, p)
    mean = moments.mean * centre
    squares = moments.squares + n * (moments.mean - mean) ** 2
    if min(n, p) > 500 and k < min(n, p) / 4:
        unit = rows.extent.unit
        gram = LinearOperator((p, p), lambda v: rows.sum(_times, mean, v / unit) / unit, dtype=float)
        values, vectors = eigsh(gram, k, v0=rng.standard_normal(p), tol=tol)
        values, components = np.sqrt(np.abs(values[::-1])) * unit, vectors.T[::-1]
    else:
        stacked = np.vstack(rows.collect(_triangle, mean))
        _, values, components = np.linalg.svd(stacked, full_matrices=False)
        values, components = values[:k], components[:k]
    noise = np.finfo(rows.dtype).eps * (16 * np.sqrt(squares) + np.sqrt(n) * np.abs(mean))
    floor = np.linalg.norm(components * noise, axis=1) * (1 + np.sqrt(p / n)) + 1e-15 * values[0]
    rank = int(np.sum(values > floor))
    return Axes(components * signs(components)[:, None], values, mean, squares.sum(), rank)


def _triangle(block: Block, mean: NDArray) -> NDArray:
    return np.linalg.qr(as_dense(block) - mean, mode="r")


def _times(block: Block, mean: NDArray, v: NDArray) -> NDArray:
    table = as_table(block)
    scores = table @ v - mean @ v
    return scores @ table - scores.sum() * mean
