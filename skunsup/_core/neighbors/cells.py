"""The nearest dense rows in Euclidean space, from an index of cells around some centres.

A query x goes through the cells from near to far, with d_k a bound on its distance to the k-th
nearest row. By the triangle inequality, it skips a cell of radius r around c if |x - c| > r + d_k
(Cayton, 2012). In the others the screen lowers d_k and lists candidates. Only those that are still
within d_k at the end are measured exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.copies import copy_rows
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.euclidean import Frame, squared_distance
from skunsup._core.metrics.pairwise import Metric, distances, prepare
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.brute_force import Advance
from skunsup._core.neighbors.lists import Neighbours, clear, empty_lists, insert
from skunsup._core.neighbors.screen import TILE, Screen, Workspace
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

_N_TRIAL_ROWS = 1000
_RANGE = 192  # Rows that are screened at a time, so that their products stay in the first cache.
_REFRESH = 16  # Rows after which the queries' thresholds are lowered.
_CANDIDATES_PER_NEIGHBOUR = 8  # In random order, 1 + log(n / k) are expected.
_CACHED_ENTRIES = 2**18  # Of the queries in a task and their lists.
_MOST_QUERIES = 256  # In a task. They share one order of the cells.
_TASKS_PER_REPORT = 512


class Cells(NamedTuple):
    """Reference rows in slots, by cell."""

    members: NDArray  # The row in each slot.
    spans: NDArray  # (n_cells, 2): the start and stop of each cell's slots
    radii: NDArray  # In the screens' frame.
    by_distance: NDArray  # (n_cells, n_cells): for each cell, all of them from near to far
    screen: Screen  # Of the slots.
    centres: Screen


class CellIndex(NamedTuple):
    rows: NDArray
    labels: NDArray  # The cell of each row.
    cells: Cells
    of_centres: Cells  # One cell that holds all the centres.


class _Queries(NamedTuple):
    rows: NDArray
    order: NDArray  # By cell.
    labels: NDArray  # In that order: the cell with the nearest centre.
    skip: NDArray


class _Task(NamedTuple):
    """A thread's scratch space, for each query of its task. Distances are in the frame."""

    rows: NDArray
    to_centres: NDArray  # (n_cells + 1, n_queries): lower bounds. The last is to its own centre.
    limits: NDArray  # d_k
    least: NDArray  # Minus infinity, and then the k least values from the screen.
    kth: NDArray  # The last of them.
    thresholds: NDArray  # A candidate with a higher value is beyond d_k.
    n_candidates: NDArray
    candidates: NDArray  # Their slots,
    values: NDArray  # and their values from the screen.
    visitors: NDArray  # The queries that search the present cell.


def build_index(Y: NDArray, centres: NDArray) -> CellIndex:
    """For read-only floats. Queries must have the same type."""
    centres = read_only(centres, Y.dtype)
    frame = s.frame_around(centres, Y.dtype, False, LocalRows(Y).value_range.magnitude)
    in_one = np.zeros(len(centres), np.int32), np.full(len(centres), np.inf)
    of_centres = _make_cells(centres, *in_one, centres[:1], frame)
    labels, squares = _nearest_centres(Y, of_centres)
    return CellIndex(Y, labels, _make_cells(Y, labels, squares, centres, frame), of_centres)


def search_cells(
    index: CellIndex,
    X: NDArray,
    k: int,
    skip: NDArray,
    advance: Advance | None = None,
    margin: float = np.inf,
) -> Neighbours:
    """Neighbours and squared distances. Row i leaves out the reference row `skip[i]`.

    With a finite `margin` it is approximate: if c0 is the nearest centre, x skips the cell of c
    where |x - c|**2 > |x - c0|**2 + margin * d_k**2.
    """
    labels = index.labels if X is index.rows else _nearest_centres(X, index.of_centres)[0]
    return _search(index.cells, X, labels, k, skip, margin, advance)


def margin_for_recall(
    index: CellIndex, X: NDArray, k: int, recall: float, rng: np.random.RandomState
) -> float:
    """The least `margin` at which a sample of X finds that share of its neighbours.

    Row i of X stands for reference row i, and leaves it out.
    """
    trial = rng.choice(len(X), min(len(X), _N_TRIAL_ROWS), replace=False)
    exact = search_cells(index, X[trial], k, trial)
    to_centres = _squares(X[trial], index.cells.centres.points)
    to_centres -= to_centres.min(axis=1, keepdims=True)
    excess = np.take_along_axis(to_centres, index.labels[exact.indices], axis=1)
    limits = exact.distances[:, -1:]
    needed = np.divide(excess, limits, out=np.zeros_like(excess), where=limits > 0)
    return float(np.quantile(needed, recall, method="higher"))


def _squares(X: NDArray, Y: NDArray) -> NDArray:
    metric = Metric("sqeuclidean", {})
    return distances(prepare(X, metric), prepare(Y, metric))


