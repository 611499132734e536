"""A reducible linkage under any metric, on a matrix that is seldom whole.

The row of a union must be kept, but that of a single row is measured when a search comes to it.
There are never many unions and many columns at once, since each union has emptied a slot.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges
from skunsup._core.linalg.products import TILE_ROWS
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.simd.jit import kernel
from skunsup._linkage.chain import follow_chain
from skunsup._linkage.dense_filling import DenseFiller, measure_of
from skunsup._linkage.filling import (
    MIRRORED_COST,
    BlockFiller,
    check_entries,
    holds_squares,
    make_filler,
    weigh_for_ward,
)
from skunsup._linkage.first_merges import merge_neighbours, repays_lists
from skunsup._linkage.linkages import WARD
from skunsup._linkage.matrix import ABSENT, N_UNIONS, Matrix, hold_matrix
from skunsup._linkage.rounds import Budget, merge_in_rounds

SMALL = 2048  # Rows whose matrix, of 34 MB, is the fastest way under any linkage.
_SHRINK = 0.68  # Emptied columns are dropped when this share is left.
_USUAL = 0.24  # Of n ** 2 entries. Only unions may touch more of the buffer.
_ROUND = 1 / 96, 1 / 32  # Of the rows: the searches for which there is always room, and the most.
_WORTH_A_ROUND = 768  # Searches, beside which a round's serial part is small on many cores.
_MOST_FETCHED = 48  # Rows that the chain measures together.
_TOGETHER = 32  # Rows that are read side by side, to mirror them.
_PAGE, _HUGE_PAGE, _PAGES_AHEAD = 2**9, 2**18, 16  # The first two are in entries.


def merge_on_cached_rows(linkage: int, pairs: Pairs, counts: NDArray, advance: Advance) -> Edges:
    check_entries(linkage, pairs.n_rows, _most_entries(pairs.n_rows))
    # Ties leave few reciprocal pairs, and the chain breaks them as SciPy does.
    filler, in_rounds = make_filler(linkage, pairs), not has_many_ties(pairs)
    if not (in_rounds and isinstance(pairs, Measured) and repays_lists(pairs)):
        return _merge_all(RowCache(linkage, pairs, counts, filler), in_rounds, advance)
    measure = measure_of(pairs, holds_squares(linkage, pairs))
    first, groups, sizes = merge_neighbours(linkage, pairs, measure, counts, advance)
    cache = RowCache(linkage, pairs, sizes, DenseFiller(linkage, measure, groups))
    rest = _merge_all(cache, in_rounds, advance).renamed(groups.members[groups.starts[:-1]])
    return concatenate_edges([first, rest])


def _usual_entries(n_rows: int) -> int:
    return max(int(_USUAL * n_rows**2), min(n_rows, SMALL) ** 2)


def _most_entries(n_rows: int) -> int:
    """At most half the rows are in live unions, and by then the columns have shrunk once."""
    n_held = math.ceil(_SHRINK * (0.5 + _ROUND[0]) * n_rows) + _MOST_FETCHED
    return max(n_held * n_rows, _usual_entries(n_rows))


def _merge_all(cache: "RowCache", in_rounds: bool, advance: Advance) -> Edges:
    parts = []
    while (width := len(cache.sizes)) > 1:
        is_last = width <= (SMALL // 2 if in_rounds else cache.usual_rows)
        n_merges = width - (1 if is_last else max(int(_SHRINK * width), 1))
        if in_rounds and not is_last:
            parts.append(merge_in_rounds(cache, n_merges, advance)[0])
            n_merges -= len(parts[-1].costs)
        if n_merges:
            merges = follow_chain(cache.matrix, n_merges, advance, cache.fetch)
            parts.append(merges.renamed(cache.names()))
        cache.drop_empty_columns(singles_first=in_rounds)
    return concatenate_edges(parts)


def has_many_ties(pairs: Pairs) -> bool:
    """Whether over a tenth of the distances from the first row repeat, in a sample."""
    others = np.arange(1, pairs.n_rows, 1 + pairs.n_rows // SMALL if SMALL else 1)
    distances = pairs.block(pairs.sources(others), pairs.targets(np.arange(1)))
    return len(np.unique(distances)) < 0.9 * len(others)


class RowCache:
    """A `Matrix` whose absent rows are measured on demand. A *single* has not merged in it."""

    def __init__(
        self, linkage: int, pairs: Pairs, counts: NDArray, filler: BlockFiller | DenseFiller
    ) -> None:
        n, self.pairs, self.filler = len(counts), pairs, filler
        self.cost = pairs.cost * (pairs.n_rows / n) ** 2  # Of measuring one entry.
        self.is_weighed = linkage == WARD and (counts != 1).any()
        most, usual = _most_entries(pairs.n_rows), _usual_entries(pairs.n_rows)
        self.buffer = np.empty(min(most, n * (n + _MOST_FETCHED)))
        self.usual_entries, self.n_mapped = min(usual, len(self.buffer)), 0
        self.matrix = hold_matrix(linkage, self._as_rows(n), counts.copy(), np.full(n, ABSENT))
        self._set_columns(np.arange(n))

    def _as_rows(self, width: int) -> NDArray:
        n_rows = min(len(self.buffer) // width, width + _MOST_FETCHED)
        return self.buffer[: n_rows * width].reshape(n_rows, width)

    def _set_columns(self, names: NDArray) -> None:
        matrix, self._names, self.sizes = self.matrix, names, self.matrix.sizes
        self.usual_rows = self.usual_entries // len(names)
        self.slot_in = np.full(len(matrix.costs), ABSENT)  # The inverse of `row_of`.
        present = np.flatnonzero(matrix.row_of != ABSENT)
        self.slot_in[matrix.row_of[present]] = present
        if len(singles := np.flatnonzero(self._singles())):  # A union's entries come from its row.
            measured, cost = names[: singles[-1] + 1], _MOST_FETCHED * self.cost
            self.filler.set_columns(
                measured, plan(len(measured), cost, overhead=4 * PYTHON_CALL).size
            )

    def _singles(self) -> NDArray:
        return (self.sizes > 0) & (self.matrix.merged_at == 0)

    def names(self) -> NDArray:
        return self._names

    def budget(self) -> Budget:
        n, width = self.pairs.n_rows, len(self.sizes)
        room = (self.usual_rows - int(self.matrix.counts[N_UNIONS])) // 4
        size = int(
            max(min(room, max(_ROUND[1] * n, _WORTH_A_ROUND)), _ROUND[0] * n, _MOST_FETCHED // 4)
        )
        return Budget(least=min(size, width // 8 + 1), most=size, per_merge=10)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        if len(queries):
            self._load(queries, queries[0])
        return self.matrix.search(queries)

    def merged(self, pairs: Edges) -> "RowCache":
        if len(pairs.costs):
            self._load(np.concatenate([pairs.first, pairs.second]), pairs.first[0])
            self.matrix.merge_pairs(pairs)
        return self

    def fetch(self, slot: int, beside: int) -> None:
        """For the chain: load a slot, and the absent ones nearest to the slot `beside` it."""
        absent = np.flatnonzero(self.matrix.row_of == ABSENT)
        n_free = len(self._free_rows(0))
        # Reading long rows takes as long as to measure many against them.
        fewest = min(max(int(self.cost / (1.5 * SCALAR)), 2), _MOST_FETCHED // 2)
        count = min(n_free if n_free >= len(absent) else max(n_free // 16, fewest), _MOST_FETCHED)
        count -= count % TILE_ROWS if count > TILE_ROWS else 0  # A part of a tile costs a whole.
        if len(absent) > count:
            costs = self._costs_from(beside, absent)
            costs[np.searchsorted(absent, slot)] = -np.inf
            # Of tied slots, the chain will ask for the first.
            close = np.flatnonzero(costs <= np.partition(costs, count)[count])
            absent = absent[close[np.argsort(costs[close], kind="stable")[:count]]]
        is_present = self.matrix.row_of[beside] != ABSENT
        self._load(np.append(absent, beside) if is_present else absent, beside)

    def _load(self, slots: NDArray, beside: int) -> None:
        matrix = self.matrix
        if not len(absent := slots[matrix.row_of[slots] == ABSENT]):
            return
        if (n_lacking := len(absent) - len(free := self._free_rows(len(slots)))) > 0:
            self._evict(max(n_lacking, _MOST_FETCHED), slots, beside)
            free = self._free_rows(len(slots))
        rows = free[: len(absent)]
        self._map_pages((rows[-1] + 1) * matrix.costs.shape[1])
        # Singles come mostly in order, so the first columns are known from those slots' own rows.
        skip = int(matrix.row_of.argmin()) if self.cost > MIRRORED_COST else 0
        self.filler.fill(self._names[absent], matrix.costs, rows, skip=skip)
        if self.is_weighed:
            weigh_for_ward(matrix.costs, rows, absent, self.sizes)
        known = self._singles()[:skip].nonzero()[0]
        tasks = plan(len(known), 4 * SCALAR * len(absent), multiple=_TOGETHER)
        _mirror(tasks, matrix.costs, matrix.row_of, known, rows, absent)
        _enter(matrix, self.slot_in, rows, absent)

    def _map_pages(self, n_entries: int) -> None:
        """Touch new memory first. In `fill`, many threads would wait for the same page."""
        if n_entries > self.n_mapped:
            ahead = min(n_entries + _PAGES_AHEAD * _HUGE_PAGE, self.usual_entries)
            new = self.buffer[self.n_mapped : max(n_entries, ahead)]
            _touch(plan(len(new), STREAMED, multiple=_HUGE_PAGE), new)
            self.n_mapped += len(new)

    def _free_rows(self, n_needed: int) -> NDArray:
        n_rows = max(self.usual_rows, self.matrix.counts[N_UNIONS] + max(n_needed, _MOST_FETCHED))
        slots = self.slot_in[:n_rows]
        return np.flatnonzero((slots == ABSENT) | (self.sizes[slots] == 0))

    def _evict(self, count: int, needed: NDArray, beside: int) -> None:
        """Drop the single rows that are farthest from `beside`, as they will be needed last."""
        is_spare = self._singles() & (self.matrix.row_of != ABSENT)
        is_spare[needed] = False
        spare = np.flatnonzero(is_spare)
        spare = spare[np.argsort(-self._costs_from(beside, spare), kind="stable")[:count]]
        self.slot_in[self.matrix.row_of[spare]] = ABSENT
        self.matrix.row_of[spare] = ABSENT

    def _costs_from(self, slot: int, singles: NDArray) -> NDArray:
        row = self.matrix.row_of[slot]
        return np.zeros(len(singles)) if row == ABSENT else self.matrix.costs[row][singles]

    def drop_empty_columns(self, singles_first: bool) -> None:
        """The rows move towards the start of the same buffer."""
        old, kept = self.matrix, np.flatnonzero(self.sizes > 0)
        if singles_first:
            kept = kept[np.lexsort((old.row_of[kept] == ABSENT, old.merged_at[kept] > 0))]
        costs, row_of = self._as_rows(len(kept)), old.row_of[kept]
        present = np.flatnonzero(row_of != ABSENT)
        present = present[np.argsort(row_of[present])]
        _move_rows(old.costs, row_of[present], kept, costs)
        row_of[present] = np.arange(len(present))

        new_slots, unions = np.empty(len(old.sizes), np.uint64), old.unions[: old.counts[N_UNIONS]]
        new_slots[kept] = np.arange(len(kept))
        unions[:] = new_slots[unions]
        self.matrix = old._replace(
            costs=costs,
            sizes=old.sizes[kept],
            row_of=row_of,
            merged_at=old.merged_at[kept],
            refreshed_at=old.refreshed_at[kept],
        )
        self._set_columns(self._names[kept])


@parallel_kernel
def _touch(start: int, stop: int, thread: int, memory: NDArray) -> None:
    for i in range(start, stop, _PAGE):
        memory[i] = 0.0


@parallel_kernel
def _mirror(
    start: int,
    stop: int,
    thread: int,
    costs: NDArray,
    row_of: NDArray,
    known: NDArray,
    rows: NDArray,
    slots: NDArray,
) -> None:
    """Copy the costs between the `known` slots and these from the former's rows."""
    for first in range(start, stop, _TOGETHER):
        for i in range(len(rows)):
            row, column = costs[rows[i]], np.uint64(slots[i])
            for slot in known[first : min(first + _TOGETHER, stop)]:
                row[np.uint64(slot)] = costs[np.uint64(row_of[np.uint64(slot)]), column]


