"""Euclidean distances: a fast float32 screen with guaranteed bounds, and the exact recheck.

The screen uses |x|^2 - 2 x.y + |y|^2, which cancels. So it only ever rules pairs out, and what it
cannot rule out is measured directly.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block, Csr, entry, is_dense
from skunsup._core.jit import by_type, inline, kernel
from skunsup._core.products import aligned_zeros, panel_width, product_tile
from skunsup._core.vectors import (
    convert,
    fma,
    lanes,
    load,
    load_first,
    splat,
    store_first,
    total,
    wide,
)

_UNDERFLOW = 1e-34  # More than float32 can lose where squares vanish.


class Frame(NamedTuple):
    """Coordinates `(x - origin) * scale`, in which the data is near zero and near unit size."""

    origin: NDArray  # float64
    scale: float  # A power of two. Squared distances in the frame are scale**2 times the true ones.


class Screen(NamedTuple):
    """Points to measure against, in a frame."""

    panels: NDArray  # (n_panels, n_features, width) float32: -2 times the coordinates
    norms: NDArray  # (n_panels * width,) float32: see `place_row`; infinite in the padding


def make_frame(origin: NDArray, radius: float) -> Frame:
    """A frame for data within about `radius` of `origin`."""
    return Frame(np.array(origin, np.float64), math.ldexp(1.0, -math.frexp(radius)[1]))


def make_screen(Y: NDArray, frame: Frame) -> Screen:
    width = panel_width(np.float32)
    n_panels = -(-len(Y) // width)
    screen = Screen(
        aligned_zeros((n_panels, Y.shape[1], width), np.float32),
        np.full(n_panels * width, np.inf, np.float32),
    )
    _fill_screen(Y, frame, screen, np.empty((1, Y.shape[1]), np.float32))
    return screen


@kernel
def _fill_screen(Y: NDArray, frame: Frame, screen: Screen, scratch: NDArray) -> None:
    for i in range(len(Y)):
        put_point(screen, i, scratch, 0, place_row(Y, i, frame, scratch, 0))


@inline
def put_point(screen: Screen, slot: int, placed: NDArray, i: int, norm: float) -> None:
    """Make row i of `placed`, with the norm that `place_row` gave, a point of the screen."""
    width = lanes(wide(screen.panels))
    screen.norms[slot] = norm
    for j in range(placed.shape[1]):
        screen.panels[slot // width, j, slot % width] = np.float32(-2.0) * placed[i, j]


@inline
def screen_error(n_features: int) -> float:
    """A squared distance is at most its lower bound plus this share of the two norms' sum."""
    return (3.0 * n_features + 40.0) * 2.0**-24


def empty_like_block(block: Block, n_rows: int, dtype: DTypeLike) -> Block:
    """Room for `shift_row` to put any `n_rows` different rows of the block."""
    if not isinstance(block, Csr):
        return np.empty((n_rows, block.shape[1]), dtype)
    buffers = np.empty(len(block.data), dtype), np.empty(len(block.data), np.int32)
    return Csr(*buffers, np.zeros(n_rows + 1, np.int64), (n_rows, block.shape[1]))


@inline
def place_row(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
    """`shift_row` into a float32 block. The norm loses its share of the screen's rounding error."""
    norm = shift_row(X, i, frame, placed, slot)
    return np.float32(norm * (1.0 - 0.45 * screen_error(X.shape[1])) - _UNDERFLOW)


@by_type
def shift_row(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
    """Write row i, in the frame, to a row of `placed`, and return its squared norm.

    Sparse rows need a frame whose origin is zero, and fill the slots of `placed` in order.
    """

    def dense(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
        n, like = X.shape[1], wide(np.float64)
        squares = convert(like, placed)
        for j in range(0, n, lanes(like)):
            x = load_first(X, (i, j), n - j, like) - load_first(frame.origin, j, n - j, like)
            rounded = convert(x * frame.scale, placed)
            store_first(placed, (slot, j), n - j, rounded)
            squares = fma(rounded, rounded, squares)
        return total(squares)

    def sparse(X: Block, i: int, frame: Frame, placed: Block, slot: int) -> Any:
        end, squares = placed.indptr[slot], 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            placed.indices[end], placed.data[end] = j, value * frame.scale
            squares += (value * frame.scale) * (value * frame.scale)
            end += 1
        placed.indptr[slot + 1] = end
        return squares

    return dense if is_dense(X) else sparse


@inline
def lower_bounds(placed: Block, norms: NDArray, rows: Any, screen: Screen, panel: int) -> Any:
    """For six placed rows, lower bounds on their squared distances to one panel's points."""
    s0, s1, s2, s3, s4, s5 = product_tile(placed, rows, screen.panels[panel], 0)
    theirs = load(screen.norms, panel * lanes(s0), s0)
    return (
        s0 + theirs + norms[rows[0]],
        s1 + theirs + norms[rows[1]],
        s2 + theirs + norms[rows[2]],
        s3 + theirs + norms[rows[3]],
        s4 + theirs + norms[rows[4]],
        s5 + theirs + norms[rows[5]],
    )


@inline
def squared_distance(X: NDArray, i: int, Y: NDArray, j: int) -> float:
    """Between two dense rows, directly and in float64."""
    n, squares = X.shape[1], splat(np.float64, 0.0)
    whole = n & -lanes(squares)
    for k in range(0, whole, lanes(squares)):
        gap = load(X, (i, k), squares) - load(Y, (j, k), squares)
        squares = fma(gap, gap, squares)
    left = n - whole
    gap = load_first(X, (i, whole), left, squares) - load_first(Y, (j, whole), left, squares)
    return total(fma(gap, gap, squares))
