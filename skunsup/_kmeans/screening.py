"""A few rows against one group of centres, in float32 with a known error.

The rows lie across the lanes, so the search for each row's nearest centre needs no shuffling.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core import vectors as v
from skunsup._core.blocks import Block, Csr, entry, is_dense
from skunsup._core.jit import by_type, inline
from skunsup._core.products import TILE_ROWS, aligned_zeros, product_tile, tile_rows
from skunsup._kmeans.centres import Centres
from skunsup._kmeans.offsets import squared_offset

LANES = v.REGISTER_BYTES // 4
HEAT = 2 * LANES  # Rows that are screened together.
_AHEAD = 3 * LANES  # Columns to prefetch. The hardware does not follow so many rows at once.
TINY = np.float32(1e-33)  # More than float32 loses where squares underflow.


class Heat(NamedTuple):
    """Scratch space. All distances are squared, and in the centres' frame."""

    across: (
        NDArray  # Row by row, before transposing: a few dense columns, or sparse rows' products.
    )
    down: NDArray  # (n_features, HEAT): dense rows in the frame
    products: NDArray  # (group size, HEAT): -2 x.c
    lanes: NDArray  # (7, HEAT): per row, the quantities named below


NORM, ERROR, NEAREST, LOW, HIGH, SECOND, BOUND = range(7)


def make_heat(block: Block, centres: Centres) -> Heat:
    height = centres.group_size + -centres.group_size % HEAT
    is_sparse, n_features = isinstance(block, Csr), block.shape[1]
    width, depth = (height, 0) if is_sparse else (LANES, n_features + -n_features % LANES)
    space = aligned_zeros((width + depth + height + 7, HEAT), np.float32)
    across, down = space[:width].reshape(HEAT, width), space[width : width + depth]
    return Heat(across, down, space[width + depth : -7], space[-7:])


@inline
def screen(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> None:
    """For each row, the nearest of these centres, bounds on its distance, and one on the next's."""
    norms = _multiply(X, rows, centres, first, stop, heat)
    least = second = v.splat(norms, np.inf)
    nearest = v.splat(norms, 0.0)
    for k in range(stop - first):
        value = v.load(heat.products, (k, 0), norms) + centres.framed_norms[first + k]
        second = v.minimum(second, v.maximum(least, value))
        nearest = v.where(value < least, k, nearest)
        least = v.minimum(least, value)
    norms = v.where(norms < 1e30, norms, np.nan)  # Overflow. NaN rules nothing out.
    error = v.load(heat.lanes, (ERROR, 0), norms)
    low = lower_bound(least, norms, error)
    v.store(heat.lanes, (NORM, 0), norms)
    v.store(heat.lanes, (NEAREST, 0), nearest)
    v.store(heat.lanes, (LOW, 0), low)
    v.store(heat.lanes, (HIGH, 0), least + norms + error * (least + norms + norms) + TINY)
    v.store(heat.lanes, (SECOND, 0), lower_bound(second, norms, error))
    v.store(heat.lanes, (BOUND, 0), v.sqrt(v.maximum(low, 0.0)))


@inline
def settle(
    X: Block,
    i: int,
    centres: Centres,
    first: int,
    stop: int,
    heat: Heat,
    r: int,
    winner: int,
    limit: float,
) -> tuple[int, float]:
    """Where the screen of row i, in lane r, is too close: the nearest centre, and its distance.

    It measures an earlier `winner`, unless that is -1, and each centre that may be within `limit`.
    """
    norm, error, least = heat.lanes[NORM, r], heat.lanes[ERROR, r], np.inf
    for k in range(first - (winner >= 0), stop):
        rival = winner if k < first else k
        if k >= first:
            value = heat.products[k - first, r] + centres.framed_norms[k]
            if lower_bound(value, norm, error) > limit:
                continue
        squared = squared_offset(X, i, centres.points, centres.norms, rival)
        if squared < least or (
            squared == least and centres.numbers[rival] < centres.numbers[winner]
        ):
            winner, least = rival, squared
    return winner, least


@inline
def lower_bound(value: Any, norm: Any, error: Any) -> Any:
    """From |c|^2 - 2 x.c and |x|^2. Rounding is within `error` times (the distance plus |x|^2)."""
    return (value + norm) * (np.float32(1) - error) - error * norm - TINY


@inline
def _error(n_terms: int) -> float:
    return (4.0 * n_terms + 40.0) * 2.0**-24


@by_type
def _multiply(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> Any:
    """Fill the products and the errors, and return the rows' squared norms."""

    def dense(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> Any:
        (origin, scale), n_features = centres.frame, X.shape[1]
        like = v.convert(v.splat(np.float32, 0.0), origin)
        norms = v.wide(np.float32)
        for j in range(0, n_features, LANES):
            shift = v.load_first(origin, j, n_features - j, like) * -scale
            for r in range(len(rows)):
                v.prefetch(X, (rows[r], j + _AHEAD))
                x = v.load_first(X, (rows[r], j), n_features - j, like)
                v.store(heat.across, (r, 0), v.fma(x, scale, shift))
            _transpose(heat.across, heat.down[j:])
            for column in range(j, min(j + LANES, n_features)):
                x = v.load(heat.down, (column, 0), norms)
                norms = v.fma(x, x, norms)
        for k in range(first, stop, TILE_ROWS):
            tile = product_tile(centres.factors, tile_rows(k, stop), heat.down, 0)
            v.store_rows(heat.products, (k - first, 0), tile)
        v.store(heat.lanes, (ERROR, 0), v.splat(norms, _error(n_features)))
        return norms

    def sparse(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> Any:
        for r in range(len(rows)):
            start, end = X.indptr[rows[r]], X.indptr[rows[r] + 1]
            for k in range(first, stop, HEAT):
                sums, norm = v.wide(np.float32), 0.0
                for position in range(start, end):
                    j, value = entry(X, rows[r], position)
                    x = value * centres.frame.scale
                    sums, norm = v.fma(x, v.load(centres.factors, (j, k), sums), sums), norm + x * x
                v.store(heat.across, (r, k - first), sums)
                heat.lanes[NORM, r], heat.lanes[ERROR, r] = norm, _error(end - start)
        _transpose(heat.across, heat.products)
        return v.load(heat.lanes, (NORM, 0), v.wide(np.float32))

    return dense if is_dense(X) else sparse


@inline
def _transpose(source: NDArray, target: NDArray) -> None:
    for j in range(0, source.shape[1], LANES):
        for i in range(0, len(source), LANES):
            v.store_rows(target, (j, i), v.load_transposed(source, (i, j)))
