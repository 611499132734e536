"""Centres of a few thousand long rows, beside a matrix of lower bounds on their costs.

The bounds come from quantised rows, at a quarter of the price of the costs. Lance and Williams's
update rises with both costs that it takes, so it turns bounds into bounds. A search measures only
the clusters whose bounds are below the best cost.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import TILE_ROWS, tile_rows
from skunsup._core.neighbors import quantised
from skunsup._core.neighbors.cost_bounds import ADDEND, FLOAT32_SLACK, STEP, bound_points
from skunsup._core.neighbors.costs import WEIGHT
from skunsup._core.neighbors.screen import TILE
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, plan
from skunsup._core.simd import vectors as v
from skunsup._linkage.centres import Centres, move_centre
from skunsup._linkage.clusters import cost_between, merge, nearest
from skunsup._linkage.filling import mirror_upper
from skunsup._linkage.matrix import Matrix, hold_matrix

_BAND = 64  # Columns that share one reading of the rows.
_N_TRIALS, _MOST_MEASURED = 16, 1 / 64  # A pair takes far longer alone than in a matrix product.


class BoundedMatrix(NamedTuple):
    linkage: int
    centres: Centres
    bounds: Matrix
    sizes: NDArray  # The centres' own.

    def search_cost(self) -> float:
        return self.centres.search_cost()

    def nearest(self, a: int) -> tuple[int, float]:
        """What it measures replaces the bound."""
        first, _ = nearest(self.bounds, a)
        row, like = self.bounds.costs[a], v.wide(self.sizes)
        slot, best = first, cost_between(self.centres, a, first)
        row[first] = best
        for j in range(0, len(row), v.lanes(like)):
            is_below = v.load_first(row, j, len(row) - j, like) < best
            rivals = v.bits(is_below & (v.load_first(self.sizes, j, len(row) - j, like) > 0))
            while rivals:
                b, rivals = j + v.lowest_bit(rivals), rivals & (rivals - 1)
                row[b] = cost_between(self.centres, a, b)
                if row[b] < best:
                    slot, best = b, row[b]
        return slot, best

    def merge(self, a: int, b: int, cost: float) -> None:
        merge(self.bounds, a, b, cost)
        move_centre(self.centres, a, b)


def hold_bounds(centres: Centres) -> BoundedMatrix | None:
    """None where they would rule out too little, as among tight groups that lie far apart."""
    linkage, points, terms, sizes = centres
    (n, d), bounded = points.shape, bound_points(points, terms, are_centres=True)
    tasks, bounds = plan(n, MULTIPLY_ADD * n * d / 8, multiple=_BAND), np.empty((n, n))
    shape = n_threads_for(tasks), _BAND // TILE, quantised.n_words(d), TILE
    panels = zeros_per_thread(shape, quantised.WORD)
    weights = terms[:, WEIGHT] * (bounded.frame.scale**2 * FLOAT32_SLACK)
    _fill_upper(tasks, bounded.words, bounded.factors.T.copy(), weights, panels, bounds)
    mirror_upper(bounds)
    held = BoundedMatrix(linkage, centres, hold_matrix(linkage, bounds, sizes.copy()), sizes)
    rows = np.arange(0, n, 1 + n // _N_TRIALS)
    others = bounds[rows].argmin(axis=1)
    offsets, weights, _ = (terms[rows] + terms[others]).T
    costs = (((points[rows] - points[others]) ** 2).sum(axis=1) + offsets) / weights
    return held if (bounds[rows] < costs[:, None]).mean() < _MOST_MEASURED + 1 / n else None


@parallel_kernel
def _fill_upper(
    start: int,
    stop: int,
    thread: int,
    words: NDArray,
    factors: NDArray,
    weights: NDArray,
    panels: NDArray,
    bounds: NDArray,
) -> None:
    """By the formula of `cost_bounds.py`."""
    band, like = slot_of(panels, thread), v.wide(factors)
    for first in range(start, stop, _BAND):
        end = min(first + _BAND, stop)
        for i in range(end - first):
            for j in range(band.shape[1]):
                band[i // TILE, j, i % TILE] = words[first + i, j]
        for top in range(0, end, TILE_ROWS):
            for left in range(first, end, TILE):
                panel, count = band[(left - first) // TILE], end - left
                products = quantised.word_products(words, tile_rows(top, end), panel)
                steps = v.load_first(factors, (STEP, left), count, like)
                addends = v.load_first(factors, (ADDEND, left), count, like)
                own = v.load_first(weights, left, count, v.convert(like, weights))
                for b in range(top, min(top + TILE_ROWS, end)):
                    scaled = v.convert(products[b - top], like) * steps
                    sums = v.fma(scaled, -factors[STEP, b], addends + factors[ADDEND, b])
                    costs = v.convert(v.maximum(sums, 0.0), weights) / (own + weights[b])
                    v.store_first(bounds, (b, left), count, costs)
