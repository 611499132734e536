"""All that PCA needs of a table, in about twice as many rows as it has columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.data.blocks import as_dense
from skunsup._core.data.moments import Moments
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._pca.columns import Columns, describe
from skunsup._pca.driver import Axes, principal_axes
from skunsup._pca.scatter import scatter
from skunsup._pca.spectrum import EPS, full_precision, resolved

_SPARE_ROWS = 500  # So many more are cheaper to carry along than to compress.


class Summary(NamedTuple):
    columns: Columns
    parts: tuple[NDArray, ...]  # Stacked, they have the centred table's Gram matrix, in its units.
    dropped_squares: float = 0.0  # What the root leaves out of `columns.total_squares`.

    def rows(self, at_least: int) -> LocalRows:
        n_short = max(at_least - sum(map(len, self.parts)), 0)
        return LocalRows(np.concatenate([*self.parts, np.zeros((n_short, len(self.columns.mean)))]))


def root_of(axes: Axes) -> NDArray:
    return axes.singular_values[:, None] * axes.components * axes.columns.scale


def absorb(summary: Summary | None, rows: Rows, scale: bool) -> Summary:
    """The summary of the rows that `summary` stands for, if any, and these."""
    (n_rows, n_features), eps = rows.shape, float(np.finfo(rows.dtype).eps)
    if n_rows > 2 * n_features + _SPARE_ROWS:
        moments, root = _compress(rows, centre=True)
    else:
        batch = as_dense(rows.take(np.arange(n_rows)).whole()).astype(np.float64)
        root = batch - batch[0]
        shift = root.sum(axis=0) / n_rows
        root -= shift
        squares = np.einsum("ij,ij->j", root, root)
        moments = Moments(np.full(n_features, float(n_rows)), batch[0] + shift, squares)
    if summary is None:
        return Summary(describe(moments, n_rows, eps, scale), (root,))

    # Each part is centred on its own mean, so one more row stands for the gap between the means.
    before = summary.columns
    gap = (moments.mean - before.mean) * (before.n_rows * n_rows / (before.n_rows + n_rows)) ** 0.5
    parts = *summary.parts, np.concatenate([root, gap[None]]) if n_rows > 1 else gap[None]
    if sum(map(len, parts)) > 2 * n_features + _SPARE_ROWS:
        parts = (_compress(LocalRows(np.concatenate(parts)), centre=False)[1],)
    moments, eps = before.moments + moments, max(eps, before.eps)
    columns = describe(moments, before.n_rows + n_rows, eps, scale)
    return Summary(columns, parts, summary.dropped_squares)


def _compress(rows: Rows, centre: bool) -> tuple[Moments, NDArray]:
    """A square root of the Gram matrix: Cholesky's if that is accurate, or else from the axes."""
    moments, gram = scatter(rows, centre, np.float64)
    varies = np.flatnonzero(moments.squares)
    root = np.zeros((len(varies), rows.shape[1]))
    if not len(varies):
        return moments, root
    factor, singular = lapack.dpotrf(gram.upper[varies][:, varies])
    if not singular:
        inverse = lapack.dtrtri(factor)[0] * np.sqrt(gram.sizes[varies, None])
        error = EPS * np.einsum("ij,ij->i", inverse, inverse).max()
        if resolved(1.0, error, full_precision(float(np.finfo(rows.dtype).eps))):
            root[:, varies] = factor
            return moments, root
    axes = principal_axes(rows, None, centre=centre, rng=0, scale=True, solver="gram")
    return moments, root_of(axes)
