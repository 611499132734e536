"""The linear map that makes the data uncorrelated and of unit variance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import Rows
from skunsup._ica.rank import is_rounding
from skunsup._pca.driver import Axes, principal_axes

# The share of the variance below which what whitening drops is lost in rounding.
_NOISE_FLOORS = {"float32": 2e-6, "float64": 1e-12}
_WHITE_RANGE = 1e-8, 1e8
_MOST_CANCELLATION = 1e4  # A white signal's terms over their sum. float32 then keeps three digits.


class Whitening(NamedTuple):
    mean: NDArray
    axes: NDArray  # Orthonormal rows.
    deviations: NDArray  # The standard deviation along each axis.
    noise_variance: float  # Per dropped direction.
    dtype: np.dtype  # That the model needs: the rows', unless its products would cancel in it.

    @property
    def matrix(self) -> NDArray:
        return self.axes / self.deviations[:, None]

    @property
    def inverse(self) -> NDArray:
        return self.axes.T * self.deviations


def principal_whitening(
    rows: Rows, n_components: float | None, rng: np.random.RandomState
) -> Whitening:
    """Along the leading principal axes, by default all that are more than rounding."""
    n_samples, n_features = rows.shape
    pca, kept, has_rounding = _leading_axes(rows, n_components, rng)
    # With scikit-learn's signs, a `w_init` means the same here as there.
    axes = pca.components[kept] * np.where(pca.components[kept, :1] < -1e-6, -1, 1)
    deviations = pca.singular_values[kept] / math.sqrt(n_samples)
    smallest, largest = float(np.finfo(rows.dtype).tiny), float(np.finfo(rows.dtype).max)
    if deviations.min() < 1e3 * smallest or rows.value_range.magnitude > 1e-6 * largest:
        raise ValueError(
            f"The values of X, up to {rows.value_range.magnitude:.3g}, would make the model "
            f"overflow {rows.dtype}. Rescale X towards 1, or convert it to float64."
        )
    variance = pca.columns.squares.sum() / n_samples
    floor = _NOISE_FLOORS["float32" if has_rounding else rows.dtype.name]
    dropped = max(variance - (deviations**2).sum(), floor * variance)
    terms = np.sqrt(axes**2 @ pca.columns.squares) / pca.singular_values[kept]
    dtype = rows.dtype if terms.max() < _MOST_CANCELLATION else np.dtype(np.float64)
    noise_variance = float(dropped / max(n_features - len(kept), 1))
    return Whitening(pca.columns.mean, axes, deviations, noise_variance, dtype)


def _leading_axes(
    rows: Rows, n_components: float | None, rng: np.random.RandomState
) -> tuple[Axes, NDArray, bool]:
    """Principal axes, the indices of those to keep, and whether any other is float32's rounding."""
    n_samples, n_features = rows.shape
    share = n_components if n_components and n_components < 1 else None
    count = int(n_components) if n_components and not share else None
    n_axes = share or min(count or n_features, *rows.shape)
    while True:
        pca = principal_axes(rows, n_axes, rng=rng)
        if pca.rank == 0:
            raise ValueError("X is constant, so it has no sources to separate.")
        rounding = is_rounding(rows, pca)
        if not rounding.any() or n_axes == min(rows.shape):
            break
        n_axes = min(rows.shape)  # The rounding of large columns can outweigh a source.
    order = np.argsort(rounding, kind="stable")
    k = count or max(pca.rank - int(rounding.sum()), 1)
    if share:
        explained = np.cumsum(pca.singular_values[order] ** 2) / pca.columns.squares.sum()
        k = min(k, int(np.searchsorted(explained, share, side="right")) + 1)
    if k > pca.rank:
        raise ValueError(
            f"n_components={k} is more than the rank of the centred X, which is {pca.rank} "
            f"(n_samples={n_samples}, n_features={n_features}). Set n_components to {pca.rank} or "
            "fewer, or to None."
        )
    return pca, order[:k], bool(rounding[order[k:]].any())


def no_whitening(rows: Rows) -> Whitening:
    if not _WHITE_RANGE[0] < rows.value_range.magnitude < _WHITE_RANGE[1]:
        raise ValueError(
            "whiten=False needs X of unit variance, but its largest magnitude is "
            f"{rows.value_range.magnitude:.3g}. Use whiten='unit-variance'."
        )
    n_features = rows.shape[1]
    return Whitening(np.zeros(n_features), np.eye(n_features), np.ones(n_features), 1.0, rows.dtype)
