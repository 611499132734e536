"""Starting factors. A row's start depends on its values alone, so not on how X is stored."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, as_table, stored_values, with_values
from skunsup._core.data.rows import Rows
from skunsup._nmf.products import row_products
from skunsup._nmf.recipe import Recipe
from skunsup._nmf.solver import Start
from skunsup._pca.driver import principal_axes

_SVD_TOLERANCE = 0.3  # Half of each singular vector is thrown away, so rough ones do as well.
_NEGLIGIBLE = 1e-6  # Of a typical entry. Below it, the sign of an entry may be rounding error.
_FILLS = {"nndsvd": 0, "nndsvda": 1, "nndsvdar": 0.01}  # For the zeros, in typical entries.


def column_means(rows: Rows) -> NDArray:
    """Without the missing entries. A column that has no others gets zero."""
    sums, n_missing = rows.planned().sum(_column_sums, rows.value_range.has_missing)
    return sums / np.maximum(rows.shape[0] - n_missing, 1)


def make_start(
    rows: Rows,
    recipe: Recipe,
    unit: float,
    means: NDArray,
    dtype: np.dtype,
    rng: np.random.RandomState,
) -> Start:
    """For rows, and their column means, in the working `unit`."""
    k, init, W, H = recipe
    rows = rows.derive(_filled, means.astype(rows.dtype)) if rows.value_range.has_missing else rows
    if H is not None:
        H = np.ascontiguousarray(H / math.sqrt(unit), dtype)
        if W is None:
            return _with_equal_codes(rows, H)
        W = (W / math.sqrt(unit)).astype(dtype)
        return Start(rows.states().keep(np.transpose, rows.split(W)), H)

    typical = float(np.sqrt(means.mean() / k))  # Factors full of it give the mean of X.

    def noise(n_components: int) -> NDArray:
        return np.abs(rng.standard_normal((len(means), n_components)).T) * (means > 0)

    if init == "random" or typical == 0:
        return _with_equal_codes(rows, np.ascontiguousarray(typical * noise(k), dtype))
    axes = principal_axes(rows.planned(), k, centre=False, rng=rng, tol=_SVD_TOLERANCE)
    # Past the rank, a component is nothing but fill, and equal components would stay equal.
    n_plain, fill = 0 if init == "nndsvdar" else axes.rank, typical * _FILLS[init]
    H_fill = np.empty((k, len(means)), dtype)
    H_fill[:n_plain], H_fill[n_plain:] = fill * (means > 0), fill * noise(k - n_plain)
    V = np.ascontiguousarray(axes.components, dtype)
    return _nndsvd(rows, V, typical * _NEGLIGIBLE, fill, H_fill)


def _nndsvd(rows: Rows, V: NDArray, least: float, W_fill: float, H_fill: NDArray) -> Start:
    """Boutsidis and Gallopoulos (2008). From each singular pair u = X @ v and v, take the positive
    parts or else the negative ones, whichever have the larger product of norms, at equal norms.
    """
    U = rows.keep(_scores, V)
    left, right = np.sqrt(rows.states().sum(_squares_by_sign, U)), np.sqrt(_squares_by_sign(V))
    side, each = (left * right).argmax(axis=0), np.arange(len(V))
    sign, left, right = 1 - 2 * side, left[side, each], right[side, each]
    balance = np.sqrt(left / np.where(right > 0, right, np.inf))
    inverse = 1 / np.where(balance > 0, balance, np.inf)
    Wt = rows.states().keep(_positive_part, U, sign * inverse, least, W_fill)
    return Start(Wt, _positive_part(V, sign * balance, least, H_fill))


def _scores(block: Block, V: NDArray) -> NDArray:
    return row_products(V, block).astype(V.dtype, copy=False)


def _squares_by_sign(F: NDArray) -> NDArray:
    positive = np.maximum(F, 0)
    parts = (
        np.einsum("ij,ij->i", positive, F),
        np.einsum("ij,ij->i", np.minimum(F, 0, out=positive), F),
    )
    return np.array(parts, np.float64)


def _positive_part(F: NDArray, scales: NDArray, least: float, fill: float | NDArray) -> NDArray:
    scaled = F * scales.astype(F.dtype)[:, np.newaxis]
    is_positive = scaled > least
    return scaled * is_positive + ~is_positive * np.asarray(fill, F.dtype)  # `where` mispredicts.


def _with_equal_codes(rows: Rows, H: NDArray) -> Start:
    """Each row starts with equal codes, whose prediction has the row's sum."""
    weights = np.full((1, H.shape[1]), 1 / (H.sum(dtype=np.float64) or 1.0), H.dtype)
    return Start(rows.keep(_repeated_scores, weights, len(H)), H)


def _repeated_scores(block: Block, weights: NDArray, k: int) -> NDArray:
    return _scores(block, weights).repeat(k, axis=0)


def _column_sums(block: Block, has_missing: bool) -> tuple[NDArray, NDArray | int]:
    def sums(values: NDArray) -> NDArray:
        ones = np.ones(block.shape[0], block.dtype)
        return (ones @ as_table(with_values(block, values))).astype(np.float64)

    values = stored_values(block)
    if not has_missing:
        return sums(values), 0
    missing = np.isnan(values)
    return sums(np.where(missing, 0, values)), sums(missing.astype(block.dtype))


def _filled(block: Block, means: NDArray) -> Block:
    values, fill = stored_values(block), means[block.indices] if isinstance(block, Csr) else means
    return as_table(with_values(block, np.where(np.isnan(values), fill, values)))
