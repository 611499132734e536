"""The nearest dense rows in Euclidean space, from an index of cells around some centres.

A query x goes through the cells from near to far, with d_k its distance to the k-th nearest row so
far. By the triangle inequality, it can skip rows within r of a centre c if |x - c| > r + d_k
(Cayton, 2012). The float32 screen rules out most of the others, and the rest are measured exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import LocalRows
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.euclidean import Frame, make_frame, squared_distance
from skunsup._core.metrics.pairwise import Metric, distances, prepare
from skunsup._core.neighbors.brute_force import Advance
from skunsup._core.neighbors.heaps import Neighbours, clear_heap, empty_heaps, push, sort_heap
from skunsup._core.neighbors.lower_bounds import Screen, lower_bounds, make_screen, place_row
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

_N_TRIAL_ROWS = 1000
_CACHED_ENTRIES = 2**17  # Of the queries in a task, which each panel of the screen meets in turn.
_MOST_QUERIES = 240  # In a task. They share one order of the cells.
_TASKS_PER_REPORT = 512


class Cells(NamedTuple):
    """Reference rows in slots: by cell, from its centre outwards, and padded to whole panels."""

    rows: NDArray  # As they were given.
    members: NDArray  # The row in each slot, or -1.
    starts: NDArray  # The first panel of each cell, and then the number of panels.
    radii: NDArray  # Of each panel: how far its rows are from their centre, in the frame.
    by_distance: NDArray  # (n_cells, n_cells): for each cell, all of them from near to far.
    frame: Frame
    screen: Screen  # Of the slots.
    centre_screen: Screen


class CellIndex(NamedTuple):
    cells: Cells
    centres: Cells  # One cell that holds them all.
    labels: NDArray  # The cell of each reference row.


class _Queries(NamedTuple):
    rows: NDArray
    order: NDArray  # By cell.
    labels: NDArray  # The cell with the nearest centre.
    skip: NDArray


class _Scratch(NamedTuple):
    """For each thread, and each query of its task. Distances are squared, and in the frame."""

    placed: NDArray
    norms: NDArray
    limits: NDArray  # d_k**2
    to_centres: NDArray  # Lower bounds.
    in_cell: NDArray  # Lists the queries that search the present cell,
    in_panel: NDArray  # and the present panel.


def build_index(Y: NDArray, centres: NDArray) -> CellIndex:
    Y, centres = read_only(Y), read_only(centres, Y.dtype)
    origin, values = np.median(centres.astype(np.float64), axis=0), LocalRows(Y).value_range
    frame = make_frame(origin, max(values.high - origin.min(), origin.max() - values.low))
    in_one = np.zeros(len(centres), np.int32), np.full(len(centres), np.inf)
    of_centres = _make_cells(centres, *in_one, centres[:1], frame)
    labels, squares = _nearest_centres(Y, of_centres)
    return CellIndex(_make_cells(Y, labels, squares, centres, frame), of_centres, labels)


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
    X = read_only(X)
    labels = index.labels if X is index.cells.rows else _nearest_centres(X, index.centres)[0]
    return _search(index.cells, X, labels, k, skip, margin, advance)


def margin_for_recall(
    index: CellIndex, X: NDArray, k: int, recall: float, rng: np.random.RandomState
) -> float:
    """The least `margin` at which a sample of X finds that share of its neighbours.

    Row i of X stands for reference row i, and leaves it out.
    """
    trial = rng.permutation(len(index.labels))[:_N_TRIAL_ROWS]
    X = X[trial]
    exact, to_centres = search_cells(index, X, k, trial), _squares(X, index.centres.rows)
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
    width, sizes = panel_width(np.float32), np.bincount(labels, minlength=len(centres))
    order = squares.argsort()
    order = order[_by_label(labels[order])]
    members = np.insert(order, np.repeat(sizes.cumsum(), -sizes % width), -1)
    radii = np.sqrt(np.append(squares, 0)[members].reshape(-1, width).max(axis=1)) * frame.scale
    screen = make_screen(read_only(Y.take(members, axis=0)), frame)
    screen.norms[members < 0] = np.inf
    starts = np.r_[0, (-(-sizes // width)).cumsum()]
    by_distance = _squares(centres, centres).argsort()
    return Cells(Y, members, starts, radii, by_distance, frame, screen, make_screen(centres, frame))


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
    found, order, n_features = empty_heaps(len(X), k), _by_label(labels), X.shape[1]
    cost = MULTIPLY_ADD * cells.screen.panels.size + 100 * SCALAR * k
    most = min(max(_CACHED_ENTRIES // n_features, 8 * TILE_ROWS), _MOST_QUERIES)
    overhead = STREAMED * cells.screen.panels.size / 4  # Most of the reading overlaps the products.
    tasks = plan(len(X), cost, overhead=overhead, multiple=TILE_ROWS, most=most)
    shape = n_threads_for(tasks), tasks.size
    scratch = _Scratch(
        np.empty((*shape, n_features), np.float32),
        *np.empty((2, *shape), np.float32),
        np.empty((*shape, len(cells.centre_screen.norms)), np.float32),
        *np.empty((2, *shape), np.int64),
    )
    labels, skip = read_only(labels), read_only(skip, np.int64)
    for part in np.split(order, range(0, len(X), _TASKS_PER_REPORT * tasks.size)[1:]):
        queries = _Queries(X, part, labels, skip)
        _search_tasks(tasks._replace(n_items=len(part)), cells, queries, margin, scratch, found)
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
    margin: float,
    scratch: _Scratch,
    found: Neighbours,
) -> None:
    order, n_cells = queries.order[start:stop], len(cells.by_distance)
    placed, norms, limits = scratch.placed[thread], scratch.norms[thread], scratch.limits[thread]
    to_centres, in_cell = scratch.to_centres[thread], scratch.in_cell[thread]
    in_panel, width = scratch.in_panel[thread], v.lanes(v.wide(placed))
    for q in range(len(order)):
        norms[q], limits[q] = place_row(queries.rows, order[q], cells.frame, placed, q), np.inf
        clear_heap(found, order[q])
    for panel in range(len(cells.centre_screen.panels)):
        for first in range(0, len(order), TILE_ROWS):
            tile = tile_rows(first, len(order))
            bounds = lower_bounds(placed, norms, tile, cells.centre_screen, panel)
            for r in range(TILE_ROWS):
                v.store(to_centres, (tile[r], panel * width), bounds[r])

    # In a first round of the cells, each query searches only its own. That makes d_k small early.
    by_distance = cells.by_distance[queries.labels[order[len(order) // 2]]]
    for turn in range(2 * n_cells):
        cell, n_in_cell = by_distance[turn % n_cells], 0
        for q in range(len(order)):
            own = queries.labels[order[q]]
            is_too_far = to_centres[q, cell] > max(to_centres[q, own], 0) + margin * limits[q]
            in_cell[n_in_cell] = q
            n_in_cell += ((cell == own) == (turn < n_cells)) & ~is_too_far
        for panel in range(cells.starts[cell], cells.starts[cell + 1] if n_in_cell else 0):
            n_in_panel = 0
            for q in in_cell[:n_in_cell]:
                reach = cells.radii[panel] + np.sqrt(limits[q])
                in_panel[n_in_panel] = q
                n_in_panel += not to_centres[q, cell] > reach * reach * (1 + 1e-6)
            for first in range(0, n_in_panel, TILE_ROWS):
                a, b, c, d, e, f = tile_rows(first, n_in_panel)
                tile = in_panel[a], in_panel[b], in_panel[c], in_panel[d], in_panel[e], in_panel[f]
                bounds = lower_bounds(placed, norms, tile, cells.screen, panel)
                for r in range(min(TILE_ROWS, n_in_panel - first)):
                    _measure_close(bounds[r], cells, panel, queries, order, tile[r], limits, found)

    for i in order:
        sort_heap(found, i)


@inline
def _measure_close(
    bounds: v.Vector,
    cells: Cells,
    panel: int,
    queries: _Queries,
    order: NDArray,
    q: int,
    limits: NDArray,
    found: Neighbours,
) -> None:
    """Measure the rows of a panel that the screen's `bounds` do not rule out for query q."""
    close = v.bits(~(bounds > limits[q]))  # A query far out of the frame gives NaN.
    while close:
        i, j = order[q], cells.members[panel * v.lanes(bounds) + v.lowest_bit(close)]
        if j >= 0 and j != queries.skip[i]:
            push(found, i, j, squared_distance(queries.rows, i, cells.rows, j))
            limits[q] = found.distances[i, 0] * cells.frame.scale * cells.frame.scale
        close &= (close - 1) & v.bits(~(bounds > limits[q]))
