"""Guaranteed lower bounds on squared distances, in float32.

The screen uses |x|^2 - 2 x.y + |y|^2, which cancels. So it only ever rules pairs out, and what it
cannot rule out is measured directly.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width, product_tile
from skunsup._core.metrics.euclidean import Frame
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    convert,
    fma,
    lanes,
    load,
    load_first,
    store_first,
    total,
    wide,
)

_UNDERFLOW = 1e-34  # More than float32 can lose where squares vanish.


class Screen(NamedTuple):
    """Points to measure against, in a frame."""

    panels: NDArray  # (n_panels, n_features, width) float32: -2 times the coordinates
    norms: NDArray  # (n_panels * width,) float32: see `place_row`; infinite in the padding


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


@inline
def place_row(X: NDArray, i: int, frame: Frame, placed: NDArray, slot: int) -> Any:
    """Write row i, in the frame, to a float32 row of `placed`.

    Return its squared norm, less its share of the screen's rounding error.
    """
    n, like = X.shape[1], wide(np.float64)
    squares = convert(like, placed)
    for j in range(0, n, lanes(like)):
        x = load_first(X, (i, j), n - j, like) - load_first(frame.origin, j, n - j, like)
        rounded = convert(x * frame.scale, placed)
        store_first(placed, (slot, j), n - j, rounded)
        squares = fma(rounded, rounded, squares)
    return np.float32(total(squares) * (1.0 - 0.45 * screen_error(n)) - _UNDERFLOW)


@inline
def lower_bounds(placed: NDArray, norms: NDArray, rows: Any, screen: Screen, panel: int) -> Any:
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
