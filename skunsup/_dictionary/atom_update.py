"""Better atoms for fixed codes, by block coordinate descent (Mairal et al. 2010, algorithm 2)."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.matmul import product
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.metrics.directions import write_directions
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import inline, kernel
from skunsup._dictionary.statistics import Statistics

_GROUP = 128  # Atoms that share one parallel product. Only the work within a group is serial.


def update_atoms(
    atoms: NDArray, statistics: Statistics, positive: bool, inertia: NDArray | float = 0
) -> NDArray:
    """For each atom in turn, d_j <- d_j + (B_j - A_j @ D) / (A_jj + inertia_j), at length 1.

    `inertia` adds `inertia * |move|^2 / 2` to the objective. An unused atom stays.
    """
    (A, B), D = statistics, atoms.copy()
    curvatures, lowest = A.diagonal() + inertia, 0.0 if positive else -np.inf
    width = D.shape[1] + -D.shape[1] % panel_width(float)
    moves = aligned_empty((min(_GROUP, len(D)), width), float)
    for first in range(0, len(D), _GROUP):
        group = slice(first, first + _GROUP)
        AD = product(A[group], D)
        within = np.ascontiguousarray(A[group, group])
        _update_group(D[group], within, B[group], AD, curvatures[group], lowest, moves)
    return D


@kernel
def _update_group(
    D: NDArray,
    A: NDArray,
    B: NDArray,
    AD: NDArray,
    curvatures: NDArray,
    lowest: float,
    moves: NDArray,
) -> None:
    """`AD` is from before the group moved. Each atom's row gains `A @ moves` of those before it."""
    zeros, n_features = v.wide(D), D.shape[1]
    for top in range(0, len(D), TILE_ROWS):
        rows = tile_rows(top, len(D))
        for j in range(0, n_features, v.lanes(zeros)):
            tile = product_tile(A[:, :top], rows, moves, j)
            for r in range(TILE_ROWS):
                v.store(moves, (rows[r], j), tile[r])
        for k in range(top, min(top + TILE_ROWS, len(D))):
            rate, squares = 1 / curvatures[k] if curvatures[k] else 0.0, zeros
            for j in range(0, n_features, v.lanes(zeros)):
                left = n_features - j
                fit = v.load_first(AD, (k, j), left, zeros) + v.load(moves, (k, j), zeros)
                for earlier in range(top, k):
                    fit = v.fma(v.load(moves, (earlier, j), zeros), A[k, earlier], fit)
                step = (v.load_first(B, (k, j), left, zeros) - fit) * rate
                moved = v.maximum(v.load_first(D, (k, j), left, zeros) + step, lowest)
                v.store(moves, (k, j), moved)
                squares = v.fma(moved, moved, squares)
            _normalise(D[k], moves[k], math.sqrt(v.total(squares)))


@inline
def _normalise(atom: NDArray, moved: NDArray, length: float) -> None:
    """Set the atom to `moved / length`, and replace `moved` by the change."""
    for j in range(len(atom)):
        new = moved[j] * (1 / length) if length > 0 else atom[j]
        moved[j], atom[j] = new - atom[j], new


def as_atoms(vectors: NDArray, positive: bool = False) -> NDArray:
    """The nearest rows of length 1, in float64. Rows of zeros stay."""
    atoms = np.maximum(vectors, 0 if positive else -np.inf, dtype=np.float64, order="C")
    write_directions(read_only(atoms), atoms.reshape(-1))
    return atoms
