"""The checks on distances that a user has computed."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist

from skunsup._core.data.blocks import read_only
from skunsup._core.data.tables import float_type
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.simd import vectors as v

# Distances have often been through float32, whatever their type now, and then a square root.
_RELATIVE_ERROR = 1e-3
_FLOAT32_ERROR = 1e-6
_N_SAMPLED = 64  # Rows.
_BAND = 64  # Rows that are compared with their columns together.


def check_distance_matrix(D: NDArray) -> None:
    """Refuse a finite matrix unless, to rounding, it holds the distances among some rows."""
    if D.shape[0] != D.shape[1]:
        raise ValueError(
            f"Distance matrix should be square, but X has shape {D.shape}. With "
            "metric='precomputed', pass the distances between all pairs of rows."
        )
    lowest, excess = _survey(D)
    if lowest.min() < 0:
        check_distances(D)
    is_exact = not D.diagonal().any() and excess.max() <= 0
    tolerance = 0 if is_exact else rounding_error(D)
    if D.diagonal().max() > tolerance:
        i = int(D.diagonal().argmax())
        raise ValueError(
            f"The precomputed distances have a non-zero diagonal: X[{i}, {i}] is {D[i, i]:.6g}. "
            "Turn similarities into distances, or call np.fill_diagonal(X, 0)."
        )
    _check_no_missing_edges(D)
    if excess.max() > tolerance:
        top = int(excess.argmax()) * _BAND
        differences = np.abs(D[top : top + _BAND].astype(np.float64) - D[:, top : top + _BAND].T)
        i, j = divmod(top * len(D) + int(differences.argmax()), len(D))
        raise ValueError(
            f"The precomputed distances are not symmetric: X[{i}, {j}] is {D[i, j]:.6g}, "
            f"but X[{j}, {i}] is {D[j, i]:.6g}. To average the two, pass (X + X.T) / 2."
        )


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
    check_zeros(D[:: 1 + len(D) // _N_SAMPLED][:, distinct], 1)


def most_zeros(D: NDArray) -> int:
    """The most zeros, to rounding, in a row of the training distances. Copies give many."""
    some = np.random.default_rng(0).permutation(len(D))[:_N_SAMPLED]  # Copies may come in cycles.
    return int((D[some] <= rounding_error(D)).sum(axis=1).max())


def check_zeros(D: NDArray, n_expected: int) -> None:
    """Refuse new rows that are at 0 from most training rows, besides so many as copies explain."""
    n_zeros = np.median((D[:: 1 + len(D) // _N_SAMPLED] == 0).sum(axis=1))
    if n_zeros > max((D.shape[1] + n_expected) / 2, 2):
        _refuse_missing_edges(n_zeros / D.shape[1])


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


def _survey(D: NDArray) -> tuple[NDArray, NDArray]:
    """For each band of rows: the least entry, and the most asymmetry beyond `_RELATIVE_ERROR`."""
    D = np.pad(D, (0, _BAND - len(D))) if len(D) < _BAND else D
    D = read_only(D.T if D.flags.f_contiguous else D, float_type(D.dtype))
    lowest, excess = np.zeros((2, -(-len(D) // _BAND)))
    _survey_bands(plan(len(lowest), 2 * STREAMED * _BAND * len(D)), D, lowest, excess)
    return lowest, excess


@parallel_kernel
def _survey_bands(
    start: int, stop: int, thread: int, D: NDArray, lowest: NDArray, excess: NDArray
) -> None:
    """A square at a time, right of the diagonal. The last squares overlap."""
    n, side = len(D), v.lanes(D)
    for band in range(start, stop):
        least = most = v.splat(D, 0.0)
        for left in range(band * _BAND, n, side):
            for top in range(band * _BAND, min((band + 1) * _BAND, n), side):
                i, j = min(top, n - side), min(left, n - side)
                mirrored = v.load_transposed(D, (j, i))
                for r in range(side):
                    v.prefetch(D, (i + r, j + 2 * side))
                    v.prefetch(D, (j + r + side, i))
                    x = v.load(D, (i + r, j))
                    low, high = v.minimum(x, mirrored[r]), v.maximum(x, mirrored[r])
                    least = v.minimum(least, low)
                    most = v.maximum(most, high - low - abs(high) * _RELATIVE_ERROR)
        lowest[band], excess[band] = v.smallest(least), v.largest(most)
