"""The E-step over any rows: its sums for the fit, and its results for each row."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._core.parallel.threads import add
from skunsup._mixture.complete_rows import pass_over_complete
from skunsup._mixture.incomplete_rows import pass_over_incomplete
from skunsup._mixture.model import Gaussians, Outputs, Statistics

_UNWEIGHTED = read_only(np.empty(0))
_NO_OUTPUTS = {
    dtype: Outputs(np.empty(0, np.int32), np.empty(0), np.empty((0, 0), dtype))._asdict()
    for dtype in (np.float32, np.float64)
}


class RowWeights(NamedTuple):
    parts: PerBlock | NDArray
    total: float


def split_weights(rows: Rows, weights: NDArray | None) -> RowWeights:
    if weights is None:
        return RowWeights(_UNWEIGHTED, rows.shape[0])
    shares = weights / weights.max()  # So that no sum overflows.
    return RowWeights(rows.split(shares), float(shares.sum()))


def expect(rows: Rows, weights: RowWeights, gaussians: Gaussians, height: int) -> Statistics:
    """For rows in large blocks: their mean log-likelihood, and moments with `height` rows."""
    log_likelihood, moments = rows.sum(_pass, weights.parts, gaussians, height)
    return Statistics(float(log_likelihood / weights.total), moments)


def mean_log_likelihood(rows: Rows, weights: NDArray | None, gaussians: Gaussians) -> float:
    rows = rows.in_large_blocks()
    return expect(rows, split_weights(rows, weights), gaussians, 0).log_likelihood


def per_row(rows: Rows, gaussians: Gaussians, name: str) -> Any:
    """One of the `Outputs`. It is lazy for a Dask array."""
    tail = gaussians.weights.shape if name == "responsibilities" else ()
    dtype = np.int32 if name == "labels" else rows.dtype
    return rows.in_large_blocks().fill(_write, gaussians, name, tail=tail, dtype=dtype)


def log_densities(block: NDArray, gaussians: Gaussians) -> NDArray:
    """In float64, whatever the block's type."""
    out = np.empty(len(block))
    _pass(block, _UNWEIGHTED, gaussians, 0, log_densities=out)
    return out


def _write(block: NDArray, out: NDArray, gaussians: Gaussians, name: str) -> None:
    if name == "log_densities" and out.dtype != np.float64:
        np.maximum(log_densities(block, gaussians), np.finfo(out.dtype).min, out=out)
    else:
        _pass(block, _UNWEIGHTED, gaussians, 0, **{name: out})


def _pass(
    block: NDArray, weights: NDArray, gaussians: Gaussians, height: int, **wanted: NDArray
) -> Statistics:
    outputs = Outputs(**_NO_OUTPUTS[block.dtype.type] | wanted)
    arguments = block, read_only(weights), gaussians, outputs, height
    statistics, has_missing = pass_over_complete(*arguments)
    return add(statistics, pass_over_incomplete(*arguments)) if has_missing else statistics
