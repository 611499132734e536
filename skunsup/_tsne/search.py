"""The nearest rows in Euclidean space: a float32 screen, and an exact recheck of what passes it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.euclidean import Frame, make_frame, squared_distance
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import bits, lanes, lowest_bit, wide
from skunsup._tsne.heaps import Neighbours, no_neighbours, offer, replace_farthest, scrambled
from skunsup._tsne.screen import Screen, lower_bounds, make_screen, place_row

_WORK = 2e9  # Products in one call of the kernel, so that Ctrl-C is heard.


class Index(NamedTuple):
    """Reference rows, sorted into cells that each fill whole panels of a screen."""

    members: NDArray  # The reference row in each slot, or -1.
    rows: NDArray  # By slot.
    panels: NDArray  # Where each cell starts, and the last one ends.
    frame: Frame
    screen: Screen


def build_index(Y: NDArray, cells: NDArray, n_cells: int) -> Index:
    order = scrambled(len(Y))
    order = order[np.argsort(cells[order], kind="stable")]
    width, sizes = panel_width(np.float32), np.bincount(cells, minlength=n_cells)
    members = np.insert(order, np.repeat(sizes.cumsum(), -sizes % width), -1)
    rows = read_only(Y[members])
    origin = np.median(Y[order[:: 1 + len(Y) // 64]].astype(np.float64), axis=0)
    frame = make_frame(origin, np.abs([Y.min(axis=0) - origin, Y.max(axis=0) - origin]).max())
    screen = make_screen(rows, frame)
    screen.norms[members < 0] = np.inf
    return Index(members, rows, np.r_[0, (-(-sizes // width)).cumsum()], frame, screen)


def rows_at_a_time(n_candidates: float, n_features: int, most: int) -> int:
    affordable = _WORK / (n_candidates * (n_features + 16))
    return int(np.clip(affordable, 2 * TILE_ROWS, most)) // TILE_ROWS * TILE_ROWS


def search_all(
    X: NDArray, own: NDArray, index: Index, k: int, advance: Advance = silent
) -> Neighbours:
    """Exact neighbours and squared distances. Row i of X skips the reference row `own[i]`."""
    found, cells = no_neighbours(len(X), k), np.arange(len(index.panels) - 1)

    def search(start: int, stop: int) -> None:
        rows, wanted = slice(start, stop), np.ones((len(cells), stop - start), bool)
        found.indices[rows], found.distances[rows] = search_cells(
            X[rows], own[rows], index, k, cells, wanted
        )
        advance(stop - start)

    parallel_ranges(search, len(X), rows_at_a_time(len(index.rows), X.shape[1], most=120))
    return found


def scan(X: NDArray, own: NDArray, Y: NDArray, k: int) -> Neighbours:
    """As `search_all`, to the last bit, for rows too few to pay for an index of Y."""
    X, Y, squares = read_only(X, np.float64), read_only(Y), np.empty((len(X), len(Y)))
    parallel_ranges(partial(_measure, X, Y, squares), len(Y), 1 + 2**20 // Y.shape[1])
    found, order = no_neighbours(len(X), k), scrambled(len(Y))
    offer(read_only(squares.take(order, axis=1)), order, own, found)
    return found


@kernel
def _measure(X: NDArray, Y: NDArray, squares: NDArray, start: int, stop: int) -> None:
    for j in range(start, stop):
        for i in range(len(X)):
            squares[i, j] = squared_distance(X, i, Y, j)


def search_cells(
    X: NDArray, own: NDArray, index: Index, k: int, cells: NDArray, wanted: NDArray
) -> Neighbours:
    """Like `search_all`, on one thread. Row i looks in `cells[c]` only if `wanted[c, i]`."""
    found, visitors = no_neighbours(len(X), k), np.flatnonzero(wanted) % len(X)
    ends = np.r_[0, wanted.sum(axis=1).cumsum()]
    visits = np.column_stack([index.panels[cells], index.panels[cells + 1], ends[:-1], ends[1:]])
    placed, (norms, limits) = np.empty(X.shape, np.float32), np.empty((2, len(X)), np.float32)
    X, own = read_only(X, np.float64), read_only(own)
    _search(X, own, index, visits, visitors, placed, norms, limits, found)
    return found


@kernel
def _search(
    X: NDArray,
    own: NDArray,
    index: Index,
    visits: NDArray,
    visitors: NDArray,
    placed: NDArray,
    norms: NDArray,
    limits: NDArray,
    found: Neighbours,
) -> None:
    """A visit is a range of panels and a range of `visitors`."""
    width, scale = lanes(wide(placed)), index.frame.scale
    for i in range(len(X)):
        norms[i], limits[i] = place_row(X, i, index.frame, placed, i), np.inf
    for visit in range(len(visits)):
        for panel in range(visits[visit, 0], visits[visit, 1]):
            stop = visits[visit, 3]
            for start in range(visits[visit, 2], stop, TILE_ROWS):
                a, b, c, d, e, f = tile_rows(start, stop)
                rows = visitors[a], visitors[b], visitors[c], visitors[d], visitors[e], visitors[f]
                bounds = lower_bounds(placed, norms, rows, index.screen, panel)
                for r in range(min(TILE_ROWS, stop - start)):
                    i = rows[r]
                    passed = bits(~(bounds[r] > limits[i]))  # A row far out of the frame gives NaN.
                    while passed:
                        slot = panel * width + lowest_bit(passed)
                        passed &= passed - 1
                        j, squared = index.members[slot], squared_distance(X, i, index.rows, slot)
                        if squared < found.distances[i, 0] and j >= 0 and j != own[i]:
                            replace_farthest(found, i, j, squared)
                            limits[i] = found.distances[i, 0] * scale * scale
