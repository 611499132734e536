"""All that PCA needs of a table, in at most twice as many rows as it has columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import as_dense
from skunsup._core.moments import Moments
from skunsup._core.progress import Advance
from skunsup._core.rows import LocalRows, Rows
from skunsup._pca.columns import Columns, describe
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.scatter import column_moments


class Summary(NamedTuple):
    columns: Columns
    root: NDArray  # Its Gram matrix is that of the centred table, in the table's own units.
    dropped_squares: float = 0.0  # What the root leaves out of `columns.total_squares`.

    def rows(self, at_least: int) -> LocalRows:
        padding = np.zeros((max(at_least - len(self.root), 0), self.root.shape[1]))
        return LocalRows(np.concatenate([self.root, padding]) if len(padding) else self.root)


def root_of(axes: Axes) -> NDArray:
    return axes.singular_values[:, None] * axes.components * axes.columns.scale


def absorb(summary: Summary | None, rows: Rows, scale: bool, advance: Advance) -> Summary:
    """The summary of the rows that `summary` stands for, if any, and these."""
    n_rows, n_features = rows.shape
    if n_rows > 2 * n_features:
        axes = principal_axes(rows, None, rng=0, scale=True, solver="gram", advance=advance)
        moments, root = _moments(axes.columns), root_of(axes)
    else:
        batch = rows.take(np.arange(n_rows))
        moments = column_moments(batch, centre=True)
        root = as_dense(batch.whole()) - moments.mean
    if summary is None:
        return Summary(describe(moments, n_rows, rows.dtype, scale), root)

    before, n_before = _moments(summary.columns), summary.columns.n_rows
    between = (moments.mean - before.mean) * (n_before * n_rows / (n_before + n_rows)) ** 0.5
    root = np.vstack([summary.root, root[: len(root) * (n_rows > 1)], between])
    if len(root) > 2 * n_features:
        root = np.linalg.qr(root, mode="r")
    columns = describe(before + moments, n_before + n_rows, rows.dtype, scale)
    columns = columns._replace(eps=max(columns.eps, summary.columns.eps))
    return Summary(columns, root, summary.dropped_squares)


def _moments(columns: Columns) -> Moments:
    return Moments(np.full(len(columns.mean), float(columns.n_rows)), columns.mean, columns.squares)
