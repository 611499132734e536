"""The distance from every row to every centre."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.transposed_tiles import line_up, write_products
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.centres import Centres, fixed_centres
from skunsup._kmeans.offsets import squared_offset
from skunsup._kmeans.screening import Heat, fill_products, make_heat


def rough_distances(rows: Rows, points: NDArray, unit: float) -> NDArray:
    """From each point to each row in memory, in float32 and in a `unit` near the values' size."""
    # With a column to spare, every block's part has one layout, and so needs one compilation.
    distances = np.empty((len(points), rows.shape[0] + 1), np.float32)[:, :-1]
    rows.sum(
        write_distances, rows.split(distances.T), fixed_centres(points, rows, np.float32), 1 / unit
    )
    return distances


def write_distances(block: Block, out: NDArray, centres: Centres, factor: float = 1.0) -> float:
    """Return the rows' sum of squares in the frame."""
    return _write_distances(block, centres, factor, make_heat(block, centres), out)


@kernel
def _write_distances(X: Block, centres: Centres, factor: float, heat: Heat, out: NDArray) -> float:
    """From products. The distances that have lost too many digits are measured directly."""
    products, n_clusters = heat.slab.products, len(centres.points)
    all_norms = v.wide(products)
    trusted, tiny = (2.0**-7, 1e-30) if v.is_single(products) else (2.0**-12, 1e-300)
    for start in range(0, len(out), products.shape[1]):
        n_rows = line_up(heat.slab, start, len(out))
        norms = fill_products(X, heat.slab.rows[:n_rows], centres, 0, n_clusters, heat)
        all_norms += norms
        for k in range(n_clusters):
            both = norms + centres.framed_norms[k]
            squares = v.load(products, (k, 0), norms) + both
            v.store(products, (k, 0), v.sqrt(squares) * (factor / centres.frame.scale))
            doubtful = v.bits(~(squares > v.fma(both, trusted, tiny))) & (1 << n_rows) - 1
            while doubtful:
                r = v.lowest_bit(doubtful)
                doubtful &= doubtful - 1
                squared = squared_offset(X, start + r, centres.points, centres.norms, k)
                products[k, r] = math.sqrt(squared) * factor
        write_products(products, out, start, n_rows)
    return v.total(all_norms)
