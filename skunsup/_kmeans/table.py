"""The distance from every row to every centre."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core import vectors as v
from skunsup._core.blocks import Block
from skunsup._core.distances import Frame, empty_like_block, shift_row
from skunsup._core.jit import inline, kernel
from skunsup._core.products import TILE_ROWS, pack, product_tile, tile_rows
from skunsup._core.rows import Rows
from skunsup._kmeans.centres import frame_around
from skunsup._kmeans.offsets import squared_offset

_BATCH = 8 * TILE_ROWS


class Targets(NamedTuple):
    points: NDArray  # float64
    norms: NDArray  # Squared.
    frame: Frame
    panels: NDArray  # -2 times the points in the frame, in the result's type.
    shifted_norms: NDArray
    factor: float  # Of the distances that are written.


def make_targets(points: NDArray, rows: Rows, dtype: DTypeLike, factor: float = 1.0) -> Targets:
    points = np.array(points, np.float64, order="C")
    frame = frame_around(points, 0.0, rows.is_sparse)
    shifted = (points - frame.origin) * frame.scale
    norms, shifted_norms = (np.einsum("ij,ij->i", part, part) for part in (points, shifted))
    panels = pack(-2 * shifted.T, dtype)
    return Targets(points, norms, frame, panels, shifted_norms.astype(dtype), factor)


def rough_distances(rows: Rows, points: NDArray, unit: float) -> Any:
    """Of shape (n_rows, len(points)), in float32 and in a `unit` near the size of the values."""
    targets = make_targets(points, rows, np.float32, 1 / unit)
    return rows.fill(write_distances, targets, tail=(len(points),), dtype=np.float32)


def write_distances(block: Block, out: NDArray, targets: Targets) -> None:
    shifted, norms = empty_like_block(block, _BATCH, out.dtype), np.empty(_BATCH, out.dtype)
    products = np.empty((TILE_ROWS, targets.panels.shape[2]), out.dtype)
    _write_distances(block, targets, shifted, norms, products, out)


@kernel
def _write_distances(
    X: Block, targets: Targets, shifted: Block, norms: NDArray, products: NDArray, out: NDArray
) -> None:
    for first in range(0, len(out), _BATCH):
        n_slots = min(_BATCH, len(out) - first)
        for slot in range(n_slots):
            norms[slot] = shift_row(X, first + slot, targets.frame, shifted, slot)
        for panel in range(len(targets.panels)):
            column = panel * products.shape[1]
            for start in range(0, n_slots, TILE_ROWS):
                tile = product_tile(shifted, tile_rows(start, n_slots), targets.panels[panel], 0)
                v.store_rows(products, (0, 0), tile)
                for slot in range(start, min(start + TILE_ROWS, n_slots)):
                    _finish(
                        X, first + slot, norms[slot], products[slot - start], targets, column, out
                    )


@inline
def _finish(
    X: Block, i: int, norm: float, products: NDArray, targets: Targets, column: int, out: NDArray
) -> None:
    """From products to distances. Those that have lost too many digits are measured directly."""
    trusted, tiny = (2.0**-7, 1e-30) if v.is_single(out) else (2.0**-12, 1e-300)
    for start in range(column, min(column + len(products), out.shape[1]), v.lanes(out)):
        left = out.shape[1] - start
        norms = v.load_first(targets.shifted_norms, start, left) + norm
        squares = v.load(products, start - column) + norms
        v.store_first(
            out, (i, start), left, v.sqrt(squares) * (targets.factor / targets.frame.scale)
        )
        doubtful = v.bits(~(squares > v.fma(norms, trusted, tiny)) & (v.iota(out) < left))
        while doubtful:
            k = start + v.lowest_bit(doubtful)
            doubtful &= doubtful - 1
            out[i, k] = (
                math.sqrt(squared_offset(X, i, targets.points, targets.norms, k)) * targets.factor
            )
