"""`inverse_transform` of every linear model: rows from their codes."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.validation import code_rows
from skunsup._core.data.blocks import FLOATS, Block, add_row, entry, span
from skunsup._core.data.value_range import is_in_range
from skunsup._core.linalg.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.parallel.threads import allowed_threads, parallel_ranges
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import fma, lanes, load_first, store, store_first, wide

_PANEL_ROWS = 20 * TILE_ROWS  # Rows that share one copy of the panels.
_CACHED_DEPTH = 192  # Of all panels together.
# In bytes of products: worth a thread, enough for a block, and an entry of the result.
_THREAD_WORK, _BLOCK_WORK, _STORE_WORK = 2**25, 2**28, 16


def rebuilt(
    estimator: Any, X: Any, axes: NDArray, scale: NDArray | None = None, mean: NDArray | None = None
) -> Any:
    """`X @ axes * scale + mean`. It uses no BLAS, so a method that calls it needs no `@fitted`."""
    if _is_small_block(X, axes):  # Making `Rows` of it would take longer than the product.
        axes, out = np.ascontiguousarray(axes, X.dtype), np.empty((len(X), axes.shape[1]), X.dtype)
        _write(X, out, axes, scale, mean)
        return out
    rows = code_rows(estimator, X, len(axes))
    axes = np.ascontiguousarray(axes, rows.dtype)
    work = rows.shape[0] * max(axes[0].nbytes, 128) * (len(axes) + _STORE_WORK)
    n_blocks = min(2 * work // _BLOCK_WORK, max(16, work // _BLOCK_WORK)) or 1
    rows = rows.evenly_cut(max(-(-rows.shape[0] // n_blocks), _PANEL_ROWS))
    return rows.fill(_write, axes, scale, mean, tail=axes.shape[1:], dtype=rows.dtype)


def _is_small_block(X: Any, axes: NDArray) -> bool:
    return (
        type(X) is np.ndarray
        and X.shape[1:] == axes.shape[:1]
        and 0 < X.nbytes * axes.shape[1] < _BLOCK_WORK
        and X.dtype in FLOATS
        and X.flags.carray
        and is_in_range(X)
    )


def _write(codes: Block, out: NDArray, axes: NDArray, scale: Any, mean: Any) -> None:
    """Threads that have no other block to work on share its rows, or else its columns."""
    n_rows, n_columns = out.shape
    work = (out.nbytes + n_rows * 64) * (len(axes) + _STORE_WORK) + 8 * axes.nbytes
    if work < 2 * _THREAD_WORK:
        _write_part(codes, out, axes, scale, mean, 0, n_rows, 0, n_columns)
        return
    n_parts, width = min(work // _THREAD_WORK, allowed_threads()), panel_width(out.dtype)
    write = partial(_write_part, codes, out, axes, scale, mean)
    if n_rows >= n_parts * _PANEL_ROWS:
        parallel_ranges(lambda *rows: write(*rows, 0, n_columns), n_rows, -(-n_rows // n_parts))
    else:
        size = -(-n_columns // (n_parts * width)) * width
        parallel_ranges(partial(write, 0, n_rows), n_columns, size)


def _write_part(
    codes: Block, out: NDArray, axes: NDArray, scale: Any, mean: Any, *part: int
) -> None:
    """`part` is the start and stop of the rows, and then of the columns."""
    width = panel_width(out.dtype)
    n_panels = min(-(-out.shape[1] // width), 1 + _CACHED_DEPTH // len(axes))
    panels = np.empty((n_panels, len(axes), width), out.dtype)
    rebuild(codes, axes, scale, mean, panels, out, *part)


@kernel
def rebuild(
    codes: Block,
    axes: NDArray,
    scale: Any,
    mean: Any,
    panels: NDArray,
    out: NDArray,
    top: int,
    bottom: int,
    begin: int,
    end: int,
) -> None:
    """out = codes @ axes * scale + mean, in these rows and columns. None is left out."""
    like = wide(out)
    if len(out) == 1:
        _rebuild_one(codes, axes, scale, mean, out[0], begin, end)
        return
    for first in range(top, bottom, _PANEL_ROWS):
        for part in range(begin, end, len(panels) * lanes(like)):
            columns = range(part, min(part + len(panels) * lanes(like), end), lanes(like))
            for panel, j in enumerate(columns):
                for k in range(len(axes)):
                    store(panels, (panel, k, 0), load_first(axes, (k, j), end - j, like))
            for start in range(first, min(first + _PANEL_ROWS, bottom), TILE_ROWS):
                rows = tile_rows(start, bottom)
                for panel, j in enumerate(columns):
                    left, sums = end - j, product_tile(codes, rows, panels[panel], 0)
                    factors = like + 1 if scale is None else load_first(scale, j, left, like)
                    offsets = like if mean is None else load_first(mean, j, left, like)
                    for r in range(TILE_ROWS):
                        store_first(out, (rows[r], j), left, fma(sums[r], factors, offsets))


@inline
def _rebuild_one(
    codes: Block, axes: NDArray, scale: Any, mean: Any, out: NDArray, begin: int, end: int
) -> None:
    """To copy the axes into panels would take longer than to use them."""
    for j in range(np.uint64(begin), np.uint64(end)):
        out[j] = 0
    (start, stop), columns, sums = span(codes, 0), axes[:, begin:end], out[begin:end]
    for position in range(start, stop):
        k, code = entry(codes, 0, position)
        add_row(columns, k, code, sums)
    for j in range(np.uint64(begin), np.uint64(end)):
        out[j] = out[j] * (1 if scale is None else scale[j]) + (0 if mean is None else mean[j])
