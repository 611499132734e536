"""From distances to the probabilities that t-SNE preserves (van der Maaten and Hinton, 2008)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.parallel.threads import parallel_ranges

_ENTROPY_TOLERANCE = 1e-5
_MAX_STEPS = 50
_BLOCK_ENTRIES = 2**16
_BAND_ENTRIES, _MOST_BANDS = 2**19, 32


def neighbours_for(perplexity: float) -> int:
    """Beyond three times the perplexity, a Gaussian has next to no mass left."""
    return int(3 * perplexity + 1)


def conditional_affinities(distances: NDArray, perplexity: float) -> NDArray:
    """For each row a Gaussian of that perplexity, as float32. Infinite distances get nothing.

    Where ties or too few neighbours put the perplexity out of reach, it comes as near as it can.
    """
    out = np.empty(distances.shape, np.float32)

    def fill(start: int, stop: int) -> None:
        out[start:stop] = _calibrate(distances[start:stop], perplexity)

    parallel_ranges(fill, len(out), 1 + _BLOCK_ENTRIES // out.shape[1])
    return out


def joint_affinities(indices: NDArray, conditional: NDArray) -> sparse.csr_array:
    """The symmetric matrix P, which sums to 1 unless no row has a neighbour."""
    n, k = indices.shape
    indptr = np.arange(0, n * k + 1, k, dtype=sparse.get_index_dtype(maxval=2 * n * k))
    half = sparse.csr_array((conditional.ravel(), indices.ravel(), indptr), shape=(n, n))
    # This is half + half.T, in bands: on a million rows, it would be deaf to Ctrl-C for seconds.
    size = math.ceil(n / min(math.ceil(n * k / _BAND_ENTRIES), _MOST_BANDS))
    mirrored = parallel_ranges(lambda start, stop: half[start:stop].T.tocsr(), n, size)

    def band(start: int, stop: int) -> sparse.csr_array:
        return half[start:stop] + sparse.hstack([part[start:stop] for part in mirrored], "csr")

    bands = parallel_ranges(band, n, size)
    mirrored.clear()
    P = sparse.vstack(bands, "csr")
    P.data /= P.data.sum(dtype=np.float64)
    return P


def _calibrate(distances: NDArray, perplexity: float) -> NDArray:
    """Newton's method on the logarithm of each row's precision, kept inside a bracket."""
    present, energies = np.isfinite(distances), _energies(distances, perplexity)
    out, rows = np.empty_like(energies), np.arange(len(energies))
    guess, low, high = (np.full(len(rows), value, np.float32) for value in (0.7, -40, 40))
    for _ in range(_MAX_STEPS):
        exponents = np.minimum(energies[rows] * np.exp(guess)[:, None], 50)
        weights = np.exp(-exponents) * present[rows]
        mass = np.maximum(np.einsum("ij->i", weights), 1)  # The nearest, if any, weighs 1.
        out[rows] = weights = weights / mass[:, None]
        mean = np.einsum("ij,ij->i", weights, exponents)
        variance = np.einsum("ij,ij,ij->i", weights, exponents, exponents) - mean**2
        excess = np.log(mass) + mean - math.log(perplexity)  # Its slope is minus the variance.
        low, high = np.where(excess > 0, guess, low), np.where(excess > 0, high, guess)
        newton = guess + excess / np.maximum(variance, np.abs(excess) / 4 + 1e-30)
        guess = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
        going = (np.abs(excess) > _ENTROPY_TOLERANCE) & (high - low > _ENTROPY_TOLERANCE)
        if not going.any():
            break
        rows, guess, low, high = rows[going], guess[going], low[going], high[going]
    return np.where(out > 1e-12, out, 0)  # Smaller ones would end as slow subnormal numbers.


def _energies(distances: NDArray, perplexity: float) -> NDArray:
    """Squared distances less the least, in units of that of the neighbour at the perplexity."""
    present = np.isfinite(distances)
    farthest = distances.max(axis=1, keepdims=True, where=present, initial=0)
    squares = np.where(present, distances / np.where(farthest > 0, farthest, 1), 1) ** 2
    squares -= squares.min(axis=1, keepdims=True)
    rank = min(int(perplexity), squares.shape[1] - 1)
    positive = squares.min(axis=1, where=squares > 0, initial=1)
    unit = np.maximum(np.partition(squares, rank)[:, rank], positive)[:, None]
    return (np.minimum(squares, 1e18 * unit) / unit).astype(np.float32)
