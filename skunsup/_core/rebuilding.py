"""`inverse_transform` of every linear model: rows from their codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import FLOATS, Block
from skunsup._core.extent import is_in_range
from skunsup._core.jit import kernel
from skunsup._core.products import TILE_ROWS, panel_width, product_tile, tile_rows
from skunsup._core.validation import code_rows
from skunsup._core.vectors import fma, lanes, load_first, store, store_first, wide

_PANEL_ROWS = 10 * TILE_ROWS  # Rows that share one copy of a panel.
_SMALL_WORK, _BLOCK_WORK = 2**21, 2**19  # Multiplications; entries of the result.


def rebuilt(
    estimator: Any, X: Any, axes: NDArray, scale: NDArray | None = None, mean: NDArray | None = None
) -> Any:
    """`X @ axes * scale + mean`. It uses no BLAS, so a method that calls it needs no `@fitted`."""
    if _is_small_block(X, axes):  # Cutting it into blocks would take longer than the product.
        out = np.empty((len(X), axes.shape[1]), X.dtype)
        _write(X, out, axes, scale, mean)
        return out
    rows = code_rows(estimator, X, len(axes))
    # The work follows the size of the result.
    rows = rows.evenly_cut(48 + _BLOCK_WORK // axes.shape[1])
    return rows.fill(_write, axes, scale, mean, tail=axes.shape[1:], dtype=rows.dtype)


def _is_small_block(X: Any, axes: NDArray) -> bool:
    return (
        type(X) is np.ndarray
        and X.shape[1:] == axes.shape[:1]
        and 0 < len(X) * axes.size < _SMALL_WORK
        and X.dtype in FLOATS
        and X.flags.carray
        and is_in_range(X)
    )


def _write(codes: Block, out: NDArray, axes: NDArray, scale: Any, mean: Any) -> None:
    panel = np.empty((len(axes), panel_width(out.dtype)), out.dtype)
    rebuild(codes, np.ascontiguousarray(axes, out.dtype), scale, mean, panel, out)


@kernel
def rebuild(
    codes: Block, axes: NDArray, scale: Any, mean: Any, panel: NDArray, out: NDArray
) -> None:
    """out = codes @ axes * scale + mean, where None is left out. `panel` is scratch."""
    (n_rows, n_features), like = out.shape, wide(out)
    for first in range(0, n_rows, _PANEL_ROWS):
        for j in range(0, n_features, lanes(like)):
            left = n_features - j
            factors = like + 1 if scale is None else load_first(scale, j, left, like)
            offsets = like if mean is None else load_first(mean, j, left, like)
            for k in range(len(axes)):
                store(panel, (k, 0), load_first(axes, (k, j), left, like))
            for start in range(first, min(first + _PANEL_ROWS, n_rows), TILE_ROWS):
                rows = tile_rows(start, n_rows)
                sums = product_tile(codes, rows, panel, 0)
                for r in range(TILE_ROWS):
                    store_first(out, (rows[r], j), left, fma(sums[r], factors, offsets))
