"""Euclidean and Manhattan costs between dense rows, or groups of them, written to a matrix."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.data.conversion import converted
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.metrics.euclidean import CANCELLED
from skunsup._core.metrics.kernels import SQUARED, Kind, distance_tile
from skunsup._core.metrics.library import ANGULAR
from skunsup._core.metrics.pairs import Measured
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import by_type, inline, kernel
from skunsup._linkage.linkages import COMPLETE

# Rounded data in few columns is full of ties, which the last bit decides. There the stores take
# longer than the arithmetic, so distances are rounded step by step as SciPy and R round them.
FEW_COLUMNS = 8
_LEAST_PRODUCT = 2**28  # Entries of pairs. Below it, products would save a millisecond or two.
_SAMPLE = 64
_CACHED_ENTRIES = 2**18  # Of the panels in a band, which all the sources read in turn.


class Measure(NamedTuple):
    """A cost is the root of a sum over the columns, or else a multiple of it."""

    X: NDArray  # float64
    is_absolute: bool
    takes_root: bool
    factor: float


class Groups(NamedTuple):
    """Group g has the rows `members[starts[g] : starts[g + 1]]`, whose `shares` add up to 1."""

    starts: NDArray
    members: NDArray
    shares: NDArray


class Panels(NamedTuple):
    """A panel has a group in each lane, and a layer for each member of the largest.

    A smaller group repeats its last member, with no share.
    """

    starts: NDArray  # Of each panel's layers.
    points: NDArray  # (n_layers, n_features, width)
    shares: NDArray  # (n_layers, width)
    norms: NDArray  # Likewise. They are squared.


class Sources(NamedTuple):
    """The members of some groups, in blocks of whole groups."""

    starts: NDArray  # Of the blocks. The arrays have room for all the rows.
    members: NDArray
    shares: NDArray
    places: NDArray  # Their groups' rows in the matrix.


def measure_of(pairs: Measured, squares: bool) -> Measure:
    X, factor = converted(pairs.points.rows, np.float64), 1.0
    if pairs.points.metric.name in ANGULAR:
        factor = 0.5
    return Measure(X, pairs.kind is not SQUARED, pairs.is_squared and not squares, factor)


class DenseFiller:
    """As `BlockFiller`, with no block in between: the copy would take as long as the arithmetic.

    With `groups`, its rows and columns stand for those.
    """

    def __init__(self, linkage: int, measure: Measure, groups: Groups | None = None) -> None:
        self.measure, self.takes_largest, n = measure, linkage == COMPLETE, len(measure.X)
        self.groups = groups or Groups(np.arange(n + 1), np.arange(n), np.ones(n))
        self.lengths, self.kind = np.diff(self.groups.starts), measure.is_absolute or SQUARED
        self.norms = np.empty(n) if _suits_products(measure) else None
        self.space = np.empty((0, 0, 0))
        starts, members, places = np.empty((3, n + 1), np.int64)
        self.sources = Sources(starts, members, np.empty(n), places)

    def set_columns(self, rows: NDArray, band: int) -> None:
        X, width = self.measure.X, panel_width(np.float64)
        by_panel = np.append(rows, rows[-1:].repeat(-len(rows) % width)).reshape(-1, width)
        starts = np.append(0, self.lengths[by_panel].max(axis=1).cumsum())
        if len(self.space) < starts[-1]:
            self.space = aligned_empty((starts[-1], X.shape[1], width), np.float64)
        self.panels = Panels(starts, self.space, *np.empty((2, starts[-1], width)))
        self.n_columns = len(rows)
        tasks = plan(len(by_panel), SCALAR * X.shape[1] * width * starts[-1] / len(by_panel))
        _pack(tasks, X, self.groups, by_panel, self.panels, self.norms)

    def fill(
        self, rows: NDArray, costs: NDArray, places: NDArray, is_upper: bool = False, skip: int = 0
    ) -> None:
        """The first `skip` columns need not be written."""
        _, n_features, width = self.space.shape
        # Long rows read each panel less often, and short ones write to fewer rows at once.
        size = TILE_ROWS * (12 if n_features > 128 or self.lengths[rows[0]] > 2 else 4)
        n_blocks = _list_sources(self.groups, rows, places, size, self.sources)
        layers = self.panels.starts[skip // width :]
        n_bands = -(-int(layers[-1] - layers[0]) * n_features * width // _CACHED_ENTRIES)
        band = -(-(len(layers) - 1) // n_bands)
        n_items = -(-(len(layers) - 1) // band) * n_blocks * band
        n_pairs = int(self.sources.starts[n_blocks]) * int(layers[-1] - layers[0]) * width
        tasks = plan(n_items, n_pairs / n_items * (SCALAR / 2 + MULTIPLY_ADD * n_features))
        measure = self.measure, self.kind, self.norms, self.takes_largest
        columns = skip // width, band, self.n_columns, is_upper
        _fill(tasks, *measure, self.sources, n_blocks, self.panels, *columns, costs)


@kernel
def _list_sources(groups: Groups, rows: NDArray, places: NDArray, size: int, out: Sources) -> int:
    """In blocks of about `size` members. Return how many."""
    total = count = n_blocks = out.starts[0] = 0
    for group in rows:
        total += groups.starts[group + 1] - groups.starts[group]
    # A short last block would wait for memory.
    size = TILE_ROWS * -(-total // (max(total // size, 1) * TILE_ROWS))
    for k, group in enumerate(rows):
        for at in range(groups.starts[group], groups.starts[group + 1]):
            out.members[count], out.shares[count] = groups.members[at], groups.shares[at]
            out.places[count], count = places[k], count + 1
        if count == total or count // size > out.starts[n_blocks] // size:
            n_blocks += 1
            out.starts[n_blocks] = count
    return n_blocks


def _suits_products(measure: Measure) -> bool:
    """Whether `|x|^2 + |y|^2 - 2 x.y`, which is half the arithmetic, seldom cancels in a sample."""
    n, n_features = measure.X.shape
    if measure.is_absolute or n_features < 4 * FEW_COLUMNS or n * n * n_features < _LEAST_PRODUCT:
        return False
    sample = measure.X[:: 1 + n // _SAMPLE]
    with np.errstate(all="ignore"):
        products = sample @ sample.T
        norms = products.diagonal() + products.diagonal()[:, None]
        n_cancelled = np.count_nonzero(~(norms - 2 * products > CANCELLED * norms))
    return bool(n_cancelled <= 1.1 * len(sample))  # The diagonal always does.


@parallel_kernel
def _pack(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    groups: Groups,
    by_panel: NDArray,
    panels: Panels,
    norms: NDArray | None,
) -> None:
    """It also writes the members' `norms`. Every source is in some column."""
    for p in range(start, stop):
        for layer in range(panels.starts[p], panels.starts[p + 1]):
            for lane in range(by_panel.shape[1]):
                group = by_panel[p, lane]
                at = groups.starts[group] + layer - panels.starts[p]
                last = groups.starts[group + 1] - 1
                i, norm = groups.members[min(at, last)], 0.0
                for k in range(X.shape[1]):
                    panels.points[layer, k, lane] = X[i, k]
                    norm += X[i, k] * X[i, k]
                panels.shares[layer, lane] = groups.shares[at] if at <= last else 0.0
                panels.norms[layer, lane] = norm
                if norms is not None:
                    norms[i] = norm