@kernel
def _enter(matrix: Matrix, slot_in: NDArray, rows: NDArray, slots: NDArray) -> None:
    for i in range(len(rows)):
        row, slot = rows[i], slots[i]
        matrix.row_of[slot], matrix.refreshed_at[slot], slot_in[row] = row, 0, slot
        matrix.costs[row, slot] = np.inf


def _move_rows(old: NDArray, rows: NDArray, columns: NDArray, new: NDArray) -> None:
    """new[i] = old[rows[i], columns], in batches that end before the first row that they read."""
    start = 0
    while start < len(rows):
        stop = max(start + 1, rows[start] * old.shape[1] // len(columns))
        tasks = plan(len(batch := rows[start:stop]), SCALAR * len(columns))
        spare = empty_per_thread((n_threads_for(tasks), len(columns)), float)
        _gather_rows(tasks, old, batch, columns, spare, new[start:stop])
        start = stop


@parallel_kernel
def _gather_rows(
    start: int,
    stop: int,
    thread: int,
    old: NDArray,
    rows: NDArray,
    columns: NDArray,
    spare: NDArray,
    new: NDArray,
) -> None:
    """By way of `spare`, as a row may overlap its own new place."""
    gathered = slot_of(spare, thread)
    for i in range(start, stop):
        source, target = old[rows[i]], new[i]
        for j in range(len(columns)):
            gathered[j] = source[np.uint64(columns[j])]
        for j in range(len(columns)):
            target[j] = gathered[j]
