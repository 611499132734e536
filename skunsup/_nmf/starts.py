"""Starting factors. A row's start depends on its values alone, so not on how X is stored."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from skunsup._core.data.blocks import Block, Csr, as_table, stored_values, with_values
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import multiply, pack
from skunsup._nmf.descent import Start
from skunsup._pca.driver import principal_axes

_SVD_TOLERANCE = 1e-2  # Half of each singular vector is thrown away anyway.
_NEGLIGIBLE = 1e-6  # Of a typical entry. Below it, the sign of an entry may be rounding error.


class Recipe(NamedTuple):
    """The start that the user asked for."""

    k: int
    init: str
    W: NDArray | None = None
    H: NDArray | None = None


def checked_recipe(shape: tuple[int, int], k: Any, init: str | None, W: Any, H: Any) -> Recipe:
    n_rows, n_features = shape
    k = n_features if k is None else k
    if init == "custom":
        if H is None:
            raise ValueError("init='custom' needs starting components. Pass them as H=.")
        H = _checked_factor("H", H, (None if k == "auto" else k, n_features))
        return Recipe(
            len(H), init, W if W is None else _checked_factor("W", W, (n_rows, len(H))), H
        )
    if W is not None or H is not None:
        warnings.warn(
            "When init!='custom', provided W or H are ignored. Set init='custom' to use them.",
            RuntimeWarning,
            stacklevel=6,
        )
    k = n_features if k == "auto" else int(k)
    if init not in (None, "random") and k > min(shape):
        raise ValueError(
            f"init = {init!r} can only be used when n_components <= min(n_samples, n_features), "
            f"but {k} > {min(shape)}. Use fewer components, or init=None."
        )
    return Recipe(k, init or ("nndsvda" if k <= min(shape) else "random"))


def column_means(rows: Rows) -> NDArray:
    """Without the missing entries. A column that has no others gets zero."""
    sums, n_missing = rows.sum(_column_sums, rows.value_range.has_missing)
    return sums / np.maximum(rows.shape[0] - n_missing, 1)


def make_start(
    rows: Rows, recipe: Recipe, unit: float, means: NDArray, rng: np.random.RandomState
) -> Start:
    """For rows, and their column means, in the working `unit`."""
    k, init, W, H = recipe
    if H is not None:
        return _given(rows, W if W is None else W / math.sqrt(unit), H / math.sqrt(unit), means)
    typical = float(np.sqrt(means.mean() / k))  # Factors full of it give the mean of X.
    is_used = means[:, np.newaxis] > 0

    def noise(n_components: int) -> NDArray:
        return np.abs(rng.standard_normal((len(means), n_components))) * is_used

    if init == "random" or typical == 0:
        return _given(rows, None, typical * noise(k).T, means)
    rows = _mean_filled(rows, means)
    axes = principal_axes(rows, k, centre=False, rng=rng, tol=_SVD_TOLERANCE)
    filler = typical * {"nndsvd": 0, "nndsvda": 1, "nndsvdar": 0.01}[init]
    # Past the rank, a component is nothing but filler, and equal components would stay equal.
    n_plain = 0 if init == "nndsvdar" else axes.rank
    fillers = filler * np.hstack([is_used.repeat(n_plain, axis=1), noise(k - n_plain)])
    return _nndsvd(rows, axes.components.T, typical * _NEGLIGIBLE, filler, fillers)


def _given(rows: Rows, W: NDArray | None, H: NDArray, means: NDArray) -> Start:
    """Without W, each row starts with equal codes that match its sum."""
    if W is None:
        codes = _mean_filled(rows, means).keep(_equal_codes, len(H), float(H.sum()) or 1.0)
    else:
        codes = rows.split(W.astype(rows.dtype))
    return Start(codes, H.T.astype(rows.dtype))


def _checked_factor(name: str, factor: Any, shape: tuple[int | None, int]) -> NDArray:
    """A start that a user gave, in float64. None in `shape` allows any number of rows."""
    factor = check_array(factor, dtype=np.float64, input_name=name)
    expected = (shape[0] or len(factor), shape[1])
    if factor.shape != expected:
        raise ValueError(
            f"{name} has shape {factor.shape}, but X and n_components call for {expected}."
        )
    if factor.min() < 0:
        raise ValueError(
            f"Negative values in data passed to NNMF as {name}, such as {factor.min():.3g}. "
            "Clip them to zero."
        )
    if factor.max() == 0:
        raise ValueError(f"{name} is full of zeros. Give a start with positive entries.")
    return factor


def _nndsvd(rows: Rows, V: NDArray, least: float, W_filler: float, H_filler: NDArray) -> Start:
    """Boutsidis and Gallopoulos (2008): the larger sign of each singular pair, balanced."""
    k = V.shape[1]
    scores = rows.keep(_scores, pack(V, rows.dtype), k)
    left, right = np.sqrt(rows.states().sum(_squares_by_sign, scores)), np.sqrt(_squares_by_sign(V))
    side, each = (left * right).argmax(axis=0), np.arange(k)
    sign, left, right = 1 - 2 * side, left[side, each], right[side, each]
    balance = np.sqrt(left / np.where(right > 0, right, np.inf))
    codes = rows.states().keep(
        _part, scores, sign / np.where(balance > 0, balance, np.inf), least, W_filler
    )
    return Start(codes, _part(V, sign * balance, least, H_filler).astype(rows.dtype))


def _scores(block: Block, panels: NDArray, k: int) -> NDArray:
    scores = np.empty((block.shape[0], k), panels.dtype)
    multiply(block, panels, scores)
    return scores


def _squares_by_sign(F: NDArray) -> NDArray:
    parts = np.maximum(F, 0), np.minimum(F, 0)
    return np.array([np.einsum("ij,ij->j", part, part) for part in parts], np.float64)


def _part(F: NDArray, scale: NDArray, least: float, filler: Any) -> NDArray:
    scaled = F * scale.astype(F.dtype)
    return np.where(scaled > least, scaled, filler).astype(F.dtype, copy=False)


def _equal_codes(block: Block, k: int, total: float) -> NDArray:
    sums = as_table(block) @ np.ones(block.shape[1], block.dtype)
    return np.repeat(sums[:, np.newaxis] / total, k, axis=1)


def _column_sums(block: Block, has_missing: bool) -> tuple[NDArray, Any]:
    def sums(values: NDArray) -> NDArray:
        ones = np.ones(block.shape[0], block.dtype)
        return (ones @ as_table(with_values(block, values))).astype(np.float64)

    values = stored_values(block)
    if not has_missing:
        return sums(values), 0
    missing = np.isnan(values)
    return sums(np.where(missing, 0, values)), sums(missing.astype(block.dtype))


def _mean_filled(rows: Rows, means: NDArray) -> Rows:
    return rows.derive(_filled, means.astype(rows.dtype)) if rows.value_range.has_missing else rows


def _filled(block: Block, means: NDArray) -> Any:
    values, filler = stored_values(block), means[block.indices] if isinstance(block, Csr) else means
    return as_table(with_values(block, np.where(np.isnan(values), filler, values)))