@parallel_kernel
def _fill(
    start: int,
    stop: int,
    thread: int,
    measure: Measure,
    kind: Kind,
    norms: NDArray | None,
    takes_largest: bool,
    sources: Sources,
    n_blocks: int,
    panels: Panels,
    first_panel: int,
    band: int,
    n_columns: int,
    is_upper: bool,
    costs: NDArray,
) -> None:
    """An item is a block of sources against one panel. They go by band, block and panel."""
    starts, members, shares, places = sources
    for item in range(start, stop):
        block, p = item // band % n_blocks, first_panel + item // (band * n_blocks) * band
        first, last, p = starts[block], starts[block + 1], p + item % band
        if p >= len(panels.starts) - 1:
            continue
        column = p * panels.shares.shape[1]
        if is_upper:
            last = min(last, column + panels.shares.shape[1])
        for layer in range(panels.starts[p], panels.starts[p + 1]):
            weights = v.load(panels.shares, (layer, 0), v.wide(costs))
            for top in range(first, last, TILE_ROWS):
                i0, i1, i2, i3, i4, i5 = tile_rows(top, last)
                own = members[i0], members[i1], members[i2], members[i3], members[i4], members[i5]
                tile = _sums(measure.X, own, panels, layer, kind, norms)
                for r in range(TILE_ROWS):
                    i, count = top + r, n_columns - column
                    if i >= last:
                        break
                    at = places[np.uint64(i)], column
                    cost = v.sqrt(tile[r]) if measure.takes_root else tile[r] * measure.factor
                    so_far = v.wide(costs)
                    if layer > panels.starts[p] or (i > first and places[i - 1] == at[0]):
                        so_far = v.load_first(costs, at, count, weights)
                    if takes_largest:
                        total = v.maximum(so_far, cost)
                    else:
                        total = v.fma(cost, weights * shares[np.uint64(i)], so_far)
                    v.store_first(costs, at, count, total)


