"""Draws of rows that go by their values, so that a weight of two is the same as two copies."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, as_dense, row_dot, stored_values
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._core.data.stratified import at_quantiles, stratified_quantiles
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan

MAX_SORTED = 2**20  # More rows than this are drawn by position, and no per-row array is gathered.


def row_keys(block: Block, direction: NDArray) -> NDArray:
    """Projections. On a random direction, they tell rows apart in an order that no unit changes."""
    keys = np.empty(block.shape[0])
    _project(plan(len(keys), dot_cost(block)), block, direction, keys)
    return keys


def dot_cost(block: Block) -> float:
    return 4 * SCALAR + 2 * STREAMED * stored_values(block).size / max(block.shape[0], 1)


@parallel_kernel
def _project(
    start: int, stop: int, thread: int, X: Block, direction: NDArray, keys: NDArray
) -> None:
    for i in range(start, stop):
        keys[i] = row_dot(X, i, direction)


class Sampler:
    """Stratified draws along the rows, sorted by a random projection."""

    def __init__(self, rows: Rows, rng: np.random.RandomState) -> None:
        self.rows, self.rng = rows, rng
        self.direction = rng.uniform(-1, 1, rows.shape[1])
        self.order = None
        if rows.shape[0] <= MAX_SORTED:
            self.order = _joined(rows.collect(row_keys, self.direction)).argsort()

    def everything(self, masses: PerBlock) -> tuple[NDArray, NDArray]:
        """The index and mass of each row that has any."""
        flat = gathered(self.rows, masses)
        order = np.arange(len(flat)) if self.order is None else self.order
        present = order[flat[order] > 0]
        return present, flat[present]

    def draw(self, masses: PerBlock, n_draws: int) -> NDArray:
        """The indices of rows drawn in proportion to their masses, one from each equal slice."""
        quantiles = stratified_quantiles(n_draws, self.rng)
        if self.order is not None:
            return self.order[at_quantiles(gathered(self.rows, masses)[self.order], quantiles)]
        # Each block finds the quantiles that fall in it, so the cut into blocks does not matter.
        per_block = masses, self.rows.starts()
        totals, starts = np.array(self.rows.states().collect(_total_and_start, *per_block)).T
        owners, before = at_quantiles(totals, quantiles), totals.cumsum() - totals
        within = ((quantiles * totals.sum() - before[owners]) / totals[owners]).clip(0, 1)
        return np.concatenate(self.rows.states().collect(_draw, *per_block, starts[owners], within))


def points_at(rows: Rows, indices: NDArray) -> NDArray:
    """These rows, dense and in memory, to serve as centres."""
    return as_dense(rows.take(indices).whole())


def gathered(rows: Rows, values: PerBlock) -> NDArray:
    return _joined(rows.states().collect(_part, values))


def _joined(parts: list[NDArray]) -> NDArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _part(part: NDArray) -> NDArray:
    return part


def _total_and_start(masses: NDArray, start: int) -> tuple[float, int]:
    return masses.sum(), start


def _draw(masses: NDArray, start: int, owners: NDArray, within: NDArray) -> NDArray:
    return start + at_quantiles(masses, within[owners == start])
