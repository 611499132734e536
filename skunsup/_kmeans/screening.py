"""A few rows against one group of centres, in float32 with a known error."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, is_dense
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    cached_depth,
    make_transposed_tile,
    multiply_rows,
    transpose,
)
from skunsup._core.parallel.threads import scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import by_type, inline
from skunsup._kmeans.centres import Centres
from skunsup._kmeans.offsets import squared_offset

LANES = v.REGISTER_BYTES // 4
HEAT = 2 * LANES  # Rows that are screened together.
TINY = np.float32(1e-33)  # More than float32 loses where squares underflow.


class Heat(NamedTuple):
    """Scratch space. Distances are in the centres' frame, and squared, all but `BOUND`."""

    slab: TransposedTile  # Its products are -2 x.c
    lanes: NDArray  # (7, HEAT): per row, the quantities named below


NORM, ERROR, NEAREST, LOW, HIGH, SECOND, BOUND = range(7)


def make_heat(block: Block, centres: Centres) -> Heat:
    depth = 0 if isinstance(block, Csr) else cached_depth(block.shape[1])
    return _heat(depth, centres.group_size, centres.factors.dtype)


@scratch
def _heat(depth: int, size: int, dtype: np.dtype) -> Heat:
    # Sparse rows have no depth: they are multiplied first, and then turned.
    slab = make_transposed_tile(depth, size, dtype, n_across=1 if depth else size)
    return Heat(slab, np.zeros((7, len(slab.across)), dtype))


@inline
def screen(norms: Any, products: NDArray, framed_norms: NDArray, lanes: NDArray) -> None:
    """After `fill_products`: each row's nearest centre, and bounds on it and the next."""
    least = second = v.splat(norms, np.inf)
    nearest = v.splat(norms, 0.0)
    for k in range(len(framed_norms)):
        value = v.load(products, (k, 0), norms) + framed_norms[k]
        second = v.minimum(second, v.maximum(least, value))
        nearest = v.where(value < least, k, nearest)
        least = v.minimum(least, value)
    norms = v.where(norms < 1e30, norms, np.nan)  # Overflow. NaN rules nothing out.
    error = v.load(lanes, (ERROR, 0), norms)
    low = lower_bound(least, norms, error)
    v.store(lanes, (NORM, 0), norms)
    v.store(lanes, (NEAREST, 0), nearest)
    v.store(lanes, (LOW, 0), low)
    v.store(lanes, (HIGH, 0), least + norms + error * (least + norms + norms) + TINY)
    v.store(lanes, (SECOND, 0), lower_bound(second, norms, error))
    v.store(lanes, (BOUND, 0), v.sqrt(v.maximum(low, 0.0)))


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
            value = heat.slab.products[k - first, r] + centres.framed_norms[k]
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
def fill_products(
    X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat
) -> Any:
    """Fill the products and the errors, and return the rows' squared norms."""

    def dense(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> Any:
        (origin, scale), factors = centres.frame, centres.factors[first:stop]
        norms = multiply_rows(X, rows, origin, scale, factors, heat.slab)
        v.store(heat.lanes, (ERROR, 0), v.splat(norms, _error(X.shape[1])))
        return norms

    def sparse(X: Block, rows: NDArray, centres: Centres, first: int, stop: int, heat: Heat) -> Any:
        across, like = heat.slab.across, v.wide(heat.lanes)
        for r in range(len(rows)):
            start, end = X.indptr[rows[r]], X.indptr[rows[r] + 1]
            for k in range(first, stop, v.lanes(like)):
                sums, norm = like, 0.0
                for position in range(start, end):
                    j, value = entry(X, rows[r], position)
                    x = value * centres.frame.scale
                    sums, norm = v.fma(x, v.load(centres.factors, (j, k), sums), sums), norm + x * x
                v.store_first(across, (r, k - first), stop - k, sums)
                heat.lanes[NORM, r], heat.lanes[ERROR, r] = norm, _error(end - start)
        transpose(across, heat.slab.products)
        return v.load(heat.lanes, (NORM, 0), like)

    return dense if is_dense(X) else sparse
