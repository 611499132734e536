"""New rows against fitted centres."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.cluster_score import separation
from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._core.data.value_range import SAFE_SQUARE, Requirements, check_block, checked_block
from skunsup._kmeans.centres import Centres, fixed_centres
from skunsup._kmeans.data import directions, is_blank
from skunsup._kmeans.direct import Points, are_few, as_points
from skunsup._kmeans.nearest import write_nearest
from skunsup._kmeans.table import write_distances

_TABLE_ENTRIES = 2**18  # Of the distances that a score holds at a time.


class _Targets(NamedTuple):
    centres: Centres | Points
    spherical: bool
    requirements: Requirements | None  # None where the rows have been checked.

    def check(self, block: Block, squares: float) -> None:
        """After a kernel has added up the rows' squared lengths in the frame."""
        assert isinstance(self.centres, Centres)
        scale = self.centres.frame.scale
        is_safe = squares / scale / scale < SAFE_SQUARE  # Never, with a NaN.
        if self.requirements and not is_safe:
            check_block(block, self.requirements)


def nearest(
    rows: Rows, points: NDArray, metric: str = "euclidean", requirements: Requirements | None = None
) -> Any:
    """The index of each row's nearest point; the lowest, in a tie."""
    rows, targets = _prepare(rows, points, metric, requirements, np.float32)
    return rows.fill(_write_nearest, targets, tail=(), dtype=np.int32)


def distances(
    rows: Rows, points: NDArray, metric: str, requirements: Requirements | None = None
) -> Any:
    rows, targets = _prepare(rows, points, metric, requirements, rows.dtype)
    return rows.fill(_write_distances, targets, tail=(len(points),), dtype=rows.dtype)


def mean_separation(
    rows: Rows,
    points: NDArray,
    metric: str,
    requirements: Requirements,
    sizes: NDArray,
    weights: NDArray | None,
) -> float:
    rows = rows.recut(min(rows.block_rows, max(48, _TABLE_ENTRIES // len(points))))
    rows, targets = _prepare(rows, points[sizes > 0], metric, requirements, rows.dtype)
    shares = None if weights is None else rows.split(weights / weights.max())
    total, mass = rows.sum(_separation, targets, sizes[sizes > 0], shares)
    return float(total / mass)


def _prepare(
    rows: Rows, points: NDArray, metric: str, requirements: Requirements | None, dtype: DTypeLike
) -> tuple[Rows, _Targets]:
    spherical, few = metric == "cosine", are_few(rows)
    if requirements and (spherical or few or rows.is_sparse):  # These would stumble over a NaN.
        rows, requirements = rows.derive(checked_block, requirements), None
    centres = as_points(points, rows.is_sparse) if few else fixed_centres(points, rows, dtype)
    return directions(rows) if spherical else rows, _Targets(centres, spherical, requirements)


def _write_nearest(block: Block, out: NDArray, targets: _Targets) -> None:
    if isinstance(targets.centres, Points):
        out[:] = targets.centres.squares(block).argmin(axis=1)
    else:
        targets.check(block, write_nearest(block, out, targets.centres))
    if targets.spherical:
        out[is_blank(block)] = 0


def _write_distances(block: Block, out: NDArray, targets: _Targets) -> None:
    if isinstance(targets.centres, Points):
        np.sqrt(targets.centres.squares(block), out=out)
    else:
        targets.check(block, write_distances(block, out, targets.centres))
    if targets.spherical:
        out *= out / 2
        out[is_blank(block)] = 1


def _separation(
    block: Block, targets: _Targets, sizes: NDArray, weights: NDArray | None
) -> tuple[float, float]:
    table = np.empty((block.shape[0], len(sizes)), block.dtype, order="F")
    _write_distances(block, table, targets)
    terms = separation(table, sizes)
    return (terms.sum(), len(terms)) if weights is None else (terms @ weights, weights.sum())