def _nearest_centres(X: NDArray, centres: Cells) -> tuple[NDArray, NDArray]:
    labels, skip = np.zeros(len(X), np.int32), np.full(len(X), -1)
    found = _search(centres, X, labels, 1, skip, np.inf, None)
    return found.indices[:, 0], found.distances[:, 0]


def _make_cells(
    Y: NDArray, labels: NDArray, squares: NDArray, centres: NDArray, frame: Frame
) -> Cells:
    """`squares` are the rows' squared distances to their centres."""
    # In a sorted table, each row would displace the one before from a query's list.
    order = np.random.default_rng(0).permutation(len(Y))
    order, sizes = order[_by_label(labels[order])], np.bincount(labels, minlength=len(centres))
    padding = -sizes % s.range_multiple(Y.shape[1], is_sparse=False)
    members = np.insert(order, np.repeat(sizes.cumsum(), padding), 0)
    stops, radii = (sizes + padding).cumsum() - padding, np.zeros(len(centres))
    np.maximum.at(radii, labels, squares)
    # A screen of a few points has another layout, and the two screens share one workspace.
    repeated = np.resize(centres, (max(len(centres), s.PANEL_MULTIPLE), Y.shape[1]))
    return Cells(
        members,
        np.column_stack([stops - sizes, stops]),
        np.sqrt(radii) * frame.scale,
        _squares(centres, centres).argsort(),
        s.make_screen(copy_rows(Y, Y.dtype, members), Y, frame),
        s.make_screen(repeated, Y, frame),
    )


def _by_label(labels: NDArray) -> NDArray:
    return labels.astype(np.uint16).argsort(kind="stable")  # Short keys get a radix sort.


