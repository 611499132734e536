"""Each row's nearest centre, exactly, for rows that are seen once and so need no bounds."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.linalg.transposed_tiles import line_up
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans import screening as s
from skunsup._kmeans.centres import Centres
from skunsup._kmeans.screening import HEAT, Heat


def write_nearest(block: Block, out: NDArray, centres: Centres) -> float:
    """The centres must form one group. Return the rows' sum of squares in the frame."""
    return _write_nearest(block, centres, s.make_heat(block, centres), out)


@kernel
def _write_nearest(X: Block, centres: Centres, heat: Heat, out: NDArray) -> float:
    n_clusters, like = len(centres.points), v.wide(np.float32)
    all_norms = like
    for start in range(0, len(out), HEAT):
        rows = heat.slab.rows[: line_up(heat.slab, start, len(out))]
        norms = s.fill_products(X, rows, centres, 0, n_clusters, heat)
        all_norms += norms
        s.screen(norms, heat.slab.products, centres.framed_norms, heat.lanes)
        v.store_first(out, start, len(rows), v.load(heat.lanes, (s.NEAREST, 0), like))
        is_clear = v.load(heat.lanes, (s.HIGH, 0), like) < v.load(heat.lanes, (s.SECOND, 0), like)
        doubtful = v.bits(~is_clear & (v.iota(like) < len(rows)))
        while doubtful:
            r = v.lowest_bit(doubtful)
            doubtful &= doubtful - 1
            limit = heat.lanes[s.HIGH, r]
            out[start + r] = s.settle(X, start + r, centres, 0, n_clusters, heat, r, -1, limit)[0]
    return v.total(all_norms)
