"""The checks on distances that a user has computed."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.threads import parallel_ranges

_TILE = 256


def check_distance_matrix(D: NDArray) -> None:
    """Refuse a finite matrix unless, to rounding, it holds the distances among some rows."""
    if D.shape[0] != D.shape[1]:
        raise ValueError(
            f"Distance matrix should be square, but X has shape {D.shape}. With "
            "metric='precomputed', pass the distances between all pairs of rows."
        )
    share, slack = _tolerances(D)
    check_distances(D)
    if D.diagonal().max() > slack:
        i = D.diagonal().argmax()
        raise ValueError(
            f"The precomputed distances have a non-zero diagonal: X[{i}, {i}] is {D[i, i]:.6g}. "
            "Turn similarities into distances, or call np.fill_diagonal(X, 0)."
        )

    def check_band(start: int, stop: int) -> None:
        for column in range(start, len(D), _TILE):
            upper = D[start:stop, column : column + _TILE]
            lower = D[column : column + _TILE, start:stop].T
            if (upper == lower).all():
                continue
            excess = np.abs(upper.astype(np.float64) - lower) - share * upper
            if excess.max() > slack:
                i, j = np.add(np.unravel_index(excess.argmax(), excess.shape), (start, column))
                raise ValueError(
                    f"The precomputed distances are not symmetric: X[{i}, {j}] is {D[i, j]:.6g}, "
                    f"but X[{j}, {i}] is {D[j, i]:.6g}. To average the two, pass (X + X.T) / 2."
                )

    parallel_ranges(check_band, len(D), _TILE)


def check_distances(D: NDArray) -> None:
    """Refuse negatives beyond rounding, in an array of any shape. The caller clips the others."""
    lowest = D.min(initial=0)
    if lowest < 0 and lowest < -_tolerances(np.atleast_2d(D))[1]:
        raise ValueError(
            f"Negative values in data passed as precomputed distances, such as {lowest:.6g}. "
            "Turn similarities into distances, which are never negative."
        )


def _tolerances(D: NDArray) -> tuple[float, float]:
    """The relative and absolute errors that rounding explains, even under a square root."""
    is_short = D.dtype.kind == "f" and D.dtype.itemsize < 8
    share, epsilon = (1e-3, 1e-6) if is_short else (1e-6, 1e-14)
    sample = np.abs(D[:: 1 + len(D) // 64].astype(np.float64))
    typical = np.median(sample[sample > 0]) if sample.any() else 0.0
    return share, float(share * typical + epsilon * sample.max())
