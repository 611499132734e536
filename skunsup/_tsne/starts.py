"""Where the descent begins."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Table
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import float_type
from skunsup._core.data.value_range import LARGEST
from skunsup._core.linalg.signs import signs
from skunsup._core.metrics.pairwise import Metric, prepare
from skunsup._pca.driver import principal_axes
from skunsup._tsne.training import Training

_SPREAD = 1e-4  # The standard deviation of a start.
_JITTER = 1e-3  # As a share of that.
_REACH = 6.0  # Neighbours that are farther apart in the map hardly attract each other.
_SMALL_GRAM = 2**23  # Products. NumPy is done with them long before PCA has compiled.
_N_PIVOTS = 200
_N_SIGNALS, _DIFFUSION_STEPS = 16, 30


def choose_start(
    init: str | NDArray,
    rows: LocalRows,
    training: Training,
    metric: Metric,
    P: sparse.csr_array,
    n_components: int,
    rng: np.random.RandomState,
) -> NDArray:
    """By default, principal scores: of the rows, or else of coordinates made for them."""
    if not isinstance(init, str):
        return given_start(init[training.distinct], P)
    if init == "random":
        return random_start(P.shape[0], n_components, rng)
    if training.table is None and not rows.is_sparse:
        coordinates = pivot_coordinates(rows.table, training.distinct)
    elif training.table is None or rows.value_range.has_missing or metric.name == "gower":
        coordinates = diffusion_coordinates(P)
    else:
        coordinates = prepare(training.table, metric).rows
    return principal_start(coordinates, n_components, rng)


def random_start(
    n_rows: int, n_components: int, rng: np.random.RandomState | np.random.Generator
) -> NDArray:
    return _SPREAD * rng.standard_normal((n_rows, n_components))


def given_start(places: NDArray, P: sparse.csr_array) -> NDArray:
    """Centred, and shrunk if the forces would be too weak to bring neighbours together."""
    places = places / max(1, np.abs(places).max() / LARGEST)
    places -= places.mean(axis=0)
    span = np.ptp(places, axis=0).max()
    is_wide = span > _REACH * len(places) ** 0.5  # So are finished maps at a low perplexity.
    if 0 < span < _SPREAD or (is_wide and _distance_to_nearest(places, P) > _REACH):
        places = places / span * _SPREAD
    return _jittered(places, places.shape[1])


def _distance_to_nearest(places: NDArray, P: sparse.csr_array) -> float:
    """In the map, as a root mean square so that one stray place counts. P lists that one first."""
    rows = np.flatnonzero(np.diff(P.indptr))
    differences = places[rows] - places[P.indices[P.indptr[rows]]]
    return float(np.linalg.norm(differences)) / len(places) ** 0.5


def principal_start(table: Table, n_components: int, rng: np.random.RandomState) -> NDArray:
    """The leading principal scores."""
    rows, is_sparse = LocalRows(table, float_type(table.dtype)), sparse.issparse(table)
    if not is_sparse and max(table.shape) * table.shape[1] ** 2 <= _SMALL_GRAM:
        centred = table - table.mean(axis=0, dtype=np.float64)
        axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1][:n_components]
        scores = centred @ axes.T * signs(axes)
    else:
        fit = principal_axes(rows, min(n_components, *rows.shape), rng=rng, tol=1e-2)
        mean, axes = fit.columns.mean, fit.components
        if is_sparse:
            scores = table @ axes.T - mean @ axes.T
        else:
            scores = np.vstack(rows.collect(lambda block: (block - mean) @ axes.T))
    scores /= np.abs(scores).max() or 1
    return _jittered(scores * (_SPREAD / (scores[:, 0].std() or 1)), n_components)


def _jittered(places: NDArray, n_components: int) -> NDArray:
    """No force could lift the map off an axis that is flat, or part places that all coincide."""
    start = _JITTER * random_start(len(places), n_components, np.random.default_rng(0))
    start[:, : places.shape[1]] += places
    return start


def pivot_coordinates(D: NDArray, rows: NDArray) -> NDArray:
    """A table whose principal scores are near classical scaling's (Brandes and Pich, 2007)."""
    pivots = np.random.default_rng(0).permutation(rows)[:_N_PIVOTS]
    columns = D[np.ix_(rows, pivots)].astype(np.float64)
    squares = (columns / (columns.max() or 1)) ** 2
    return squares - squares.mean(axis=1, keepdims=True)


def diffusion_coordinates(P: sparse.csr_array) -> NDArray:
    """Noise that has spread along the graph, until what is left is its large-scale shape."""
    signals = np.random.default_rng(0).standard_normal((P.shape[0], _N_SIGNALS), np.float32)
    degrees = P.sum(axis=1)[:, None]
    degrees[degrees == 0] = 1
    for _ in range(_DIFFUSION_STEPS):
        signals = (signals + 3 * (P @ signals) / degrees) / 4
    return signals
