"""The checks on distances that a user has computed."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from skunsup._core.parallel.threads import parallel_ranges

# Distances have often been through float32, whatever their type now, and then a square root.
_RELATIVE_ERROR = 1e-3
_FLOAT32_ERROR = 1e-6
_N_SAMPLED = 64  # Rows.
_TILE = 256  # Columns of a block that is compared with its transpose, in the cache.


def check_distance_matrix(D: NDArray) -> None:
    """Refuse a finite matrix unless, to rounding, it holds the distances among some rows."""
    if D.shape[0] != D.shape[1]:
        raise ValueError(
            f"Distance matrix should be square, but X has shape {D.shape}. With "
            "metric='precomputed', pass the distances between all pairs of rows."
        )
    tolerance = rounding_error(D)
    check_distances(D)
    if D.diagonal().max() > tolerance:
        i = D.diagonal().argmax()
        raise ValueError(
            f"The precomputed distances have a non-zero diagonal: X[{i}, {i}] is {D[i, i]:.6g}. "
            "Turn similarities into distances, or call np.fill_diagonal(X, 0)."
        )
    _check_no_missing_edges(D)
    _check_symmetric(D, tolerance)


def check_distances(D: NDArray) -> None:
    """Refuse negatives beyond rounding, in an array of any shape. The caller clips the others."""
    lowest = D.min(initial=0)
    if lowest < 0 and lowest < -rounding_error(np.atleast_2d(D)):
        raise ValueError(
            f"Negative values in data passed as precomputed distances, such as {lowest:.6g}. "
            "Turn similarities into distances, which are never negative."
        )


def check_new_distances(D: NDArray, distinct: NDArray) -> None:
    """For distances from new rows to the training rows, of which the `distinct` ones differ."""
    check_distances(D)
    n_zeros = np.median((D[:: 1 + len(D) // _N_SAMPLED][:, distinct] == 0).sum(axis=1))
    if n_zeros > max(len(distinct) / 2, 2):
        _refuse_missing_edges(n_zeros / len(distinct))


def rounding_error(D: NDArray) -> float:
    """The absolute error that rounding explains."""
    sample = np.abs(D[:: 1 + len(D) // _N_SAMPLED].astype(np.float64))
    typical = np.median(sample[sample > 0]) if sample.any() else 0.0
    # 1 - s, for a float32 similarity s, is a multiple of 2**-24 and has the rounding error of s.
    is_complement = typical < 0.5 and not np.fmod(sample[sample < 0.5], 2.0**-24).any()
    return float(_RELATIVE_ERROR * typical + _FLOAT32_ERROR * max(sample.max(), 4 * is_complement))


def _check_no_missing_edges(D: NDArray) -> None:
    """Refuse a neighbour graph that was made dense, in which 0 stands for "far".

    By the triangle inequality, D[i, j] >= max_k |D[i, k] - D[j, k]|. A zero is false if that bound
    is large. Coarse distances and missing values give some false zeros too, but about as many as
    they give of any other value.
    """
    sample = np.arange(0, len(D), 1 + len(D) // _N_SAMPLED)
    i, j = np.triu_indices(len(sample), 1)
    pairs = D[sample[i], sample[j]]
    if np.count_nonzero(pairs == 0) <= len(sample):
        return
    rows = D[sample].astype(np.float64)
    farthest = rows.max(axis=1)
    is_far = pdist(rows, "chebyshev") > np.minimum(farthest[i], farthest[j]) / 2
    n_false, others = np.count_nonzero(is_far & (pairs == 0)), pairs[pairs > 0]
    n_commonest = np.unique(others, return_counts=True)[1].max(initial=0)
    if n_false > max(len(sample), 1.5 * n_commonest):
        _refuse_missing_edges(n_false / (n_false + len(others)))


def _refuse_missing_edges(share: float) -> None:
    raise ValueError(
        f"About {share:.0%} of the precomputed distances between different rows are 0. If that "
        "stands for 'not a neighbour', pass every distance. Only TSNEEmbedding takes a graph of "
        "neighbours, as scipy.sparse.csr_array(X)."
    )


def _check_symmetric(D: NDArray, tolerance: float) -> None:
    def check_band(start: int, stop: int) -> None:
        for column in range(start, len(D), _TILE):
            upper = D[start:stop, column : column + _TILE]
            lower = D[column : column + _TILE, start:stop].T
            if (upper == lower).all():
                continue
            excess = np.abs(upper.astype(np.float64) - lower) - _RELATIVE_ERROR * upper
            if excess.max() > tolerance:
                i, j = np.add(np.unravel_index(excess.argmax(), excess.shape), (start, column))
                raise ValueError(
                    f"The precomputed distances are not symmetric: X[{i}, {j}] is {D[i, j]:.6g}, "
                    f"but X[{j}, {i}] is {D[j, i]:.6g}. To average the two, pass (X + X.T) / 2."
                )

    parallel_ranges(check_band, len(D), _TILE)