def _search(
    cells: Cells,
    X: NDArray,
    labels: NDArray,
    k: int,
    skip: NDArray,
    margin: float,
    advance: Advance | None,
) -> Neighbours:
    found, order, X = empty_lists(len(X), k), _by_label(labels), read_only(X)
    n_least = k + int(skip.max() >= 0)  # The screen sees the skipped row too.
    capacity = _CANDIDATES_PER_NEIGHBOUR * n_least + _REFRESH + _RANGE
    cost = MULTIPLY_ADD * cells.screen.points.size / 2 + 100 * SCALAR * k + STREAMED * X.shape[1]
    most = min(_CACHED_ENTRIES // (X.shape[1] + capacity), _MOST_QUERIES)
    # A task reads the whole screen, and half of its last tile in each cell is empty.
    tasks = plan(len(X), cost, overhead=3 * cost, multiple=s.PANEL_MULTIPLE, most=most)
    n_threads, size = n_threads_for(tasks), tasks.size
    scratch = _Task(
        rows=empty_per_thread((n_threads, size, X.shape[1]), X.dtype),
        to_centres=empty_per_thread((n_threads, len(cells.radii) + 1, size), np.float32),
        limits=empty_per_thread((n_threads, size), np.float32),
        least=empty_per_thread((n_threads, size, 1 + n_least + -n_least % TILE), np.float32),
        kth=empty_per_thread((n_threads, size), np.float32),
        thresholds=empty_per_thread((n_threads, size), np.float32),
        n_candidates=empty_per_thread((n_threads, size), np.int32),
        candidates=empty_per_thread((n_threads, size, capacity), np.uint32),
        values=empty_per_thread((n_threads, size, capacity), np.float32),
        visitors=zeros_per_thread((n_threads, size + TILE), np.uint32),
    )
    workspaces = s.make_workspaces(X, cells.screen, n_threads, _RANGE, size)
    for part in np.split(order, range(0, len(X), _TASKS_PER_REPORT * size)[1:]):
        queries = _Queries(X, part, labels[part], read_only(skip, np.int64))
        some = tasks._replace(n_items=len(part))
        _search_tasks(some, cells, queries, n_least, margin, scratch, workspaces, found)
        if advance:
            advance(len(part))
    return found


@parallel_kernel
def _search_tasks(
    start: int,
    stop: int,
    thread: int,
    cells: Cells,
    queries: _Queries,
    n_least: int,
    margin: float,
    scratch: _Task,
    workspaces: Workspace,
    found: Neighbours,
) -> None:
    task, work = slot_of(scratch, thread), slot_of(workspaces, thread)
    order, labels, n_cells = queries.order[start:stop], queries.labels[start:stop], len(cells.radii)
    _begin(task, queries.rows, order, work, found)
    for first in range(0, n_cells, _RANGE):
        last = min(first + _RANGE, n_cells)
        for top in range(0, len(order), TILE):
            tile = task.visitors[top : min(top + TILE, len(order))]
            errors = s.screen_tile(task.rows, tile, cells.centres, first, last, work)
            for cell in range(first, last):
                bounds = s.lower_bound(s.screened(cells.centres, work, first, cell), errors)
                v.store(task.to_centres, (cell, top), v.maximum(bounds, 0.0))
    for q in range(len(order)):
        task.to_centres[n_cells, q] = task.to_centres[labels[q], q]

    # In a first round of the cells, each query searches only its own. That makes d_k small early.
    by_distance = cells.by_distance[labels[len(labels) // 2]]
    for turn in range(2 * n_cells):
        cell = by_distance[turn % n_cells]
        n_visitors = _list_visitors(task, labels, cell, turn < n_cells, cells.radii[cell], margin)
        for first in range(cells.spans[cell, 0], cells.spans[cell, 1], _RANGE):
            last = min(first + _RANGE, cells.spans[cell, 1])
            for top in range(0, n_visitors, TILE):
                tile = task.visitors[top : min(top + TILE, n_visitors)]
                errors = s.screen_tile(task.rows, tile, cells.screen, first, last, work)
                _collect(task, top, len(tile), errors, cells, first, last, work, n_least)
                for q in tile:
                    if task.n_candidates[q] > task.candidates.shape[1] - _RANGE:
                        _measure(task, q, order[q], queries.skip, cells, found)
    for q in range(len(order)):
        _measure(task, q, order[q], queries.skip, cells, found)


@inline
def _begin(task: _Task, X: NDArray, order: NDArray, work: Workspace, found: Neighbours) -> None:
    for slot in range(len(work.slots)):
        work.slots[slot, 0] = -1  # The screen's cache holds the last task's rows.
    for q, i in enumerate(order):
        for j in range(X.shape[1]):
            task.rows[q, j] = X[i, j]
        clear(found, i)
        for j in range(task.least.shape[1]):
            task.least[q, j] = np.inf if j else -np.inf
        task.limits[q] = task.kth[q] = task.thresholds[q] = np.inf
        task.n_candidates[q], task.visitors[q] = 0, q


@inline
def _list_visitors(
    task: _Task, labels: NDArray, cell: int, is_own: bool, radius: float, margin: float
) -> int:
    n_visitors, like = 0, v.wide(task.limits)
    for top in range(0, len(labels), TILE):
        limits = v.load(task.limits, top, like)
        to_centre = v.load(task.to_centres, (cell, top), like)
        to_own = v.load(task.to_centres, (len(task.to_centres) - 1, top), like)
        is_far = to_centre > (limits + radius) * (1 + 1e-6)
        is_far |= to_centre * to_centre > to_own * to_own + limits * limits * margin
        is_home = v.load_first(labels, top, len(labels) - top, v.wide(labels)) == cell
        wanted = v.bits(
            (is_home if is_own else ~is_home & ~is_far) & (v.iota(like) < len(labels) - top)
        )
        while wanted:
            task.visitors[n_visitors] = top + v.lowest_bit(wanted)
            n_visitors, wanted = n_visitors + 1, wanted & (wanted - 1)
    return n_visitors


@inline
def _collect(
    task: _Task,
    top: int,
    n_rows: int,
    errors: s.Errors,
    cells: Cells,
    first: int,
    last: int,
    work: Workspace,
    k: int,
) -> None:
    """List the screened slots that may be within d_k of the visitors from `top`, and lower d_k."""
    like, visitors = v.wide(task.kth), v.load(task.visitors, top, v.wide(task.visitors))
    thresholds, is_row = v.gather(task.thresholds, visitors), (1 << n_rows) - 1
    for begin in range(first, last, _REFRESH):
        has_changed = False
        for slot in range(begin, min(begin + _REFRESH, last)):
            values = s.screened(cells.screen, work, first, slot)
            close = v.bits(~(values > thresholds)) & is_row  # NaN rules nothing out.
            while close:
                lane, close, has_changed = v.lowest_bit(close), close & (close - 1), True
                q, value = task.visitors[np.uint64(top + lane)], v.lane(values, lane)
                n = np.uint32(task.n_candidates[q])
                task.candidates[q, n], task.values[q, n], task.n_candidates[q] = slot, value, n + 1
                for j in range(task.least.shape[1] - TILE, 0, -TILE):  # A sorted insertion.
                    before = v.load(task.least, (q, j - 1), like)
                    old = v.load(task.least, (q, j), like)
                    v.store(task.least, (q, j), v.minimum(v.maximum(value, before), old))
                task.kth[q] = task.least[q, np.uint64(k)]
        if has_changed:
            thresholds = s.threshold(s.upper_bound(v.gather(task.kth, visitors), errors), errors)
    limits = s.upper_bound(v.gather(task.kth, visitors), errors)
    for lane in range(n_rows):
        q = task.visitors[np.uint64(top + lane)]
        task.limits[q], task.thresholds[q] = v.lane(limits, lane), v.lane(thresholds, lane)


@inline
def _measure(task: _Task, q: int, i: int, skip: NDArray, cells: Cells, found: Neighbours) -> None:
    """Measure query q's candidates that are still within d_k, and empty its list of them."""
    slots, n_close = task.candidates[q], 0
    for n in range(task.n_candidates[q]):
        slots[np.uint64(n_close)] = slots[n]
        n_close += not task.values[q, n] > task.thresholds[q]
    for slot in slots[:n_close]:
        if cells.members[slot] != skip[i]:
            square = squared_distance(task.rows, q, cells.screen.points, slot)
            insert(found, i, cells.members[slot], square)
    task.n_candidates[q] = 0
