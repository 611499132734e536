"""Independent component analysis: whiten, rotate to independence, and order the sources."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from skunsup._core.base.progress import Advance
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.signs import signs
from skunsup._ica import densities
from skunsup._ica.contrasts import Contrast
from skunsup._ica.objective import Objective
from skunsup._ica.orthogonal import nearest_orthogonal
from skunsup._ica.powers import POWERS
from skunsup._ica.rotation import ALGORITHMS
from skunsup._ica.signals import Signals
from skunsup._ica.transforms import Likelihood
from skunsup._ica.whitening import Whitening, no_whitening, principal_whitening

_SINGLE_PRECISION_TOL = 1e-5  # Gradients in float32 are good to about a hundredth of this.
_SINGLE_PRECISION_RANGE = 1e-2, 1e3  # Of data that is not whitened. Its eighth power must fit.


class Options(NamedTuple):
    n_components: float | None
    algorithm: str
    contrast: Contrast
    is_users_contrast: bool
    whiten: str | bool
    w_init: ArrayLike | None
    tol: float
    max_iter: int


class Separation(NamedTuple):
    """The model x = mean + mixing @ sources + noise, with sources = components @ (x - mean)."""

    components: NDArray
    mixing: NDArray
    mean: NDArray
    whitening: NDArray
    kurtosis: NDArray
    likelihood: Likelihood
    n_iter: int
    converged: bool


def separate(
    rows: Rows, options: Options, rng: np.random.RandomState, advance: Advance
) -> Separation:
    n_samples = rows.shape[0]
    if options.whiten:
        whitening = principal_whitening(rows, options.n_components, rng)
        _check_orientation(rows.shape, len(whitening.axes), options.n_components)
    else:
        whitening = no_whitening(rows)
    start = _checked_start(options.w_init, len(whitening.axes))
    mean = whitening.mean.astype(whitening.dtype)
    signals = Signals(rows, mean, whitening.matrix, _precision(rows, options))

    objective, solve = Objective(signals, options.contrast, advance), ALGORITHMS[options.algorithm]
    W, n_iter, converged = solve(
        objective, start, tol=options.tol, max_iter=options.max_iter, rng=rng
    )
    W = nearest_orthogonal(W.astype(np.float64))
    moments = densities.power_means(signals, W)
    if start is None:
        W, moments = _ordered(W, moments, whitening, n_samples)

    root_n = math.sqrt(n_samples) if options.whiten else 1.0
    deviation = 1 / root_n if options.whiten == "arbitrary-variance" else 1.0
    return Separation(
        components=(W @ whitening.matrix * deviation).astype(whitening.dtype),
        mixing=(whitening.inverse @ W.T / deviation).astype(whitening.dtype),
        mean=mean,
        whitening=(whitening.matrix / root_n).astype(whitening.dtype),
        kurtosis=densities.excess_kurtosis(moments).astype(whitening.dtype),
        likelihood=_likelihood(moments, whitening, deviation),
        n_iter=n_iter,
        converged=converged,
    )


def _precision(rows: Rows, options: Options) -> type[np.floating]:
    least, most = _SINGLE_PRECISION_RANGE
    is_in_range = options.whiten or least < rows.value_range.magnitude < most
    is_exacting = options.tol < _SINGLE_PRECISION_TOL or options.is_users_contrast
    return np.float32 if is_in_range and not is_exacting else np.float64


def _ordered(
    W: NDArray, moments: NDArray, whitening: Whitening, n_samples: int
) -> tuple[NDArray, NDArray]:
    """The sources with fixed signs, by falling variance explained.

    Gaussian ones change with the start, so they go last, where they displace no other.
    """
    variances = W**2 @ whitening.deviations**2
    order = np.lexsort((-variances, densities.are_unidentifiable(moments, n_samples)))
    return (W * signs(W @ whitening.matrix)[:, None])[order], moments[order]


def _likelihood(moments: NDArray, whitening: Whitening, deviation: float) -> Likelihood:
    """Of sources with this standard deviation, from the `moments` that they have with 1."""
    weights, constant = densities.fit_densities(moments * deviation**POWERS)
    n_sources, n_features = whitening.axes.shape
    log_determinant = np.log(deviation / whitening.deviations).sum()
    of_noise = (n_features - n_sources) / 2 * math.log(2 * math.pi * whitening.noise_variance)
    constant = float(constant + log_determinant - of_noise)
    return Likelihood(weights, constant, whitening.noise_variance)


def _check_orientation(shape: tuple[int, int], n_sources: int, n_components: float | None) -> None:
    """With nearly as many sources as rows, each is a spike at one row, whatever X holds."""
    n_samples, n_features = shape
    if n_features < 10 * n_samples or n_sources <= max(n_samples / 4, 3):
        return
    message = (
        f"X has {n_samples:,} rows and {n_features:,} columns, so it is probably transposed: "
        f"{n_samples:,} samples cannot separate {n_sources:,} sources. Pass X.T, with one "
        "column for each channel, or else set a much smaller n_components."
    )
    if n_components is None or n_components < 1:
        raise ValueError(message)
    warnings.warn(message, stacklevel=5)


def _checked_start(w_init: ArrayLike | None, n_components: int) -> NDArray | None:
    if w_init is None:
        return None
    start = check_array(w_init, dtype=np.float64, order="C", input_name="w_init")
    if start.shape != (n_components, n_components):
        raise ValueError(
            f"w_init has invalid shape {start.shape}: with {n_components} components it "
            f"should be {(n_components, n_components)}."
        )
    if (rank := np.linalg.matrix_rank(start)) < n_components:
        raise ValueError(f"w_init has rank {rank}. Give {n_components} independent rows.")
    return start / abs(start).max()