@by_type
def _sums(
    X: NDArray, rows: tuple[int, ...], panels: Panels, layer: int, kind: Kind, norms: NDArray | None
) -> Callable[..., tuple[Vector, ...]]:
    """From six rows to one layer."""

    def directly(
        X: NDArray, rows: tuple, panels: Panels, layer: int, kind: Kind, norms: NDArray | None
    ) -> tuple:
        if kind is None and X.shape[1] <= FEW_COLUMNS:
            return _unfused_tile(X, rows, panels.points[layer])
        return distance_tile(X, rows, panels.points[layer], kind)

    def by_products(
        X: NDArray, rows: tuple, panels: Panels, layer: int, kind: Kind, norms: NDArray
    ) -> tuple:
        panel, (i0, i1, i2, i3, i4, i5) = panels.points[layer], rows
        p0, p1, p2, p3, p4, p5 = product_tile(X, rows, panel, 0)
        theirs = v.load(panels.norms, (layer, 0), p0)
        return (
            _from_product(p0, norms[i0] + theirs, X, i0, panel),
            _from_product(p1, norms[i1] + theirs, X, i1, panel),
            _from_product(p2, norms[i2] + theirs, X, i2, panel),
            _from_product(p3, norms[i3] + theirs, X, i3, panel),
            _from_product(p4, norms[i4] + theirs, X, i4, panel),
            _from_product(p5, norms[i5] + theirs, X, i5, panel),
        )

    return directly if isinstance(norms, types.NoneType) else by_products


@inline
def _from_product(product: Vector, norms: Vector, X: NDArray, i: int, panel: NDArray) -> Vector:
    """Squared distances, measured directly where the difference cancels or overflows."""
    squares = v.fma(product, -2.0, norms)
    is_sound = squares > CANCELLED * norms
    if v.bits(~is_sound):
        return v.where(is_sound, squares, _unfused_squares(X, i, panel))
    return squares


@inline
def _unfused_tile(X: NDArray, rows: tuple[int, ...], panel: NDArray) -> tuple[Vector, ...]:
    i0, i1, i2, i3, i4, i5 = rows
    s0 = s1 = s2 = s3 = s4 = s5 = v.wide(panel)
    for k in range(X.shape[1]):
        y = v.load(panel, (k, 0), s0)
        s0, s1 = _add_square(s0, y - X[i0, k]), _add_square(s1, y - X[i1, k])
        s2, s3 = _add_square(s2, y - X[i2, k]), _add_square(s3, y - X[i3, k])
        s4, s5 = _add_square(s4, y - X[i4, k]), _add_square(s5, y - X[i5, k])
    return s0, s1, s2, s3, s4, s5


@inline
def _unfused_squares(X: NDArray, i: int, panel: NDArray) -> Vector:
    sums = v.wide(panel)
    for k in range(X.shape[1]):
        sums = _add_square(sums, v.load(panel, (k, 0), sums) - X[i, k])
    return sums


@inline
def _add_square(sums: Vector, difference: Vector) -> Vector:
    return sums + v.fma(difference, difference, 0.0)  # A plain product would fuse with the sum.
