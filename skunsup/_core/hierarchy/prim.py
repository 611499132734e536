"""Prim's minimum spanning tree of a whole matrix, which reads each row once."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.linalg.products import padded_zeros
from skunsup._core.parallel.planner import SCALAR, steps_per_interrupt
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

_FLOOR, _COST, _SOURCE = range(3)  # For each row outside the tree. Inside, both costs are infinite.


def prim(D: NDArray, core_costs: NDArray, advance: Advance) -> Edges:
    """Costs are those of D, raised to both rows' `core_costs`."""
    n, n_steps = len(D), steps_per_interrupt(SCALAR * len(D))
    edges, state = empty_edges(n - 1), padded_zeros(3, n, np.float64)
    state[[_FLOOR, _COST]], state[_FLOOR, :n] = np.inf, core_costs
    for done in range(0, n - 1, n_steps):
        _grow(read_only(D), state, edges, done, stop := min(done + n_steps, n - 1))
        advance(stop - done)
    return edges


@kernel
def _grow(D: NDArray, state: NDArray, edges: Edges, done: int, stop: int) -> None:
    like = v.wide(state)
    for step in range(done, stop):
        tip = edges.second[step - 1] if step else 0
        floor, least, nearest = state[_FLOOR, tip], v.splat(like, np.inf), like
        state[_FLOOR, tip] = state[_COST, tip] = np.inf
        for j in range(0, len(D), v.lanes(like)):
            floors = v.maximum(v.load(state, (_FLOOR, j), like), floor)
            new = v.maximum(v.load_first(D, (tip, j), len(D) - j, like), floors)
            old, sources = v.load(state, (_COST, j), like), v.load(state, (_SOURCE, j), like)
            costs = v.minimum(new, old)
            v.store(state, (_COST, j), costs)
            v.store(state, (_SOURCE, j), v.where(new < old, tip, sources))
            nearest = v.where(costs < least, v.iota(like) + j, nearest)
            least = v.minimum(costs, least)
        cost = v.smallest(least)
        row = int(v.smallest(v.where(least == cost, nearest, np.inf)))
        edges.first[step], edges.second[step], edges.costs[step] = state[_SOURCE, row], row, cost
