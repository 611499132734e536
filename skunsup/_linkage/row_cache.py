"""The chain on a matrix that is never whole.

The row of a union must be kept, but that of a single row can be measured when the chain comes to
it. There are never many unions and many columns at once, since each union has emptied a slot.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.linalg.products import TILE_ROWS
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel
from skunsup._linkage.chain import follow_chain
from skunsup._linkage.dendrogram import Merges, joined
from skunsup._linkage.filling import check_entries, fill
from skunsup._linkage.matrix import ABSENT, Matrix, hold_matrix
from skunsup._linkage.pairs import Pairs

SMALL = 2048  # Rows whose matrix, of 34 MB, is the fastest way under any linkage.
_SHRINK = 0.68  # Emptied columns are dropped when this share is left.
_USUAL = 0.24  # Of n ** 2 entries. Only unions may touch more of the buffer.
_SPARE_ROWS = 64
_TASK_EFFORT = 2**21
_FEWEST, _MOST = 2, 48  # Rows measured together.


def chain_on_cached_rows(linkage: int, pairs: Pairs, advance: Advance) -> Merges:
    n, parts = pairs.n_rows, []
    # At most half the rows are in live unions, and by then the columns have shrunk once.
    n_entries = max(math.ceil(_SHRINK / 2 * n + _SPARE_ROWS + 1) * n, _usual_entries(n))
    check_entries(linkage, n, n_entries)
    buffer, names = np.empty(n_entries), np.arange(n)
    matrix = hold_matrix(linkage, _as_rows(buffer, n), np.ones(n), np.full(n, ABSENT))
    while True:
        cache, width = _RowCache(matrix, pairs, names), len(names)
        n_left = 1 if width <= cache.usual_rows else int(_SHRINK * width)
        parts.append(follow_chain(matrix, width - n_left, advance, cache.fetch).renamed(names))
        if n_left == 1:
            return joined(parts)
        kept = np.flatnonzero(matrix.sizes > 0)
        matrix, names = _narrowed(matrix, kept, buffer), names[kept]


class _RowCache:
    """Finds room for absent rows, and measures them."""

    def __init__(self, matrix: Matrix, pairs: Pairs, names: NDArray) -> None:
        self.matrix, self.pairs, self.names = matrix, pairs, names
        self.usual_rows = _usual_entries(pairs.n_rows) // len(names)
        n_pieces = min(32, 2 + 2 * (len(names) * pairs.effort // _TASK_EFFORT))
        # Reading long rows takes as long as to measure many against them.
        self.fewest = min(max(pairs.effort // 16, _FEWEST), _MOST // 2)
        self.piece = math.ceil(len(names) / n_pieces)
        self.targets = [
            pairs.targets(names[start : start + self.piece])
            for start in range(0, len(names), self.piece)
        ]
        present = np.flatnonzero(matrix.homes != ABSENT)
        self.tenants = np.full(len(matrix.costs), ABSENT)
        self.tenants[matrix.homes[present]] = present

    def fetch(self, slot: int, guide: int) -> None:
        """Bring in the slot's row, and those of the absent slots that are nearest to `guide`."""
        matrix, free = self.matrix, self._free_homes(guide)
        absent = np.flatnonzero((matrix.homes == ABSENT) & (matrix.sizes > 0))
        count = _MOST if len(free) >= len(absent) else min(max(len(free) // 16, self.fewest), _MOST)
        count -= count % TILE_ROWS if count > TILE_ROWS else 0  # A part of a tile costs a whole.
        if len(absent) > count:
            costs = self._costs_from(guide, absent)
            costs[np.searchsorted(absent, slot)] = -np.inf
            # Of tied slots, the chain will ask for the first.
            close = np.flatnonzero(costs <= np.partition(costs, count)[count])
            absent = absent[close[np.argsort(costs[close], kind="stable")[:count]]]
        homes, sources = free[: len(absent)], self.pairs.sources(self.names[absent])

        def task(first: int, last: int) -> None:
            for k in range(first, last):
                targets, column = self.targets[k], k * self.piece
                fill(matrix.linkage, self.pairs, sources, targets, matrix.costs, homes, column)

        work = max(len(absent), TILE_ROWS) * self.piece * self.pairs.effort
        parallel_ranges(task, len(self.targets), 1 + _TASK_EFFORT // (4 * work))
        matrix.costs[homes, absent] = np.inf
        matrix.homes[absent], matrix.updated[absent], self.tenants[homes] = homes, 0, absent

    def _costs_from(self, guide: int, singles: NDArray) -> NDArray:
        home = self.matrix.homes[guide]
        return np.zeros(len(singles)) if home == ABSENT else self.matrix.costs[home][singles]

    def _free_homes(self, guide: int) -> NDArray:
        """At least `fewest`, if need be by dropping single rows."""
        matrix = self.matrix
        tenants = self.tenants[: max(self.usual_rows, matrix.counts[1] + _SPARE_ROWS)]
        sizes = np.where(tenants == ABSENT, 0, matrix.sizes[tenants])
        if np.count_nonzero(sizes == 0) < self.fewest:
            singles = np.flatnonzero((sizes == 1) & (tenants != guide))
            # Those that are farthest from where the chain is will be needed last.
            closeness = -self._costs_from(guide, tenants[singles])
            dropped = singles[np.argsort(closeness, kind="stable")[:_MOST]]
            matrix.homes[tenants[dropped]], tenants[dropped], sizes[dropped] = ABSENT, ABSENT, 0
        return np.flatnonzero(sizes == 0)


def _usual_entries(n_rows: int) -> int:
    return max(int(_USUAL * n_rows**2), min(n_rows, SMALL) ** 2)


def _as_rows(buffer: NDArray, width: int) -> NDArray:
    return buffer[: len(buffer) // width * width].reshape(-1, width)


def _narrowed(matrix: Matrix, kept: NDArray, buffer: NDArray) -> Matrix:
    """Only the `kept` slots, with their rows moved towards the start of the same buffer."""
    costs, homes = _as_rows(buffer, len(kept)), matrix.homes[kept]
    present = np.flatnonzero(homes != ABSENT)
    present = present[np.argsort(homes[present])]
    for start in range(0, len(present), _MOST):
        _move_rows(matrix.costs, homes[present[start : start + _MOST]], kept, costs[start:])
    homes[present] = np.arange(len(present))
    n_unions = matrix.counts[1]
    matrix.unions[:n_unions] = np.searchsorted(kept, matrix.unions[:n_unions].astype(np.int64))
    return matrix._replace(
        costs=costs,
        sizes=matrix.sizes[kept],
        homes=homes,
        made=matrix.made[kept],
        updated=matrix.updated[kept],
    )


@kernel
def _move_rows(old: NDArray, homes: NDArray, kept: NDArray, new: NDArray) -> None:
    """The arrays overlap, but no entry moves forwards."""
    for i in range(len(homes)):
        source, target = old[homes[i]], new[i]
        for j in range(len(kept)):
            target[j] = source[np.uint64(kept[j])]
