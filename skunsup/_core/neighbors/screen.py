"""The screen: quick distances with a proven error, which rule out pairs that need no measuring.

It takes |x - y|^2 = |x|^2 - 2 x.y + |y|^2 for a tile of rows, which lie across the lanes, and a
range of points. The result D is in float32 and in the points' frame. The true distance is within

    sqrt(D -+ (relative * D + absolute)) -+ shift,

where the three terms are the row's `Errors`. So nothing that is decided by the bounds below depends
on the processor. In a kernel:

    work = slot_of(workspaces, thread)
    errors = screen_tile(X, rows, screen, first, stop, work)
    values = screened(screen, work, first, k)    # For each k from `first` to `stop`.
    lower_bound(values, errors), upper_bound(values, errors), values > threshold(limit, errors)

A row that overflows or holds a NaN gets errors of NaN, so compare in such a way that NaN rules
nothing out. Lanes beyond `len(rows)` hold anything. Screens and workspaces are laid out for this
processor: make them inside a step, and never send them to a worker.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Csr, entry, is_dense, read_only, stored_values
from skunsup._core.data.tables import float_type
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.linalg.transposed_tiles import (
    TransposedTile,
    cached_depth,
    make_transposed_tiles,
    multiply_rows,
    transpose,
)
from skunsup._core.metrics.euclidean import Frame, make_frame
from skunsup._core.neighbors import quantised
from skunsup._core.neighbors.quantised import SHORTEST, quantise, word_products
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import (
    empty_per_thread,
    slot_of,
    used_slots,
    zeros_per_thread,
)
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, Tasks, plan
from skunsup._core.parallel.threads import scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import by_type, inline

TILE = panel_width(np.float32)  # Rows that are screened together.
PANEL_MULTIPLE = 32  # Whole panels on every processor.
_LONG_ROW, _FEW_POINTS = 48, 3 * TILE // 4
_CACHED_BYTES = 2**19
_AHEAD = 1024  # Entries that are being fetched.
_UNDERFLOW = np.float32(1e-33)  # More than float32 loses where squares vanish.
_ROUNDOFF = 2.0**-24


class Screen(NamedTuple):
    """Points to measure rows against."""

    points: NDArray  # (n_points, n_features), as given
    norms: NDArray  # For sparse rows, their squared lengths in float64.
    frame: Frame
    # The points in the frame. For short rows, -2 y by rows; for sparse rows, by columns; and for
    # long rows, quantised, in panels of shape (n_words, TILE).
    factors: NDArray
    steps: NDArray  # -2 times each point's quantisation step
    framed_norms: NDArray  # |y|^2. Set one to infinity to hide its point.
    displacement: float  # By quantisation, as a share of a row's length.


class Workspace(NamedTuple):
    """Scratch space for one table of rows."""

    tile: TransposedTile  # Its products are -2 x.y
    lanes: NDArray  # (3, TILE): each row's squared length, step, and number of rounded terms
    words: NDArray  # A cache of quantised rows. Row i has slot `i % len(words)`.
    slots: NDArray  # Each slot's row, squared length and step, in float64
    spare: NDArray  # One row in float32.


class Errors(NamedTuple):
    """Of each row of a tile."""

    norms: Vector
    relative: Vector
    absolute: Vector
    shift: Vector


def range_multiple(n_features: int, is_sparse: bool) -> int:
    """The ranges of points that waste nothing. Long rows allow no other first point."""
    return PANEL_MULTIPLE if is_sparse or n_features >= _LONG_ROW else TILE_ROWS


def _is_long(n_features: int, n_points: int) -> bool:
    """Whether to quantise a dense row once, and not transpose it for each range of points."""
    return n_features >= _LONG_ROW and n_points > _FEW_POINTS


def frame_around(points: NDArray, dtype: DTypeLike, is_sparse: bool, radius: float = 0) -> Frame:
    """A frame for rows of this type, whose values are within the points' range or the `radius`."""
    if is_sparse:
        origin = np.zeros(points.shape[1])
    else:  # A median, so that a far point does not take it away from the others.
        some = points[:: 1 + len(points) // 16]
        origin = np.sort(some, axis=0)[len(some) // 2]
    origin, scale = make_frame(origin, float(max(radius, points.max(), -points.min())))
    # Then float32 rows enter the frame with no detour through float64.
    return Frame(origin.astype(dtype) if 1e-30 < scale < 1e30 else origin, scale)


def make_screen(
    points: NDArray, X: Block, frame: Frame | None = None, *, precise: bool = False
) -> Screen:
    """Lay out dense points for rows like those of X.

    A `precise` screen has unrounded products in X's own type. It is for distances, not for bounds.
    """
    screen, fill = blank_screen(points, X, frame, precise=precise)
    fill()
    return screen


def blank_screen(
    points: NDArray, X: Block, frame: Frame | None = None, *, precise: bool = False
) -> tuple[Screen, Callable[[], None]]:
    """A screen, and the function that fills it, which C-ordered points that move can call again."""
    points, is_sparse = read_only(points, float_type(points.dtype)), isinstance(X, Csr)
    frame, dtype = frame or frame_around(points, X.dtype, is_sparse), X.dtype if precise else "f4"
    (n_points, n_features), padded = points.shape, len(points) + -len(points) % PANEL_MULTIPLE
    steps, framed_norms = np.zeros((2, padded), dtype)
    norms, displacement = np.empty(0), 0.0
    if is_sparse:
        factors, norms = aligned_empty((n_features, padded), dtype), np.empty(n_points)
        fill = functools.partial(_fill_sparse, points, frame.scale, factors, norms, framed_norms)
    elif precise or not _is_long(n_features, n_points):
        factors, tasks = np.empty(points.shape, dtype), plan(n_points, SCALAR * n_features)
        fill = functools.partial(_fill_rows, tasks, points, frame, factors, framed_norms)
    else:
        depth, displacement = quantised.n_words(n_features), quantised.displacement(n_features)
        factors = aligned_empty((-(-n_points // TILE), depth, TILE), quantised.WORD)
        tasks = plan(len(factors) * TILE, SCALAR * n_features, multiple=TILE // 2)
        n_threads, width = n_threads_for(tasks), n_features + TILE
        spare = empty_per_thread((n_threads, width), np.float32)
        words = empty_per_thread((n_threads, TILE // 2, width), factors.dtype)
        exact_frame = Frame(frame.origin.astype(np.float64), frame.scale)
        outputs = factors, steps, framed_norms
        fill = functools.partial(_fill_panels, tasks, points, exact_frame, spare, words, *outputs)
    return Screen(points, norms, frame, factors, steps, framed_norms, displacement), fill


@parallel_kernel
def _fill_rows(
    start: int,
    stop: int,
    thread: int,
    points: NDArray,
    frame: Frame,
    factors: NDArray,
    norms: NDArray,
) -> None:
    n, like = points.shape[1], v.splat(np.float64, 0.0)
    for k in range(start, stop):
        squares = like
        for j in range(0, n, v.lanes(like)):
            origin = v.load_first(frame.origin, j, n - j, like)
            framed = (v.load_first(points, (k, j), n - j, like) - origin) * frame.scale
            v.store_first(factors, (k, j), n - j, framed * -2.0)
            squares = v.fma(framed, framed, squares)
        norms[k] = v.total(squares)


@parallel_kernel
def _fill_panels(
    start: int,
    stop: int,
    thread: int,
    points: NDArray,
    frame: Frame,
    all_spare: NDArray,
    all_words: NDArray,
    panels: NDArray,
    steps: NDArray,
    norms: NDArray,
) -> None:
    side, depth = v.lanes(panels), panels.shape[1]
    spare, words = slot_of(all_spare, thread), slot_of(all_words, thread)
    for first in range(start, stop, side):
        for r in range(side):
            k = min(first + r, len(points) - 1)  # The last point also fills the padding.
            step, norms[k] = quantise(points, k, k + 1, frame, spare, words[r])
            steps[k] = -2 * step
        for top in range(0, depth, side):
            j = min(top, depth - side)  # The last square overlaps.
            square = v.load_transposed(words, (0, j))
            v.store_rows(panels[first // TILE], (j, first % TILE), square)


def _fill_sparse(
    points: NDArray, scale: float, columns: NDArray, norms: NDArray, framed_norms: NDArray
) -> None:
    """-2 times the scaled points as columns, and the points' squared lengths."""
    tasks = plan(points.shape[1], SCALAR * len(points), multiple=PANEL_MULTIPLE)
    parts = np.zeros((tasks.n_tasks, len(points)))
    _fill_columns(tasks, tasks.size, points, -2 * scale, columns, parts)
    framed_norms[: len(points)] = parts.sum(axis=0, out=norms) * scale * scale


@parallel_kernel
def _fill_columns(
    start: int,
    stop: int,
    thread: int,
    size: int,
    points: NDArray,
    factor: float,
    columns: NDArray,
    parts: NDArray,
) -> None:
    like = v.splat(parts, 0.0)
    for first in range(start, stop, PANEL_MULTIPLE):  # A band of columns stays in the first cache.
        last = min(first + PANEL_MULTIPLE, stop)
        for j in range(first, last):
            for k in range(columns.shape[1] - PANEL_MULTIPLE, columns.shape[1], v.lanes(columns)):
                v.store(columns, (j, k), v.splat(columns, 0.0))
        for k in range(len(points)):
            squares = like
            for j in range(first, last, v.lanes(like)):
                y = v.load_first(points, (k, j), last - j, like)
                squares = v.fma(y, y, squares)
            parts[start // size, k] += v.total(squares)
            for j in range(first, last):
                columns[np.uint64(j), k] = factor * points[k, np.uint64(j)]


def plan_rows(X: Block, n_points: int, *, share: float = 1, cost: float = 0) -> Tasks:
    """Tasks for rows that are screened against a `share` of so many points, and `cost` besides."""
    shape, n_entries, is_sparse = X.shape, stored_values(X).size, isinstance(X, Csr)
    is_long, entries = not is_sparse and _is_long(shape[1], n_points), n_entries / max(shape[0], 1)
    products = n_points * (STREAMED + entries * MULTIPLY_ADD * (1 + is_sparse))
    # Each task's last tile is half empty.
    overhead = products * (TILE_ROWS if is_long or is_sparse else PANEL_MULTIPLE) / 2
    most = _CACHED_BYTES // (4 * quantised.n_words(shape[1]) if is_long else 64)
    cost += products + entries * STREAMED
    return plan(shape[0], cost, overhead=overhead / share, multiple=PANEL_MULTIPLE, most=most)


def make_workspaces(
    X: Block, screen: Screen, n_threads: int, n_points: int, n_rows: int = TILE
) -> Workspace:
    """For ranges of up to `n_points`, and tiles whose rows lie within `n_rows` consecutive ones.

    The calling thread's next workspaces may take the place of these.
    """
    is_long, dtype = screen.factors.ndim == 3, screen.framed_norms.dtype
    depth = 0 if is_long or isinstance(X, Csr) else cached_depth(X.shape[1])
    n_slots, n_features = (1 << (n_rows - 1).bit_length(), X.shape[1]) if is_long else (0, 0)
    workspaces = _workspaces(n_threads, depth, n_points, dtype, n_slots, n_features)
    forget_rows(workspaces)
    return workspaces


def forget_rows(workspaces: Workspace) -> None:
    """Before they serve other rows, or another frame."""
    used_slots(workspaces.slots)[..., 0] = -1


@scratch
def _workspaces(
    n_threads: int, depth: int, n_points: int, dtype: np.dtype, n_slots: int, n_features: int
) -> Workspace:
    # With no depth, rows are multiplied first and their products are transposed, a panel at a time.
    width, padded = panel_width(dtype), n_features + -n_features % TILE
    return Workspace(
        make_transposed_tiles(n_threads, depth, n_points, dtype, 1 if depth else width),
        zeros_per_thread((n_threads, 3, width), dtype),
        zeros_per_thread((n_threads, n_slots, quantised.n_words(padded)), quantised.WORD),
        empty_per_thread((n_threads, n_slots, 3), float),
        zeros_per_thread((n_threads, padded), np.float32),
    )


@inline
def screen_tile(
    X: Block, rows: NDArray, screen: Screen, first: int, stop: int, work: Workspace
) -> Errors:
    """Screen up to `TILE` rows, listed as uint32, against the points from `first` to `stop`.

    The second half of `work.tile.rows` may list the rows to come, which are then prefetched.
    """
    norms, n_terms = fill_products(X, rows, screen, first, stop, work)
    # Sums of n terms err by n * roundoff * (|x|^2 + 2 |x| |y|), and |y| <= |x| + the distance.
    rounding = v.fma(n_terms, 4 * _ROUNDOFF, 40 * _ROUNDOFF)
    # Quantisation moves x and y, and so their distance, by `displacement * (|x| + |y|)`.
    relative = rounding + 2.1 * screen.displacement
    norms = v.where((norms < 1e30) & (relative < 0.1), norms, np.nan)
    shift = v.splat(norms, 0.0)
    if screen.displacement:
        shift = (v.sqrt(norms) + SHORTEST) * (2 * screen.displacement)
    return Errors(norms, relative, v.fma(rounding, norms, _UNDERFLOW), shift)


@inline
def screened(screen: Screen, work: Workspace, first: int, k: int) -> Vector:
    """|y|^2 - 2 x.y for point k, after the rows x were screened against a range from `first`."""
    products = work.tile.products
    return v.load(products, (k - first, 0), v.wide(products)) + screen.framed_norms[np.uint64(k)]


@inline
def lower_bound(values: Vector, errors: Errors) -> Vector:
    """On the distances in the frame, from what `screened` gives. It may be negative."""
    squares = (values + errors.norms) * (1.0 - errors.relative) - errors.absolute
    return v.sqrt(v.maximum(squares, 0.0)) - errors.shift


@inline
def upper_bound(values: Vector, errors: Errors) -> Vector:
    squares = (values + errors.norms) * (1.0 + errors.relative) + errors.absolute
    return v.sqrt(squares) + errors.shift


@inline
def threshold(limits: Vector, errors: Errors) -> Vector:
    """A point whose screened value is above this is farther than the limit, in the frame."""
    reach = limits + errors.shift
    return v.fma(reach, reach, errors.absolute) / (1.0 - errors.relative) - errors.norms


@by_type
def prepare_rows(
    X: Block, rows: NDArray, factors: NDArray, frame: Frame, work: Workspace
) -> Callable[..., None]:
    """Quantise long rows into the workspace, unless they are there.

    `screen_tile` does so too, but one long list is read from memory faster than many short ones.
    """

    def long(X: Block, rows: NDArray, factors: NDArray, frame: Frame, work: Workspace) -> None:
        n_ahead = 1 + _AHEAD // X.shape[1]
        for r in range(len(rows)):
            i, slot = np.intp(rows[r]), np.uint64(rows[r] & len(work.words) - 1)
            if work.slots[slot, 0] != i:
                ahead = np.intp(rows[r + n_ahead]) if r + n_ahead < len(rows) else i + n_ahead
                step, norm = quantise(X, i, ahead, frame, work.spare, work.words[slot])
                work.slots[slot, 0], work.slots[slot, 1], work.slots[slot, 2] = i, norm, step

    return long if factors.ndim == 3 else lambda X, rows, factors, frame, work: None


_NORM, _STEP, _N_TERMS = range(3)


@by_type
def fill_products(
    X: Block, rows: NDArray, screen: Screen, first: int, stop: int, work: Workspace
) -> Callable[..., tuple[Vector, Vector]]:
    """Fill the tile's products. Return each row's squared length and number of rounded terms."""

    def short(
        X: Block, rows: NDArray, screen: Screen, first: int, stop: int, work: Workspace
    ) -> tuple[Vector, Vector]:
        origin, scale = screen.frame
        norms = multiply_rows(X, rows, origin, scale, screen.factors[first:stop], work.tile)
        return norms, v.splat(norms, X.shape[1])

    def long(
        X: Block, rows: NDArray, screen: Screen, first: int, stop: int, work: Workspace
    ) -> tuple[Vector, Vector]:
        tile, lanes, mask, like = work.tile, work.lanes, len(work.words) - 1, v.wide(np.float32)
        prepare_rows(X, rows, screen.factors, screen.frame, work)
        for r in range(len(rows)):
            slot = rows[r] & mask
            lanes[_NORM, r], lanes[_STEP, r] = work.slots[slot, 1], work.slots[slot, 2]
        for k in range(first, stop, TILE):
            steps = v.load(screen.steps, k, like)
            for top in range(0, len(rows), TILE_ROWS):
                at = tile_rows(top, len(rows))
                slots = (
                    rows[at[0]] & mask,
                    rows[at[1]] & mask,
                    rows[at[2]] & mask,
                    rows[at[3]] & mask,
                    rows[at[4]] & mask,
                    rows[at[5]] & mask,
                )
                sums = word_products(work.words, slots, screen.factors[k // TILE])
                for r in range(TILE_ROWS):
                    products = v.convert(sums[r], like) * steps * lanes[_STEP, at[r]]
                    v.store(tile.across, (at[r], 0), products)
            transpose(tile.across, tile.products[k - first :])
        n_terms = 0 if screen.displacement else X.shape[1]  # Sums of integers are exact.
        return v.load(lanes, (_NORM, 0), like), v.splat(like, n_terms)

    def sparse(
        X: Block, rows: NDArray, screen: Screen, first: int, stop: int, work: Workspace
    ) -> tuple[Vector, Vector]:
        tile, lanes, like = work.tile, work.lanes, v.wide(work.lanes)
        for k in range(first, stop, v.lanes(like)):
            for r in range(len(rows)):
                begin, end = X.indptr[rows[r]], X.indptr[rows[r] + 1]
                sums, norm = like, 0.0
                for position in range(begin, end):
                    j, value = entry(X, rows[r], position)
                    x = value * screen.frame.scale
                    sums, norm = v.fma(x, v.load(screen.factors, (j, k), sums), sums), norm + x * x
                v.store(tile.across, (r, 0), sums)
                lanes[_NORM, r], lanes[_N_TERMS, r] = norm, end - begin
            transpose(tile.across, tile.products[k - first :])
        return v.load(lanes, (_NORM, 0), like), v.load(lanes, (_N_TERMS, 0), like)

    factors = screen.types[Screen._fields.index("factors")]  # type: ignore[attr-defined]
    return sparse if not is_dense(X) else long if factors.ndim == 3 else short
