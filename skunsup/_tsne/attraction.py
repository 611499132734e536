"""The attraction between neighbours, which is exact."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import fma, gather_pairs, lanes, load_first, prefetch, splat, total

_AHEAD = 512  # The scattered loads keep the processor from reading far enough ahead itself.


def padded_places(embedding: NDArray) -> NDArray:
    """A float32 copy with 2 or 4 columns, so that one load brings two coordinates."""
    return np.pad(embedding.astype(np.float32, order="C"), ((0, 0), (0, embedding.shape[1] % 2)))


def coordinate_pairs(places: NDArray) -> tuple[NDArray, ...]:
    """Views of padded places for `attract`. Their number tells it the dimension as it compiles."""
    return tuple(places.view(np.complex64).T)


@kernel
def attract(
    indptr: NDArray,
    indices: NDArray,
    affinities: NDArray,
    pairs: Any,
    start: int,
    stop: int,
    out: NDArray,
) -> None:
    """Sum affinity * gap / (1 + |gap|**2) over rows of a CSR matrix.

    `indices` must go on for a vector's length past the last row.
    """
    solid = len(pairs) == 2
    for i in range(start, stop):
        x, y, z, end = pairs[0][i].real, pairs[0][i].imag, pairs[-1][i].real, indptr[i + 1]
        pull_x = pull_y = pull_z = dz = splat(out, 0.0)
        for position in range(indptr[i], end, lanes(out)):
            prefetch(indices, position + _AHEAD)
            prefetch(affinities, position + _AHEAD)
            xs, ys = gather_pairs(indices, position, pairs[0])
            dx, dy = x - xs, y - ys
            spread = fma(dx, dx, fma(dy, dy, 1.0))
            if solid:
                dz = z - gather_pairs(indices, position, pairs[-1])[0]
                spread = fma(dz, dz, spread)
            pull = load_first(affinities, position, end - position) / spread
            pull_x, pull_y = fma(pull, dx, pull_x), fma(pull, dy, pull_y)
            pull_z = fma(pull, dz, pull_z)
        out[0, i], out[1, i] = total(pull_x), total(pull_y)
        if solid:
            out[2, i] = total(pull_z)
