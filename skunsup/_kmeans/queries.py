"""New rows against fitted centres."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block
from skunsup._core.cluster_score import separation
from skunsup._core.rows import Rows
from skunsup._kmeans.centres import Centres, fixed_centres
from skunsup._kmeans.data import directions, is_blank
from skunsup._kmeans.direct import Points, are_few, as_points
from skunsup._kmeans.nearest import write_nearest
from skunsup._kmeans.table import write_distances

_TABLE_ENTRIES = 2**18  # Of the distances that a score holds at a time.


def nearest(rows: Rows, points: NDArray, metric: str = "euclidean") -> Any:
    """The index of each row's nearest point; the lowest, in a tie."""
    centres = _targets(points, rows, np.float32)
    rows, spherical = _in_metric(rows, metric)
    return rows.fill(_write_nearest, centres, spherical, tail=(), dtype=np.int32)


def distances(rows: Rows, points: NDArray, metric: str) -> Any:
    rows, spherical = _in_metric(rows, metric)
    centres = _targets(points, rows, rows.dtype)
    return rows.fill(_write_distances, centres, spherical, tail=(len(points),), dtype=rows.dtype)


def mean_separation(
    rows: Rows, points: NDArray, metric: str, sizes: NDArray, weights: NDArray | None
) -> float:
    rows, spherical = _in_metric(rows, metric)
    rows = rows.recut(min(rows.block_rows, max(48, _TABLE_ENTRIES // len(points))))
    points, sizes = points[sizes > 0], sizes[sizes > 0]
    shares = None if weights is None else rows.split(weights / weights.max())
    total, mass = rows.sum(
        _separation, _targets(points, rows, rows.dtype), spherical, sizes, shares
    )
    return float(total / mass)


def _targets(points: NDArray, rows: Rows, dtype: DTypeLike) -> Centres | Points:
    if are_few(rows):
        return as_points(points, rows.is_sparse)
    return fixed_centres(points, rows, dtype)


def _in_metric(rows: Rows, metric: str) -> tuple[Rows, bool]:
    return (directions(rows), True) if metric == "cosine" else (rows, False)


def _write_nearest(block: Block, out: NDArray, centres: Centres | Points, spherical: bool) -> None:
    if isinstance(centres, Points):
        out[:] = centres.squares(block).argmin(axis=1)
    else:
        write_nearest(block, out, centres)
    if spherical:
        out[is_blank(block)] = 0


def _write_distances(
    block: Block, out: NDArray, centres: Centres | Points, spherical: bool
) -> None:
    if isinstance(centres, Points):
        np.sqrt(centres.squares(block), out=out)
    else:
        write_distances(block, out, centres)
    if spherical:
        out *= out / 2
        out[is_blank(block)] = 1


def _separation(
    block: Block,
    centres: Centres | Points,
    spherical: bool,
    sizes: NDArray,
    weights: NDArray | None,
) -> tuple[float, float]:
    table = np.empty((block.shape[0], len(sizes)), block.dtype, order="F")
    _write_distances(block, table, centres, spherical)
    terms = separation(table, sizes)
    return (terms.sum(), len(terms)) if weights is None else (terms @ weights, weights.sum())
